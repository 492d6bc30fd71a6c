//! The settings of a subscription to NATS JetStream.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    settings::{Settings, blob},
    topics::check_topics,
};
use crate::{
    api::common::duration,
    protocol::trigger::{Broker, Login, Mechanism, Subscription, Tls},
};

const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(10);
const MAX_ACK_WAIT_SECONDS: u64 = 24 * 3600;

pub fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    check_topics(subscription, |field, subject| {
        is_subject(subject, field == "topic")
    })?;
    let stream = take_name(settings, "stream")?;
    if let Some(consumer) = take_name(settings, "consumer")? {
        subscription.group = consumer;
    }
    let ack_wait = ack_wait(settings)?;
    subscription.broker = Broker::JetStream { stream, ack_wait };

    let password = settings.password(Mechanism::Plain)?;
    let token = settings.take(&["token"]).map(blob).map(Login::Token);
    let credentials = settings.pem(&["creds"]).map(Login::Credentials);
    subscription.login = password.or(token).or(credentials);
    for server in settings.servers(&["natsServer"])? {
        let mut url = address(&server)
            .ok_or("natsServer must be like nats://HOST:4222 or tls://HOST:4222")?;
        if subscription.login.is_none() {
            subscription.login = login_in(&url);
        }
        // Addresses show in status. These fail only for an address with no host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        subscription.servers.push(url.into());
    }

    subscription.tls = settings.tls()?;
    let has_tls_scheme = subscription.servers.iter().any(|it| it.starts_with("tls:"));
    if subscription.tls.is_none() && has_tls_scheme {
        subscription.tls = Some(Tls {
            ca: None,
            identity: None,
        });
    }
    subscription.parallel = settings.parallel(1)?;
    Ok(())
}

fn is_word(word: &str) -> bool {
    !word.is_empty() && !word.contains(|it: char| it.is_whitespace() || it.is_control())
}

fn is_subject(subject: &str, allow_wildcards: bool) -> bool {
    let is_token = |token: &str| is_word(token) && (allow_wildcards || !matches!(token, "*" | ">"));
    subject.split('.').all(is_token)
}

/// The name of a stream or a consumer.
fn take_name(settings: &mut Settings, setting: &str) -> Result<Option<String>, String> {
    let Some(name) = settings.take(&[setting]) else {
        return Ok(None);
    };
    if !is_word(&name) || name.contains(['.', '*', '>', '/', '\\']) {
        return Err(format!(
            "{setting} cannot have a space or any of . * > / \\"
        ));
    }
    Ok(Some(name))
}

fn ack_wait(settings: &mut Settings) -> Result<Duration, String> {
    let Some(text) = settings.take(&["ackwait"]) else {
        return Ok(DEFAULT_ACK_WAIT);
    };
    match duration(&text) {
        Ok(wait) if (1..=MAX_ACK_WAIT_SECONDS).contains(&wait.as_secs()) => Ok(wait),
        _ => Err("ackwait must be from 1s to 24h".into()),
    }
}

fn address(server: &str) -> Option<Url> {
    let scheme = if server.contains("://") {
        ""
    } else {
        "nats://"
    };
    let url = Url::parse(&format!("{scheme}{server}")).ok()?;
    (url.has_host() && matches!(url.scheme(), "nats" | "tls")).then_some(url)
}

/// A user with no password is a token.
fn login_in(url: &Url) -> Option<Login> {
    let user = decoded(url.username());
    match url.password() {
        Some(password) => Some(Login::Password {
            mechanism: Mechanism::Plain,
            user,
            password: blob(decoded(password)),
        }),
        None if user.is_empty() => None,
        None => Some(Login::Token(blob(user))),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

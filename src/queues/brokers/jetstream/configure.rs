//! The settings of a subscription to NATS JetStream.

use crate::{
    protocol::trigger::{Login, Mechanism, Subscription},
    queues::{
        settings::{Settings, address, blob, plain_login, take_login},
        topics::check_topics,
    },
};

pub fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    check_topics(subscription, |field, subject| {
        is_subject(subject, field == "topic")
    })?;
    subscription.set_option("stream", take_name(settings, "stream")?);
    if let Some(consumer) = take_name(settings, "consumer")? {
        subscription.group = consumer;
    }

    let password = settings.password(Mechanism::Plain)?;
    let token = settings.take(&["token"]).map(blob).map(Login::Token);
    let credentials = settings.pem(&["creds"]).map(Login::Credentials);
    subscription.login = password.or(token).or(credentials);
    for server in settings.servers(&["natsServer"])? {
        let mut url = address(&server, ["nats", "tls"])
            .ok_or("natsServer must be like nats://HOST:4222 or tls://HOST:4222")?;
        let login = match take_login(&mut url) {
            (user, Some(password)) => Some(plain_login(user, password)),
            (user, None) if user.is_empty() => None,
            (token, None) => Some(Login::Token(blob(token))),
        };
        subscription.login = subscription.login.take().or(login);
        if url.scheme() == "tls" {
            subscription.require_tls();
        }
        subscription.servers.push(url.into());
    }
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

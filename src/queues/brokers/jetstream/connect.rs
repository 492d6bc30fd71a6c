//! Connects to the server, and finds or makes the durable consumer.

use std::fmt::Display;

use async_nats::{
    Client, ConnectErrorKind, ConnectOptions,
    jetstream::{
        Context,
        consumer::{AckPolicy, Config, DeliverPolicy, Info, PullConsumer, pull},
        context::ConsumerInfoErrorKind,
        stream::Stream,
    },
};

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::trigger::{Login, Subscription},
    queues::session::{
        BROKER_TIMEOUT, credential, invalid_setting, login_refused, tls_config, unreachable,
    },
};

pub fn refusal(subscription: &Subscription, cause: impl Display) -> Problem {
    Problem::new(
        Reason::SubscriptionRefused,
        format!("consumer {}: {cause}", subscription.group),
    )
}

fn options(subscription: &Subscription) -> Result<ConnectOptions, Problem> {
    let options = ConnectOptions::new()
        .name("fissile")
        .connection_timeout(BROKER_TIMEOUT);
    let options = match &subscription.login {
        None => options,
        Some(Login::Password { user, password, .. }) => {
            options.user_and_password(user.clone(), credential("password", password)?.to_owned())
        }
        Some(Login::Token(token)) => options.token(credential("token", token)?.to_owned()),
        Some(Login::Credentials(file)) => options
            .credentials(credential("creds", file)?)
            .map_err(|error| invalid_setting("creds", error))?,
    };
    // A server may ask for TLS unbidden, and the image has no authorities of its own.
    let options = options.tls_client_config(tls_config(subscription)?);
    Ok(match subscription.tls {
        Some(_) => options.require_tls(true),
        None => options.tls_optional(),
    })
}

pub async fn connect(subscription: &Subscription) -> Result<Client, Problem> {
    options(subscription)?
        .connect(&subscription.servers)
        .await
        .map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                login_refused(error)
            }
            _ => unreachable(subscription, error),
        })
}

pub async fn find_stream(
    context: &Context,
    subscription: &Subscription,
    name: Option<&str>,
) -> Result<Stream, Problem> {
    let missing = |message: String| Problem::new(Reason::TopicNotFound, message);
    let name = match name {
        Some(name) => name.to_owned(),
        None => {
            let subject = &subscription.topic;
            let found = context.stream_by_subject(subject).await;
            found.map_err(|error| {
                missing(format!(
                    "no stream has the subject {subject}; create one ({error})"
                ))
            })?
        }
    };
    context
        .get_stream(&name)
        .await
        .map_err(|error| missing(format!("stream {name}: {error}")))
}

async fn look_up(
    stream: &Stream,
    subscription: &Subscription,
    name: &str,
) -> Result<Option<Info>, Problem> {
    match stream.consumer_info(name).await {
        Ok(info) => Ok(Some(info)),
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => Ok(None),
        Err(error) => Err(refusal(subscription, error)),
    }
}

pub async fn bind(stream: &Stream, subscription: &Subscription) -> Result<PullConsumer, Problem> {
    let mut name = subscription.group.clone();
    let mut start = DeliverPolicy::All;
    // Only a consumer that this trigger made follows its settings.
    let description = format!(
        "Managed by Fissile for {}/{}",
        subscription.namespace, subscription.name
    );
    let mut existing = look_up(stream, subscription, &name).await?;
    // KEDA's connector leaves a push consumer, which cannot be pulled from. A twin goes on from
    // where that stopped.
    if let Some(push) = &existing
        && push.config.deliver_subject.is_some()
    {
        name.push_str("-pull");
        start = DeliverPolicy::ByStartSequence {
            start_sequence: push.ack_floor.stream_sequence + 1,
        };
        existing = look_up(stream, subscription, &name).await?;
    }
    match existing.map(|info| info.config) {
        Some(config) if config.description.as_ref() == Some(&description) => {
            start = config.deliver_policy
        }
        Some(config) if config.ack_policy != AckPolicy::Explicit => {
            let cause =
                "it exists, and does not acknowledge each message; delete it or name another";
            return Err(refusal(subscription, cause));
        }
        Some(config) => {
            let mut reads = filter(&config);
            if reads.is_empty() {
                reads = stream.cached_info().config.subjects.join(" and ");
            }
            if reads != subscription.topic {
                let cause = format!("it exists, and reads {reads}; name another");
                return Err(refusal(subscription, cause));
            }
            return stream
                .get_consumer(&name)
                .await
                .map_err(|error| refusal(subscription, error));
        }
        None => {}
    }
    let config = pull::Config {
        durable_name: Some(name),
        description: Some(description),
        deliver_policy: start,
        ack_policy: AckPolicy::Explicit,
        ack_wait: subscription.lease,
        filter_subject: subscription.topic.clone(),
        max_ack_pending: subscription.window() as i64,
        ..Default::default()
    };
    stream
        .create_consumer(config)
        .await
        .map_err(|error| refusal(subscription, error))
}

/// The subjects that a consumer is limited to, or nothing if it reads its whole stream. Since NATS
/// 2.10 they may be a list.
pub fn filter(config: &Config) -> String {
    if config.filter_subjects.is_empty() {
        config.filter_subject.clone()
    } else {
        config.filter_subjects.join(" and ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_filter_is_read_in_either_spelling() {
        for (mut config, expected) in [
            (json!({}), ""),
            (json!({"filter_subject": "in.a"}), "in.a"),
            (json!({"filter_subjects": ["in.a"]}), "in.a"),
            (
                json!({"filter_subjects": ["in.a", "in.b"]}),
                "in.a and in.b",
            ),
        ] {
            let policies = json!({"deliver_policy": "all", "ack_policy": "explicit", "replay_policy": "instant"});
            json_patch::merge(&mut config, &policies);
            assert_eq!(filter(&from_value(config).unwrap()), expected);
        }
    }
}

//! Reads a trigger's spec and Secret into a subscription.

use std::{collections::BTreeMap, time::Duration};

use super::{brokers, kind::Kind, settings::Settings};
use crate::{
    api::{
        MessageQueueTrigger, common::Problem, invocation::optional_duration, labels::dns_label,
        queue_trigger::BatchSpec, reason::Reason,
    },
    protocol::{
        fetcher::Blob,
        trigger::{Batch, Subscription},
    },
    support::kubernetes::Key,
};

/// With the rest of its name, a topic for failed messages then stays within what brokers take.
const MAX_NAME_IN_TOPIC: usize = 120;
/// Fission's defaults, which its CLI writes into every trigger.
const DEFAULT_MAX_REPLICAS: u32 = 100;
const DEFAULT_POLLING_SECONDS: u32 = 30;
const DEFAULT_COOLDOWN_SECONDS: u32 = 300;

const DEFAULT_BATCH: u32 = 10;
const LONGEST_BATCH_WAIT: Duration = Duration::from_secs(300);
/// Bounds the messages that one trigger holds in memory.
const MAX_WINDOW: usize = 10_000;

/// Also gives the fields in use that have no effect. No error quotes a setting's value, which may
/// be a Secret's.
pub fn read(
    trigger: &MessageQueueTrigger,
    secret: &BTreeMap<String, Blob>,
) -> Result<(Subscription, Vec<String>), Problem> {
    let spec = &trigger.spec;
    spec.functionref.check_single()?;
    let mut settings = Settings::new(spec.metadata.as_ref(), secret);
    let keeps_failed = settings.choose("failedMessages", &[("keep", true), ("drop", false)]);
    let keeps_failed = keeps_failed.map_err(invalid)?.unwrap_or(true);
    let mut subscription = from_spec(trigger, keeps_failed);
    if let Some(retry) = &spec.retry {
        subscription.delays = Some(retry.delays()?);
        subscription.retries = retries(spec.max_retries, retry.max_attempts)?;
    }
    let has_concurrent = settings.has("concurrent");
    let kind = brokers::find(&spec.message_queue_type)?;
    subscription.batch = spec
        .batch
        .as_ref()
        .map(batch)
        .transpose()
        .map_err(invalid)?;
    let outcome = configure(kind, &mut settings, &mut subscription);
    // This comes first, since it may be why a setting seemed to be missing.
    if let Some(key) = settings.unreadable() {
        let secret = &spec.secret;
        return Err(invalid(format!(
            "{key} in Secret {secret:?} is not text; save it as UTF-8, or a certificate as PEM"
        )));
    }
    outcome.map_err(invalid)?;
    let uses_max_replicas = !kind.is_serial && !has_concurrent;
    Ok((subscription, ignored(trigger, &settings, uses_max_replicas)))
}

fn batch(spec: &BatchSpec) -> Result<Batch, String> {
    let wait = optional_duration("batch.wait", &spec.wait)?.unwrap_or_default();
    if wait > LONGEST_BATCH_WAIT {
        return Err("batch.wait must be at most 5m".into());
    }
    Ok(Batch {
        size: spec.size.unwrap_or(DEFAULT_BATCH).max(1) as usize,
        wait,
    })
}

fn configure(
    kind: &Kind,
    settings: &mut Settings,
    subscription: &mut Subscription,
) -> Result<(), String> {
    subscription.broker = kind.name.into();
    subscription.tls = settings.tls()?;
    let parallel = settings.parallel(if kind.is_serial {
        1
    } else {
        subscription.parallel
    })?;
    subscription.parallel = parallel.min(MAX_WINDOW / subscription.batch_size()).max(1);
    if let Some(default) = kind.lease {
        subscription.lease = settings.lease(default)?;
    }
    (kind.configure)(settings, subscription)
}

fn invalid(cause: String) -> Problem {
    Problem::new(Reason::InvalidSettings, cause)
}

/// `maxRetries` and `retry.maxAttempts` are two ways to say the same, and 0 says nothing.
fn retries(max_retries: u32, max_attempts: u32) -> Result<u32, Problem> {
    match max_attempts.checked_sub(1) {
        None => Ok(max_retries),
        Some(retries) if max_retries == 0 || max_retries == retries => Ok(retries),
        Some(_) => {
            let message = format!(
                "retry.maxAttempts is {max_attempts}, but maxRetries is {max_retries}; remove one"
            );
            Err(Problem::new(Reason::InvalidRetry, message))
        }
    }
}

/// The subscription before any setting is applied.
fn from_spec(trigger: &MessageQueueTrigger, keeps_failed: bool) -> Subscription {
    let spec = &trigger.spec;
    let Key { namespace, name } = Key::of(&trigger.metadata);
    let failed_topic = if keeps_failed && spec.error_topic.is_empty() {
        let name = dns_label(&name, MAX_NAME_IN_TOPIC);
        format!("fissile-failed.{namespace}.{name}")
    } else {
        String::new()
    };
    let parallel = match spec.max_replica_count {
        None | Some(0) => DEFAULT_MAX_REPLICAS,
        Some(count) => count,
    };
    let created = trigger.metadata.creation_timestamp.as_ref();
    Subscription {
        topic: spec.topic.clone(),
        response_topic: spec.resp_topic.clone(),
        error_topic: spec.error_topic.clone(),
        failed_topic,
        content_type: spec.content_type.clone(),
        retries: spec.max_retries,
        parallel: parallel as usize,
        group: format!("fissile_{namespace}_{}", name.replace('.', "_")),
        created: created.map(|time| time.0.as_millisecond()),
        cloud_events: spec.cloud_events,
        name,
        namespace,
        ..Subscription::default()
    }
}

fn ignored(
    trigger: &MessageQueueTrigger,
    settings: &Settings,
    uses_max_replicas: bool,
) -> Vec<String> {
    let spec = &trigger.spec;
    let mut ignored = Vec::new();
    if !matches!(
        spec.polling_interval,
        None | Some(0 | DEFAULT_POLLING_SECONDS)
    ) {
        ignored.push("pollingInterval".to_owned());
    }
    if !matches!(
        spec.cooldown_period,
        None | Some(0 | DEFAULT_COOLDOWN_SECONDS)
    ) {
        ignored.push("cooldownPeriod".to_owned());
    }
    if !matches!(spec.min_replica_count, None | Some(0 | 1)) {
        ignored.push("minReplicaCount".to_owned());
    }
    if !uses_max_replicas
        && !matches!(
            spec.max_replica_count,
            None | Some(0 | 1 | DEFAULT_MAX_REPLICAS)
        )
    {
        ignored.push("maxReplicaCount".to_owned());
    }
    for name in spec.metadata.iter().flat_map(BTreeMap::keys) {
        if settings.is_ignored(name) {
            ignored.push(format!("metadata.{name}"));
        }
    }
    for key in settings.not_text() {
        ignored.push(format!("the Secret's {key}, which is not text"));
    }
    ignored
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::settings::blob, *};
    use crate::{
        protocol::trigger::{Login, Mechanism},
        support::testing::object,
    };

    fn parsed(
        changes: Value,
        secret: &[(&str, &str)],
    ) -> Result<(Subscription, Vec<String>), Problem> {
        let mut spec = json!({
            "topic": "in", "functionref": {"name": "f"},
            "metadata": {"bootstrapServers": "a:1, b:1"},
        });
        json_patch::merge(&mut spec, &changes);
        read(
            &object("t", spec),
            &secret
                .iter()
                .map(|(name, value)| ((*name).into(), blob((*value).into())))
                .collect(),
        )
    }

    #[test]
    fn retry_sets_the_delays_and_may_stand_in_for_max_retries() {
        let (plain, _) = parsed(json!({"maxRetries": 2}), &[]).unwrap();
        assert!(plain.delays.is_none());
        for spec in [
            json!({"maxRetries": 2, "retry": {"backoffBase": "30s"}}),
            json!({"retry": {"maxAttempts": 3, "backoffBase": "30s"}}),
            json!({"maxRetries": 2, "retry": {"maxAttempts": 3, "backoffBase": "30s"}}),
        ] {
            let (subscription, _) = parsed(spec, &[]).unwrap();
            assert_eq!(subscription.retries, 2);
            assert_eq!(subscription.delays.unwrap().first.as_secs(), 30);
        }
        for spec in [
            json!({"maxRetries": 2, "retry": {"maxAttempts": 2}}),
            json!({"retry": {"backoffCap": "soon"}}),
        ] {
            assert_eq!(parsed(spec, &[]).unwrap_err().reason, Reason::InvalidRetry);
        }
    }

    fn nats(metadata: Value) -> Value {
        let mut spec = json!({
            "messageQueueType": "nats-jetstream",
            "metadata": {"bootstrapServers": null, "natsServer": "n"},
        });
        json_patch::merge(&mut spec["metadata"], &metadata);
        spec
    }

    #[test]
    fn a_secret_as_editors_save_it_wins_under_any_spelling() {
        let secret = [
            ("SASL", "scram_sha512\r\n"),
            ("username", "\u{feff}me\n"),
            ("password", "pass word\n"),
            ("CONSUMER_GROUP", "g"),
        ];
        let metadata = json!({
            "consumerGroup": "other", "topic": "in", "lagThreshold": "5", "consumerGrop": "x",
        });
        let (found, unused) = parsed(
            json!({"metadata": metadata, "maxReplicaCount": 3, "cooldownPeriod": 5}),
            &secret,
        )
        .unwrap();
        let login = Login::Password {
            mechanism: Mechanism::ScramSha512,
            user: "me".into(),
            password: blob("pass word".into()),
        };
        assert_eq!(found.login, Some(login));
        assert_eq!(found.group, "g");
        assert_eq!(found.servers.len(), 2);
        assert_eq!(found.parallel, 3);
        assert_eq!(unused, ["cooldownPeriod", "metadata.consumerGrop"]);
    }

    #[test]
    fn a_secrets_value_that_is_not_text_is_named() {
        let spec = json!({
            "topic": "in", "functionref": {"name": "f"},
            "metadata": {"bootstrapServers": "a:1"},
        });
        let with = |key: &str| {
            read(
                &object("t", spec.clone()),
                &[(key.into(), Blob(vec![0x30, 0x82].into()))].into(),
            )
        };
        for key in ["ca.crt", "CONSUMER_GROUP", "bootstrapServers"] {
            let problem = with(key).unwrap_err();
            assert!(
                problem.message.starts_with(key) && problem.message.contains("is not text"),
                "{problem}"
            );
        }
        assert_eq!(
            with("keystore.jks").unwrap().1,
            ["the Secret's keystore.jks, which is not text"]
        );
    }

    #[test]
    fn failed_messages_are_kept_unless_the_trigger_says_otherwise() {
        let failed_topic = |changes| parsed(changes, &[]).unwrap().0.failed_topic;
        let cases = [
            json!({}),
            json!({"errorTopic": "bad"}),
            json!({"metadata": {"failedMessages": "drop"}}),
        ];
        assert_eq!(cases.map(failed_topic), ["fissile-failed.ns.t", "", ""]);
    }

    #[test]
    fn a_login_in_an_address_is_taken_out_of_it() {
        let (found, _) = parsed(
            nats(json!({"natsServer": "nats://me:p%40ss@host:4222"})),
            &[],
        )
        .unwrap();
        assert_eq!(found.servers, ["nats://host:4222"]);
        let login = Login::Password {
            mechanism: Mechanism::Plain,
            user: "me".into(),
            password: blob("p@ss".into()),
        };
        assert_eq!(found.login, Some(login));
    }

    #[test]
    fn the_settings_of_kedas_connectors_are_taken_and_no_login_stays_in_an_address() {
        let sqs = "https://sqs.eu-west-1.amazonaws.com/123";
        for (kind, metadata, server, has_tls) in [
            (
                "rabbitmq",
                json!({"host": "amqps://me:s3cret@r/shop", "queueName": "in"}),
                "amqps://r/shop",
                true,
            ),
            (
                "redis",
                json!({"address": "r:6380", "passwordFromEnv": "s3cret", "listLength": "5"}),
                "r:6380",
                false,
            ),
            (
                "redis-streams",
                json!({"address": "rediss://:s3cret@r/2", "stream": "in"}),
                "r:6379",
                true,
            ),
            (
                "aws-sqs-queue",
                json!({"queueURL": format!("{sqs}/in"), "awsAccessKeyID": "me", "awsSecretAccessKey": "s3cret"}),
                "https://sqs.eu-west-1.amazonaws.com",
                false,
            ),
        ] {
            let mut spec = json!({"messageQueueType": kind, "metadata": metadata});
            spec["metadata"]["bootstrapServers"] = Value::Null;
            let (found, unused) = parsed(spec, &[]).unwrap();
            assert_eq!(
                (found.servers, found.tls.is_some(), unused),
                (vec![server.to_owned()], has_tls, vec![])
            );
            assert!(
                matches!(found.login, Some(Login::Password { password, .. }) if password.0 == "s3cret")
            );
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let mut looping = nats(json!({}));
        json_patch::merge(
            &mut looping,
            &json!({"topic": "a.>", "errorTopic": "a.b.c"}),
        );
        for (changes, cause) in [
            (json!({"messageQueueType": "gcp-pubsub"}), "not supported"),
            (json!({"messageQueueType": "rabbitmq"}), "host is required"),
            (json!({"messageQueueType": "redis"}), "address is required"),
            (
                json!({"messageQueueType": "aws-sqs-queue"}),
                "queueURL is required",
            ),
            (json!({"batch": {"wait": "1h"}}), "at most 5m"),
            (json!({"metadata": null}), "bootstrapServers is required"),
            (json!({"topic": "a b"}), "not a valid name"),
            (json!({"respTopic": "in"}), "for ever"),
            (looping, "for ever"),
            (
                json!({"metadata": {"sasl": "gssapi"}}),
                "sasl must be one of",
            ),
            (
                json!({"metadata": {"sasl": "plaintext"}}),
                "needs a username",
            ),
            (json!({"metadata": {"ca": "text"}}), "no certificate"),
            (json!({"metadata": {"cert": "text"}}), "both cert and key"),
            (nats(json!({"concurrent": "0"})), "from 1 to 256"),
            (nats(json!({"ackwait": "30"})), "ackwait"),
            (nats(json!({"stream": "a.b"})), "stream cannot"),
            (nats(json!({"natsServer": "http://n"})), "natsServer must"),
        ] {
            let problem = parsed(changes, &[]).unwrap_err();
            assert!(problem.message.contains(cause), "{problem}");
        }
    }
}

//! Reads a trigger's spec and Secret into a subscription.
//!
//! Fission turns both `metadata` and the Secret's keys into variables for KEDA's connectors, so a setting may stand in
//! either, as `bootstrapServers` or as `BOOTSTRAP_SERVERS`. The Secret wins.

use std::{collections::BTreeMap, time::Duration};

use percent_encoding::percent_decode_str;

use crate::{
    api::{
        MessageQueueTrigger,
        common::{Problem, duration},
        labels::dns_label,
    },
    protocol::{
        fetcher::Blob,
        trigger::{Broker, Login, MAX_PARALLEL, Mechanism, Subscription, Tls},
    },
    support::{kubernetes::Key, text, tls},
};

/// These tell KEDA how to measure the lag, which the consumer knows itself.
const FOR_KEDA: [&str; 6] = [
    "topic",
    "account",
    "natsservermonitoringendpoint",
    "usehttps",
    "lagthreshold",
    "activationlagthreshold",
];

/// With the rest of its name, a topic for failed messages then stays within what both brokers take.
const MAX_NAME_IN_TOPIC: usize = 120;

#[derive(Default)]
struct Settings {
    /// What has yet to be read, by its plain name.
    unread: BTreeMap<String, String>,
    /// The same for the Secret's values that are not text, with their keys.
    not_text: BTreeMap<String, String>,
    /// The key of one of those that was asked for.
    unreadable: Option<String>,
}

fn plain(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .collect::<String>()
        .to_ascii_lowercase()
}

fn blob(text: String) -> Blob {
    Blob(text.into())
}

impl Settings {
    fn new(metadata: Option<&BTreeMap<String, String>>, secret: &BTreeMap<String, Blob>) -> Self {
        let mut settings = Self::default();
        for (name, value) in metadata.into_iter().flatten() {
            settings.unread.insert(plain(name), value.trim().to_owned());
        }
        for (name, value) in secret {
            match text::decode(&value.0) {
                Some(value) => settings.unread.insert(plain(name), value.trim().to_owned()),
                None => settings.not_text.insert(plain(name), name.clone()),
            };
        }
        settings
    }

    fn take(&mut self, names: &[&str]) -> Option<String> {
        if let Some(key) = names
            .iter()
            .find_map(|name| self.not_text.remove(&plain(name)))
        {
            self.unreadable.get_or_insert(key);
        }
        let given: Vec<_> = names
            .iter()
            .filter_map(|name| self.unread.remove(&plain(name)))
            .collect();
        given.into_iter().find(|value| !value.is_empty())
    }

    /// The index of the choice that is given, where absence is the first.
    fn choose(&mut self, name: &str, choices: &[&str]) -> Result<usize, String> {
        let Some(value) = self.take(&[name]) else {
            return Ok(0);
        };
        let chosen = choices
            .iter()
            .position(|choice| plain(choice) == plain(&value));
        chosen.ok_or_else(|| format!("{name} must be one of {}", choices.join(", ")))
    }

    fn servers(&mut self, names: &[&str]) -> Result<Vec<String>, String> {
        let list = self.take(names).unwrap_or_default();
        let servers: Vec<_> = list
            .split([',', ' ', '\n', '\r'])
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
            .collect();
        if servers.is_empty() {
            Err(format!("metadata.{} is required", names[0]))
        } else {
            Ok(servers)
        }
    }

    fn password(&mut self, mechanism: Mechanism) -> Result<Option<Login>, String> {
        match (self.take(&["username", "user"]), self.take(&["password"])) {
            (Some(user), Some(password)) => Ok(Some(Login::Password {
                mechanism,
                user,
                password: blob(password),
            })),
            (None, None) => Ok(None),
            _ => Err("give both username and password".into()),
        }
    }

    fn tls(&mut self) -> Result<Option<Tls>, String> {
        let given = self
            .unread
            .get("tls")
            .is_some_and(|value| !value.is_empty());
        let enabled = self.choose(
            "tls",
            &["disable", "enable", "disabled", "enabled", "false", "true"],
        )? % 2
            == 1;
        let [ca, cert, key] = [["ca", "ca.crt"], ["cert", "tls.crt"], ["key", "tls.key"]]
            .map(|names| self.take(&names).map(|pem| blob(text::tidy_pem(&pem))));
        if cert.is_some() != key.is_some() {
            return Err("give both cert and key".into());
        }
        let found = Tls {
            ca,
            identity: cert.zip(key),
        };
        let (ca, identity) = (found.ca.as_ref(), found.identity.as_ref());
        tls::from_pem(
            ca.map(|ca| &*ca.0),
            identity.map(|(cert, key)| (&*cert.0, &*key.0)),
        )
        .map_err(|it| format!("{it:#}"))?;
        Ok((enabled || (!given && (ca.is_some() || identity.is_some()))).then_some(found))
    }

    fn parallel(&mut self, default: usize) -> Result<usize, String> {
        let Some(value) = self.take(&["concurrent"]) else {
            return Ok(default.min(MAX_PARALLEL));
        };
        let parsed = value
            .parse()
            .ok()
            .filter(|count| (1..=MAX_PARALLEL).contains(count));
        parsed.ok_or_else(|| format!("concurrent must be a number from 1 to {MAX_PARALLEL}"))
    }
}

/// Also gives the fields in use that have no effect. No error quotes a setting's value, which may be a Secret's.
pub fn read(
    trigger: &MessageQueueTrigger,
    secret: &BTreeMap<String, Blob>,
) -> Result<(Subscription, Vec<String>), Problem> {
    let (spec, key) = (&trigger.spec, Key::of(&trigger.metadata));
    spec.functionref.single()?;
    let mut settings = Settings::new(spec.metadata.as_ref(), secret);
    let invalid = |cause| Problem::new("InvalidSettings", cause);
    let keeps_failed = settings
        .choose("failedMessages", &["keep", "drop"])
        .map_err(invalid)?
        == 0;
    let failed_topic = format!(
        "fissile-failed.{}.{}",
        key.namespace,
        dns_label(&key.name, MAX_NAME_IN_TOPIC)
    );
    let mut subscription = Subscription {
        topic: spec.topic.clone(),
        response_topic: spec.resp_topic.clone(),
        error_topic: spec.error_topic.clone(),
        failed_topic: if keeps_failed && spec.error_topic.is_empty() {
            failed_topic
        } else {
            String::new()
        },
        content_type: if spec.content_type.is_empty() {
            "application/json".into()
        } else {
            spec.content_type.clone()
        },
        retries: spec.max_retries,
        parallel: spec
            .max_replica_count
            .filter(|count| *count > 0)
            .unwrap_or(100) as usize,
        servers: Vec::new(),
        group: format!("fissile_{}_{}", key.namespace, key.name.replace('.', "_")),
        login: None,
        tls: None,
        broker: Broker::Kafka {
            since: trigger
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0.as_millisecond()),
        },
        name: key.name,
        namespace: key.namespace,
    };
    let has_concurrent = settings.unread.contains_key("concurrent");
    let outcome = match spec.message_queue_type.as_str() {
        "" | "kafka" => kafka(&mut settings, &mut subscription),
        "nats-jetstream" => jetstream(&mut settings, &mut subscription),
        other => {
            let message = format!(
                "messageQueueType {other:?} is not supported; kafka and nats-jetstream are"
            );
            return Err(Problem::new("Unsupported", message));
        }
    };
    if let Some(key) = &settings.unreadable {
        let secret = &spec.secret;
        return Err(invalid(format!(
            "{key} in Secret {secret:?} is not text; save it as UTF-8, or a certificate as PEM"
        )));
    }
    outcome.map_err(invalid)?;
    let bounded_by_replicas =
        matches!(subscription.broker, Broker::Kafka { .. }) && !has_concurrent;

    let is_unread = |name: &&String| {
        settings.unread.contains_key(&plain(name)) && !FOR_KEDA.contains(&&*plain(name))
    };
    let unread = spec
        .metadata
        .iter()
        .flat_map(BTreeMap::keys)
        .filter(is_unread)
        .map(|name| format!("metadata.{name}"));
    // Fission's CLI writes the defaults of these.
    let differs = |value: Option<u32>, harmless: &[u32]| {
        value.is_some_and(|value| !harmless.contains(&value))
    };
    let idle = [
        ("pollingInterval", differs(spec.polling_interval, &[0, 30])),
        ("cooldownPeriod", differs(spec.cooldown_period, &[0, 300])),
        ("minReplicaCount", differs(spec.min_replica_count, &[0, 1])),
        (
            "maxReplicaCount",
            differs(spec.max_replica_count, &[0, 1, 100]) && !bounded_by_replicas,
        ),
    ];
    let idle = idle
        .into_iter()
        .filter(|(_, used)| *used)
        .map(|(name, _)| name.to_owned());
    let not_text = settings
        .not_text
        .values()
        .map(|key| format!("the Secret's {key}, which is not text"));
    Ok((subscription, idle.chain(unread).chain(not_text).collect()))
}

fn outputs(subscription: &Subscription) -> impl Iterator<Item = (&'static str, &str)> {
    let all = [
        ("respTopic", &*subscription.response_topic),
        ("errorTopic", &subscription.error_topic),
        ("the default errorTopic", &subscription.failed_topic),
    ];
    all.into_iter().filter(|(_, topic)| !topic.is_empty())
}

fn check_topics(
    subscription: &Subscription,
    is_valid: impl Fn(&str, &str) -> bool,
) -> Result<(), String> {
    for (field, topic) in [("topic", &*subscription.topic)]
        .into_iter()
        .chain(outputs(subscription))
    {
        if !is_valid(field, topic) {
            return Err(format!(
                "{field} {topic:?} is not a valid name for this broker"
            ));
        }
    }
    match outputs(subscription).find(|(_, output)| covers(&subscription.topic, output)) {
        Some((_, output)) if output.starts_with("fissile-failed.") => Err(format!(
            "topic covers {output}, where failed messages are kept, so they would go round for ever; narrow it, or set \
             metadata.failedMessages to drop"
        )),
        Some((field, _)) => Err(format!(
            "{field} is read by this same trigger, so messages would go round for ever"
        )),
        None => Ok(()),
    }
}

/// With NATS's wildcards, which Kafka's names cannot hold.
fn covers(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

fn kafka(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    check_topics(subscription, |_, topic| {
        (1..250).contains(&topic.len()) && topic.bytes().all(allowed)
    })?;
    subscription.servers = settings.servers(&["bootstrapServers", "brokerList"])?;
    for server in &mut subscription.servers {
        *server = server.rsplit("://").next().unwrap_or_default().to_owned();
    }
    settings
        .take(&["consumerGroup"])
        .into_iter()
        .for_each(|group| subscription.group = group);
    if settings.choose("offsetResetPolicy", &["latest", "earliest"])? == 1 {
        subscription.broker = Broker::Kafka { since: None };
    }
    let mechanisms = [
        None,
        Some(Mechanism::Plain),
        Some(Mechanism::ScramSha256),
        Some(Mechanism::ScramSha512),
    ];
    if let Some(mechanism) = mechanisms[settings.choose(
        "sasl",
        &["none", "plaintext", "scram_sha256", "scram_sha512"],
    )?] {
        subscription.login = Some(
            settings
                .password(mechanism)?
                .ok_or("sasl needs a username and a password")?,
        );
    }
    subscription.tls = settings.tls()?;
    subscription.parallel = settings.parallel(subscription.parallel)?;
    Ok(())
}

fn jetstream(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    let is_word = |word: &str| {
        !word.is_empty() && !word.contains(|it: char| it.is_whitespace() || it.is_control())
    };
    check_topics(subscription, |field, subject| {
        subject
            .split('.')
            .all(|token| is_word(token) && (field == "topic" || !["*", ">"].contains(&token)))
    })?;
    let mut name = |setting: &str| match settings.take(&[setting]) {
        Some(name) if !is_word(&name) || name.contains(['.', '*', '>', '/', '\\']) => Err(format!(
            "{setting} cannot have a space or any of . * > / \\"
        )),
        name => Ok(name),
    };
    let stream = name("stream")?;
    name("consumer")?
        .into_iter()
        .for_each(|consumer| subscription.group = consumer);
    let ack_wait = settings
        .take(&["ackwait"])
        .map_or(Some(Duration::from_secs(10)), |text| duration(&text).ok());
    let ack_wait = ack_wait
        .filter(|wait| (1..=86_400).contains(&wait.as_secs()))
        .ok_or("ackwait must be from 1s to 24h")?;
    subscription.broker = Broker::JetStream { stream, ack_wait };
    subscription.login = (settings.password(Mechanism::Plain)?)
        .or(settings
            .take(&["token"])
            .map(|token| Login::Token(blob(token))))
        .or(settings
            .take(&["creds"])
            .map(|file| Login::Credentials(blob(text::tidy_pem(&file)))));
    // A login in an address is taken out of it, because addresses show in status.
    for server in settings.servers(&["natsServer"])? {
        let url = url::Url::parse(&if server.contains("://") {
            server
        } else {
            format!("nats://{server}")
        });
        let url = url
            .ok()
            .filter(|url| url.has_host() && ["nats", "tls"].contains(&url.scheme()));
        let mut url = url.ok_or("natsServer must be like nats://HOST:4222 or tls://HOST:4222")?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        subscription.login = subscription.login.take().or(
            match (decoded(url.username()), url.password().map(decoded)) {
                (user, Some(password)) => Some(Login::Password {
                    mechanism: Mechanism::Plain,
                    user,
                    password: blob(password),
                }),
                (token, None) => (!token.is_empty()).then(|| Login::Token(blob(token))),
            },
        );
        let _ = (url.set_username(""), url.set_password(None));
        subscription.servers.push(url.into());
    }
    let by_scheme = subscription
        .servers
        .iter()
        .any(|server| server.starts_with("tls:"));
    subscription.tls = settings.tls()?.or(by_scheme.then_some(Tls {
        ca: None,
        identity: None,
    }));
    subscription.parallel = settings.parallel(1)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::support::testing::object;

    fn parsed(
        changes: Value,
        secret: &[(&str, &str)],
    ) -> Result<(Subscription, Vec<String>), Problem> {
        let mut spec = json!({"topic": "in", "functionref": {"name": "f"}, "metadata": {"bootstrapServers": "a:1, b:1"}});
        json_patch::merge(&mut spec, &changes);
        read(
            &object("t", spec),
            &secret
                .iter()
                .map(|(name, value)| ((*name).into(), blob((*value).into())))
                .collect(),
        )
    }

    fn nats(metadata: Value) -> Value {
        let mut spec = json!({"messageQueueType": "nats-jetstream", "metadata": {"bootstrapServers": null, "natsServer": "n"}});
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
        let metadata = json!({"consumerGroup": "other", "topic": "in", "lagThreshold": "5", "consumerGrop": "x"});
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
        assert_eq!(
            (
                found.login,
                &*found.group,
                found.servers.len(),
                found.parallel
            ),
            (Some(login), "g", 2, 3)
        );
        assert_eq!(unused, ["cooldownPeriod", "metadata.consumerGrop"]);
    }

    #[test]
    fn a_secrets_value_that_is_not_text_is_named() {
        let spec = json!({"topic": "in", "functionref": {"name": "f"}, "metadata": {"bootstrapServers": "a:1"}});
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
        assert!(
            matches!(found.login, Some(Login::Password { password, .. }) if password.text() == Ok("p@ss"))
        );
    }

    #[test]
    fn each_mistake_is_named() {
        let mut looping = nats(json!({}));
        json_patch::merge(
            &mut looping,
            &json!({"topic": "a.>", "errorTopic": "a.b.c"}),
        );
        for (changes, cause) in [
            (json!({"messageQueueType": "rabbitmq"}), "not supported"),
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

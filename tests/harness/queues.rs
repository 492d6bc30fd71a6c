//! What must hold of a MessageQueueTrigger whatever its broker. Each test has the topics `in`,
//! `out` and `bad`.

use std::collections::{BTreeMap, BTreeSet};

use super::{replicas::*, *};

pub const TRIGGER: &str = "messagequeuetrigger/queue";
pub const CONSUMERS: &str = "fissile.io/consumer";
const MESSAGES: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub body: String,
    pub headers: BTreeMap<String, String>,
}

pub trait Broker {
    /// A trigger's spec, with the broker's address and its names for the topics.
    fn spec(&self) -> Value;
    /// To `in`, with the header `Trace: abc`. Messages that share the text before a colon stay in
    /// order.
    fn publish(&self, bodies: &[String]);
    fn read(&self, topic: &str) -> Vec<Message>;

    /// Whether its messages can have any.
    fn has_headers(&self) -> bool {
        true
    }

    /// The most messages that a test may leave waiting in it.
    fn deepest_backlog(&self) -> usize {
        usize::MAX
    }

    /// The name of the topic that is made for failed messages.
    fn failed_topic(&self, ns: &Namespace) -> String {
        format!("fissile-failed.{}.queue", ns.name)
    }

    /// The message whose answer cannot be published, and a word of the cause.
    fn oversized(&self) -> (&'static str, &'static str) {
        ("large", "too large")
    }

    fn send(&self, bodies: &[&str]) {
        self.publish(
            &bodies
                .iter()
                .map(|body| (*body).to_owned())
                .collect::<Vec<_>>(),
        );
    }

    fn bodies(&self, topic: &str) -> BTreeSet<String> {
        self.read(topic)
            .into_iter()
            .map(|message| message.body)
            .collect()
    }

    #[track_caller]
    fn wait_for(&self, topic: &str, body: &str) {
        until(
            &format!("{topic} has {body}"),
            || self.bodies(topic),
            |bodies| bodies.contains(body),
        );
    }

    fn trigger(&self, changes: Value) -> Value {
        let spec = merged(self.spec(), json!({"functionref": {"name": "worker"}}));
        object("MessageQueueTrigger", "queue", merged(spec, changes))
    }
}

pub fn worker() -> Value {
    function(
        "worker",
        json!({"code": include_str!("queues.py"), "concurrency": 1, "requestsPerPod": 16}),
    )
}

pub fn operator_metric(ns: &Namespace, name: &str) -> Option<f64> {
    metric(&Replicas::settled().leader, name, &ns.name)
}

pub fn consumer(ns: &Namespace) -> Value {
    let running = |pods: &Vec<Value>| match &pods[..] {
        [pod] => pod.phase() == "Running" && !pod.is_terminating(),
        _ => false,
    };
    until("one consumer runs", || ns.list("pods", CONSUMERS), running).remove(0)
}

/// Returns the headers that the function saw.
pub fn failures_are_retried_then_set_aside_and_block_nothing(
    ns: &Namespace,
    broker: &impl Broker,
) -> Value {
    let settings =
        json!({"maxRetries": 2, "contentType": "text/plain", "metadata": {"concurrent": "2"}});
    ns.apply(&[python(1), broker.trigger(settings)]);
    ns.wait_problem(TRIGGER, "FunctionNotFound");
    broker.send(&["early"]);
    let waiting = ns.wait(TRIGGER, "holds the message", |it| {
        it["status"]["lag"] == 1 && it.condition("Delivering")["status"] == "False"
    });
    assert_eq!(waiting.condition("Delivering")["reason"], "CallNotSent");
    assert_eq!(operator_metric(ns, "fission_mqt_message_lag"), Some(1.0));
    ns.deploy(&[worker()]);
    broker.wait_for("out", "early");

    broker.send(&["poison", "flaky", "headers", broker.oversized().0]);
    let slow: Vec<_> = (0..8).map(|index| format!("slow{index}:")).collect();
    broker.publish(&slow);
    until(
        "each is answered",
        || broker.bodies("out"),
        |out| slow.iter().all(|body| out.contains(body)) && out.len() == 11,
    );
    until(
        "two are set aside",
        || broker.bodies("bad"),
        |bad| bad.len() == 2,
    );
    assert_eq!(
        ns.call("/worker").json(),
        json!({"tries": {"poison": 3, "flaky": 3}, "most": 2})
    );
    let headers = broker
        .bodies("out")
        .iter()
        .find_map(|body| serde_json::from_str::<Value>(body).ok())
        .unwrap();
    let topics = broker.spec();
    let expected = json!({
        "content-type": "text/plain",
        "trace": broker.has_headers().then_some("abc"),
        "x-fission-grant": null,
        "x-fission-mqtrigger-topic": topics["topic"],
        "x-fission-mqtrigger-resptopic": topics["respTopic"],
        "x-fission-mqtrigger-errortopic": topics["errorTopic"],
    });
    assert_has(&headers, expected);

    broker.send(&["crash", "after"]);
    broker.wait_for("out", "after");
    broker.wait_for("bad", "crash");
    let causes: BTreeMap<_, _> = broker
        .read("bad")
        .into_iter()
        .map(|it| (it.body, it.headers))
        .collect();
    for (body, cause) in [
        ("poison", "answered 500"),
        broker.oversized(),
        ("crash", "closed the connection"),
    ] {
        assert_eq!(causes[body].is_empty(), !broker.has_headers());
        if broker.has_headers() {
            assert_mentions(&causes[body]["X-Fissile-Error"], cause);
            assert_eq!(causes[body]["Trace"], "abc");
        }
    }
    let status = ns.wait(TRIGGER, "has no lag", |it| {
        it["status"]["lag"] == 0 && it.text("/status/lastFailure/message").contains("closed")
    });
    assert_mentions(
        status.text("/status/lastFailure/message"),
        "went to errorTopic",
    );
    until(
        "all are counted",
        || operator_metric(ns, "fission_mqt_messages_processed_total"),
        |count| *count == Some(15.0),
    );

    // An edit restarts no pod, and a poison message is passed over if the trigger asks for that.
    let pod = consumer(ns);
    ns.install(
        &[broker.trigger(json!({"errorTopic": "", "metadata": {"failedMessages": "drop"}}))],
    );
    broker.send(&["poison", "last"]);
    broker.wait_for("out", "last");
    ns.wait(TRIGGER, "says so", |it| {
        it.text("/status/lastFailure/message")
            .contains("passed over")
    });
    assert_eq!(
        (consumer(ns).name(), broker.read("bad").len()),
        (pod.name(), 3)
    );
    headers
}

/// It follows the steps in docs/queues.md.
pub fn a_message_that_fails_is_kept_by_default_and_can_be_sent_again(
    ns: &Namespace,
    broker: &impl Broker,
) {
    ns.install(&[
        python(1),
        worker(),
        broker.trigger(json!({"errorTopic": ""})),
    ]);
    broker.send(&["poison", "next"]);
    broker.wait_for("out", "next");
    let kept_in = broker.failed_topic(ns);
    ns.wait(TRIGGER, "says where it is", |it| {
        it.text("/status/lastFailure/message").ends_with(&kept_in)
    });

    let code = "from flask import request\ndef main():\n    return request.data.decode() + request.headers.get('Trace', 'abc')\n";
    ns.install(&[function("worker", json!({"code": code}))]);
    let mut again = broker.trigger(json!({"topic": kept_in, "errorTopic": ""}));
    again["metadata"]["name"] = "queue-again".into();
    let settings = again["spec"]["metadata"].as_object_mut().unwrap();
    settings.retain(|name, _| !["stream", "consumer", "consumerGroup"].contains(&name.as_str()));

    if settings.contains_key("bootstrapServers") {
        settings.insert("offsetResetPolicy".into(), "earliest".into());
    }
    ns.install(&[again]);
    broker.wait_for("out", "poisonabc");
    ns.wait("messagequeuetrigger/queue-again", "has no lag", |it| {
        it["status"]["lag"] == 0
    });
    assert_eq!(broker.read("out").len(), 2);
}

/// `lanes` is how many streams of messages the broker keeps in order.
pub fn none_is_lost_when_the_consumer_is_killed_twice(
    ns: &Namespace,
    broker: &impl Broker,
    lanes: usize,
) {
    ns.install(&[
        python(1),
        worker(),
        broker.trigger(json!({"metadata": {"ackwait": "2s"}})),
    ]);
    let all: Vec<_> = (0..MESSAGES)
        .map(|index| format!("{}:{index}", index % lanes))
        .collect();
    let settled = || operator_metric(ns, "fission_mqt_messages_processed_total");
    let start = std::time::Instant::now();
    // The rest is published while the consumer is down.
    for (part, count) in all.chunks(4000).zip([1000.0, 5000.0]) {
        broker.publish(part);
        let pod = consumer(ns);
        let seen = within(seconds(120), "it is well under way", settled, |seen| {
            *seen > Some(count)
        });
        run(&signal_command(&pod, "SIGKILL"));
        // A new pod spares the test the kubelet's back-off.
        ns.kubectl(&["delete", "pod", pod.name(), "--wait=false"]);
        println!("killed the consumer at {seen:?} messages");
    }
    broker.publish(&all[8000..]);
    within(seconds(180), "nearly all are settled", settled, |seen| {
        *seen > Some(MESSAGES as f64 * 0.9)
    });
    let answers = until(
        "every one is answered",
        || Count(broker.read("out")),
        |out| out.distinct() == MESSAGES,
    )
    .0;

    let mut seen = BTreeSet::new();
    let mut last = BTreeMap::new();
    for Message { body, .. } in &answers {
        if !seen.insert(body.clone()) {
            continue;
        }
        let (lane, index) = body.split_once(':').unwrap();
        let index: usize = index.parse().unwrap();
        assert!(
            last.insert(lane, index) < Some(index),
            "{body} came out of order"
        );
    }
    assert!(seen == all.into_iter().collect() && broker.read("bad").is_empty());
    ns.wait(TRIGGER, "has no lag", |it| it["status"]["lag"] == 0);
    let peak = peak_memory(&consumer(ns)) >> 20;
    println!(
        "{MESSAGES} messages in {:?}, {} of them twice; the consumer's peak is {peak} MiB",
        start.elapsed(),
        answers.len() - MESSAGES
    );
}

/// Too many to print.
struct Count(Vec<Message>);

impl Count {
    fn distinct(&self) -> usize {
        self.0
            .iter()
            .map(|message| &message.body)
            .collect::<BTreeSet<_>>()
            .len()
    }
}

impl std::fmt::Debug for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} distinct messages", self.distinct())
    }
}

/// The broker asks for TLS, a client's certificate, and the password `right`. `login` holds the
/// other settings for that.
pub fn credentials_come_from_a_secret_and_mistakes_mend(
    ns: &Namespace,
    broker: &impl Broker,
    pki: &Pki,
    login: Value,
) {
    let windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let good = merged(
        login,
        json!({
            "password": "right\n",
            "ca": windows(&pki.ca),
            "cert": pki.cert,
            "key": windows(&pki.key),
        }),
    );
    ns.apply(&[
        python(1),
        worker(),
        broker.trigger(json!({"secret": "login"})),
    ]);
    assert_eq!(
        ns.wait_problem(TRIGGER, "SecretNotFound").phase(),
        "Invalid"
    );
    for (mistake, reason) in [
        (json!({"password": "wrong"}), "LoginRefused"),
        (json!({"ca": Pki::generate().ca}), "BrokerUnreachable"),
    ] {
        ns.apply(&[secret("login", merged(good.clone(), mistake))]);
        assert!(
            !ns.wait_problem(TRIGGER, reason)
                .to_string()
                .contains("wrong")
        );
    }
    ns.apply(&[secret("login", good)]);
    ns.wait_ready(TRIGGER);
    broker.send(&["private"]);
    broker.wait_for("out", "private");
    assert!(
        !consumer(ns).to_string().contains("login"),
        "the pod names the Secret"
    );
}

//! More that must hold whatever the broker: batches, long calls, and the loss of the broker.

use std::collections::BTreeSet;

use super::{queues::*, replicas::*, *};

pub const MESSAGES: usize = 10_000;

/// Returns one record, as the handler got it.
pub fn a_batch_retries_only_what_failed_and_poison_takes_nothing_along(
    ns: &Namespace,
    broker: &impl Broker,
) -> Value {
    let handler = json!({"code": include_str!("batches.py"), "package": {"functionName": "lambda:main.handler"}, "concurrency": 1});
    let settings = json!({"batch": {"size": 3, "wait": "4s"}, "maxRetries": 1, "metadata": {"concurrent": "1"}});
    ns.install(&[
        python(1),
        function("worker", handler),
        broker.trigger(settings),
    ]);
    let answers = |count: usize| {
        let out = until(
            "it has answered",
            || broker.read("out"),
            |out| out.len() == count,
        );
        Vec::from_iter(
            out.iter()
                .map(|it| serde_json::from_str::<Value>(&it.body).unwrap()),
        )
    };
    // They share a key, and so a partition.
    broker.send(&["k:good", "k:flaky", "k:hopeless"]);
    broker.wait_for("bad", "k:hopeless");
    broker.send(&["k:before", "k:poison", "k:after"]);
    broker.wait_for("bad", "k:poison");
    broker.send(&["k:alone"]);
    let mut all = answers(5);
    let batches = BTreeSet::from_iter(all.iter().map(|it| it["bodies"].to_string()));
    let expected = [
        json!(["k:flaky", "k:good", "k:hopeless"]),
        json!(["k:flaky", "k:hopeless"]),
        json!(["k:before"]),
        json!(["k:after"]),
        json!(["k:alone"]),
    ];
    assert_eq!(batches, expected.map(|it| it.to_string()).into());
    assert_eq!(broker.read("bad").len(), 2);
    ns.wait(TRIGGER, "has no lag", |it| it["status"]["lag"] == 0);
    all[0]["first"].take()
}

pub fn a_call_that_outlasts_its_lease_keeps_its_message(ns: &Namespace, broker: &impl Broker) {
    let settings = json!({"metadata": {"ackwait": "2s", "concurrent": "2"}});
    ns.deploy(&[python(1), worker(), broker.trigger(settings)]);
    broker.send(&["long"]);
    broker.wait_for("out", "long");
    assert_eq!(ns.call("/worker").json()["tries"], json!({"long": 1}));
}

/// `earlier` messages have been published already. It returns with a backlog still waiting.
fn publish_as_room_allows(broker: &impl Broker, bodies: &[String], earlier: usize) {
    let deepest = broker.deepest_backlog();
    let mut total = earlier;
    for wave in bodies.chunks(deepest / 2) {
        total += wave.len();
        if total > deepest {
            let answered = || broker.bodies("out").len();
            within(seconds(180), "there is room", answered, |answered| {
                total - answered <= deepest
            });
        }
        broker.publish(wave);
    }
}

/// `crash` loses the broker, and brings it back with what it had stored.
pub fn none_is_lost_when_the_consumer_and_the_broker_are_each_killed_twice<B: Broker>(
    ns: &Namespace,
    broker: &mut B,
    crash: impl Fn(&mut B),
) {
    let all = Vec::from_iter((0..MESSAGES).map(|index| format!("{}:{index}", index % 8)));
    let settings = json!({"metadata": {"ackwait": "5s", "concurrent": "16"}});
    ns.install(&[python(1), worker(), broker.trigger(settings)]);
    let settled = || operator_metric(ns, "fission_mqt_messages_processed_total").unwrap_or(0.0);
    let start = std::time::Instant::now();
    for (round, part) in all.chunks(MESSAGES / 4).enumerate() {
        let before = settled();
        let pod = consumer(ns);
        publish_as_room_allows(broker, part, round * part.len());
        let seen = within(seconds(180), "it is under way", settled, |it| {
            *it > before + 100.0
        });
        if round % 2 == 0 {
            run(&signal_command(&pod, "SIGKILL"));
            // A new pod spares the test the kubelet's back-off.
            ns.kubectl(&["delete", "pod", pod.name(), "--wait=false"]);
        } else {
            crash(broker);
        }
        println!(
            "round {round}: {seen} of {} were settled",
            (round + 1) * part.len()
        );
    }
    let has_no_lag =
        |it: &Value| it.is_ready() && it["status"]["lag"] == 0 && settled() > MESSAGES as f64 * 0.8;
    within(
        seconds(900),
        "it has no lag",
        || ns.get(TRIGGER),
        has_no_lag,
    );
    let missing = || {
        let answered = broker.bodies("out");
        all.iter().filter(|it| !answered.contains(*it)).count()
    };
    until("none is missing", missing, |count| *count == 0);
    assert!(broker.read("bad").is_empty());
    println!(
        "{MESSAGES} messages in {:?}, {} of them twice",
        start.elapsed(),
        broker.read("out").len() - MESSAGES
    );
}

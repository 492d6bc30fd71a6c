//! MessageQueueTriggers against a real NATS server.

use async_nats::jetstream::consumer::{pull, push};
use futures::StreamExt;

use crate::{
    harness::{brokers::Nats, conformance::*, queues::*, *},
    replicas::*,
};

const STREAMS: [&str; 3] = ["in", "out", "bad"];

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_long_backoff_keeps_its_message_and_does_not_hold_up_an_edit() {
    let ns = Namespace::new("nats-backoff");
    let nats = Nats::start(&STREAMS, None);
    let trigger = |delay: &str| {
        let retry = json!({"maxAttempts": 2, "backoffBase": delay});
        // A second worker would get the message if the first lost its hold on it.
        nats.trigger(json!({"retry": retry, "metadata": {"ackwait": "1s", "concurrent": "2"}}))
    };
    ns.deploy(&[python(1), worker()]);
    ns.install(&[trigger("1h")]);
    nats.send(&["poison"]);
    ns.wait(TRIGGER, "waits to try again", |it| {
        it.condition("Delivering")["reason"] == "Retrying"
    });
    let tries = || ns.call("/worker").json()["tries"]["poison"].take();
    throughout(seconds(3), "it has had one try", tries, |tries| *tries == 1);

    ns.apply(&[trigger("100ms")]);
    let set_aside = || nats.bodies("bad");
    // Calls in flight would get 25 s.
    within(seconds(15), "it is set aside", set_aside, |bad| {
        bad.len() == 1
    });
    assert_eq!(tries(), 3);
}

#[test]
fn failures_are_retried_then_set_aside() {
    let ns = Namespace::new("nats");
    let nats = Nats::start(&STREAMS, None);
    let headers = failures_are_retried_then_set_aside_and_block_nothing(&ns, &nats);
    assert_has(
        &headers,
        json!({
            "topic": "in.a",
            "resptopic": "out.a",
            "errortopic": "bad.a",
            "source-name": "queue",
        }),
    );
    assert_eq!(
        ns.get(TRIGGER).condition("FieldsSupported")["status"],
        "True"
    );
}

#[test]
fn a_message_starts_a_run_whose_task_names_a_version() {
    let ns = Namespace::new("nats-flow");
    let nats = Nats::start(&STREAMS, None);
    let worker = function(
        "worker",
        json!({"code": "def main(): return 'one'", "versioning": {"mode": "auto"}}),
    );
    let version = json!({"name": "worker", "version": "worker-v1"});
    let task = json!({"type": "Task", "function": version, "resultPath": "$.said", "end": true});
    ns.install(&[
        python(1),
        worker,
        object(
            "Workflow",
            "flow",
            json!({"startAt": "a", "states": {"a": task}}),
        ),
        nats.trigger(json!({"functionref": {"type": "workflow", "name": "flow"}})),
    ]);
    nats.send(&[r#"{"n": 1}"#]);
    let replies = until("it has a reply", || nats.read("out"), |it| !it.is_empty());
    let reply: Value = serde_json::from_str(&replies[0].body).unwrap();
    let show = format!("runs show {} --wait 1m", reply.text("/runId"));
    assert_mentions(
        Workspace::of_editor(&ns).fissile(&show).ok(),
        r#"{"n":1,"said":"one"}"#,
    );
}

#[test]
fn a_lambda_handler_takes_batches() {
    let ns = Namespace::new("nats-batch");
    let record = a_batch_retries_only_what_failed_and_poison_takes_nothing_along(
        &ns,
        &Nats::start(&STREAMS, None),
    );
    assert_eq!(record["messageAttributes"]["Trace"]["stringValue"], "abc");
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_long_call_keeps_its_message() {
    a_call_that_outlasts_its_lease_keeps_its_message(
        &Namespace::new("nats-long"),
        &Nats::start(&STREAMS, None),
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn none_of_10_000_is_lost_when_the_server_is_killed_too() {
    let crash = |nats: &mut Nats| {
        nats.server = None;
        nats.restart();
    };
    none_is_lost_when_the_consumer_and_the_broker_are_each_killed_twice(
        &Namespace::new("nats-crash"),
        &mut Nats::start(&STREAMS, None),
        crash,
    );
}

#[test]
fn twenty_triggers_share_one_pod_that_outlasts_its_owners_and_a_backlog_gets_more_pods() {
    let ns = Namespace::new("nats-shared");
    let nats = Nats::start(&STREAMS, None);
    let idle = |number: u32| {
        let spec = json!({"topic": format!("in.idle{number}"), "metadata": {"consumer": format!("c{number}")}});
        merged(
            nats.trigger(spec),
            json!({"metadata": {"name": format!("idle{number:02}")}}),
        )
    };
    let narrow = merged(
        worker(),
        json!({"spec": {"concurrency": 3, "requestsPerPod": 1}}),
    );
    ns.install(&[
        python(3),
        narrow,
        nats.trigger(json!({"metadata": {"concurrent": "10"}})),
    ]);
    let pod = consumer(&ns);
    ns.install(&Vec::from_iter((0..19).map(idle)));
    println!("twenty idle triggers take {} MiB", peak_data(&pod) >> 20);
    assert!(peak_data(&pod) < 64 << 20);

    let roomy = json!({"podspec": {"containers": [{"name": "c", "resources": {"requests": {"memory": "40Mi"}}}]}});
    ns.install(&[merged(idle(0), json!({"spec": roomy}))]);
    until(
        "it has a pod of its own",
        || ns.pods(CONSUMERS),
        |it| it.len() == 2,
    );
    for number in 0..19 {
        ns.kubectl(&[
            "delete",
            &format!("messagequeuetrigger/idle{number:02}"),
            "--wait=false",
        ]);
    }
    until(
        "only the first is left",
        || ns.pods(CONSUMERS),
        |it| it.len() == 1,
    );
    nats.publish(&Vec::from_iter((0..30).map(|index| format!("slow{index}"))));
    ns.wait_serving("worker", 3);
    until(
        "all are answered",
        || nats.bodies("out").len(),
        |count| *count == 30,
    );
    assert_eq!(consumer(&ns).name(), pod.name());
}

#[test]
fn failures_are_kept_by_default() {
    let ns = Namespace::new("nats-kept");
    let nats = Nats::start(&STREAMS, None);
    a_message_that_fails_is_kept_by_default_and_can_be_sent_again(&ns, &nats);
    let kept = nats.read(&format!("fissile-failed_{}_queue", ns.name));
    assert!(
        matches!(&kept[..], [one] if one.headers["X-Fissile-Error"].contains("500")),
        "{kept:?}"
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn none_of_10_000_is_lost_or_out_of_order_when_the_consumer_is_killed_twice() {
    none_is_lost_when_the_consumer_is_killed_twice(
        &Namespace::exclusive("nats-kill"),
        &Nats::start(&STREAMS, None),
        1,
    );
}

#[test]
fn tls_and_a_password() {
    let ns = Namespace::new("nats-tls");
    let pki = Pki::generate();
    credentials_come_from_a_secret_and_mistakes_mend(
        &ns,
        &Nats::start(&STREAMS, Some(&pki)),
        &pki,
        json!({"username": "me"}),
    );
}

#[test]
fn a_missing_stream_or_server_shows_and_mends_and_nothing_is_acknowledged_meanwhile() {
    let ns = Namespace::new("nats-mend");
    let mut nats = Nats::start(&["out"], None);
    let other = object(
        "MessageQueueTrigger",
        "other",
        merged(
            nats.trigger(json!({}))["spec"].take(),
            json!({"messageQueueType": "gcp-pubsub"}),
        ),
    );
    ns.apply(&[
        python(1),
        worker(),
        nats.trigger(json!({"metadata": {"ackwait": "2s"}})),
        other,
    ]);
    assert_mentions(
        ns.wait_problem("messagequeuetrigger/other", "Unsupported")
            .condition("Ready")
            .text("/message"),
        "gcp-pubsub",
    );
    ns.wait_problem(TRIGGER, "TopicNotFound");
    nats.add_stream("in");
    nats.send(&["poison", "next"]);
    let held = ns.wait(TRIGGER, "cannot set it aside", |it| {
        it.condition("Delivering")["reason"] == "PublishFailed"
    });
    assert_eq!(
        (&held["status"]["lag"], nats.bodies("out").len()),
        (&json!(2), 0)
    );

    nats.server = None;
    ns.wait_problem(TRIGGER, "BrokerUnreachable");
    nats.restart();
    nats.add_stream("bad");
    nats.wait_for("out", "next");
    assert!(nats.bodies("bad").contains("poison"));
    ns.wait_ready(TRIGGER);
    ns.kubectl(&["delete", TRIGGER]);
    until(
        "its consumer has gone",
        || ns.list("pods", CONSUMERS),
        Vec::is_empty,
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn the_sample_goes_on_from_kedas_push_consumer_and_through_a_change_of_leader() {
    let ns = Namespace::exclusive("nats-sample");
    let nats = Nats::start(&["orders", "receipts", "failed"], None);
    nats.publish_to("orders.new", &["done".into(), "waiting".into()]);
    nats.with(async |context| {
        let config = push::Config {
            durable_name: Some("orders".into()),
            deliver_subject: "keda".into(),
            ..Default::default()
        };
        let old = context
            .get_stream("orders")
            .await
            .unwrap()
            .create_consumer(config)
            .await
            .unwrap();
        old.messages()
            .await
            .unwrap()
            .next()
            .await
            .unwrap()
            .unwrap()
            .double_ack()
            .await
            .unwrap();
    });
    ns.install_hello();
    ns.install(&[merged(
        sample("jetstream").remove(0),
        json!({"spec": {"metadata": {"natsServer": nats.address}}}),
    )]);
    let before = ns.wait("messagequeuetrigger/orders", "has no lag", |it| {
        it["status"]["lag"] == 0
    });
    assert_eq!(nats.read("receipts").len(), 1);

    kubectl(
        SYSTEM,
        &[
            "delete",
            "pod",
            Replicas::settled().leader.name(),
            "--wait=false",
        ],
    );
    nats.publish_to("orders.new", &["during".into()]);
    let leader = Replicas::settled().leader;
    until(
        "the new leader hears the consumer",
        || metric(&leader, "fission_mqt_status", &ns.name),
        |up| *up == Some(1.0),
    );
    until(
        "it is answered",
        || nats.read("receipts").len(),
        |count| *count == 2,
    );
    assert_eq!(
        ns.get("messagequeuetrigger/orders").condition("Ready"),
        before.condition("Ready")
    );
}

#[test]
fn a_consumer_that_reads_other_subjects_is_neither_used_nor_changed() {
    let ns = Namespace::new("nats-taken");
    let nats = Nats::start(&STREAMS, None);
    nats.with(async |context| {
        let config = pull::Config {
            durable_name: Some("unfiltered".into()),
            ..Default::default()
        };
        context
            .get_stream("in")
            .await
            .unwrap()
            .create_consumer(config)
            .await
            .map(drop)
            .unwrap();
    });
    ns.install(&[python(1), worker(), nats.trigger(json!({}))]);
    for (name, consumer, reads) in [
        ("rival", "fission_consumer", "in.a"),
        ("broad", "unfiltered", "in.>"),
    ] {
        let spec =
            nats.trigger(json!({"topic": "in.b", "metadata": {"consumer": consumer}}))["spec"]
                .take();
        ns.apply(&[object("MessageQueueTrigger", name, spec)]);
        let refused = ns.wait_problem(
            &format!("messagequeuetrigger/{name}"),
            "SubscriptionRefused",
        );
        assert_mentions(refused.condition("Ready").text("/message"), reads);
    }
    nats.send(&["mine"]);
    nats.wait_for("out", "mine");
}

#[test]
fn every_executor_is_woken_by_a_message() {
    let ns = Namespace::new("nats-executors");
    let nats = Nats::start(&STREAMS, None);
    let trigger = |name: &str| {
        let spec = nats
            .trigger(json!({"functionref": {"name": name}, "metadata": {"consumer": name}}))["spec"]
            .take();
        object("MessageQueueTrigger", name, spec)
    };
    ns.install(&[
        python(0),
        newdeploy("a", json!({}), json!({})),
        container_function("b", json!({}), json!({})),
        trigger("a"),
        trigger("b"),
    ]);
    assert!(ns.pods("functionName").is_empty());
    nats.send(&["wake"]);
    let pods = || {
        nats.bodies("out")
            .iter()
            .map(|body| {
                serde_json::from_str::<Value>(body)
                    .unwrap()
                    .text("/pod")
                    .to_owned()
            })
            .collect()
    };
    assert_eq!(
        until(
            "both answer",
            pods,
            |pods: &std::collections::BTreeSet<_>| pods.len() == 2
        ),
        ns.pods("functionName")
    );
}

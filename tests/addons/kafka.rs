//! MessageQueueTriggers against Apache Kafka.

use std::{fs, process::Command};

use crate::harness::{brokers::Kafka, queues::*, *};

const TOPICS: [&str; 3] = ["in", "out", "bad"];

#[test]
fn failures_are_retried_then_set_aside() {
    let ns = Namespace::new("kafka");
    let headers =
        failures_are_retried_then_set_aside_and_block_nothing(&ns, &Kafka::start(&TOPICS, None));
    assert_has(
        &headers,
        json!({
            "keda-topic": "in",
            "keda-response-topic": "out",
            "keda-error-topic": "bad",
            "keda-source-name": "queue",
        }),
    );
}

#[test]
fn a_lambda_handler_takes_batches() {
    let kafka = Kafka::start(&TOPICS, None);
    let ns = Namespace::new("kafka-batch");
    let record =
        conformance::a_batch_retries_only_what_failed_and_poison_takes_nothing_along(&ns, &kafka);
    assert_eq!(record["eventSource"], "kafka");
}

#[test]
fn failures_are_kept_by_default() {
    let ns = Namespace::new("kafka-kept");
    a_message_that_fails_is_kept_by_default_and_can_be_sent_again(
        &ns,
        &Kafka::start(&TOPICS, None),
    );
}

#[test]
fn none_of_10_000_is_lost_or_out_of_order_when_the_consumer_is_killed_twice() {
    none_is_lost_when_the_consumer_is_killed_twice(
        &Namespace::exclusive("kafka-kill"),
        &Kafka::start(&TOPICS, None),
        16,
    );
}

#[test]
fn tls_and_scram() {
    let ns = Namespace::new("kafka-tls");
    let pki = Pki::generate();
    let login = json!({"sasl": "scram_sha512", "username": "me", "tls": "enable"});
    credentials_come_from_a_secret_and_mistakes_mend(
        &ns,
        &Kafka::start(&TOPICS, Some(&pki)),
        &pki,
        login,
    );
}

#[test]
fn a_token_from_an_oauth_server_logs_in() {
    let ns = Namespace::new("kafka-oauth");
    let pki = Pki::generate();
    let identity = tempfile::NamedTempFile::new().unwrap();
    fs::write(&identity, format!("{}{}", pki.key, pki.cert)).unwrap();
    let address = unused_address();
    let mut tokens = Command::new("/usr/bin/python3");
    tokens
        .args(["-c", include_str!("tokens.py"), &address.to_string()])
        .arg(identity.path());
    let _tokens = Daemon::start(&mut tokens, address);
    let login = json!({
        "sasl": "oauthbearer", "username": "me", "scopes": "other,orders",
        "oauthTokenEndpointUri": format!("https://{address}/token"), "oauthCa": pki.ca,
    });
    credentials_come_from_a_secret_and_mistakes_mend(
        &ns,
        &Kafka::start(&TOPICS, Some(&pki)),
        &pki,
        login,
    );
}

#[test]
fn answers_do_not_wait_behind_a_fetch() {
    let ns = Namespace::new("kafka-pace");
    let kafka = Kafka::start(&TOPICS, None);
    ns.install(&[python(1), worker(), kafka.trigger(json!({}))]);
    // All in one partition. A fetch of the empty ones lasts 200 ms, which would make this 100 s.
    kafka.publish(&Vec::from_iter((0..500).map(|it| format!("same:{it}"))));
    within(
        seconds(40),
        "all are answered",
        || operator_metric(&ns, "fission_mqt_messages_processed_total"),
        |count| *count == Some(500.0),
    );
}

#[test]
fn the_sample_starts_at_its_own_creation_however_late_its_consumer_is_and_outlasts_the_broker() {
    let ns = Namespace::new("kafka-sample");
    let name = "messagequeuetrigger/orders";
    let mut kafka = Kafka::start(&["orders", "receipts"], None);
    kafka.publish_to("orders", &["before".into()]);
    let published = jiff::Timestamp::now().as_second();
    ns.install_hello();
    until(
        "a second has passed",
        || jiff::Timestamp::now().as_second(),
        |now| *now > published,
    );
    let trigger = |changes| {
        merged(
            sample("kafka").remove(0),
            json!({
                "spec": merged(json!({"metadata": {"bootstrapServers": kafka.given}}), changes),
            }),
        )
    };
    let unplaceable = trigger(json!({"podspec": {"nodeSelector": {"no": "where"}}}));
    let absent = trigger(json!({"topic": "absent"}));
    let plain = trigger(json!({}));
    ns.apply(&[unplaceable]);
    ns.wait_problem(name, "Unschedulable");
    kafka.publish_to("orders", &["with no consumer".into()]);
    ns.apply(&[absent]);
    ns.wait_problem(name, "TopicNotFound");
    ns.install(&[plain]);
    ns.wait(name, "has no lag", |it| {
        it["status"]["lag"] == 0 && it["status"]["lastDelivery"].is_object()
    });
    assert_eq!(kafka.read("receipts").len(), 1);

    kafka.server = None;
    ns.wait_problem(name, "BrokerUnreachable");
    kafka.restart();
    kafka.publish_to("orders", &["after".into()]);
    until(
        "it is answered",
        || kafka.read("receipts").len(),
        |count| *count >= 2,
    );
    ns.wait_ready(name);
}

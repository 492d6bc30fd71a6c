//! The suite that every broker must pass, and what is particular to some.

mod cloud_events;
mod sqs;

use std::collections::BTreeSet;

use crate::harness::{brokers::*, conformance::*, queues::*, *};

const TOPICS: [&str; 3] = ["in", "out", "bad"];

macro_rules! conformance {
    ($module:ident, $kind:expr) => {
        mod $module {
            use super::*;

            fn start() -> (Namespace, Server) {
                let server = Server::start($kind, &TOPICS, None);
                (Namespace::new(stringify!($module)), server)
            }

            #[test]
            fn failures_are_retried_then_set_aside() {
                let (ns, server) = start();
                let headers = failures_are_retried_then_set_aside_and_block_nothing(&ns, &server);
                assert_has(&headers, json!({"keda-topic": "in", "keda-source-name": "queue"}));
            }

            #[test]
            fn failures_are_kept_by_default() {
                let (ns, server) = start();
                a_message_that_fails_is_kept_by_default_and_can_be_sent_again(&ns, &server);
            }

            #[test]
            fn a_lambda_handler_takes_batches() {
                let (ns, server) = start();
                let record = a_batch_retries_only_what_failed_and_poison_takes_nothing_along(&ns, &server);
                assert_eq!(record["eventSource"], if $kind == SQS { "aws:sqs" } else { $kind });
            }

            #[test]
            fn a_long_call_keeps_its_message() {
                let (ns, server) = start();
                a_call_that_outlasts_its_lease_keeps_its_message(&ns, &server);
            }

            #[test]
            fn none_of_10_000_is_lost() {
                let (ns, mut server) = start();
                none_is_lost_when_the_consumer_and_the_broker_are_each_killed_twice(&ns, &mut server, Server::crash);
            }
        }
    };
}

conformance!(rabbitmq, RABBITMQ);
conformance!(lists, LISTS);
conformance!(streams, STREAMS);
conformance!(amazon, SQS);

#[test]
fn tls_and_passwords() {
    for kind in [RABBITMQ, LISTS, STREAMS] {
        let pki = Pki::generate();
        let server = Server::start(kind, &TOPICS, Some(&pki));
        credentials_come_from_a_secret_and_mistakes_mend(
            &Namespace::new("broker-tls"),
            &server,
            &pki,
            json!({"username": "me"}),
        );
    }
}

#[test]
fn a_missing_queue_shows_and_mends_and_nothing_is_acknowledged_meanwhile() {
    for kind in [RABBITMQ, SQS] {
        let server = Server::start(kind, &[], None);
        let ns = Namespace::new("broker-missing");
        ns.apply(&[python(1), worker(), server.trigger(json!({}))]);
        ns.wait_problem(TRIGGER, "TopicNotFound");
        server.ask("declare", "in", &[]);
        server.send(&["held"]);
        ns.wait(TRIGGER, "cannot publish its answer", |it| {
            it.condition("Delivering")["reason"] == "PublishFailed" && it["status"]["lag"] == 1
        });
        server.ask("declare", "out", &[]);
        server.wait_for("out", "held");
    }
}

#[test]
fn one_call_at_a_time_keeps_the_order_of_redis_across_crashes() {
    for kind in [LISTS, STREAMS] {
        let server = Server::start(kind, &TOPICS, None);
        let ns = Namespace::new("redis-order");
        ns.install(&[
            python(1),
            worker(),
            server.trigger(json!({"metadata": {"concurrent": "1", "ackwait": "6s"}})),
        ]);
        server.send(&["long", "next"]);
        ns.wait_serving("worker", 1);
        let pod = consumer(&ns);
        replicas::run(&replicas::signal_command(&pod, "SIGKILL"));
        server.wait_for("out", "next");
        assert_eq!(server.read("out")[0].body, "long");
    }
}

#[test]
fn a_deleted_trigger_leaves_what_it_has_not_delivered_in_its_list() {
    let server = Server::start(LISTS, &TOPICS, None);
    let ns = Namespace::new("list-left");
    let all = BTreeSet::from_iter((0..150).map(|index| index.to_string()));
    server.publish(&Vec::from_iter(all.clone()));
    ns.apply(&[server.trigger(json!({}))]);
    ns.wait(TRIGGER, "holds some", |it| it["status"]["lag"] == 150);
    ns.kubectl(&["delete", TRIGGER]);
    until(
        "all are back",
        || BTreeSet::from_iter(server.bodies("in")),
        |it| *it == all,
    );
}

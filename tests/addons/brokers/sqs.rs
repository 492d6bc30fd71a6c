//! SNS, FIFO queues and signatures, against moto.

use super::TOPICS;
use crate::harness::{brokers::*, queues::*, *};

#[test]
fn a_notification_is_unwrapped_and_answers_and_errors_go_to_topics() {
    let server = Server::start(SQS, &TOPICS, None);
    let ns = Namespace::new("sns");
    for topic in TOPICS {
        server.ask("subscribe", topic, &[]);
    }
    let arn = |topic: &str| format!("arn:aws:sns:eu-west-1:123456789012:{topic}");
    ns.install(&[
        python(1),
        worker(),
        server.trigger(json!({"respTopic": arn("out"), "errorTopic": arn("bad")})),
    ]);
    server.ask("notify", "in", &["headers".into(), "poison".into()]);
    let envelope = |topic: &str| {
        let found = until("it has come", || server.read(topic), |it| it.len() == 1);
        serde_json::from_str::<Value>(&found[0].body).unwrap()
    };
    let seen = serde_json::from_str(envelope("out").text("/Message")).unwrap();
    assert_has(
        &seen,
        json!({"trace": "abc", "x-amz-sns-subject": "news", "x-amz-sns-topic-arn": arn("in")}),
    );
    assert_has(
        &envelope("bad"),
        json!({"Message": "poison", "MessageAttributes": {"MessageSource": {"Value": "in"}}}),
    );
}

#[test]
fn a_fifo_queue_keeps_each_groups_order() {
    let server = Server::start(SQS, &["in.fifo", "out.fifo"], None);
    let ns = Namespace::new("fifo");
    let all = Vec::from_iter((0..60).map(|index| format!("{}:{index:02}", index % 3)));
    server.ask("publish", "in.fifo", &all);
    let url = format!("http://{}/123456789012", server.address);
    ns.install(&[
        python(1),
        worker(),
        server.trigger(
            json!({"topic": "in.fifo", "respTopic": "out.fifo", "metadata": {"queueURL": url}}),
        ),
    ]);
    // moto goes by the groups that were busy when a long poll began, so it gives ten in 20 s.
    let answers = within(
        seconds(240),
        "all are answered",
        || server.read("out.fifo"),
        |it| it.len() == all.len(),
    );
    for group in ['0', '1', '2'] {
        assert!(
            answers
                .iter()
                .map(|it| &it.body)
                .filter(|it| it.starts_with(group))
                .is_sorted()
        );
    }
}

#[test]
fn a_wrong_key_is_refused_and_the_right_one_signs() {
    let server = Server::start(SQS, &TOPICS, None);
    let ns = Namespace::new("sqs-login");
    let user = server.ask("user", "", &[]).remove(0);
    server.send(&["private"]);
    // From then on moto checks each signature.
    let check_after = |count: &str| {
        Call::new("POST", server.address, "/moto-api/reset-auth")
            .header("content-type", "text/plain")
            .body(count)
            .send()
            .text()
    };
    check_after("0");
    let login = |key: &str| {
        secret(
            "login",
            json!({"AWS_ACCESS_KEY_ID": user.body, "AWS_SECRET_ACCESS_KEY": key}),
        )
    };
    ns.apply(&[
        python(1),
        worker(),
        login("wrong"),
        server.trigger(json!({"secret": "login"})),
    ]);
    ns.wait_problem(TRIGGER, "LoginRefused");
    ns.apply(&[login(&user.headers["secret"])]);
    ns.wait(TRIGGER, "has delivered", |it| {
        it["status"]["lastDelivery"]["result"] == "Succeeded"
    });
    check_after("inf");
    server.wait_for("out", "private");
}

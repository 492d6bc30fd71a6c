//! Every kind of trigger's calls, as the CloudEvents SDK for Python reads them.

use super::TOPICS;
use crate::harness::{brokers::*, queues::*, *};

const READER: &str = "
import json, sys
from cloudevents.http import from_http

events = [from_http(call, json.dumps(call['body'])) for call in json.loads(sys.argv[1])]
json.dump({it['type']: {**it.get_attributes(), 'data': it.data} for it in events}, sys.stdout)
";

#[test]
fn timers_watches_and_queues_send_cloud_events() {
    let server = Server::start(STREAMS, &TOPICS, None);
    let ns = Namespace::new("cloud-events");
    let recorder = json!({"code": include_str!("../../e2e/recorder.py"), "concurrency": 1, "requestsPerPod": 8});
    let described = |spec| {
        merged(
            json!({"cloudEvents": true, "functionref": {"name": "worker"}}),
            spec,
        )
    };
    ns.deploy(&[
        python(1),
        function("worker", recorder),
        server.trigger(described(json!({}))),
        object("TimeTrigger", "t", described(json!({"cron": "@every 2s"}))),
        object(
            "KubernetesWatchTrigger",
            "w",
            described(json!({"type": "service"})),
        ),
    ]);
    server.send(&[r#"{"n": 1}"#]);
    ns.kubectl(&["create", "service", "clusterip", "seen", "--clusterip=None"]);
    let read = || {
        let output = python_program("python")
            .args(["-c", READER, &ns.call("/worker/log").text()])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let events = until("each has called", read, |it| {
        it.as_object().unwrap().len() == 3
    });
    let source = |rest: &str| format!("/apis/fission.io/v1/namespaces/{}/{rest}", ns.name);
    assert_has(
        &events,
        json!({
            "io.fissile.timer.tick": {"specversion": "1.0", "source": source("timetriggers/t")},
            "io.fissile.watch.added": {"subject": "seen", "data": {"kind": "Service"}},
            "io.fissile.queue.message": {"source": source("messagequeuetriggers/queue"), "subject": "in", "data": {"n": 1}},
        }),
    );
}

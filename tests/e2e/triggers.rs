//! Timers and Kubernetes watches.

use std::collections::BTreeSet;

use crate::{harness::*, replicas::*};

const WATCH: &str = "kuberneteswatchtrigger/watch";

fn recorder() -> Value {
    function(
        "recorder",
        json!({"code": include_str!("recorder.py"), "concurrency": 1, "requestsPerPod": 8}),
    )
}

fn timer(name: &str, function: &str, spec: Value) -> Value {
    object(
        "TimeTrigger",
        name,
        merged(
            json!({"cron": "@every 1s", "functionref": {"name": function}}),
            spec,
        ),
    )
}

fn watch(name: &str, spec: Value) -> Value {
    let defaults = json!({
        "type": "ConfigMap",
        "labelselector": {"watched": "yes"},
        "functionref": {"name": "recorder"},
    });
    object("KubernetesWatchTrigger", name, merged(defaults, spec))
}

fn watched(name: &str, value: &str) -> Value {
    merged(
        config_map(name, json!({"value": value})),
        json!({"metadata": {"labels": {"watched": "yes"}}}),
    )
}

/// The recorded calls that have this header.
fn calls(ns: &Namespace, header: &str) -> Vec<Value> {
    ns.call("/recorder/log")
        .json()
        .list("")
        .iter()
        .filter(|call| call[header].is_string())
        .cloned()
        .collect()
}

/// "TYPE NAME VALUE" for each event, once this one has come.
#[track_caller]
fn events_until(ns: &Namespace, last: &str) -> Vec<String> {
    let line = |call: &Value| {
        [
            "/x-kubernetes-event-type",
            "/body/metadata/name",
            "/body/data/value",
        ]
        .map(|field| call.text(field))
        .join(" ")
    };
    let events = || {
        calls(ns, "x-kubernetes-event-type")
            .iter()
            .map(line)
            .collect::<Vec<_>>()
    };
    until(&format!("{last} has come"), events, |events| {
        events.iter().any(|event| event == last)
    })
}

#[test]
fn a_timer_says_what_is_wrong_then_calls_as_told_and_reports_each_run() {
    let ns = Namespace::new("timer");
    ns.apply(&[timer(
        "t",
        "recorder",
        json!({"cron": "CRON_TZ=Nowhere * * * * *"}),
    )]);
    assert_eq!(
        ns.wait_problem("timetrigger/t", "InvalidCron").phase(),
        "Invalid"
    );
    ns.apply(&[timer(
        "t",
        "recorder",
        json!({"cron": "* * * * * ?", "method": "PUT", "subpath": "a b?c=d"}),
    )]);
    ns.wait_problem("timetrigger/t", "FunctionNotFound");
    ns.wait("timetrigger/t", "cannot call", |it| {
        it.condition("Delivering")["status"] == "False"
    });

    ns.deploy(&[python(1), recorder()]);
    ns.install(&[
        function("probe", json!({})),
        timer(
            "failing",
            "probe",
            json!({"cron": "@every 2s", "subpath": "/fail"}),
        ),
    ]);
    let done = ns.wait("timetrigger/t", "has run", |it| {
        it.is_ready() && it["status"]["lastRun"]["result"] == "Succeeded"
    });
    assert!(
        done.text("/status/nextRun") > done.text("/status/lastRun/time")
            && done.phase() == "Active",
        "{done}"
    );
    let expected = json!({
        "method": "PUT",
        "target": "/a b?c=d",
        "x-fission-timer-name": "t",
        "x-fission-grant": null,
    });
    let call = calls(&ns, "x-fission-timer-name")
        .into_iter()
        .find(|call| call["x-fission-timer-time"] == done["status"]["lastRun"]["time"]);
    assert_has(&call.unwrap(), expected);

    let failed = ns.wait("timetrigger/failing", "has failed", |it| {
        it["status"]["lastRun"]["result"] == "Failed"
    });
    assert_eq!(
        failed.text("/status/lastRun/message"),
        "the function answered 500"
    );
    assert_eq!(failed.condition("Delivering")["reason"], "CallFailed");
    let leader = Replicas::settled().leader;
    let series = format!(
        r#"result="failed",trigger_name="failing",trigger_namespace="{}""#,
        ns.name
    );
    assert!(metric(&leader, "fissile_trigger_deliveries_total", &series) >= Some(1.0));
    ns.kubectl(&["delete", "timetrigger/failing"]);
    until(
        "its series has gone",
        || metric(&leader, "fissile_trigger_deliveries_total", &series),
        |sum| *sum == Some(0.0),
    );

    // A trigger's way in is not a caller's.
    let id = format!(
        "{}/{}",
        ns.name,
        ns.get("function/probe").text("/metadata/uid")
    );
    let forged = ns.request("GET", &format!("/fission-function/{}/probe", ns.name));
    forged
        .header(
            "x-fission-grant",
            &format!("{id} 9999999999 {}", "0".repeat(64)),
        )
        .send()
        .assert_error(404, "route_not_found");
}

#[test]
fn timers_and_watches_wake_every_executor() {
    let ns = Namespace::new("wake");
    let lazy = |name| {
        [
            newdeploy(&format!("{name}-a"), json!({}), json!({})),
            container_function(&format!("{name}-b"), json!({}), json!({})),
        ]
    };
    ns.install(
        &[
            [python(0), watched("there", "")],
            lazy("timed"),
            lazy("told"),
        ]
        .concat(),
    );
    assert!(ns.pods("functionName").is_empty());
    for end in ["a", "b"] {
        let timed = format!("timed-{end}");
        let told = json!({"functionref": {"name": format!("told-{end}")}});
        ns.apply(&[
            timer(end, &timed, json!({"cron": "@every 2s"})),
            watch(end, told),
        ]);
        ns.wait(&format!("timetrigger/{end}"), "has run", |it| {
            it["status"]["lastRun"]["result"] == "Succeeded"
        });
        ns.wait(
            &format!("kuberneteswatchtrigger/{end}"),
            "has called",
            |it| it["status"]["lastDelivery"]["result"] == "Succeeded",
        );
    }
    assert_eq!(ns.pods("functionName").len(), 4);
}

#[test]
fn a_watch_delivers_what_its_selector_picks_in_order_and_waits_for_its_function() {
    let ns = Namespace::new("watch");
    ns.apply(&[
        python(1),
        watched("first", "0"),
        config_map("unlabelled", json!({})),
        watch("watch", json!({"namespace": ns.name})),
    ]);
    ns.wait_problem(WATCH, "FunctionNotFound");
    ns.wait(WATCH, "holds its event", |it| {
        it.condition("Delivering")["reason"] == "CallNotSent"
    });
    ns.apply(&[watched("first", "1"), watched("second", "poison")]);
    ns.deploy(&[recorder()]);
    ns.apply(
        &(2..20)
            .map(|value| watched("first", &value.to_string()))
            .collect::<Vec<_>>(),
    );
    ns.apply(&[config_map("unlabelled", json!({"value": "edited"}))]);
    ns.kubectl(&["label", "configmap/first", "watched-"]);

    let mut expected = vec!["ADDED first 0".to_owned(), "MODIFIED first 1".into()];
    expected.extend(["ADDED second poison"; 3].map(str::to_owned));
    expected.extend(
        (2..20)
            .map(|value| format!("MODIFIED first {value}"))
            .chain(["DELETED first 19".into()]),
    );
    // The event that fails is tried again now and then, among the others.
    let mut events = events_until(&ns, "DELETED first 19");
    let later = events
        .split_off(5)
        .into_iter()
        .filter(|event| event != "ADDED second poison");
    assert_eq!(
        events.into_iter().chain(later).collect::<Vec<_>>(),
        expected
    );
    let headers = json!({
        "content-type": "application/json",
        "x-kubernetes-object-type": "ConfigMap",
        "body": {"kind": "ConfigMap"},
    });
    assert_has(&calls(&ns, "x-kubernetes-event-type")[0], headers);

    ns.apply(&[watched("second", "next")]);
    ns.kubectl(&["delete", "configmap/second"]);
    let held = ns.wait(WATCH, "holds the object's events", |it| {
        it.list("/status/checkpoint/held").len() == 3
    });
    assert_eq!(held.condition("Delivering")["reason"], "Retrying");
    ns.call("/recorder/mend");
    let events = events_until(&ns, "DELETED second next");
    assert_eq!(
        events[events.len() - 3..],
        [
            "ADDED second poison",
            "MODIFIED second next",
            "DELETED second next"
        ]
    );
    ns.wait(WATCH, "holds nothing", |it| {
        it.condition("Delivering")["status"] == "True"
    });
}

#[test]
fn a_watch_takes_six_kinds_of_its_own_namespace_and_never_secrets() {
    let ns = Namespace::new("kinds");
    ns.deploy(&[python(1), recorder()]);
    for (name, spec, reason) in [
        ("secrets", json!({"type": "secret"}), "InvalidType"),
        (
            "elsewhere",
            json!({"namespace": SYSTEM}),
            "CrossNamespaceReference",
        ),
        (
            "selector",
            json!({"labelselector": {"watched": "yes,a!=b"}}),
            "InvalidSelector",
        ),
    ] {
        ns.apply(&[watch(name, spec)]);
        ns.wait_problem(&format!("kuberneteswatchtrigger/{name}"), reason);
    }
    let labels = json!({"app": "none"});
    let never = json!({"restartPolicy": "Never", "schedulingGates": [{"name": "never"}]});
    let pod = json!({"containers": [{"name": "a", "image": BUSYBOX_IMAGE}]});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let idle = merged(pod, never);
    let kinds = [
        ("v1", "Pod", idle.clone()),
        ("v1", "Service", json!({"clusterIP": "None"})),
        (
            "v1",
            "ReplicationController",
            json!({"replicas": 0, "template": template}),
        ),
        (
            "batch/v1",
            "Job",
            json!({"suspend": true, "template": {"spec": idle}}),
        ),
        (
            "apps/v1",
            "Deployment",
            json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template}),
        ),
    ];
    ns.install(
        &kinds
            .each_ref()
            .map(|(_, kind, _)| watch(&kind.to_lowercase(), json!({"type": kind.to_uppercase()}))),
    );
    let metadata = json!({"name": "it", "labels": {"watched": "yes"}});
    ns.apply(&kinds.each_ref().map(|(version, kind, spec)| {
        json!({
            "apiVersion": version,
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        })
    }));
    ns.apply(&[merged(
        secret("it", json!({"a": "b"})),
        json!({"metadata": metadata}),
    )]);
    let seen = || {
        calls(&ns, "x-kubernetes-object-type")
            .iter()
            .map(|call| call.text("/x-kubernetes-object-type").to_owned())
            .collect()
    };
    let expected: BTreeSet<_> = kinds
        .iter()
        .map(|(_, kind, _)| (*kind).to_owned())
        .collect();
    until("each kind has come", seen, |seen: &BTreeSet<_>| {
        *seen == expected
    });
}

#[test]
fn a_watch_whose_checkpoint_is_too_old_delivers_objects_as_they_now_are() {
    let ns = Namespace::new("expired");
    ns.deploy(&[python(1), recorder(), watched("old", "0")]);
    ns.apply(&[watch("watch", json!({"type": "stopped"}))]);
    ns.wait_problem(WATCH, "InvalidType");
    let created: jiff::Timestamp = ns
        .get("configmap/old")
        .text("/metadata/creationTimestamp")
        .parse()
        .unwrap();
    let time = until("a second has passed", jiff::Timestamp::now, |now| {
        now.as_second() > created.as_second()
    });
    let time = jiff::Timestamp::from_second(time.as_second()).unwrap();
    let status = json!({
        "status": {
            "checkpoint": {"scope": "ConfigMap watched=yes", "resourceVersion": "1", "time": time},
        },
    });
    ns.kubectl(&[
        "patch",
        WATCH,
        "--subresource=status",
        "--type=merge",
        "--patch",
        &status.to_string(),
    ]);
    ns.apply(&[
        watched("old", "1"),
        watched("old", "2"),
        watched("new", "0"),
        watch("watch", json!({})),
    ]);
    events_until(&ns, "ADDED new 0");
    ns.apply(&[watched("new", "1")]);
    assert_eq!(
        events_until(&ns, "MODIFIED new 1"),
        ["MODIFIED old 2", "ADDED new 0", "MODIFIED new 1"]
    );
}

/// A watch that is stopped goes on from its status alone, as it does under a new leader.
#[test]
fn a_watch_that_starts_again_delivers_what_had_failed_and_deletions_that_the_api_server_has_forgotten()
 {
    let ns = Namespace::new("forgotten");
    ns.deploy(&[
        python(1),
        recorder(),
        watched("gone", "0"),
        watched("replaced", "0"),
        watched("failing", "poison"),
    ]);
    ns.apply(&[watch("watch", json!({}))]);
    ns.wait(WATCH, "has its checkpoint", |it| {
        it["status"]["checkpoint"]["time"].is_string()
            && it.list("/status/checkpoint/held").len() == 1
    });
    ns.apply(&[watch("watch", json!({"type": "stopped"}))]);
    ns.wait_problem(WATCH, "InvalidType");
    let uid = ns.get("configmap/gone")["metadata"]["uid"].take();
    ns.kubectl(&["delete", "configmap/gone", "configmap/replaced"]);
    let too_old = json!({"status": {"checkpoint": {"resourceVersion": "1"}}});
    ns.kubectl(&[
        "patch",
        WATCH,
        "--subresource=status",
        "--type=merge",
        "--patch",
        &too_old.to_string(),
    ]);
    ns.call("/recorder/mend");
    let before = calls(&ns, "x-kubernetes-event-type").len();
    ns.apply(&[watched("replaced", "1"), watch("watch", json!({}))]);

    ns.wait(WATCH, "holds nothing", |it| {
        it.is_ready() && it["status"]["checkpoint"]["held"].is_null()
    });
    let mut events = events_until(&ns, "ADDED replaced 1").split_off(before);
    let place = |event: &str| events.iter().position(|it| it == event);
    assert!(
        place("DELETED replaced ") < place("ADDED replaced 1"),
        "{events:?}"
    );
    events.sort();
    assert_eq!(
        events,
        [
            "ADDED failing poison",
            "ADDED replaced 1",
            "DELETED gone ",
            "DELETED replaced "
        ]
    );
    let deletion = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "gone", "namespace": ns.name, "uid": uid},
    });
    assert!(
        calls(&ns, "x-kubernetes-event-type")
            .iter()
            .any(|call| call["body"] == deletion)
    );
}

#[test]
fn a_run_that_timed_out_does_not_overlap_the_next() {
    let ns = Namespace::new("overlap");
    ns.deploy(&[
        python(1),
        function("job", json!({"functionTimeout": 1, "requestsPerPod": 8})),
    ]);
    // A call that is not sent before the next tick is given up, so the function is warm.
    ns.call("/job").pod();
    ns.apply(&[timer("t", "job", json!({"subpath": "/sleep?seconds=4"}))]);
    let started = |it: &Value| {
        it.text("/status/lastRun/time")
            .parse::<jiff::Timestamp>()
            .ok()
    };
    let first = started(&ns.wait("timetrigger/t", "has begun a run", |it| {
        started(it).is_some()
    }))
    .unwrap();
    let second = started(&ns.wait("timetrigger/t", "has begun another", |it| {
        started(it) > Some(first)
    }))
    .unwrap();
    // The deadline, and the 5 s within which a handler's work ends after it.
    assert!(
        second.as_second() - first.as_second() >= 6,
        "{first}, then {second}"
    );
}

#[test]
fn a_change_of_leader_doubles_no_tick_and_neither_replays_nor_loses_events() {
    let ns = Namespace::exclusive("leaders");
    ns.deploy(&[
        python(1),
        recorder(),
        watched("quiet", "0"),
        watched("a", "0"),
        watched("b", "0"),
    ]);
    ns.install(&[watch("watch", json!({})), timer("t", "recorder", json!({}))]);
    let ticks = || {
        calls(&ns, "x-fission-timer-time")
            .iter()
            .map(|call| call.text("/x-fission-timer-time").to_owned())
            .collect::<Vec<_>>()
    };
    let mut expected = events_until(&ns, "ADDED b 0");
    for (name, signal) in [("a", "SIGTERM"), ("b", "SIGSTOP")] {
        let version = |text: &str| text.parse::<u64>().unwrap_or_default();
        let newest = calls(&ns, "x-kubernetes-event-type")
            .iter()
            .map(|it| version(it.text("/body/metadata/resourceVersion")))
            .max();
        ns.wait(WATCH, "has its checkpoint", |it| {
            Some(version(it.text("/status/checkpoint/resourceVersion"))) >= newest
        });
        let leader = Replicas::settled().leader;
        match signal {
            "SIGTERM" => {
                kubectl(SYSTEM, &["delete", "pod", leader.name(), "--wait=false"]);
            }
            _ => {
                run(&signal_command(&leader, signal));
            }
        }
        until(
            "it no longer leads",
            || signal == "SIGSTOP" || !leads(&leader),
            |gone| *gone,
        );
        ns.apply(&[watched(name, "1")]);
        ns.kubectl(&["delete", "configmap", name]);
        expected.extend([format!("MODIFIED {name} 1"), format!("DELETED {name} 1")]);
        let events = events_until(&ns, &format!("DELETED {name} 1"));
        // The deposed leader wakes up with a tick due and events in hand.
        if signal == "SIGSTOP" {
            run(&signal_command(&leader, "SIGCONT"));
            kubectl(SYSTEM, &["delete", "pod", leader.name(), "--wait=false"]);
        }
        assert_eq!(events, expected);
    }
    Replicas::settled();
    let so_far = ticks().len();
    let all = until("it ticks on", ticks, |all| all.len() > so_far + 1);
    assert!(all.windows(2).all(|pair| pair[0] < pair[1]), "{all:?}");
    assert_eq!(events_until(&ns, "DELETED b 1"), expected);
    assert!(ns.get("timetrigger/t")["status"]["missedRuns"].as_u64() > Some(3));
}

#[test]
fn the_samples_work() {
    let ns = Namespace::new("trigger-samples");
    ns.install_hello();
    ns.install(&[sample("timer"), sample("watch")].concat());
    let next = ns
        .get("timetrigger/morning")
        .text("/status/nextRun")
        .to_owned();
    assert!(
        ["T06:30:00Z", "T07:30:00Z"]
            .iter()
            .any(|time| next.ends_with(time)),
        "{next}"
    );
    ns.apply(&[merged(
        config_map("settings", json!({})),
        json!({"metadata": {"labels": {"audit": "true"}}}),
    )]);
    let log = || ns.kubectl(&["logs", "--selector=functionName=audit"]);
    until("it is logged", log, |log| log.contains("ADDED settings"));
}

//! How many pods a Deployment has, and how calls are shared among them.
//!
//! `kubectl scale` stands in for the HPA. No function here that has pods has a CPU request, so the
//! real HPA has nothing to act on even where metrics-server runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;

/// With an HPA that never takes a pod away.
fn pinned(min: u32, max: u32, spec: Value) -> Value {
    let behavior = json!({"scaleDown": {"selectPolicy": "Disabled"}});
    newdeploy(
        "probe",
        json!({"MinScale": min, "MaxScale": max, "hpaBehavior": behavior}),
        spec,
    )
}

fn scale(ns: &Namespace, replicas: usize) -> BTreeSet<String> {
    ns.kubectl(&[
        "scale",
        "deployment",
        "--selector=functionName=probe",
        &format!("--replicas={replicas}"),
    ]);
    ns.wait_serving("probe", replicas)
}

#[test]
fn the_hpa_has_the_functions_bounds_metrics_and_behavior_and_measures_the_runtime() {
    let ns = Namespace::new("hpa");
    let average = |value| json!({"type": "AverageValue", "averageValue": value});
    let on_runtime = |name, target| {
        json!({
            "type": "ContainerResource",
            "containerResource": {"name": name, "container": "python", "target": target},
        })
    };
    let cpu = |percent| {
        on_runtime(
            "cpu",
            json!({"type": "Utilization", "averageUtilization": percent}),
        )
    };
    let memory =
        json!({"type": "Resource", "resource": {"name": "memory", "target": average("100Mi")}});
    let custom =
        json!({"type": "Pods", "pods": {"metric": {"name": "in_flight"}, "target": average("5")}});
    let external = json!({
        "type": "External",
        "external": {"metric": {"name": "backlog"}, "target": average("30")},
    });
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 42}});
    let tuned = json!({
        "MaxScale": 4,
        "TargetCPUPercent": 60,
        "hpaMetrics": [memory, custom, external],
        "hpaBehavior": behavior,
    });
    let requested = json!({"resources": {"requests": {"cpu": "100m"}}});
    ns.install(&[
        python(0),
        newdeploy("tuned", tuned, requested.clone()),
        newdeploy("plain", json!({}), json!({})),
        newdeploy(
            "queued",
            json!({"MaxScale": 2, "hpaMetrics": [external]}),
            json!({}),
        ),
    ]);

    let tuned = [
        cpu(60),
        on_runtime("memory", average("100Mi")),
        custom,
        external.clone(),
    ];
    for (name, max, metrics) in [
        ("tuned", 4, tuned.as_slice()),
        ("plain", 1, &[cpu(80)]),
        ("queued", 2, &[external]),
    ] {
        let hpa = ns.part_of(name, "hpa");
        assert_has(&hpa["spec"], json!({"minReplicas": 1, "maxReplicas": max}));
        let found = hpa.list("/spec/metrics");
        assert!(
            found.len() == metrics.len() && metrics.iter().all(|metric| found.contains(metric)),
            "{hpa:#}"
        );
    }
    assert_has(&ns.part_of("tuned", "hpa")["spec"]["behavior"], behavior);

    let scalable = |name| {
        ns.get(&format!("function/{name}"))
            .condition("Scalable")
            .clone()
    };
    // With no metrics server, the HPA itself reports a fault at its next sync.
    let assert_accepted = |name| {
        let condition = scalable(name);
        let is_hpas_own = condition["reason"] == "NoMetrics";
        assert!(condition["status"] != "False" || is_hpas_own, "{condition}");
    };
    assert_accepted("tuned");
    assert_accepted("queued");
    let targeted = json!({"MaxScale": 2, "TargetCPUPercent": 50});
    ns.install(&[newdeploy("plain", targeted.clone(), json!({}))]);
    assert_has(
        &scalable("plain"),
        json!({"status": "False", "reason": "NoCPURequest"}),
    );
    ns.install(&[newdeploy("plain", targeted, requested)]);
    assert_accepted("plain");
}

#[test]
fn a_lazy_function_has_a_pod_only_from_its_first_call_until_it_is_idle() {
    let ns = Namespace::new("lazy");
    ns.deploy(&[
        python(0),
        newdeploy("probe", json!({}), json!({"idletimeout": 2})),
    ]);
    assert_eq!(
        (ns.pods_of("probe"), ns.get("fsr/probe").phase()),
        ([].into(), "Cold")
    );

    let woken = pods_behind(&in_parallel(5, |_| ns.call("/probe")));
    assert_eq!(woken.len(), 1);
    assert!(woken.contains(&ns.call("/probe/sleep?seconds=5").pod()));
    assert_eq!(
        ns.pods_of("probe"),
        woken,
        "a call that outlasts idletimeout keeps its pod"
    );

    within(
        seconds(10),
        "the idle pod is deleted",
        || ns.pods_of("probe"),
        BTreeSet::is_empty,
    );
    assert_eq!(ns.part_of("probe", "deployment")["spec"]["replicas"], 0);
    assert!(!woken.contains(&ns.call("/probe").pod()));
}

#[test]
fn min_scale_keeps_its_pods_and_eager_creation_starts_one_only_once() {
    let ns = Namespace::new("eager");
    ns.deploy(&[
        python(0),
        newdeploy("kept", json!({"MinScale": 2}), json!({"idletimeout": 1})),
    ]);
    let kept = ns.pods_of("kept");
    assert_eq!(
        (kept.len(), &ns.get("fsr/kept")["status"]["servingPods"]),
        (2, &json!(2))
    );
    assert_has(
        &ns.part_of("kept", "hpa")["spec"],
        json!({"minReplicas": 2, "maxReplicas": 2}),
    );
    assert!(kept.contains(&ns.call("/kept").pod()));

    ns.deploy(&[newdeploy(
        "once",
        json!({"EagerCreation": true}),
        json!({"idletimeout": 4}),
    )]);
    assert_eq!(ns.pods_of("once").len(), 1);
    within(
        seconds(15),
        "the idle pod is deleted",
        || ns.pods_of("once"),
        BTreeSet::is_empty,
    );
    ns.kubectl(&["annotate", "function/once", "note=edited"]);
    throughout(
        seconds(2),
        "only MinScale's pods are left",
        || ns.pods("executorType=newdeploy"),
        |pods| *pods == kept,
    );
}

#[test]
fn replicas_that_the_hpa_chose_outlast_reconciles_scale_edits_and_updates() {
    let ns = Namespace::new("replicas");
    ns.deploy(&[python(0), pinned(1, 3, json!({}))]);
    let pods = scale(&ns, 2);

    ns.kubectl(&["annotate", "function/probe", "note=edited"]);
    for (min, max) in [(0, 4), (1, 5)] {
        ns.install(&[pinned(min, max, json!({"idletimeout": 300}))]);
        until(
            "the HPA follows",
            || ns.part_of("probe", "hpa"),
            |hpa| hpa["spec"]["maxReplicas"] == max,
        );
        throughout(
            seconds(1),
            "the pods are left alone",
            || ns.pods_of("probe"),
            |found| *found == pods,
        );
    }

    ns.install(&[pinned(
        1,
        5,
        json!({"code": probe_with("VERSION = 'second'")}),
    )]);
    assert_eq!(ns.part_of("probe", "deployment")["spec"]["replicas"], 2);
    assert!(ns.wait_serving("probe", 2).is_disjoint(&pods));
}

#[test]
fn calls_go_to_the_least_loaded_pod_or_on_request_to_the_service() {
    let ns = Namespace::new("spread");
    // The runtime shows a function its caller's Host, and a mesh goes by the one that was sent.
    let code = probe_with(
        "import fissile_environ as it; read = it._header_variables\n\
         it._header_variables = lambda sent: read(sent) | {'HTTP_SENT_HOST': dict(sent)[b'host'].decode()}",
    );
    ns.deploy(&[
        python(0),
        newdeploy("probe", json!({"MinScale": 2}), json!({"code": code})),
    ]);
    // Each router knows only its own calls.
    let connection = client();
    let replicas = replicas::Replicas::settled();
    let answering = || {
        let replies: Vec<_> = (0..20)
            .map(|_| {
                replicas
                    .request(0, &ns, "GET", "/probe")
                    .via(&connection)
                    .send()
            })
            .collect();
        pods_behind(&replies)
    };
    let pods = ns.wait_serving("probe", 2);
    until(
        "one connection's calls reach both pods",
        answering,
        |answered| *answered == pods,
    );

    let mut long_call = replicas
        .request(0, &ns, "GET", "/probe/events?count=2&gap=4")
        .events();
    let busy = long_call.next().unwrap().unwrap();
    assert_eq!(answering(), &pods - &[busy].into());

    let service = ns
        .get("fsr/probe")
        .text("/status/serviceAddress")
        .to_owned();
    let through_service = || {
        let reply = ns.call("/probe").json();
        assert_eq!(reply.text("/headers/host"), ns.name);
        let host = reply.text("/headers/sent-host");
        host == service || format!("{host}:80") == service
    };
    assert!(!through_service());
    ns.kubectl(&["annotate", "function/probe", "fissile.io/routing=service"]);
    until("calls go through the Service", through_service, |through| {
        *through
    });
    ns.kubectl(&["annotate", "function/probe", "fissile.io/routing-"]);
    until(
        "calls go straight to the pods",
        through_service,
        |through| !through,
    );
    assert_eq!(ns.pods_of("probe"), pods);
}

#[test]
fn a_long_call_finishes_on_a_pod_that_scale_down_removes() {
    const EVENTS: usize = 8;
    let ns = Namespace::new("scale-down");
    ns.deploy(&[python(0), pinned(1, 2, json!({}))]);

    ns.without_a_failed_call("/probe", || {
        let pods = scale(&ns, 2);
        // One on each pod, since it is the ReplicaSet that chooses which to remove.
        let mut long_calls = BTreeMap::new();
        let start_another = || {
            let mut call = ns
                .request("GET", &format!("/probe/events?count={EVENTS}"))
                .events();
            long_calls.insert(call.next().unwrap().unwrap(), call);
            long_calls.len()
        };
        until("each pod has a long call", start_another, |count| {
            *count == pods.len()
        });

        assert!(scale(&ns, 1).is_subset(&pods));
        assert_eq!(ns.pods_of("probe").len(), 1);
        for (pod, call) in long_calls {
            assert_eq!(call.map(Result::unwrap).count(), EVENTS - 1, "on {pod}");
        }
    });
}

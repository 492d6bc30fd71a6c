//! The Platform object, and the objects of Fissile's own that the operator keeps.

use std::net::{SocketAddr, TcpStream};

use crate::{evidence::assert_a_cold_call_is_logged_and_traced, harness::*};

fn system(object: &str) -> Value {
    kubectl_json(SYSTEM, &["get", object, "--ignore-not-found"])
}

#[test]
fn a_platform_with_another_name_or_a_bad_setting_is_refused() {
    for (name, spec, cause) in [
        ("other", json!({}), "must be named 'default'"),
        ("default", json!({"router": {"replicas": 0}}), "replicas"),
        (
            "default",
            json!({"router": {"serviceType": "ExternalName"}}),
            "serviceType",
        ),
        (
            "default",
            json!({"tracing": {"endpoint": "collector:4318"}}),
            "endpoint",
        ),
    ] {
        let manifest = object("Platform", name, spec).to_string();
        let complaint = try_kubectl(
            SYSTEM,
            &["apply", "--dry-run=server", "--filename=-"],
            &manifest,
        )
        .unwrap_err();
        assert_mentions(&complaint, cause);
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn settings_and_trace_export_take_effect_and_revert_with_no_failed_call() {
    let ns = Namespace::exclusive("platform");
    ns.deploy(&[
        python(1),
        function("probe", json!({"requestsPerPod": 8})),
        function("cold", json!({})),
    ]);
    let receiver = TraceReceiver::new();
    let upload = || ns.request("POST", "/probe/mirror").body([b'x'; 101]).send();
    let resources = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    let assert_defaults = || {
        assert_eq!(system("platform/default"), Value::Null);
        let routers: Vec<_> = role_pods("router").iter().map(resources).collect();
        assert_eq!(
            routers,
            vec![json!({"requests": {"cpu": "250m", "memory": "64Mi"}}); 2]
        );
        assert_has(
            &system("service/router"),
            json!({"spec": {"type": "ClusterIP"}, "metadata": {"annotations": {"tier": null}}}),
        );
        assert_eq!(upload().status, 201);
    };
    assert_defaults();

    ns.without_a_failed_call("/probe", || {
        let router = json!({
            "replicas": 1,
            "resources": {"requests": {"cpu": "20m"}, "limits": {"memory": "256Mi"}},
            "serviceType": "NodePort",
            "serviceAnnotations": {"tier": "edge"},
            "accessLog": true,
        });
        let tracing = json!({"endpoint": receiver.url(), "samplePercent": 0});
        let _settings = Platform::apply(
            &ns,
            json!({
                "router": router,
                "limits": {"bodyBytes": 100},
                "tracing": tracing,
            }),
        );
        let status = json!({
            "phase": "Ready",
            "readyRouters": 1,
            "namespace": SYSTEM,
            "version": env!("CARGO_PKG_VERSION"),
        });
        assert_has(&system("platform/default")["status"], status);
        let wanted = json!({
            "requests": {"cpu": "20m", "memory": "64Mi"},
            "limits": {"memory": "256Mi"},
        });
        assert_eq!(
            role_pods("router")
                .iter()
                .map(resources)
                .collect::<Vec<_>>(),
            [wanted]
        );
        upload().assert_error(413, "body_too_large");

        let service = system("service/router");
        assert_eq!(service.text("/metadata/annotations/tier"), "edge");
        let port = serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap();
        Call::new("GET", SocketAddr::new(*NODE, port), "/probe")
            .header("host", &ns.name)
            .send()
            .text();
        assert_a_cold_call_is_logged_and_traced(&ns, &receiver);
    });
    assert_defaults();
}

#[test]
fn a_full_router_says_so_and_still_takes_calls_that_another_passes_on() {
    let ns = Namespace::exclusive("full");
    let names = ["a", "b", "c", "d"];
    ns.deploy(
        &[
            [python(4)].as_slice(),
            &names.map(|name| function(name, json!({"concurrency": 1}))),
        ]
        .concat(),
    );
    let _settings = Platform::apply(&ns, json!({"limits": {"connections": 8}}));
    let replicas = replicas::Replicas::settled();
    let call = |router, name: &str| {
        replicas
            .request(router, &ns, "GET", &format!("/{name}"))
            .send()
    };
    let served_by = |router: usize| {
        replicas::metric(
            &replicas.routers[router],
            "fission_function_calls_total",
            &ns.name,
        )
    };
    for name in &names {
        assert_eq!(call(0, name).status, 200);
    }
    // The one that is home to most.
    let full = usize::from(served_by(1) > served_by(0));
    let before = served_by(full).unwrap();

    let held = [(); 8]
        .map(|()| TcpStream::connect(replicas::address(&replicas.routers[full], 8888)).unwrap());
    call(full, "a").assert_error(503, "router_full");
    for name in &names {
        assert_eq!(call(1 - full, name).status, 200);
    }
    assert_eq!(served_by(full), Some(before * 2.0));
    drop(held);
    until(
        "it has room again",
        || call(full, "a"),
        |reply| reply.status == 200,
    );
}

#[test]
fn the_routers_objects_are_repaired_after_an_edit_or_deletion() {
    let ns = Namespace::exclusive("repair");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 8}))]);
    let warm = ns.call("/probe").pod();
    let edits = [
        (
            "deployment/router",
            "/spec/template/spec/containers/0/image",
            json!("fissile.local/missing:dev"),
        ),
        ("deployment/router", "/spec/replicas", json!(3)),
        ("service/router", "/spec/ports/0/targetPort", json!(9)),
        ("pdb/fissile-router", "/spec/maxUnavailable", json!(0)),
        ("networkpolicy/fissile-router", "/spec/ingress", json!([])),
    ];
    for (object, path, value) in &edits {
        let original = system(object).pointer(path).cloned();
        let patch = json!([{"op": "replace", "path": path, "value": value}]).to_string();
        kubectl(SYSTEM, &["patch", object, "--type=json", "--patch", &patch]);
        within(
            seconds(10),
            &format!("{object} is repaired"),
            || system(object).pointer(path).cloned(),
            |found| *found == original,
        );
    }

    for (object, path, _) in &edits[1..] {
        let old = system(object);
        kubectl(SYSTEM, &["delete", object, "--wait=false"]);
        let is_new =
            |found: &Value| !found.is_null() && found["metadata"]["uid"] != old["metadata"]["uid"];
        let new = within(
            seconds(10),
            &format!("{object} is made again"),
            || system(object),
            is_new,
        );
        ROUTER.forget();
        assert_eq!(new.pointer(path), old.pointer(path));
        assert_has(
            &new["metadata"]["ownerReferences"][0],
            json!({"kind": "Deployment", "name": "operator"}),
        );
    }
    wait_until_settled("router");
    until(
        "the new Service has its pod",
        || TcpStream::connect_timeout(&ROUTER, seconds(1)),
        Result::is_ok,
    )
    .unwrap();
    assert_eq!(ns.call("/probe").pod(), warm);
}

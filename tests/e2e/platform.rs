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
        ("default", json!({"router": {"serviceType": "ExternalName"}}), "serviceType"),
        ("default", json!({"tracing": {"endpoint": "collector:4318"}}), "endpoint"),
    ] {
        let manifest = object("Platform", name, spec).to_string();
        let complaint = try_kubectl(SYSTEM, &["apply", "--dry-run=server", "--filename=-"], &manifest).unwrap_err();
        assert_mentions(&complaint, cause);
    }
}

#[test]
fn settings_and_trace_export_take_effect_and_revert_with_no_failed_call() {
    let ns = Namespace::exclusive("platform");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 8})), function("cold", json!({}))]);
    let receiver = TraceReceiver::new();
    let upload = || ns.request("POST", "/probe/mirror").body([b'x'; 101]).send();
    let resources = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    let assert_defaults = || {
        assert_eq!(system("platform/default"), Value::Null);
        let routers: Vec<_> = role_pods("router").iter().map(resources).collect();
        assert_eq!(routers, vec![json!({"requests": {"cpu": "250m", "memory": "64Mi"}}); 2]);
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
        let _settings =
            Platform::apply(&ns, json!({"router": router, "limits": {"bodyBytes": 100}, "tracing": tracing}));
        let status =
            json!({"phase": "Ready", "readyRouters": 1, "namespace": SYSTEM, "version": env!("CARGO_PKG_VERSION")});
        assert_has(&system("platform/default")["status"], status);
        let wanted = json!({"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}});
        assert_eq!(role_pods("router").iter().map(resources).collect::<Vec<_>>(), [wanted]);
        upload().assert_error(413, "body_too_large");

        let service = system("service/router");
        assert_eq!(service.text("/metadata/annotations/tier"), "edge");
        let port = serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap();
        Call::new("GET", SocketAddr::new(*NODE, port), "/probe").header("host", &ns.name).send().text();
        assert_a_cold_call_is_logged_and_traced(&ns, &receiver);
    });
    assert_defaults();
}

#[test]
fn the_routers_objects_are_repaired_after_an_edit_or_deletion() {
    let ns = Namespace::exclusive("repair");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 8}))]);
    let warm = ns.call("/probe").pod();
    let edits = [
        ("deployment/router", "/spec/template/spec/containers/0/image", json!("fissile.local/missing:dev")),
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
        let is_new = |found: &Value| !found.is_null() && found["metadata"]["uid"] != old["metadata"]["uid"];
        let new = within(seconds(10), &format!("{object} is made again"), || system(object), is_new);
        ROUTER.forget();
        assert_eq!(new.pointer(path), old.pointer(path));
        assert_has(&new["metadata"]["ownerReferences"][0], json!({"kind": "Deployment", "name": "operator"}));
    }
    wait_until_settled("router");
    until("the new Service has its pod", || TcpStream::connect_timeout(&ROUTER, seconds(1)), Result::is_ok).unwrap();
    assert_eq!(ns.call("/probe").pod(), warm);
}

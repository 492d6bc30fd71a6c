//! The newdeploy executor: its objects, its pods, and changing them under load. `scaling` has the
//! number of pods.

use std::{collections::BTreeSet, net::SocketAddr};

use crate::harness::*;

const PARTS: [&str; 4] = ["deployment", "service", "hpa", "configmap"];

fn eager(name: &str, spec: Value) -> Value {
    newdeploy(name, json!({"MinScale": 1}), spec)
}

#[test]
fn its_objects_are_owned_repaired_and_deleted_with_the_function() {
    let ns = Namespace::new("parts");
    ns.kubectl(&[
        "label",
        "namespace",
        &ns.name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    ns.deploy(&[python(0), eager("probe", json!({}))]);
    let uid = ns.get("function/probe")["metadata"]["uid"].take();
    let labels = json!({"functionName": "probe", "executorType": "newdeploy"});
    let parts = PARTS.map(|kind| ns.part_of("probe", kind));
    for part in &parts {
        assert_has(&part["metadata"]["labels"], labels.clone());
        assert_has(
            &part["metadata"]["ownerReferences"][0],
            json!({"kind": "Function", "uid": uid}),
        );
    }
    let [deployment, service, hpa, _] = &parts;
    let name = deployment.name();
    assert_eq!(
        [
            service.name(),
            hpa.name(),
            hpa.text("/spec/scaleTargetRef/name")
        ],
        [name; 3]
    );

    let pod = ns.part_of("probe", "pod");
    assert_has(&pod["metadata"]["labels"], labels);
    assert_eq!(ns.wait_serving("probe", 1), [pod.name().to_owned()].into());
    let address: SocketAddr = ns
        .get("fsr/probe")
        .text("/status/serviceAddress")
        .parse()
        .unwrap();
    assert_eq!(
        address,
        SocketAddr::new(service.text("/spec/clusterIP").parse().unwrap(), 80)
    );

    ns.without_a_failed_call("/probe", || {
        for (kind, path, value) in [
            (
                "deployment",
                "/spec/template/spec/containers/0/image",
                json!("fissile.local/missing:dev"),
            ),
            ("service", "/spec/ports/0/targetPort", json!(9)),
            ("hpa", "/spec/maxReplicas", json!(7)),
        ] {
            let object = format!("{kind}/{name}");
            let original = ns.get(&object);
            let patch = json!([{"op": "replace", "path": path, "value": value}]).to_string();
            ns.kubectl(&["patch", &object, "--type=json", "--patch", &patch]);
            ns.wait(&object, "is repaired", |found| {
                found.pointer(path) == original.pointer(path)
            });
        }
    });

    ns.kubectl(&[
        "delete",
        &PARTS.join(","),
        "--selector=functionName=probe",
        "--wait=false",
    ]);
    for (kind, old) in PARTS.iter().zip(&parts) {
        let is_new =
            |found: &Value| !found.is_null() && found["metadata"]["uid"] != old["metadata"]["uid"];
        ns.wait(&format!("{kind}/{}", old.name()), "is made again", is_new);
    }
    until(
        "the old pod is deleted",
        || ns.is_live(pod.name()),
        |live| !live,
    );
    until(
        "a new pod answers",
        || ns.call("/probe").pod(),
        |answered| answered != pod.name(),
    );
    let ip = ns
        .part_of("probe", "service")
        .text("/spec/clusterIP")
        .parse()
        .unwrap();
    let address = SocketAddr::new(ip, 80).to_string();
    ns.wait("fsr/probe", "has the new Service", |record| {
        record["status"]["serviceAddress"] == address
    });

    ns.kubectl(&["delete", "function/probe"]);
    until(
        "its objects are deleted",
        || ns.list(&PARTS.join(","), "functionName=probe"),
        Vec::is_empty,
    );
    until(
        "its pods are deleted",
        || ns.pods_of("probe"),
        BTreeSet::is_empty,
    );
}

#[test]
fn resources_variables_secrets_and_config_maps_reach_the_runtime() {
    let ns = Namespace::new("settings");
    let inherited =
        json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "200Mi"}});
    let spec = json!({
        "resources": {"requests": {"cpu": "20m"}, "limits": {"cpu": "900m"}},
        "env": [
            {"name": "PLAIN", "value": "text"},
            {
                "name": "PASSWORD",
                "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}},
            },
        ],
        "envFrom": [{"prefix": "APP_", "configMapRef": {"name": "settings"}}],
        "secrets": [{"name": "login"}],
        "configmaps": [{"name": "settings", "mountPath": "settings"}],
    });
    ns.deploy(&[
        environment("python", json!({"poolsize": 0, "resources": inherited})),
        secret("login", json!({"password": "open sesame"})),
        config_map("settings", json!({"COLOUR": "blue"})),
        eager("probe", spec),
    ]);

    let resources = json!({
        "requests": {"cpu": "20m", "memory": "32Mi"},
        "limits": {"cpu": "900m", "memory": "200Mi"},
    });
    assert_has(
        &ns.part_of("probe", "pod")["spec"]["containers"][0],
        json!({"name": "python", "resources": resources}),
    );
    let variables = || ns.call("/probe/variables").json();
    assert_has(
        &variables(),
        json!({"PLAIN": "text", "PASSWORD": "open sesame", "APP_COLOUR": "blue"}),
    );
    let password = || {
        ns.call(&format!(
            "/probe/read?path=/secrets/{}/login/password",
            ns.name
        ))
        .text()
    };
    assert_eq!(password(), "open sesame");
    assert_eq!(
        ns.call("/probe/read?path=/configs/settings/COLOUR").text(),
        "blue"
    );
    assert_eq!(ns.call("/probe/files?under=/var/run").json(), json!([]));
    let visible = ns.kubectl(&[
        "get",
        "fissile,deployments,configmaps,pods,events",
        "--output=json",
    ]);
    assert!(
        !visible.contains("open sesame") && !visible.contains(&base64("open sesame")),
        "{visible}"
    );

    ns.apply(&[secret("login", json!({"password": "new"}))]);
    until(
        "the new Secret is in the variable",
        variables,
        |variables| variables["PASSWORD"] == "new",
    );
    ns.wait("fsr/probe", "has rolled", |record| {
        record["status"]["servingPods"] == 1 && record.list("/status/endpoints").len() == 1
    });
    ns.wait_ready("function/probe");
    assert_eq!(password(), "new");
}

#[test]
fn literal_and_downloaded_packages_run_and_a_url_stays_text() {
    let ns = Namespace::new("own-packages");
    let server = FileServer::new(PROBE);
    // In a container's arguments and variables, the kubelet would rewrite both.
    let query = "?pod=$(POD_UID)&price=$$";
    let zipped = zip(&[
        ("app.py", "from lib.probe import main as handler"),
        ("lib/probe.py", PROBE),
    ]);
    ns.deploy(&[
        python(0),
        package("literal", literal(zipped)),
        package(
            "url",
            merged(server.archive(), json!({"url": server.url() + query})),
        ),
        eager(
            "literal",
            merged(
                from_package("literal"),
                json!({"package": {"functionName": "app.handler"}}),
            ),
        ),
        eager("url", from_package("url")),
    ]);
    for name in ["literal", "url"] {
        assert_eq!(
            ns.pods_of(name),
            [ns.call(&format!("/{name}")).pod()].into()
        );
    }
    assert_eq!(server.targets(), [format!("/file{query}")]);
    assert_eq!(ns.list("configmaps", "functionName=url"), [] as [Value; 0]);
}

#[test]
fn an_update_rolls_with_no_failed_call_and_one_that_cannot_start_leaves_the_old_pod_serving() {
    let ns = Namespace::new("rollout");
    let server = FileServer::new(PROBE);
    let missing = environment(
        "missing",
        json!({"poolsize": 0, "runtime": {"image": "fissile.local/missing:dev"}}),
    );
    ns.deploy(&[python(0), eager("probe", json!({}))]);
    ns.apply(&[
        missing,
        package("missing", json!({"url": server.url() + "-missing"})),
    ]);

    ns.without_a_failed_call("/probe", || {
        let old = ns.call("/probe").pod();
        for (spec, reason, cause) in [
            (json!({"code": "def main(:"}), "LoadFailed", "SyntaxError"),
            (from_package("missing"), "FetchFailed", "404"),
            (
                json!({"environment": {"name": "missing"}}),
                "ImagePullFailed",
                "fissile.local/missing",
            ),
        ] {
            ns.apply(&[eager("probe", spec)]);
            let failed = ns.wait_problem("function/probe", reason);
            assert_eq!(failed.phase(), "Failed");
            assert_mentions(failed.condition("Ready").text("/message"), cause);
            assert_eq!(ns.call("/probe").pod(), old);
        }

        let long_call = ns.request("GET", "/probe/events?count=7").events();
        ns.install(&[eager(
            "probe",
            json!({"code": probe_with("VERSION = 'second'")}),
        )]);
        assert_eq!(ns.call("/probe").json()["version"], "second");
        assert_eq!(
            long_call.map(Result::unwrap).collect::<Vec<_>>(),
            [old.as_str(); 7]
        );
        until(
            "only the new pod is left",
            || ns.pods_of("probe"),
            |pods| pods.len() == 1 && !pods.contains(&old),
        );
        until(
            "old code is pruned",
            || ns.list("configmaps", "functionName=probe").len(),
            |count| *count == 1,
        );
    });
}

#[test]
fn changing_the_executor_has_no_gap_and_leaves_nothing_behind() {
    let ns = Namespace::new("switch");
    let pooled = function("probe", json!({"requestsPerPod": 8}));
    let deployed = newdeploy("probe", json!({}), json!({}));
    ns.deploy(&[python(1), pooled.clone()]);

    ns.without_a_failed_call("/probe", || {
        for (executor, manifest) in [
            ("newdeploy", deployed.clone()),
            (
                "container",
                container_function("probe", json!({}), json!({})),
            ),
            ("newdeploy", deployed),
            ("poolmgr", pooled),
        ] {
            ns.install(&[manifest]);
            let new = format!("executorType={executor}");
            let old = format!("functionName=probe,executorType!={executor}");
            until(
                &format!("{executor} answers"),
                || ns.call("/probe").pod(),
                |pod| ns.pods(&new).contains(pod),
            );
            until(
                "the old pods are deleted",
                || ns.pods(&old),
                BTreeSet::is_empty,
            );
            let leftovers = || ns.list("deployments,replicasets,services,hpa,configmaps", &old);
            until("the old objects are deleted", leftovers, Vec::is_empty);
        }
    });
    assert_eq!(ns.get("fsr/probe").text("/status/serviceAddress"), "");
}

#[test]
fn a_quota_refusal_shows_on_the_function_and_a_waiting_call_gets_503_at_its_deadline() {
    let ns = Namespace::new("quota");
    ns.kubectl(&["create", "quota", "no-pods", "--hard=pods=0"]);
    ns.wait("quota/no-pods", "is in force", |quota| {
        quota["status"]["used"]["pods"] == "0"
    });
    ns.deploy(&[
        python(0),
        newdeploy("probe", json!({}), json!({"functionTimeout": 3})),
    ]);

    let reply = ns.call("/probe");
    reply.assert_error(503, "function_unavailable");
    assert!(
        (seconds(3)..seconds(6)).contains(&reply.elapsed),
        "{reply:?}"
    );
    let refused = ns.wait_problem("function/probe", "PodRefused");
    assert_mentions(
        refused.condition("Ready").text("/message"),
        "exceeded quota: no-pods",
    );

    ns.kubectl(&["delete", "quota/no-pods"]);
    until(
        "a call is answered",
        || ns.call("/probe"),
        |reply| reply.status != 503,
    )
    .text();
    ns.wait_ready("function/probe");
}

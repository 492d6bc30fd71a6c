//! The container executor: the user's own image, with no Environment or Package.

use std::collections::BTreeSet;

use crate::harness::*;

fn running(containers: &[Value]) -> Value {
    json!({"podspec": {"containers": containers}})
}

#[test]
fn an_image_wakes_for_a_call_gets_its_settings_and_sleeps_again() {
    let ns = Namespace::new("container");
    let idle = ["sh", "-c", "trap exit TERM; sleep 600 & wait"];
    let sidecar = json!({"name": "sidecar", "image": BUSYBOX_IMAGE, "command": idle});
    let settings = json!({
        "idletimeout": 4,
        "env": [{"name": "PLAIN", "value": "text"}],
        "secrets": [{"name": "login"}],
        "configmaps": [{"name": "settings", "mountPath": "settings"}],
    });
    let spec = merged(
        running(&[sidecar, probe_container(json!({"name": "probe"}))]),
        settings,
    );
    ns.deploy(&[
        secret("login", json!({"PASSWORD": "sesame"})),
        config_map("settings", json!({"COLOUR": "blue"})),
        container_function("probe", json!({}), spec),
    ]);
    assert_eq!(ns.pods(""), [].into());
    let [deployment, service, hpa] =
        ["deployment", "service", "hpa"].map(|kind| ns.part_of("probe", kind));
    for part in [&deployment, &service, &hpa] {
        assert_has(
            &part["metadata"],
            json!({"name": deployment.name(), "labels": {"executorType": "container"}}),
        );
    }
    assert_eq!(
        hpa.text("/spec/metrics/0/containerResource/container"),
        "probe"
    );

    assert_has(
        &ns.call("/probe/variables").json(),
        json!({"PLAIN": "text", "PASSWORD": "sesame", "COLOUR": "blue"}),
    );
    assert_eq!(
        ns.call("/probe/read?path=/configs/settings/COLOUR").text(),
        "blue"
    );
    assert_eq!(ns.call("/probe/files?under=/secrets").json(), json!([]));
    assert_mentions(
        &ns.call("/probe/read?path=/proc/self/status").text(),
        "CapBnd:\t0000000000000000",
    );
    // The path is reserved in runtimes only.
    assert_eq!(
        ns.request("POST", "/probe/v2/specialize").send().json()["path"],
        "/v2/specialize"
    );
    let address = ns
        .get("fsr/probe")
        .text("/status/serviceAddress")
        .parse()
        .unwrap();
    wait_for_service(address);
    assert_eq!(
        ns.pods("executorType=container"),
        [Call::new("GET", address, "/").send().pod()].into()
    );

    within(
        seconds(12),
        "the idle pod is deleted",
        || ns.pods(""),
        BTreeSet::is_empty,
    );
}

#[test]
fn an_image_that_drops_its_calls_on_sigterm_still_rolls_with_none_lost() {
    let ns = Namespace::new("container-roll");
    let revision = |changes| {
        // With no request it gets next to no CPU beside other tests, and its long call misses the
        // deadline.
        let container = merged(
            probe_container(changes),
            json!({"resources": {"requests": {"cpu": "100m"}}}),
        );
        let spec = merged(running(&[container]), json!({"functionTimeout": 12}));
        container_function("probe", json!({"MinScale": 1}), spec)
    };
    ns.deploy(&[revision(json!({}))]);

    ns.without_a_failed_call("/probe", || {
        let old = ns.call("/probe").pod();
        ns.apply(&[revision(json!({"image": "fissile.local/missing:dev"}))]);
        assert_eq!(
            ns.wait_problem("function/probe", "ImagePullFailed").phase(),
            "Failed"
        );

        let long_call = ns.request("GET", "/probe/events?count=9").events();
        ns.install(&[revision(
            json!({"env": [{"name": "REVISION", "value": "second"}]}),
        )]);
        assert_eq!(ns.call("/probe/variables").json()["REVISION"], "second");
        assert_eq!(
            long_call.map(Result::unwrap).collect::<Vec<_>>(),
            [old.as_str(); 9]
        );
        until("the old pod is deleted", || ns.is_live(&old), |live| !live);
    });
}

#[test]
fn a_podspec_with_no_single_port_or_with_host_access_is_invalid() {
    let ns = Namespace::new("container-bans");
    let with = |changes| running(&[probe_container(changes)]);
    let beside = |podspec| json!({"podspec": podspec});
    let cases = [
        ("port", with(json!({"ports": []}))),
        (
            "port",
            with(json!({"ports": [{"containerPort": 8080}, {"containerPort": 8081}]})),
        ),
        (
            "name",
            running(&["one", "other"].map(|name| probe_container(json!({"name": name})))),
        ),
        (
            "hostPort",
            with(json!({"ports": [{"containerPort": 8080, "hostPort": 8080}]})),
        ),
        (
            "privileged",
            with(json!({"securityContext": {"privileged": true}})),
        ),
        ("hostNetwork", beside(json!({"hostNetwork": true}))),
        (
            "hostPath",
            beside(json!({"volumes": [{"name": "host", "hostPath": {"path": "/nonexistent"}}]})),
        ),
        (
            "serviceAccountName",
            beside(json!({"serviceAccountName": "another"})),
        ),
    ];
    // Lazy and with no route, so a ban that fails starts no pod.
    let invalid =
        |index: usize| container_function(&format!("f{index}"), json!({}), cases[index].1.clone());
    ns.apply(&(0..cases.len()).map(invalid).collect::<Vec<_>>());

    for (index, (field, _)) in cases.iter().enumerate() {
        let found = ns.wait_problem(&format!("function/f{index}"), "InvalidPodTemplate");
        assert_eq!(found.phase(), "Invalid");
        assert_mentions(found.condition("Ready").text("/message"), field);
    }
    assert_eq!(ns.list("deployments,services,hpa", ""), [] as [Value; 0]);
}

#[test]
fn an_admission_refusal_shows_on_the_function_in_the_api_servers_words() {
    let ns = Namespace::new("admission");
    ns.kubectl(&[
        "label",
        "namespace",
        &ns.name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let root = running(&[probe_container(
        json!({"securityContext": {"runAsUser": 0}}),
    )]);
    ns.apply(&[container_function("probe", json!({"MinScale": 1}), root)]);

    let refused = ns.wait_problem("function/probe", "PodRefused");
    assert_mentions(
        refused.condition("Ready").text("/message"),
        "violates PodSecurity",
    );
}

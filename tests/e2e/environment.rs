//! An Environment's pool: filling, claiming, rolling and removal, and what its pods may be.

use crate::harness::*;

const GENERIC: &str = "managed=true";

fn container<'a>(pod: &'a Value, name: &str) -> &'a Value {
    pod.list("/spec/containers")
        .iter()
        .find(|container| container["name"] == name)
        .expect(name)
}

#[test]
fn a_claimed_pod_moves_to_the_record_the_pool_refills_and_deletion_removes_both() {
    let ns = Namespace::new("claim");
    ns.deploy(&[python(2), function("probe", json!({}))]);
    assert_has(
        &ns.get("environment/python")["status"],
        json!({"phase": "Ready", "readyPods": 2}),
    );
    assert_eq!(ns.get("fsr/probe").phase(), "Cold");
    let pool = ns.pods("managed=true,environmentName=python");
    assert_eq!(pool.len(), 2);

    let name = ns.call("/probe").pod();
    assert!(pool.contains(&name), "{name} is not one of {pool:?}");
    let pod = ns.wait(&format!("pod/{name}"), "is claimed", |pod| {
        pod["metadata"]["labels"]["managed"] == "false"
    });
    let record = ns.wait("fsr/probe", "is Serving", |record| {
        record.phase() == "Serving"
    });
    let function_uid = &ns.get("function/probe")["metadata"]["uid"];
    let labels = json!({
        "executorType": "poolmgr", "environmentName": "python", "environmentNamespace": ns.name,
        "functionName": "probe", "functionNamespace": ns.name, "functionUid": function_uid,
    });
    assert_has(&pod["metadata"]["labels"], labels);
    let [owner] = pod.list("/metadata/ownerReferences") else {
        panic!("expected one owner: {pod:#}")
    };
    assert_has(
        owner,
        json!({"kind": "FunctionServiceRecord", "uid": record["metadata"]["uid"]}),
    );
    assert_eq!(
        &record["metadata"]["ownerReferences"][0]["uid"],
        function_uid
    );
    let endpoint = &record["status"]["endpoints"][0];
    assert_has(
        endpoint,
        json!({"pod": name, "uid": pod["metadata"]["uid"], "state": "Serving"}),
    );
    assert_mentions(endpoint.text("/address"), pod.text("/status/podIP"));

    until(
        "the pool refills",
        || ns.pods(GENERIC),
        |pool| pool.len() == 2 && !pool.contains(&name),
    );
    ns.wait("environment/python", "counts two pods", |environment| {
        environment["status"]["readyPods"] == 2
    });
    assert_eq!(ns.call("/probe").pod(), name);

    ns.kubectl(&["delete", "environment/python", "--timeout=60s"]);
    until(
        "every pod is deleted",
        || ns.pods(""),
        |pods| pods.is_empty(),
    );
    until(
        "the ReplicaSet is deleted",
        || ns.list("replicasets", ""),
        Vec::is_empty,
    );
    ns.wait_problem("function/probe", "EnvironmentNotFound");
}

#[test]
fn overrides_reach_the_pod_and_no_token_reaches_the_runtime() {
    let ns = Namespace::new("overrides");
    let resources = json!({"requests": {"cpu": "10m"}, "limits": {"memory": "200Mi"}});
    let runtime = json!({
        "container": {"env": [{"name": "FROM_CONTAINER", "value": "1"}]},
        "podspec": {
            "containers": [{
                "name": "python",
                "env": [{"name": "FROM_PODSPEC", "value": "2"}],
                "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
            }],
            "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
            "nodeSelector": {"kubernetes.io/os": "linux"},
        },
    });
    ns.deploy(&[
        config_map("extra", json!({"key": "mounted"})),
        environment(
            "python",
            json!({"resources": resources, "runtime": runtime, "terminationGracePeriod": 7}),
        ),
        function("probe", json!({})),
    ]);

    assert_has(
        &ns.call("/probe/variables").json(),
        json!({"FROM_CONTAINER": "1", "FROM_PODSPEC": "2"}),
    );
    assert_eq!(ns.call("/probe/read?path=/extra/key").text(), "mounted");
    let pod = ns.get(&format!("pod/{}", ns.call("/probe").pod()));
    assert_has(&container(&pod, "python")["resources"], resources);
    let spec = json!({
        "nodeSelector": {"kubernetes.io/os": "linux"}, "terminationGracePeriodSeconds": 7,
        "enableServiceLinks": false, "automountServiceAccountToken": false,
    });
    assert_has(&pod["spec"], spec);

    let is_token = |source: &Value| source["serviceAccountToken"].is_object();
    let tokens = pod
        .list("/spec/volumes")
        .iter()
        .filter(|volume| volume.list("/projected/sources").iter().any(is_token));
    let tokens: Vec<_> = tokens.map(|volume| &volume["name"]).collect();
    let has_token = |name| {
        container(&pod, name)
            .list("/volumeMounts")
            .iter()
            .any(|mount| tokens.contains(&&mount["name"]))
    };
    assert_eq!(
        (has_token("python"), has_token("fetcher")),
        (false, true),
        "{pod:#}"
    );
    assert_eq!(ns.call("/probe/files?under=/var/run").json(), json!([]));
}

#[test]
fn a_template_with_host_access_or_privilege_is_invalid_and_makes_no_pool() {
    let ns = Namespace::new("bans");
    let podspec = |podspec| json!({"podspec": podspec});
    let security = |context| json!({"container": {"securityContext": context}});
    let init =
        json!({"name": "init", "image": BUSYBOX_IMAGE, "securityContext": {"privileged": true}});
    let bans = [
        ("hostNetwork", podspec(json!({"hostNetwork": true}))),
        ("hostPID", podspec(json!({"hostPID": true}))),
        ("hostIPC", podspec(json!({"hostIPC": true}))),
        (
            "hostPath",
            podspec(json!({"volumes": [{"name": "host", "hostPath": {"path": "/nonexistent"}}]})),
        ),
        (
            "serviceAccountName",
            podspec(json!({"serviceAccountName": "another"})),
        ),
        ("initContainers", podspec(json!({"initContainers": [init]}))),
        (
            "hostPort",
            json!({"container": {"ports": [{"containerPort": 9000, "hostPort": 9000}]}}),
        ),
        ("privileged", security(json!({"privileged": true}))),
        (
            "allowPrivilegeEscalation",
            security(json!({"allowPrivilegeEscalation": true})),
        ),
        (
            "capabilities",
            security(json!({"capabilities": {"add": ["SYS_ADMIN"]}})),
        ),
    ];
    // Names that say nothing, so that only the message can name the field. A ban that fails starts
    // no pod.
    let banned = |index: usize| {
        environment(
            &format!("e{index}"),
            json!({"poolsize": 0, "runtime": bans[index].1}),
        )
    };
    let mut objects: Vec<_> = (0..bans.len()).map(banned).collect();
    objects.push(function("probe", json!({"environment": {"name": "e0"}})));
    ns.apply(&objects);

    for (index, (field, _)) in bans.iter().enumerate() {
        let found = ns.wait_problem(&format!("environment/e{index}"), "InvalidPodTemplate");
        assert_eq!(found.phase(), "Invalid");
        assert_mentions(found.condition("Ready").text("/message"), field);
    }
    assert_eq!(
        ns.wait_problem("function/probe", "EnvironmentInvalid")
            .phase(),
        "Waiting"
    );
    assert_eq!(ns.list("replicasets,pods", ""), [] as [Value; 0]);
}

#[test]
fn an_arbitrary_uid_in_a_restricted_namespace_reads_its_code_and_secrets() {
    const UID: u32 = 54321;
    let ns = Namespace::new("restricted");
    ns.kubectl(&[
        "label",
        "namespace",
        &ns.name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    // Set on the container alone, so that the fetcher writes as one user and the runtime reads as
    // another.
    let runtime = json!({"container": {"securityContext": {"runAsUser": UID, "runAsGroup": UID}}});
    ns.deploy(&[
        environment("python", json!({"runtime": runtime})),
        secret("login", json!({"password": "sesame"})),
        package(
            "zipped",
            literal(zip(&[
                ("main.py", "from inner.probe import main"),
                ("inner/probe.py", PROBE),
            ])),
        ),
        function(
            "probe",
            merged(
                from_package("zipped"),
                json!({"secrets": [{"name": "login"}]}),
            ),
        ),
    ]);
    assert_eq!(ns.call("/probe").json()["uid"], UID);
    assert_eq!(
        ns.call(&format!(
            "/probe/read?path=/secrets/{}/login/password",
            ns.name
        ))
        .text(),
        "sesame"
    );
}

#[test]
fn the_old_pool_supplies_pods_until_a_new_template_has_filled_its_own() {
    let ns = Namespace::new("roll");
    ns.deploy(&[
        python(1),
        function("during", json!({})),
        function("after", json!({})),
    ]);

    ns.apply(&[environment(
        "python",
        json!({"runtime": {"image": "fissile.local/missing:dev"}}),
    )]);
    assert_eq!(
        ns.wait_problem("environment/python", "ImagePullFailed")
            .phase(),
        "Degraded"
    );
    assert_eq!(ns.call("/during").status, 200);

    let changed =
        json!({"runtime": {"container": {"env": [{"name": "TEMPLATE", "value": "new"}]}}});
    ns.apply(&[environment("python", changed)]);
    let pools = || {
        let pools = ns.list("replicasets", "");
        let supplies = |pool: &Value| pool["status"]["readyReplicas"].as_u64() > Some(0);
        (pools.len(), pools.iter().any(supplies))
    };
    until("only the new pool is left", pools, |pools| {
        *pools == (1, true)
    });
    ns.wait("environment/python", "is full again", |found| {
        found.is_ready() && found.phase() == "Ready"
    });
    ns.wait_ready("function/after");
    assert_eq!(ns.call("/after/variables").json()["TEMPLATE"], "new");
}

#[test]
fn a_pool_of_zero_grows_for_a_call_and_shrinks_again() {
    let ns = Namespace::new("zero");
    // With an explicit version 3 and no poolsize, as Fission's CLI writes a pool of zero.
    let spec = json!({"version": 3, "runtime": {"image": PYTHON_IMAGE}});
    ns.deploy(&[
        object("Environment", "python", spec),
        function("probe", json!({})),
    ]);
    assert_eq!(ns.pods(""), [].into());

    let pod = ns.call("/probe").pod();
    until(
        "only the claimed pod is left",
        || ns.pods(""),
        |pods| pods.iter().eq([&pod]),
    );
    assert_eq!(ns.call("/probe").pod(), pod);
}

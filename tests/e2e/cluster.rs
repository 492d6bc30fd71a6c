//! What real clusters ask of Fissile: drains, Pod Security, crowded namespaces, and an install from
//! the binary.

use std::{collections::BTreeMap, fs, net::SocketAddr, process::Command};

use crate::harness::*;

/// Of the kind that OpenShift assigns.
const UID: u32 = 1_000_680_000;

/// Runs kubectl in Fissile's namespace when dropped.
struct Undo<'a>(&'a [&'a str]);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        if let Err(complaint) = try_kubectl(SYSTEM, self.0, "") {
            eprintln!("kubectl {}: {complaint}", self.0.join(" "));
        }
    }
}

#[test]
fn the_budgets_cover_the_roles_and_let_a_drain_evict_them() {
    let _ns = Namespace::new("drain");
    for role in ["operator", "router"] {
        wait_until_settled(role);
        let budget =
            || kubectl_json(SYSTEM, &["get", &format!("pdb/fissile-{role}")])["status"].take();
        until("the budget covers both pods", budget, |status| {
            status["expectedPods"] == 2 && status["currentHealthy"] == 2
        });

        let pod = role_pods(role).remove(0);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name()},
            "deleteOptions": {"dryRun": ["All"]},
        });
        let path = format!(
            "--raw=/api/v1/namespaces/{SYSTEM}/pods/{}/eviction",
            pod.name()
        );
        let answer = try_kubectl(
            SYSTEM,
            &["create", &path, "--filename=-"],
            &eviction.to_string(),
        );
        assert_mentions(&answer.unwrap(), "Success");
    }
}

#[test]
fn every_executor_runs_in_a_restricted_namespace_and_sees_none_of_its_services() {
    let ns = Namespace::new("crowded");
    ns.kubectl(&[
        "label",
        "namespace",
        &ns.name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let service = |index| {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": format!("crowd-{index}")},
            "spec": {"ports": [{"port": 80}]},
        })
    };
    ns.apply(&(0..30).map(service).collect::<Vec<_>>());
    let podspec = json!({"podspec": {"securityContext": {"runAsUser": UID}}});
    ns.deploy(&[
        environment("python", json!({"runtime": podspec})),
        function("pooled", json!({})),
        newdeploy("deployed", json!({"MinScale": 1}), json!({})),
        container_function("image", json!({"MinScale": 1}), podspec),
    ]);

    for function in ["pooled", "deployed", "image"] {
        assert_eq!(
            ns.call(&format!("/{function}")).json()["uid"],
            UID,
            "{function}"
        );
        let variables = ns.call(&format!("/{function}/variables")).text();
        // The kubelet always sets this one.
        assert_mentions(&variables, "KUBERNETES_SERVICE_HOST");
        assert!(!variables.contains("CROWD_"), "{function} has {variables}");
    }
    for pod in [
        ns.list("pods", ""),
        role_pods("operator"),
        role_pods("router"),
    ]
    .concat()
    {
        assert_eq!(pod["spec"]["enableServiceLinks"], false, "{}", pod.name());
    }
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn the_roles_serve_a_cold_call_under_restricted_with_an_arbitrary_uid() {
    let ns = Namespace::exclusive("role-uid");
    let system = ns.get(&format!("namespace/{SYSTEM}"));
    assert_eq!(
        system["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "restricted"
    );
    let run_as = |uid: Value| {
        json!({
            "spec": {"template": {"spec": {"securityContext": {"runAsUser": uid}}}},
        })
    };
    let [patch, revert] = [UID.into(), Value::Null].map(|uid| format!("--patch={}", run_as(uid)));
    {
        let _operator = Undo(&["patch", "deployment/operator", &revert]);
        kubectl(SYSTEM, &["patch", "deployment/operator", &patch]);

        // The operator would undo an edit to the router's Deployment, so a copy of its pod stands
        // in.
        let router = merged(
            kubectl_json(SYSTEM, &["get", "deployment/router"]),
            run_as(UID.into()),
        );
        let copy = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": ns.name},
            "spec": router["spec"]["template"]["spec"],
        });
        let _router = Undo(&["delete", "pod", &ns.name, "--wait=false"]);
        try_kubectl(SYSTEM, &["create", "--filename=-"], &copy.to_string()).unwrap();
        kubectl(
            SYSTEM,
            &[
                "wait",
                "--for=condition=Ready",
                "--timeout=60s",
                "pod",
                &ns.name,
            ],
        );
        wait_until_settled("operator");
        let copy = kubectl_json(SYSTEM, &["get", "pod", &ns.name]);
        for pod in [&copy, &role_pods("operator")[0]] {
            assert_eq!(pod["spec"]["securityContext"]["runAsUser"], UID);
            assert_has(
                &pod["spec"]["containers"][0],
                json!({"securityContext": {"runAsUser": null}}),
            );
        }

        ns.deploy(&[python(1), function("probe", json!({}))]);
        let address = SocketAddr::new(copy.text("/status/podIP").parse().unwrap(), 8888);
        let call = || {
            Call::new("GET", address, "/probe")
                .header("host", &ns.name)
                .send()
        };
        until("the copy has the route", call, |reply| reply.status != 404).text();
    }
    wait_until_settled("operator");
}

#[test]
fn the_binary_prints_config_default_with_the_given_image_and_the_api_server_accepts_it() {
    const IMAGE: &str = "registry.example/team/fissile:1.2";
    let _ns = Namespace::new("manifests");
    let output = Command::new(env!("CARGO_BIN_EXE_fissile"))
        .args(["manifests", "--image", IMAGE])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_mentions(&printed, IMAGE);

    let by_name = |yaml: &str| -> BTreeMap<_, _> {
        let name = |object: &Value| {
            format!(
                "{}/{}/{}",
                object.text("/kind"),
                object.text("/metadata/namespace"),
                object.name()
            )
        };
        documents(yaml)
            .into_iter()
            .map(|object| (name(&object), object))
            .collect()
    };
    // Both go through kustomize, which respells numbers.
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("printed.yaml"), &printed).unwrap();
    fs::write(
        folder.path().join("kustomization.yaml"),
        "resources: [printed.yaml]",
    )
    .unwrap();
    let objects = by_name(&kubectl(
        SYSTEM,
        &["kustomize", folder.path().to_str().unwrap()],
    ));
    let shipped = kubectl(SYSTEM, &["kustomize", &format!("{ROOT}/config/default")]);
    let shipped = by_name(&shipped.replace("fissile.local/fissile:dev", IMAGE));
    assert_eq!(
        objects.keys().collect::<Vec<_>>(),
        shipped.keys().collect::<Vec<_>>()
    );
    for (name, object) in &objects {
        assert_eq!(object, &shipped[name], "{name}");
    }

    let apply = [
        "apply",
        "--server-side",
        "--force-conflicts",
        "--dry-run=server",
        "--warnings-as-errors",
        "--filename=-",
    ];
    assert_eq!(
        try_kubectl(SYSTEM, &apply, &printed)
            .unwrap()
            .lines()
            .count(),
        objects.len()
    );
}

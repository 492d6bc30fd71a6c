//! The operator and the router as processes: metrics, health, restarts and absence.

use std::net::SocketAddr;

use crate::{
    harness::*,
    replicas::{SCRAPER, metrics, scrape},
};

/// GET on the health port of each of the role's pods.
fn admin(role: &str, path: &str) -> Vec<Reply> {
    let address = |pod: &Value| SocketAddr::new(pod.text("/status/podIP").parse().unwrap(), 8080);
    let pods = role_pods(role);
    let replies: Vec<_> = pods
        .iter()
        .filter(|pod| !pod.is_terminating())
        .map(|pod| Call::new("GET", address(pod), path).send())
        .collect();
    assert!(!replies.is_empty(), "no {role} pod runs");
    replies
}

/// The sum, over the role's pods, of the samples that have these labels.
fn metric(role: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    let pods = role_pods(role);
    let text: String = pods
        .iter()
        .filter(|pod| !pod.is_terminating())
        .map(|pod| metrics(pod).unwrap())
        .collect();
    let samples = text.lines().filter_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix('{')?
            .rsplit_once("} ")
    });
    let has = |found: &str, (label, value)| {
        found
            .split(',')
            .any(|pair| pair == format!("{label}=\"{value}\""))
    };
    let matching = samples.filter(|(found, _)| labels.iter().all(|label| has(found, *label)));
    matching
        .map(|(_, value)| value.parse::<f64>().unwrap())
        .sum()
}

fn wait_for_rollout(role: &str) {
    kubectl(
        SYSTEM,
        &[
            "rollout",
            "status",
            "--timeout=90s",
            &format!("deployment/{role}"),
        ],
    );
}

/// Returns once the old pods have exited.
fn restart(role: &str) {
    let names = || {
        role_pods(role)
            .iter()
            .map(|pod| pod.name().to_owned())
            .collect::<Vec<_>>()
    };
    let old = names();
    kubectl(
        SYSTEM,
        &["rollout", "restart", &format!("deployment/{role}")],
    );
    wait_for_rollout(role);
    until("the old pods have exited", names, |pods| {
        pods.iter().all(|pod| !old.contains(pod))
    });
}

/// Keeps the operator stopped until dropped, so that a failed test leaves the others a working
/// cluster.
struct Outage {
    replicas: Value,
}

impl Outage {
    fn begin() -> Self {
        let outage = Self {
            replicas: kubectl_json(SYSTEM, &["get", "deployment/operator"])["spec"]["replicas"]
                .take(),
        };
        kubectl(SYSTEM, &["scale", "deployment/operator", "--replicas=0"]);
        until(
            "the operator has exited",
            || role_pods("operator").len(),
            |count| *count == 0,
        );
        outage
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let replicas = format!("--replicas={}", self.replicas);
        if let Err(complaint) =
            try_kubectl(SYSTEM, &["scale", "deployment/operator", &replicas], "")
        {
            eprintln!("the operator was left stopped: {complaint}");
        }
    }
}

#[test]
fn both_roles_are_healthy_and_count_calls_and_cold_starts() {
    let ns = Namespace::new("metrics");
    ns.deploy(&[python(1), function("probe", json!({"concurrency": 1}))]);
    for (role, path) in ["operator", "router"]
        .into_iter()
        .flat_map(|role| [(role, "/healthz"), (role, "/readyz")])
    {
        let replies = admin(role, path);
        assert!(
            replies.iter().all(|reply| reply.status == 200),
            "{role} {path}: {replies:?}"
        );
    }

    // The path label is the route's, or callers could make a time series for each path that they
    // invent.
    assert_eq!(
        ["/probe", "/probe/a", "/probe/b", "/probe/fail"].map(|path| ns.call(path).status),
        [200, 200, 200, 500]
    );
    let function = [
        ("function_namespace", ns.name.as_str()),
        ("function_name", "probe"),
    ];
    let calls = |code| {
        let labels = [
            function.as_slice(),
            &[("path", "/probe"), ("method", "GET"), ("code", code)],
        ]
        .concat();
        metric("router", "fission_function_calls_total", &labels)
    };
    until(
        "the calls are counted",
        || (calls("200"), calls("500")),
        |counts| *counts == (3.0, 1.0),
    );
    assert_eq!(
        metric("operator", "fission_function_cold_starts_total", &function),
        1.0
    );
}

#[test]
fn metrics_go_only_to_a_token_that_may_read_them() {
    let ns = Namespace::new("scrape");
    ns.kubectl(&["create", "serviceaccount", "tenant"]);
    let tenant = ns.kubectl(&["create", "token", "tenant"]);
    for role in ["operator", "router", "store"] {
        let pod = role_pods(role)
            .into_iter()
            .find(|pod| !pod.is_terminating())
            .unwrap();
        let answers = ["", "forged", tenant.trim(), &SCRAPER].map(|token| scrape(&pod, token));
        assert_eq!(
            answers.each_ref().map(|(status, _)| *status),
            [401, 401, 403, 200],
            "{role}"
        );
        assert_eq!(
            answers.map(|(_, text)| text.contains("process_cpu")),
            [false, false, false, true],
            "{role}"
        );
        assert!(
            admin(role, "/metrics")
                .iter()
                .all(|reply| reply.status == 404),
            "{role}"
        );
    }
}

#[test]
fn while_fission_is_installed_the_operator_does_nothing_and_warm_calls_go_on() {
    let ns = Namespace::exclusive("beside");
    ns.deploy(&[python(1), function("warm", json!({}))]);
    let warm = ns.call("/warm").pod();
    // Its owner takes it along if this test fails.
    let namespace = kubectl_json(SYSTEM, &["get", &format!("namespace/{}", ns.name)]);
    let owner = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": ns.name,
        "uid": namespace["metadata"]["uid"],
    });
    ns.apply(&[json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "fission-validating-webhooks", "ownerReferences": [owner]},
    })]);
    let logs = || {
        kubectl(
            SYSTEM,
            &[
                "logs",
                "--selector=fissile.io/role=operator",
                "--tail=3",
                "--ignore-errors",
            ],
        )
    };
    until("both operators say why they wait", logs, |logs| {
        logs.matches("Fission is installed here").count() == 2
    });
    ns.apply(&[function("later", json!({}))]);
    throughout(
        seconds(3),
        "nothing acts",
        || ns.get("function/later"),
        |later| later["status"].is_null(),
    );
    assert_eq!(ns.call("/warm").pod(), warm);

    ns.kubectl(&[
        "delete",
        "validatingwebhookconfiguration/fission-validating-webhooks",
    ]);
    ns.wait_ready("function/later");
    wait_until_settled("operator");
}

#[test]
fn restarting_or_stopping_a_role_under_load_fails_no_warm_call_and_loses_no_pod() {
    let ns = Namespace::exclusive("restart");
    let impatient = json!({"InvokeStrategy": {"ExecutionStrategy": {"SpecializationTimeout": 2}}});
    ns.deploy(&[
        python(2),
        function("warm", json!({"requestsPerPod": 8})),
        function("impatient", impatient),
        function("cold", json!({})),
    ]);
    let warm = ns.call("/warm").pod();
    let pods = until("the pool refills", || ns.pods(""), |pods| pods.len() == 3);

    let replies = ns.without_a_failed_call("/warm", || {
        let long_call = ns.request("GET", "/warm/events?count=8").events();
        restart("router");
        assert_eq!(long_call.map(Result::unwrap).count(), 8);

        restart("operator");
        assert_eq!(ns.pods(""), pods);

        let outage = Outage::begin();
        ns.call("/impatient")
            .assert_error(503, "executor_unavailable");
        drop(outage);
        wait_for_rollout("operator");
        // Only an operator that leads and has synced its caches can serve this.
        let claimed = until(
            "cold calls work again",
            || ns.call("/cold"),
            |reply| reply.status != 503,
        )
        .pod();
        assert!(pods.contains(&claimed), "{claimed} is not one of {pods:?}");
    });
    assert_eq!(pods_behind(&replies), [warm].into());
    assert!(
        ns.pods("").is_superset(&pods),
        "some of {pods:?} were deleted"
    );
}

#[test]
fn a_newdeploy_pod_loads_its_code_with_no_operator_and_is_ready_only_while_it_holds_it() {
    let ns = Namespace::exclusive("self-specialize");
    // Slow to load, so that a pod which is Ready too soon is caught with no code.
    let slow = json!({"code": probe_with("time.sleep(2)")});
    ns.deploy(&[python(0), newdeploy("probe", json!({"MinScale": 1}), slow)]);
    let first = ns.call("/probe").pod();
    let ready_pod = |what: &str, accept: &dyn Fn(&Value) -> bool| {
        let is_ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let wanted =
            |pod: &Value| accept(pod) && pod.list("/status/conditions").iter().any(is_ready);
        let found = || {
            ns.list("pods", "functionName=probe")
                .into_iter()
                .find(wanted)
        };
        let pod = until(what, found, Option::is_some).unwrap();
        let runtime = SocketAddr::new(pod.text("/status/podIP").parse().unwrap(), 8888);
        // With no code it would answer 500, whoever calls.
        let refusal = Call::new("GET", runtime, "/").send();
        assert_eq!(refusal.status, 403, "{what}");
        pod.name().to_owned()
    };

    let outage = Outage::begin();
    ns.call("/probe/die").assert_error(502, "function_error");
    let restarted = |status: &Value| status["name"] == "python" && status["restartCount"] == 1;
    let has_restarted = |pod: &Value| pod.list("/status/containerStatuses").iter().any(restarted);
    assert_eq!(
        ready_pod("the restarted pod is Ready", &has_restarted),
        first
    );

    ns.kubectl(&["delete", "pod", &first, "--wait=false"]);
    let second = ready_pod("another pod is Ready", &|pod| pod.name() != first);

    drop(outage);
    wait_for_rollout("operator");
    ns.wait("fsr/probe", "lists the new pod", |record| {
        record
            .list("/status/endpoints")
            .iter()
            .any(|endpoint| endpoint["pod"] == second)
    });
    assert_eq!(ns.call("/probe").pod(), second);
}

//! Pool functions with resources and variables of their own.

use crate::harness::*;

/// Notes the memory limit as the code loads.
pub const LIMIT_AT_LOAD: &str = "VERSION = int(open(next(filter(os.path.exists, \
    ['/sys/fs/cgroup/memory.max', '/sys/fs/cgroup/memory/memory.limit_in_bytes']))).read()) >> 20";

fn small(changes: Value) -> Value {
    let resources =
        json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "96Mi"}});
    environment("python", merged(json!({"resources": resources}), changes))
}

fn larger(name: &str, resources: Value) -> Value {
    let code = probe_with(&format!("{LIMIT_AT_LOAD}\nballast = b'x' * (150 << 20)"));
    function(
        name,
        json!({
            "code": code,
            "resources": merged(json!({"limits": {"memory": "256Mi"}}), resources),
        }),
    )
}

fn decision(ns: &Namespace, function: &str, words: &str) {
    ns.wait(&format!("function/{function}"), words, |it| {
        it.text("/status/decisions/pods").contains(words)
    });
}

/// A runtime as Fission's are, which says nothing of itself.
fn taciturn() -> Value {
    let patch =
        "import fissile_runtime as it, fissile_main; it.abilities = list; fissile_main.main()";
    json!({
        "runtime": {
            "container": {"command": ["sh", "-c", format!("cd /app && exec python3 -c '{patch}'")]},
        },
    })
}

#[test]
fn a_claimed_pod_is_resized_before_its_code_loads_where_the_runtime_tells_its_limit() {
    assert_resized_before_loading(&Namespace::new("resize"), json!({}));
}

#[test]
fn a_claimed_pod_is_resized_before_its_code_loads_where_only_its_status_tells_its_limit() {
    // Other tests' pods can delay this one's status by more than the 10 s that a resize gets.
    assert_resized_before_loading(&Namespace::exclusive("resize"), taciturn());
}

/// The Environment is new and has one function, so that the pod which is warm is the one claimed.
fn assert_resized_before_loading(ns: &Namespace, runtime: Value) {
    let resources = json!({"requests": {"cpu": "50m"}, "limits": {"cpu": "1"}});
    ns.deploy(&[small(runtime), larger("probe", resources)]);
    // The kubelet can take 10 s over a resize that comes while it is still starting the pod.
    let ready = |pod: &Value| {
        let containers = pod.list("/status/containerStatuses");
        let runs = |it: &Value| it["ready"] == true && it["resources"].is_object();
        !containers.is_empty() && containers.iter().all(runs)
    };
    let pool = until(
        "one pod is warm",
        || ns.list("pods", "managed=true"),
        |pods| matches!(&pods[..], [pod] if ready(pod)),
    );
    let reply = ns.call("/probe");
    println!("the first call took {:?}", reply.elapsed);
    assert_has(
        &reply.json(),
        json!({"pod": pool[0].name(), "version": 256}),
    );
    let pod = ns.get(&format!("pod/{}", reply.pod()));
    let expected = json!({
        "requests": {"cpu": "50m", "memory": "32Mi", "ephemeral-storage": "0"},
        "limits": {"cpu": "1", "memory": "256Mi", "ephemeral-storage": "4Gi"},
    });
    assert_eq!(pod["spec"]["containers"][0]["resources"], expected);
    decision(ns, "probe", "resized in place");
    assert_eq!(
        ns.get("function/probe").condition("FieldsSupported")["status"],
        "True"
    );
}

/// Kubernetes 1.33 refuses to lower a memory limit in place, and later releases allow it.
#[test]
fn a_function_that_is_smaller_than_its_pool_loads_under_its_own_limit() {
    let ns = Namespace::new("smaller");
    let own =
        json!({"code": probe_with(LIMIT_AT_LOAD), "resources": {"limits": {"memory": "96Mi"}}});
    ns.deploy(&[
        small(json!({"resources": {"limits": {"memory": "256Mi"}}})),
        function("probe", own),
    ]);
    assert_eq!(ns.call("/probe").json()["version"], 96);
}

#[test]
fn where_a_resize_is_refused_the_function_gets_a_pod_made_for_it() {
    let ns = Namespace::new("no-resize");
    // The pool's pods are Guaranteed and the function's would not be, which no resize may change.
    let exact = |cpu, memory| {
        json!({
            "requests": {"cpu": cpu, "memory": memory},
            "limits": {"cpu": cpu, "memory": memory},
        })
    };
    let fetcher = json!({"name": "fetcher", "resources": exact("50m", "32Mi")});
    let pool = json!({
        "resources": exact("250m", "96Mi"),
        "runtime": {"podspec": {"containers": [fetcher]}},
    });
    ns.deploy(&[
        environment("python", pool),
        larger("probe", json!({"requests": {"cpu": "10m"}})),
    ]);
    let reply = ns.call("/probe");
    assert_eq!(reply.json()["version"], 256);
    assert_eq!(ns.pods("fissile.io/tailored"), [reply.pod()].into());
    decision(&ns, "probe", "QOS");
    until(
        "the pod that did not fit has gone",
        || ns.pods_of("probe").len(),
        |count| *count == 1,
    );
    ns.kubectl(&["delete", "function/probe"]);
    until(
        "its pod goes with it",
        || ns.pods("fissile.io/tailored").len(),
        |count| *count == 0,
    );
}

#[test]
fn what_the_node_cannot_give_is_asked_of_the_scheduler_and_shows_in_status() {
    let ns = Namespace::new("infeasible");
    let vast = merged(
        larger("probe", json!({"requests": {"cpu": "1000"}})),
        json!({"spec": {"functionTimeout": 8}}),
    );
    ns.deploy(&[small(json!({})), vast]);
    assert_mentions(
        &ns.call("/probe").assert_error(503, "function_unavailable"),
        "Unschedulable",
    );
    decision(&ns, "probe", "could not be resized");
    assert_mentions(
        ns.wait_problem("function/probe", "Unschedulable")
            .condition("Ready")
            .text("/message"),
        "cpu",
    );
    ns.install(&[larger("probe", json!({}))]);
    assert_eq!(ns.call("/probe").json()["version"], 256);
    until(
        "no pod is made for it now",
        || ns.pods("fissile.io/tailored").len(),
        |count| *count == 0,
    );
}

#[test]
fn a_release_that_fits_no_node_fails_its_deploy_and_the_one_before_goes_on() {
    let ns = Namespace::new("no-room");
    ns.install(&[small(json!({}))]);
    let user = Workspace::of_editor(&ns);
    user.write("hello.py", "def main(): return 'still here'");
    user.fissile("deploy hello.py --no-route --cpu 20m").ok();
    user.fissile("deploy hello.py --cpu 63")
        .assert_failed(1, "(set by --cpu)");
    assert_eq!(user.fissile("invoke hello").ok(), "still here");
}

fn with_variables(name: &str, spec: Value) -> Value {
    let env = json!([
        {"name": "PLAIN", "value": "é \"$1\"\n"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "login", "key": "token"}}},
    ]);
    let from = json!([{"configMapRef": {"name": "settings"}, "prefix": "APP_"}]);
    function(name, merged(json!({"env": env, "envFrom": from}), spec))
}

fn sources(token: Value) -> [Value; 2] {
    [
        secret("login", token),
        config_map("settings", json!({"MODE": "fast"})),
    ]
}

fn expected(token: &str) -> Value {
    json!({"PLAIN": "é \"$1\"\n", "TOKEN": token, "APP_MODE": "fast"})
}

#[test]
fn the_projects_runtimes_take_variables_on_a_pool_pod_and_a_new_value_is_a_new_revision() {
    let ns = Namespace::new("variables");
    let code = "const body = {...process.env}; module.exports = async () => ({status: 200, body});";
    let in_node = with_variables(
        "node",
        json!({"environment": {"name": "node"}, "code": code}),
    );
    ns.apply(&sources(json!({"other": ""})));
    ns.apply(&[python(1), with_variables("probe", json!({}))]);
    ns.wait_problem("function/probe", "KeyNotFound");
    ns.apply(&sources(json!({"token": "one"})));
    ns.deploy(&[
        node(1),
        with_variables("probe", json!({})),
        in_node,
        function("other", json!({})),
    ]);
    assert_has(&ns.call("/probe/variables").json(), expected("one"));
    assert_has(&ns.call("/node").json(), expected("one"));
    assert!(
        ns.call("/other/variables").json()["TOKEN"].is_null()
            && ns.pods("fissile.io/tailored").is_empty()
    );
    ns.without_a_failed_call("/probe", || {
        ns.apply(&sources(json!({"token": "two"})));
        until(
            "the new value is in use",
            || ns.call("/probe/variables").json(),
            |seen| seen["TOKEN"] == "two",
        );
    });
    decision(&ns, "probe", "given its variables");
}

#[test]
fn a_runtime_that_does_not_say_so_or_a_variable_read_at_start_gets_pods_made_for_it_within_concurrency()
 {
    let ns = Namespace::new("tailored");
    let at_start =
        json!({"environment": {"name": "able"}, "env": [{"name": "PYTHONOPTIMIZE", "value": "1"}]});
    let at_start = function(
        "early",
        merged(at_start, json!({"code": probe_with("VERSION = __debug__")})),
    );
    ns.apply(&sources(json!({"token": "one"})));
    let probe = with_variables("probe", json!({"concurrency": 2, "idletimeout": 3}));
    ns.deploy(&[
        environment("python", taciturn()),
        environment("able", json!({"poolsize": 0})),
        probe,
        at_start,
    ]);
    let pool = ns.pods("managed=true");
    assert_eq!(ns.call("/early").json()["version"], false);
    decision(&ns, "early", "PYTHONOPTIMIZE is read as a process starts");

    assert_has(&ns.call("/probe/variables").json(), expected("one"));
    assert_eq!(
        pods_behind(&in_parallel(6, |_| ns.call("/probe/sleep?seconds=2"))).len(),
        2
    );
    decision(&ns, "probe", "does not say that it takes variables");
    assert_eq!(ns.pods("managed=true"), pool);
    until(
        "its pods go when idle",
        || ns.pods_of("probe").len(),
        |count| *count == 0,
    );
}

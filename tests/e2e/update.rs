//! Changing a function that is being called.

use crate::harness::*;

fn version(name: &str) -> String {
    probe_with(&format!("VERSION = {name:?}"))
}

/// Has room for the load's clients on one pod.
fn shared(spec: Value) -> Value {
    function("probe", merged(json!({"requestsPerPod": 8}), spec))
}

#[test]
fn new_code_takes_over_with_no_gap_unless_it_will_not_load() {
    let ns = Namespace::new("new-code");
    ns.deploy(&[python(2), shared(json!({}))]);

    ns.without_a_failed_call("/probe", || {
        let mut long_call = ns.request("GET", "/probe/events?count=5").events();
        let old = long_call.next().unwrap().unwrap();
        ns.install(&[shared(json!({"code": version("second")}))]);
        assert_eq!(ns.call("/probe").json()["version"], "second");
        assert_eq!(long_call.map(Result::unwrap).count(), 4);
        until("the old pod is deleted", || ns.is_live(&old), |live| !live);

        let serving = ns.call("/probe").pod();
        ns.apply(&[shared(json!({"code": "def main(:"}))]);
        let failed = ns.wait_problem("function/probe", "LoadFailed");
        assert_mentions(failed.condition("Ready").text("/message"), "SyntaxError");
        assert_eq!(ns.call("/probe").pod(), serving);

        ns.apply(&[shared(json!({"code": version("third") + "time.sleep(3)"}))]);
        ns.wait("function/probe", "is Updating", |function| {
            function.condition("Ready")["reason"] == "Updating"
        });
        ns.wait_ready("function/probe");
        assert_eq!(ns.call("/probe").json()["version"], "third");
    });
}

#[test]
fn a_changed_package_secret_or_config_map_takes_over_with_no_gap() {
    let ns = Namespace::new("new-content");
    let first = FileServer::new(PROBE);
    let second = FileServer::new(version("second"));
    let mounts = json!([{"name": "settings", "mountPath": "settings"}]);
    let old = json!({"key": "old"});
    let new = json!({"key": "new"});
    ns.deploy(&[
        python(2),
        package("code", first.archive()),
        secret("settings", old.clone()),
        config_map("settings", old),
        shared(merged(
            from_package("code"),
            json!({"secrets": mounts, "configmaps": mounts}),
        )),
    ]);

    ns.without_a_failed_call("/probe", || {
        ns.apply(&[package("code", second.archive())]);
        until(
            "the new Package runs",
            || ns.call("/probe").json(),
            |reply| reply["version"] == "second",
        );

        for (change, root) in [
            (secret("settings", new.clone()), "secrets"),
            (config_map("settings", new), "configs"),
        ] {
            let read = || {
                ns.call(&format!("/probe/read?path=/{root}/settings/key"))
                    .text()
            };
            assert_eq!(read(), "old");
            ns.apply(&[change]);
            until(&format!("the new value is in /{root}"), read, |value| {
                value == "new"
            });
        }
        until(
            "the old pods are deleted",
            || ns.pods_of("probe"),
            |pods| pods.len() == 1,
        );
    });
}

#[test]
fn a_changed_runtime_image_takes_over_with_no_gap() {
    // Python sees the JavaScript as a string, and Node sees the Python as a comment.
    const BILINGUAL: &str = r#"0 // 1; """
module.exports = async () => ({ status: 200, body: "node" });
/* """
def main(): return "python"
# */"#;
    let ns = Namespace::new("new-image");
    ns.deploy(&[python(1), shared(json!({"code": BILINGUAL}))]);
    assert_eq!(ns.call("/probe").text(), "python");

    ns.without_a_failed_call("/probe", || {
        let old = ns.pods("");
        ns.apply(&[environment(
            "python",
            json!({"runtime": {"image": NODE_IMAGE}}),
        )]);
        until(
            "the new image answers",
            || ns.call("/probe").text(),
            |runtime| runtime == "node",
        );
        until(
            "the old pods are deleted",
            || ns.pods(""),
            |pods| pods.is_disjoint(&old),
        );
    });
}

#[test]
fn metadata_and_scale_edits_replace_no_pod_and_calls_write_nothing() {
    let ns = Namespace::new("no-change");
    let spec = merged(
        from_package("code"),
        json!({"secrets": [{"name": "login"}]}),
    );
    ns.deploy(&[
        python(1),
        package("code", literal(PROBE)),
        secret("login", json!({"a": "b"})),
        shared(spec.clone()),
    ]);
    let pod = ns.call("/probe").pod();
    let pods = until("the pool refills", || ns.pods(""), |pods| pods.len() == 2);
    ns.wait("environment/python", "is full", |environment| {
        environment["status"]["readyPods"] == 1
    });
    let revision = ns.get("function/probe")["status"]["revision"].take();

    ns.kubectl(&[
        "annotate",
        "function/probe",
        "package/code",
        "secret/login",
        "note=edited",
    ]);
    ns.kubectl(&[
        "label",
        "function/probe",
        "package/code",
        "secret/login",
        "team=blue",
    ]);
    ns.install(&[shared(merged(
        spec,
        json!({"concurrency": 7, "idletimeout": 300}),
    ))]);
    ns.wait("fsr/probe", "has the new scale", |record| {
        record["spec"]["concurrency"] == 7 && record.is_ready()
    });

    let versions = || {
        ns.kubectl(&[
            "get",
            "function,fsr",
            "--output=jsonpath={.items[*].metadata.resourceVersion}",
        ])
    };
    let settled = versions();
    let replies = ns.under_load("/probe", || {
        throughout(seconds(3), "nothing is written", versions, |v| {
            *v == settled
        })
    });
    assert_eq!(pods_behind(&replies), [pod].into());
    assert_eq!(ns.pods(""), pods);
    assert_eq!(ns.get("function/probe")["status"]["revision"], revision);
}

//! With kubectl alone.

use std::collections::BTreeSet;

use crate::harness::*;

fn saying(word: &str) -> Value {
    json!({"code": format!("def main(): return '{word}'")})
}

fn version(name: &str, function: &Value) -> Value {
    let spec = json!({"functionName": function.name(), "snapshot": function["spec"]});
    object("FunctionVersion", name, spec)
}

fn alias(spec: Value) -> Value {
    object(
        "FunctionAlias",
        "prod",
        merged(json!({"functionName": "f"}), spec),
    )
}

fn route_to_alias(ns: &Namespace) -> Value {
    merged(
        ns.route("f"),
        json!({"spec": {"functionref": {"alias": "prod"}}}),
    )
}

/// Versions `f-v1` and `f-v2` say `one` and `two`, and the route names an alias of the first.
fn two_versions(ns: &Namespace) {
    // Each comes before what it needs.
    ns.install(&[
        route_to_alias(ns),
        alias(json!({"version": "f-v1"})),
        version("f-v1", &function("f", saying("one"))),
        version("f-v2", &function("f", saying("two"))),
        function("f", saying("live")),
        python(2),
    ]);
}

#[test]
fn the_page_on_aliases_works() {
    let ns = Namespace::new("alias-page");
    assert_eq!(Workspace::of_editor(&ns).follow_page("aliases", ""), 3);
}

#[test]
fn an_alias_moves_across_executors_with_no_failed_call_and_stays_when_its_target_is_broken() {
    let ns = Namespace::new("alias-moves");
    two_versions(&ns);
    let served = json!({"code": "def main(): return 'deployed'", "idletimeout": 1});
    let fixed = version("f-v3", &newdeploy("f", json!({}), served));
    ns.install(&[
        fixed.clone(),
        version("f-v4", &function("f", json!({"code": "import nowhere"}))),
    ]);
    assert!(ns.list("deployments", "").is_empty());
    assert!(ns.pods_of("f").is_empty());
    let edited = merged(fixed, json!({"spec": {"snapshot": {"code": "x = 1"}}}));
    assert_mentions(&ns.try_apply(&[edited]).unwrap_err(), "cannot be changed");

    ns.without_a_failed_call("/f", || {
        for (name, answer) in [("f-v3", "deployed"), ("f-v2", "two")] {
            ns.install(&[alias(json!({"version": name}))]);
            assert_eq!(ns.call("/f").text(), answer);
        }
        ns.apply(&[alias(json!({"version": "f-v4"}))]);
        let stuck = ns.wait_problem("functionalias/prod", "VersionFailed");
        assert_mentions(stuck.condition("Resolved").text("/message"), "nowhere");
        assert_eq!(stuck["status"]["resolvedVersion"], "f-v2");
        assert_eq!(stuck["spec"]["version"], "f-v4");
        assert_eq!(ns.call("/f").text(), "two");
    });
    assert!(ns.get("httptrigger/f").is_ready());
    assert_eq!(ns.pods("fission.io/function-version=f-v2").len().min(1), 1);
    until(
        "the version that it left has no Deployment",
        || ns.list("deployments,services", ""),
        Vec::is_empty,
    );
}

#[test]
fn a_key_stays_with_its_version_as_that_gains_weight() {
    let ns = Namespace::new("alias-sticky");
    two_versions(&ns);
    let on_two = |weight: u32| {
        ns.install(&[alias(json!({
            "version": "f-v1", "secondaryVersion": "f-v2", "weight": weight,
            "sticky": {"source": "header", "name": "X-User"},
        }))]);
        let answer = |user: u32| {
            ns.request("GET", "/f")
                .header("x-user", &user.to_string())
                .send()
                .text()
        };
        let users = (0..60).filter(|user| {
            let first = answer(*user);
            assert_eq!(answer(*user), first);
            first == "two"
        });
        users.collect::<BTreeSet<_>>()
    };
    let (few, many) = (on_two(80), on_two(30));
    assert!((4..=22).contains(&few.len()), "{few:?}");
    assert!((32..=52).contains(&many.len()), "{many:?}");
    assert!(few.is_subset(&many));
}

#[test]
fn a_canary_moves_an_alias_and_edits_no_spec() {
    let ns = Namespace::new("alias-canary");
    two_versions(&ns);
    let spec = json!({
        "trigger": "f", "oldfunction": "f-v1", "newfunction": "f-v2",
        "weightincrement": 50, "duration": "1s", "minsamples": 5,
    });
    let replies = ns.without_a_failed_call("/f", || {
        ns.install(&[object("CanaryConfig", "c", spec)]);
        ns.wait("functionalias/prod", "has moved", |it| {
            it["status"]["resolvedVersion"] == "f-v2" && it.is_ready()
        });
    });
    assert_eq!(replies.last().unwrap().text(), "two");
    assert_eq!(ns.get("functionalias/prod")["spec"]["version"], "f-v1");

    Workspace::of_editor(&ns)
        .fissile("rollback f --alias prod")
        .ok();
    assert_eq!(ns.call("/f").text(), "one");
}

#[test]
fn timers_and_watches_call_an_alias_or_a_version_and_drift_shows() {
    let ns = Namespace::new("alias-triggers");
    let printing = |word: &str| {
        let code = format!("def main(): print('{word} ran'); return ''");
        function("f", json!({"code": code, "configmaps": [{"name": "c"}]}))
    };
    let timer = json!({"cron": "@every 2s", "functionref": {"name": "f", "alias": "prod"}});
    let watch = json!({"type": "service", "functionref": {"name": "f", "version": "f-v2"}});
    ns.install(&[
        python(2),
        config_map("c", json!({"key": "a"})),
        printing("live"),
        version("f-v1", &printing("one")),
        version("f-v2", &printing("two")),
        alias(json!({"version": "f-v1"})),
        object("TimeTrigger", "t", timer),
        object("KubernetesWatchTrigger", "w", watch),
    ]);
    ns.kubectl(&["create", "service", "clusterip", "seen", "--clusterip=None"]);
    let user = Workspace::of_editor(&ns);
    let has_both = |log: &String| log.contains(" f-v1] ") && log.contains("two ran");
    let log = until("both have run", || user.fissile("logs f").out, has_both);
    assert!(!log.contains("live ran"), "{log}");
    assert!(!user.fissile("logs f --version 1").ok().contains("two ran"));

    assert_eq!(
        ns.get("functionalias/prod").condition("ConfigDrift")["status"],
        "False"
    );
    ns.apply(&[config_map("c", json!({"key": "b"})), python(1)]);
    ns.wait("functionalias/prod", "shows both drifts", |it| {
        ["ConfigDrift", "EnvDrift"]
            .iter()
            .all(|drift| it.condition(drift)["status"] == "True")
    });
}

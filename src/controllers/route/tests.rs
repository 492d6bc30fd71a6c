//! The route controller against the router's real table, with no cluster.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{neighbours, step::step, view::View};
use crate::{
    api::{
        HTTPTrigger,
        common::condition,
        http_trigger::{REFUSED, RELEASE_FORMER, ROUTE_ADMITTED, UNSHADOWED},
        labels::CHECK_ROUTE,
        path_pattern::RequestPath,
        reason::Reason,
    },
    engine::{Action, Write},
    queries::testing::Scene,
    router::table::{Route, Table},
    support::{
        kubernetes::{Change, Key},
        testing::object,
    },
};

/// Routes are named "NAMESPACE/NAME", and their specs "METHODS HOST/PATH", with `>` after a prefix.
struct Cluster {
    scene: Scene,
    view: View,
    version: u64,
    /// The routes that the operator has been woken for.
    due: Vec<Key>,
}

fn key(route: &str) -> Key {
    let (namespace, name) = route.split_once('/').unwrap();
    Key::new(namespace, name)
}

fn spec(text: &str) -> Value {
    let (methods, address) = text.split_once(' ').unwrap();
    let (host, path) = address.split_at(address.find('/').unwrap());
    let field = if path.ends_with('>') {
        "prefix"
    } else {
        "relativeurl"
    };
    let methods: Vec<_> = methods.split(',').collect();
    json!({
        "host": host,
        field: path.trim_end_matches('>'),
        "methods": methods,
        "functionref": {"name": "f"},
    })
}

impl Cluster {
    fn new() -> Self {
        let scene = Scene::new();
        Self {
            view: View::new(&scene.shared),
            scene,
            version: 1,
            due: Vec::new(),
        }
    }

    fn with(routes: &[(&str, &str)]) -> Self {
        let mut cluster = Self::new();
        for (route, text) in routes {
            cluster.apply(route, text);
        }
        cluster
    }

    fn get(&self, route: &str) -> Option<HTTPTrigger> {
        self.view.routes.get(&key(route)).as_deref().cloned()
    }

    fn change(&mut self, key: &Key, change: Change<HTTPTrigger>) {
        let routes = &self.view.routes;
        let old = routes.get(key);
        routes.feed(change);
        for trigger in old.iter().chain(&routes.get(key)) {
            self.due.extend(neighbours::affected_by(trigger, routes));
        }
    }

    fn store(&mut self, mut trigger: HTTPTrigger) {
        self.version += 1;
        trigger.metadata.resource_version = Some(self.version.to_string());
        self.change(&Key::of(&trigger.metadata), Change::Applied(trigger));
    }

    /// Creates or edits a route, unseen by the operator.
    fn write(&mut self, route: &str, text: &str) {
        self.scene.pass(1000);
        let mut trigger: HTTPTrigger = object(&key(route).name, spec(text));
        trigger.metadata.namespace = Some(key(route).namespace);
        trigger.metadata.creation_timestamp = Some(self.scene.now.into());
        if let Some(old) = self.get(route) {
            trigger = HTTPTrigger {
                spec: trigger.spec,
                ..old
            };
            trigger.metadata.generation =
                trigger.metadata.generation.map(|generation| generation + 1);
        }
        self.store(trigger);
    }

    fn apply(&mut self, route: &str, text: &str) {
        self.write(route, text);
        self.settle();
    }

    fn delete(&mut self, route: &str) {
        let Some(mut trigger) = self.get(route) else {
            return;
        };
        self.version += 1;
        trigger.metadata.resource_version = Some(self.version.to_string());
        self.change(&key(route), Change::Deleted(trigger.metadata.into()));
        self.settle();
    }

    fn patch(&mut self, route: &str, patch: &Value) {
        let mut trigger = json!(self.get(route).unwrap());
        json_patch::merge(&mut trigger, patch);
        self.store(serde_json::from_value(trigger).unwrap());
    }

    fn annotate(&mut self, route: &str, name: &str, value: Option<&str>) {
        self.patch(route, &json!({"metadata": {"annotations": {name: value}}}));
        self.settle();
    }

    fn reserve(&mut self, hosts: Value) {
        self.version += 1;
        let mut platform: crate::api::Platform = object("default", json!({"reservedHosts": hosts}));
        platform.metadata.namespace = None;
        platform.metadata.resource_version = Some(self.version.to_string());
        self.view.platforms.put(platform);
        self.elect();
    }

    /// Steps the routes that are due, the newest first, until none is.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            let Some(due) = self.due.pop() else { return };
            self.due.retain(|other| *other != due);
            let route = due.to_string();
            let Some(mut trigger) = self.get(&route) else {
                continue;
            };
            for action in step(&trigger, &self.view, &self.scene.context()).actions {
                match action {
                    Action::Write(Write::Status { status, .. }) => {
                        trigger.status = serde_json::from_value(status).unwrap();
                        self.store(trigger.clone());
                    }
                    Action::Write(Write::Patch(_, patch)) => self.patch(&route, &patch),
                    _ => {}
                }
            }
        }
        panic!("the routes do not settle");
    }

    /// A new leader steps every route.
    fn elect(&mut self) {
        self.due = self.view.routes.all_keys();
        self.settle();
    }

    /// What a router that starts now makes of the objects.
    fn table(&self) -> Table {
        let mut table = Table::default();
        table.reservations = self.view.reservations();
        for trigger in self.view.routes.all() {
            table.set(
                &Key::of(&trigger.metadata),
                Route::of(&trigger),
                trigger.claims(),
            );
        }
        table
    }

    /// The namespace that answers each call, or "-".
    fn answers<const N: usize>(&self, calls: [&str; N]) -> [String; N] {
        let table = self.table();
        calls.map(|call| answer(&table, call).unwrap_or("-".into()))
    }

    /// The reason of a condition; "" if it is missing or only waits for routers.
    fn reason(&self, route: &str, type_: &str) -> String {
        let status = self.get(route).unwrap().status.unwrap();
        let found = condition(&status.conditions, type_).filter(|it| it.status == "False");
        found
            .map(|it| it.reason.clone())
            .filter(|reason| Reason::parse(reason) != Reason::RoutersPending)
            .unwrap_or_default()
    }

    fn is_refused(&self, route: &str) -> bool {
        let annotations = self.get(route).unwrap().metadata.annotations;
        annotations.is_some_and(|all| all.contains_key(REFUSED))
    }

    fn refusal(&self, route: &str) -> String {
        self.reason(route, ROUTE_ADMITTED)
    }
}

fn answer(table: &Table, call: &str) -> Option<String> {
    let (method, address) = call.split_once(' ').unwrap();
    let (host, path) = address.split_at(address.find('/').unwrap());
    table
        .find(host, method, &RequestPath::new(path))
        .ok()
        .map(|route| route.seniority.1.clone())
}

#[test]
fn staging_and_production_use_one_path_under_two_hosts_beside_an_older_route_with_none() {
    let cluster = Cluster::with(&[
        ("old/r", "GET /a"),
        ("prod/r", "GET p/a"),
        ("staging/r", "GET s/a"),
    ]);
    assert_eq!(
        cluster.answers(["GET p/a", "GET s:8080/a", "GET other/a"]),
        ["prod", "staging", "old"]
    );
    assert_eq!(
        ["old/r", "prod/r", "staging/r"].map(|route| cluster.refusal(route)),
        ["", "", ""]
    );
}

#[test]
fn a_refused_route_takes_over_only_when_its_owner_tries_again() {
    let mut cluster = Cluster::with(&[("prod/r", "GET /a"), ("staging/r", "GET /a")]);
    let calls = ["GET p/a", "GET other/a"];
    cluster.apply("prod/r", "GET p/a");
    assert_eq!(cluster.answers(calls), ["prod", "-"]);
    cluster.annotate("staging/r", REFUSED, None);
    cluster.apply("prod/r", "GET /a");
    assert_eq!(cluster.answers(calls), ["prod", "prod"]);

    cluster.delete("prod/r");
    cluster.apply("staging/r", "GET /a");
    assert_eq!(cluster.answers(calls), ["-", "-"]);
    cluster.apply("prod/r", "GET /a");
    assert_eq!(cluster.answers(calls), ["prod", "prod"]);

    cluster.delete("prod/r");
    let status = json!(cluster.get("staging/r").unwrap().status).to_string();
    assert!(
        status.contains("kubectl annotate -n staging httptrigger r fissile.io/refused-"),
        "{status}"
    );
    cluster.annotate("staging/r", REFUSED, None);
    assert_eq!(cluster.answers(calls), ["staging", "staging"]);
    assert_eq!(cluster.refusal("staging/r"), "");
}

#[test]
fn an_edit_keeps_what_the_route_had_and_takes_nothing_that_another_has() {
    let mut cluster = Cluster::with(&[
        ("a/r", "GET /api/v1>"),
        ("b/r", "GET /api/v2>"),
        ("b/post", "POST /api>"),
    ]);
    let calls = [
        "GET h/api/v1/x",
        "GET h/api/v2/x",
        "GET h/api/v3",
        "POST h/api/v1",
    ];
    cluster.apply("a/r", "GET,POST /api>");
    assert_eq!(cluster.answers(calls), ["a", "b", "a", "b"]);
    assert_eq!(
        [cluster.refusal("a/r"), cluster.reason("a/r", UNSHADOWED)],
        ["RouteConflict", "RouteShadowed"]
    );
    cluster.apply("a/r", "GET /api/v1>");
    assert_eq!(
        [cluster.refusal("a/r"), cluster.reason("a/r", UNSHADOWED)],
        ["", ""]
    );
}

#[test]
fn a_former_path_is_free_once_it_is_released() {
    let mut cluster = Cluster::with(&[
        ("a/r", "GET /old"),
        ("a/r", "GET /new"),
        ("b/r", "GET /old"),
    ]);
    assert_eq!(cluster.refusal("b/r"), "RouteConflict");
    cluster.annotate("a/r", RELEASE_FORMER, Some("true"));
    cluster.annotate("b/r", REFUSED, None);
    assert_eq!(cluster.answers(["GET h/old", "GET h/new"]), ["b", "a"]);
}

#[test]
fn a_route_is_renamed_within_its_namespace_with_no_gap() {
    let mut cluster = Cluster::with(&[
        ("a/old", "GET /x/y"),
        ("b/wide", "GET /x>"),
        ("a/new", "GET /x/y"),
    ]);
    assert_eq!(cluster.refusal("a/new"), "RouteConflict");
    cluster.delete("a/old");
    assert_eq!(cluster.refusal("a/new"), "");
    assert_eq!(cluster.answers(["GET h/x/y"]), ["a"]);
}

#[test]
fn a_route_that_anothers_template_shadows_says_so() {
    let cluster = Cluster::with(&[
        ("a/r", "GET /u/{id:[0-9]+}"),
        ("b/whole", "GET /u/7"),
        ("b/part", "GET /u/{name}"),
        ("b/none", "GET /u/me"),
    ]);
    let said = |route| [cluster.refusal(route), cluster.reason(route, UNSHADOWED)];
    assert_eq!(
        ["b/whole", "b/part", "b/none"].map(said),
        [["RouteConflict", ""], ["", "RouteShadowed"], ["", ""]]
    );
}

#[test]
fn a_reserved_host_is_served_by_its_namespaces_alone() {
    let mut cluster = Cluster::with(&[("squatter/r", "GET p.test/a"), ("squatter/any", "GET /b")]);
    let calls = ["GET p.test/a", "GET p.test:80/b", "GET other/b"];
    cluster.reserve(json!([{"host": "*.test", "namespaces": ["prod"]}]));
    cluster.apply("prod/r", "GET p.test/a");
    assert_eq!(cluster.answers(calls), ["prod", "-", "squatter"]);
    assert_eq!(cluster.refusal("squatter/r"), "HostReserved");
    cluster.reserve(json!([]));
    assert_eq!(cluster.answers(calls), ["prod", "squatter", "squatter"]);
    assert_eq!(cluster.refusal("squatter/r"), "RouteConflict");
}

#[test]
fn a_check_says_what_would_happen_and_holds_nothing() {
    let mut cluster = Cluster::with(&[("a/r", "GET /a"), ("b/r", "GET /b")]);
    for (name, text, expected) in [
        ("r", "GET /b", ""),
        ("r", "GET /a", "RouteConflict"),
        ("r", "GET h/a", ""),
        ("new", "GET /b", "RouteConflict"),
        ("new", "GET /{", "InvalidPath"),
        ("new", "GET /c", ""),
    ] {
        cluster.write("b/check", text);
        cluster.annotate("b/check", CHECK_ROUTE, Some(name));
        assert_eq!(cluster.refusal("b/check"), expected, "{name}: {text}");
    }
    cluster.apply("a/c", "GET /c");
    assert_eq!(cluster.answers(["GET h/a", "GET h/c"]), ["a", "a"]);
}

#[test]
fn statuses_without_claims_keep_every_call_where_it_was() {
    let mut cluster = Cluster::new();
    let conflict = (
        "RouteConflict",
        "the older HTTPTrigger in another namespace takes GET on this host and path",
    );
    for (route, text, since, (reason, message)) in [
        ("staging/r", "GET,POST /a", 30, conflict),
        ("hosted/r", "GET h/a", 40, conflict),
        ("wide/r", "GET /{any:.*}", 20, (ROUTE_ADMITTED, "")),
        ("prod/r", "GET /a", 10, (ROUTE_ADMITTED, "")),
    ] {
        cluster.write(route, text);
        let since = Timestamp::from_second(since).unwrap();
        let admitted = json!({
            "type": ROUTE_ADMITTED, "status": if message.is_empty() { "True" } else { "False" },
            "reason": reason, "message": message, "lastTransitionTime": since,
        });
        let status = json!({
            "observedGeneration": 1, "route": text, "since": since, "conditions": [admitted],
        });
        cluster.patch(route, &json!({"status": status}));
    }
    assert_eq!(
        cluster.answers(["GET i/a", "POST i/a", "GET i/b"]),
        ["prod", "staging", "wide"]
    );
    cluster.settle();
    assert_eq!(
        cluster.answers(["GET i/a", "POST i/a", "GET i/b", "GET h/a"]),
        ["prod", "staging", "wide", "prod"]
    );
    // Routers that go by the date alone still run for a while.
    let status = cluster.get("prod/r").unwrap().status.unwrap();
    assert_eq!(status.since.unwrap().0.as_second(), 10);
    cluster.annotate("hosted/r", REFUSED, None);
    assert_eq!(cluster.answers(["GET h/a"]), ["hosted"]);
}

#[test]
fn a_port_or_a_final_dot_takes_no_call_from_a_namespace_that_named_the_host_first() {
    for host in ["h:80", "h.", "h.:80"] {
        let mut cluster = Cluster::with(&[("prod/r", "GET h/a")]);
        let route = format!("GET {host}/a");
        cluster.write("staging/r", &route);
        assert_eq!(cluster.answers([&route]), ["prod"]);
        cluster.settle();
        assert_eq!(cluster.answers([&route]), ["prod"]);
        assert_eq!(cluster.refusal("staging/r"), "RouteConflict");
    }
    let cluster = Cluster::with(&[
        ("one/r", "GET h:81/a"),
        ("two/r", "GET h:82/a"),
        ("rest/r", "GET h/a"),
    ]);
    assert_eq!(
        cluster.answers(["GET h:81/a", "GET h:82/a", "GET h:83/a"]),
        ["one", "two", "rest"]
    );
    assert_eq!(
        ["two/r", "rest/r"].map(|route| cluster.reason(route, UNSHADOWED)),
        ["", "RouteShadowed"]
    );
}

#[test]
fn a_refusal_outlasts_a_restore_in_any_order() {
    let backup = Cluster::with(&[("prod/r", "GET /a"), ("staging/r", "GET /a")]);
    let mut cluster = Cluster::new();
    for route in ["staging/r", "prod/r"] {
        cluster.store(HTTPTrigger {
            status: None,
            ..backup.get(route).unwrap()
        });
        assert_ne!(cluster.answers(["GET h/a"]), ["staging"]);
        cluster.settle();
    }
    assert_eq!(cluster.answers(["GET h/a"]), ["prod"]);
}

const PATHS: [&str; 8] = [
    "/a", "/a>", "/a/b", "/a/b>", "/a/{x}", "/{x}/b", "/c", "/{x:.*}",
];

fn any_spec(rng: &mut Rng) -> String {
    let methods = rng.choice(["GET", "POST", "GET,POST"]).unwrap();
    format!(
        "{methods} {}{}",
        rng.choice(["", "", "h"]).unwrap(),
        rng.choice(PATHS).unwrap()
    )
}

/// The namespace that answers each call that is answered.
fn survey(cluster: &Cluster) -> BTreeMap<String, String> {
    let table = cluster.table();
    let mut answers = BTreeMap::new();
    for start in ["GET h", "GET other", "POST h", "POST other"] {
        for path in ["/a", "/a/b", "/a/c", "/a/b/c", "/c", "/c/b", "/d"] {
            let call = format!("{start}{path}");
            if let Some(namespace) = answer(&table, &call) {
                answers.insert(call, namespace);
            }
        }
    }
    answers
}

#[test]
fn whatever_is_created_or_edited_a_call_changes_namespace_only_to_a_route_that_names_its_host() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new();
        let mut specs = BTreeMap::<&str, String>::new();
        for _ in 0..10 {
            let route = rng.choice(["a/1", "a/2", "b/1", "b/2", "c/1"]).unwrap();
            let before = survey(&cluster);
            if rng.u32(..8) == 0 {
                specs.remove(route);
                let refused: Vec<_> = specs.keys().filter(|it| cluster.is_refused(it)).collect();
                cluster.delete(route);
                assert!(
                    refused.iter().all(|it| cluster.is_refused(it)),
                    "seed {seed}: a refusal was lifted by deleting {route}"
                );
                continue;
            }
            let text = any_spec(&mut rng);
            let story = format!("seed {seed}: {route} becomes {text} among {specs:?}");
            cluster.write(route, &text);
            let undecided = survey(&cluster);
            cluster.settle();
            let after = survey(&cluster);
            for (call, namespace) in undecided.iter().chain(&after) {
                let names_host = text.contains(" h/")
                    && call.contains(" h/")
                    && *namespace == key(route).namespace;
                assert!(
                    names_host || before.get(call).is_none_or(|had| had == namespace),
                    "{story}: {call}"
                );
            }

            let version = cluster.version;
            cluster.elect();
            assert_eq!(
                cluster.version, version,
                "{story}: a new leader found something to write"
            );

            match specs.get(route) {
                Some(earlier) if rng.bool() => {
                    cluster.apply(route, earlier);
                    let undone = survey(&cluster);
                    let own = before
                        .iter()
                        .filter(|(_, namespace)| **namespace == key(route).namespace);
                    for (call, namespace) in own {
                        assert_eq!(
                            undone.get(call),
                            Some(namespace),
                            "{story}: {call} was forfeited"
                        );
                    }
                }
                _ => {
                    specs.insert(route, text);
                }
            }
        }
    }
}

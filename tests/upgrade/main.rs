//! An upgrade from the last release, under load. `make test-upgrade` runs it, in a cluster of its
//! own.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(
    dead_code,
    unused_imports,
    reason = "the end-to-end tests use the rest"
)]
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../release/surface.rs"]
mod surface;

mod contents;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use self::{
    contents::{BUSY, IDLE},
    harness::{replicas::run, *},
};

/// A Deployment's pods download their archive at each start, so they need the fetcher that can do
/// so under TLS.
const ROLLED: &str = "deployed-upload";

fn release() -> String {
    env::var("FISSILE_RELEASE_DIR").expect("run this with `make test-upgrade`")
}

fn install(binary: &str, image: &str) {
    let manifests = run(&[binary, "manifests", "--image", image]);
    try_kubectl(
        SYSTEM,
        &["apply", "--server-side", "--filename=-"],
        &manifests,
    )
    .unwrap();
    for role in ["operator", "router", "store"] {
        let running = || {
            kubectl_json(
                SYSTEM,
                &["get", &format!("deployment/{role}"), "--ignore-not-found"],
            )
        };
        until(&format!("the {role} has {image}"), running, |it| {
            it.text("/spec/template/spec/containers/0/image") == image
        });
        wait_until_settled(role);
    }
}

/// Calls each busy function until `change` has ended, and fails if any call does.
fn under_load(ns: &Namespace, what: &str, change: impl FnOnce()) {
    let done = AtomicBool::new(false);
    let client = |index: usize| {
        let mut replies = Vec::new();
        while !done.load(Ordering::Relaxed) {
            replies.push((BUSY[index], ns.call(&format!("/{}", BUSY[index]))));
            // Each of those calls takes a pod.
            thread::sleep(Duration::from_millis(if BUSY[index] == "once" {
                1500
            } else {
                100
            }));
        }
        replies
    };
    let replies = thread::scope(|scope| {
        let clients = scope.spawn(|| in_parallel(BUSY.len(), client));
        let outcome = catch_unwind(AssertUnwindSafe(change));
        done.store(true, Ordering::Relaxed);
        outcome
            .and(clients.join())
            .unwrap_or_else(|panic| pass_on(panic))
    });
    let replies: Vec<_> = replies.into_iter().flatten().collect();
    let failed: Vec<_> = replies
        .iter()
        .filter(|(_, reply)| reply.status != 200)
        .collect();
    println!("{what}: {} calls, {} failed", replies.len(), failed.len());
    assert!(failed.is_empty(), "{failed:#?}");
}

/// Each object that a user wrote: its spec, and whether it is Ready.
fn objects(ns: &Namespace) -> BTreeMap<String, (Value, bool)> {
    let all = ns
        .list("fissile,platforms", "")
        .into_iter()
        .filter(|it| it["kind"] != "FunctionServiceRecord");
    all.map(|it| {
        (
            format!("{}/{}", it.text("/kind"), it.name()),
            (it["spec"].clone(), it.is_ready()),
        )
    })
    .collect()
}

fn builds(ns: &Namespace) -> Vec<Value> {
    let made = ns.list("configmaps,jobs", "fissile.io/build");
    made.iter()
        .map(|it| it["metadata"]["uid"].clone())
        .collect()
}

fn serving_pods(ns: &Namespace) -> BTreeMap<&'static str, BTreeSet<String>> {
    BUSY.into_iter()
        .filter(|name| *name != "once")
        .map(|name| (name, ns.wait_serving(name, 1)))
        .collect()
}

#[test]
fn the_pinned_names_are_the_releases() {
    let names = surface::render(&surface::of(
        release().as_ref(),
        format!("{}/fissile", release()).as_ref(),
    ));
    if env::var_os("FISSILE_PIN").is_some() {
        fs::write(surface::PINNED, &names).unwrap();
    }
    assert!(
        fs::read_to_string(surface::PINNED).unwrap() == names,
        "run hack/test-upgrade --pin"
    );
}

#[test]
fn an_upgrade_fails_no_call_loses_nothing_builds_nothing_and_keeps_the_pods() {
    let old_binary = format!("{}/fissile", release());
    install(&old_binary, "fissile.local/fissile:release");
    let ns = Namespace::new("upgrade");
    let server = FileServer::new(PROBE);
    contents::fill(&ns, &old_binary, &server);
    wait_until_settled("router");
    for name in BUSY {
        ns.call(&format!("/{name}")).pod();
    }
    let kinds = kubectl(
        SYSTEM,
        &[
            "get",
            "crds",
            "--output=jsonpath={.items[*].spec.names.kind}",
        ],
    );
    let mut before = objects(&ns);
    let built = builds(&ns);
    let pods = serving_pods(&ns);
    for kind in kinds
        .split(' ')
        .filter(|kind| *kind != "FunctionServiceRecord")
    {
        assert!(
            before
                .keys()
                .any(|name| name.starts_with(&format!("{kind}/"))),
            "the test has no {kind}"
        );
    }
    assert_eq!(built.len(), 1);

    under_load(&ns, "upgrading Fissile", || {
        install(FISSILE, "fissile.local/fissile:dev");
        let fetchers = || {
            ns.list("pods", "managed=true")
                .iter()
                .map(|pod| pod.text("/spec/containers/1/image").into())
                .collect()
        };
        until(
            "the pools have the new fetcher",
            fetchers,
            |images: &BTreeSet<String>| images.iter().eq(["fissile.local/fissile:dev"]),
        );
        until(
            "its Deployment has rolled",
            || ns.pods_of(ROLLED),
            |now| now.is_disjoint(&pods[ROLLED]),
        );
    });
    let differing = |before: &BTreeMap<String, (Value, bool)>| {
        let now = objects(&ns);
        let differs = |(name, (spec, was_ready)): &(&String, &(Value, bool))| {
            now.get(*name)
                .is_none_or(|(same, ready)| same != spec || (*was_ready && !ready))
        };
        before
            .iter()
            .filter(differs)
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
    };
    until(
        "every object has its spec, and is Ready if it was",
        || differing(&before),
        Vec::is_empty,
    );
    for (name, now) in serving_pods(&ns)
        .into_iter()
        .filter(|(name, _)| *name != ROLLED)
    {
        assert_eq!(now, pods[name], "{name} has other pods");
    }
    for path in IDLE.into_iter().chain(["users/1", "moving"]) {
        ns.call(&format!("/{path}")).pod();
    }
    ns.call("/guarded").assert_error(401, "unauthorized");
    let last_run = ns.get("timetrigger/timer")["status"]["lastRun"].take();
    ns.wait("timetrigger/timer", "runs", |it| {
        it["status"]["lastRun"] != last_run && it.condition("Delivering")["status"] == "True"
    });

    let old_pods = ns.pods("functionName,environmentName");
    under_load(&ns, "upgrading the runtimes", || {
        ns.apply(&contents::environments(PYTHON_IMAGE, NODE_IMAGE));
        within(
            seconds(150),
            "the old runtimes have gone",
            || ns.pods(""),
            |pods| pods.is_disjoint(&old_pods),
        );
    });
    before.retain(|name, _| !name.starts_with("Environment/"));
    until(
        "every other object is still as it was",
        || differing(&before),
        Vec::is_empty,
    );
    assert_eq!(builds(&ns), built, "something was built again");
}

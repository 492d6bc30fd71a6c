//! The role's settings and its database. Each of these holds up all other tests.

use super::fixtures::*;
use crate::harness::*;

const SECRET: &str = "e2e-postgres";

fn configure(ns: &Namespace, durable: Value) -> Settings {
    let settings = Settings::apply(ns, json!({"durable": durable}));
    wait_until_settled("durable");
    settings
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_namespace_has_its_quota_and_what_has_ended_or_lost_its_namespace_is_deleted() {
    let ns = Namespace::exclusive("durable-quota");
    let other = ns.second("durable-other");
    for tenant in [&ns, &other] {
        tenant.deploy(&[python(1), noter("f", json!({}))]);
    }
    let _settings = configure(&ns, json!({"namespacePending": 2, "keepSeconds": 3}));
    let delayed = |tenant| asynchronous(tenant, "/f").header("x-fission-delay", "1h");
    for _ in 0..2 {
        accepted(delayed(&ns));
    }
    assert_mentions(
        &delayed(&ns).send().assert_error(429, "quota_exceeded"),
        "namespacePending",
    );
    Workspace::of_editor(&ns)
        .fissile("calls purge --state queued")
        .ok();
    let receipt = accepted(asynchronous(&ns, "/f"));
    assert_eq!(outcome(&ns, &receipt)["state"], "succeeded");
    until(
        "its result has gone",
        || ns.call(receipt.text("/result")).status,
        |it| *it == 404,
    );

    let orphan = accepted(delayed(&other));
    drop(other);
    within(
        seconds(120),
        "its call has gone",
        || ns.call(orphan.text("/result")).status,
        |it| *it == 404,
    );
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn with_no_storage_calls_are_refused_clearly_and_a_backup_brings_back_what_was_lost() {
    let ns = Namespace::exclusive("durable-lost");
    let gate = json!({"a": {"type": "Signal", "signal": "go", "end": true}});
    ns.deploy(&[
        python(1),
        noter("f", json!({})),
        workflow("gate", "a", gate),
    ]);
    let admin = Workspace::of_administrator(&ns);
    let run = admin.fissile("run gate --detach").ok().trim().to_owned();
    let receipt = accepted(asynchronous(&ns, "/f?status=400"));
    outcome(&ns, &receipt);
    admin.fissile("durable backup saved").ok();
    admin
        .fissile("durable backup saved")
        .assert_failed(2, "exists already");

    let settings = Settings::apply(&ns, json!({"durable": {"storageClassName": "missing"}}));
    lose_durable_volume();
    ns.wait("platform/default", "says why", |it| {
        it.condition("DurableReady")
            .text("/message")
            .contains("not bound")
    });
    let refusal = asynchronous(&ns, "/f").send();
    assert_mentions(
        &refusal.assert_error(503, "durable_unavailable"),
        "DurableReady",
    );
    until(
        "a router has logged the refusal",
        || {
            kubectl(
                SYSTEM,
                &["logs", "--selector=fissile.io/role=router", "--tail=50"],
            )
        },
        |log| log.contains(refusal.header("x-fission-request-id")),
    );
    assert!(ns.get("platform/default").is_ready() && ns.get("function/f").is_ready());
    assert_eq!(notes(&ns, "f").len(), 1);

    drop(settings);
    until(
        "the role has a new volume",
        || admin.fissile("calls list -o json").out,
        |it| it.trim() == "[]",
    );
    admin
        .shell("head -n -1 saved > cut; fissile durable restore cut")
        .assert_failed(2, "not a whole backup");
    admin.fissile("durable restore saved").ok();
    assert_eq!(outcome(&ns, &receipt)["reason"], "http_4xx");
    admin.fissile(&format!("runs signal {run} go -d 7")).ok();
    assert_eq!(shown(&admin, &format!("runs show {run}"))["output"], 7);
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn work_moves_to_postgresql_and_back_and_each_call_is_made_once() {
    let ns = Namespace::exclusive("durable-move");
    let wait = |next: &str| json!({"type": "Signal", "signal": "go", "next": next});
    let states = json!({
        "a": wait("b"), "b": task("f", json!({"next": "c"})), "c": wait("d"), "d": task("f", json!({"end": true})),
    });
    ns.deploy(&[
        python(1),
        noter("f", json!({})),
        workflow("flow", "a", states),
    ]);
    let _settings = configure(&ns, json!({}));
    let postgres = Postgres::start();
    postgres.publish(SECRET);
    let admin = Workspace::of_administrator(&ns);
    let run = admin.fissile("run flow --detach").ok().trim().to_owned();

    let to_postgres = format!("--to-postgres {SECRET} --file there");
    for (flags, replicas) in [(&*to_postgres, 2), ("--to-volume --file back", 1)] {
        let call = |index| {
            asynchronous(&ns, "/f?seconds=0.2").header("x-fission-delay", &format!("{index}s"))
        };
        let receipts = Vec::from_iter((0..20).map(|index| accepted(call(index))));
        admin.fissile(&format!("durable move {flags}")).ok();
        wait_until_settled("durable");
        assert_eq!(role_pods("durable").len(), replicas);
        admin.fissile(&format!("runs signal {run} go -d 7")).ok();
        for receipt in &receipts {
            assert_eq!(outcome(&ns, receipt)["state"], "succeeded");
        }
    }
    assert_eq!(
        shown(&admin, &format!("runs show {run} --wait 1m"))["output"],
        7
    );
    assert_eq!(notes(&ns, "f").len(), 42);
    kubectl(SYSTEM, &["delete", "secret", SECRET]);
}

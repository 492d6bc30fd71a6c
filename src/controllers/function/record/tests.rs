use serde_json::{from_value, json};

use super::{controller::RecordController, effect::Effect};
use crate::{
    api::{FunctionServiceRecord, common::Problem, reason::Reason},
    engine::{Action, Controller, Write, deleted},
    protocol::fetcher::PodState,
    queries::testing::Scene,
    scheduler::{
        Command, Exit, PodFacts,
        testing::{claim, generic},
    },
    support::testing::object,
};

/// Runs a step, gives the scheduler its commands, and returns its other actions.
fn step(scene: &Scene, record: &FunctionServiceRecord) -> Vec<Action<Effect>> {
    let controller = scene.controller(RecordController::new);
    let mut others = Vec::new();
    for action in controller.step(record, &scene.context()).actions {
        match action {
            Action::Effect(Effect::Schedule(command)) => scene.obey(command),
            other => others.push(other),
        }
    }
    others
}

/// Function `f`, served by pod `a` at revision 1, idle after 10 s.
fn serving() -> (Scene, FunctionServiceRecord) {
    let scene = Scene::new();
    scene.plan("f", "1", 5);
    scene.add(generic("a", "pool"), PodState::Loaded(claim("f", "1")));
    let spec = json!({
        "functionUid": "f-uid",
        "revision": "1",
        "concurrency": 5,
        "idleTimeout": 10,
        "specializationTimeout": 120,
    });
    let mut record = object("f", spec);
    settle(&scene, &mut record);
    (scene, record)
}

/// Steps until the status is stable, and returns the pods to delete.
fn settle(scene: &Scene, record: &mut FunctionServiceRecord) -> Vec<String> {
    let mut actions = Vec::new();
    for _ in 0..4 {
        actions = step(scene, record);
        if let Some(Action::Write(Write::Status { status, .. })) = actions.last() {
            record.status = from_value(status.clone()).unwrap();
        }
    }
    assert_eq!(
        actions.len(),
        deleted(&actions).len(),
        "the status does not settle"
    );
    deleted(&actions).into_iter().map(str::to_owned).collect()
}

fn states(record: &FunctionServiceRecord) -> Vec<String> {
    record
        .status
        .iter()
        .flat_map(|it| &it.endpoints)
        .map(|it| format!("{} {:?}", it.pod, it.state))
        .collect()
}

#[test]
fn an_idle_pod_is_unpublished_then_drained_then_deleted() {
    let (mut scene, mut record) = serving();
    scene.pass(60_000);
    scene.report(&["a"], &[]);
    assert!(settle(&scene, &mut record).is_empty());
    assert_eq!(states(&record), ["a Serving"]);
    scene.pass(10_500);
    scene.report(&[], &[]);
    assert!(settle(&scene, &mut record).is_empty());
    assert_eq!(states(&record), ["a Draining"]);
    scene.report(&[], &["a"]);
    assert_eq!(settle(&scene, &mut record), ["a"]);
}

#[test]
fn a_silent_or_missing_router_is_not_taken_to_be_idle() {
    let (mut scene, mut record) = serving();
    scene.report(&[], &[]);
    scene.pass(600_000);
    settle(&scene, &mut record);
    scene.ledger().router_left(&"router".into(), scene.now);
    settle(&scene, &mut record);
    assert_eq!(states(&record), ["a Serving"]);
}

#[test]
fn old_pods_serve_until_the_new_revision_has_loaded_and_outlive_one_that_does_not() {
    let (mut scene, mut record) = serving();
    scene.warm(&["b", "c"]);
    record.spec.revision = "2".into();
    scene.plan("f", "2", 5);
    scene.fetcher(
        "b",
        PodState::Failed(claim("f", "2"), Problem::new(Reason::LoadFailed, "bad")),
    );
    scene
        .ledger()
        .obey(Command::Log("b".into(), "trace".into()), scene.now);
    scene.pass(9_000_000);
    scene.report(&[], &[]);
    assert_eq!(settle(&scene, &mut record), ["b"]);
    assert_eq!(
        (states(&record), &*record.status.as_ref().unwrap().revision),
        (vec!["a Serving".to_owned()], "1")
    );
    assert_eq!(
        record.status.as_ref().unwrap().load_failure,
        Some(Problem::new(Reason::LoadFailed, "bad"))
    );
    // The unattended retry has taken the next pod, and this time it loads.
    scene.fetcher("c", PodState::Loaded(claim("f", "2")));
    settle(&scene, &mut record);
    assert_eq!(
        (states(&record), record.status.unwrap().load_failure),
        (vec!["c Serving".into(), "a Draining".into()], None)
    );
}

#[test]
fn a_failed_pods_log_is_not_read_before_the_kubelet_has_one() {
    let (scene, mut record) = serving();
    record.spec.revision = "2".into();
    scene.plan("f", "2", 5);
    let failed = PodState::Failed(claim("f", "2"), Problem::new(Reason::LoadFailed, "bad"));
    for starting in [true, false] {
        let pod = PodFacts {
            starting,
            ..generic("b", "pool")
        };
        scene.add(pod, failed.clone());
        scene.report(&[], &["b"]);
        let reads = step(&scene, &record)
            .iter()
            .any(|action| matches!(action, Action::Effect(Effect::ReadLog { .. })));
        assert_eq!(reads, !starting);
    }
}

#[test]
fn a_dead_runtime_keeps_its_pod_until_the_cause_is_on_record() {
    let (scene, mut record) = serving();
    scene.fetcher("a", PodState::Lost(claim("f", "1")));
    scene.report(&[], &["a"]);
    assert!(settle(&scene, &mut record).is_empty());
    let exit = Exit {
        reason: Reason::OOMKilled,
        at: None,
        code: Some(137),
        log_tail: "last words".into(),
    };
    scene.ledger().pod_seen(
        PodFacts {
            exit: Some(exit),
            ..generic("a", "pool")
        },
        scene.now,
    );
    assert!(deleted(&step(&scene, &record)).is_empty());
    assert_eq!(settle(&scene, &mut record), ["a"]);
    let failure = &record.status.unwrap().failures[0];
    assert_eq!(
        (
            failure.reason.as_str(),
            failure.exit_code,
            &*failure.log_tail
        ),
        ("OOMKilled", Some(137), "last words")
    );
}

#[test]
fn a_new_leader_keeps_publishing_pods_whose_fetchers_have_yet_to_reconnect() {
    let (_, record) = serving();
    let scene = Scene::new();
    scene.plan("f", "1", 5);
    scene.ledger().pod_seen(generic("a", "pool"), scene.now);
    scene.ledger().adopt(&record, scene.now);
    assert_eq!(step(&scene, &record), []);
}

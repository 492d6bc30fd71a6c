use super::{
    command::Command,
    dispatch::{LOOKS, MAX_GROWTH},
    effect::{Effect, Topic},
    facts::{Origin, PodFacts},
    life::Stage,
    plan::{DeployedPlan, Plan, PoolPlan},
    testing::{Pods, claim, generic, pool_plan},
    views::FunctionView,
};
use crate::{
    api::{common::Problem, function::Executor, reason::Reason},
    protocol::{
        fetcher::{FetcherReport, PodState},
        router::{FromRouter, Outcome, ToRouter, function_id},
    },
    support::kubernetes::Key,
};

fn told(scene: &Pods) -> Vec<ToRouter> {
    let mut messages = Vec::new();
    for effect in scene.effects() {
        if let Effect::Tell(_, message) = effect {
            messages.push(message);
        }
    }
    messages
}

fn view(scene: &Pods) -> FunctionView {
    scene.ledger().function("f-uid", scene.now).unwrap()
}

#[test]
fn a_call_to_a_function_that_a_new_leader_has_not_planned_wakes_its_controller() {
    let scene = Pods::new();
    let key = Key::new("ns", "f");
    scene.ledger().add_function("f-uid", key.clone(), scene.now);
    scene.effects();
    scene.want("f", 1);
    assert!(
        scene
            .effects()
            .contains(&Effect::Wake(Topic::Function, key))
    );
}

#[test]
fn the_last_revisions_answers_do_not_hide_that_the_next_one_fails() {
    let scene = Pods::new();
    scene.warm(&["old", "new"]);
    for revision in ["old", "new"] {
        scene.plan("f", revision, 5);
        scene.fetcher(revision, PodState::Loaded(claim("f", revision)));
    }
    let function = function_id("ns", "f-uid");
    let outcome = |pod: &str, answered, failed| Outcome {
        function: function.clone(),
        pod: Some(pod.into()),
        answered,
        failed,
    };
    scene.router(FromRouter::Outcomes(vec![
        outcome("new", 0, 1),
        outcome("old", 1, 0),
    ]));
    assert_eq!(view(&scene).failing, Some(true));
}

fn deployed_plan(revision: &str) -> Command {
    let plan = DeployedPlan {
        revision: revision.into(),
        via_service: false,
        follows_load: false,
        has_fallback: false,
    };
    Command::Plan("f-uid".into(), Plan::Deployed(plan))
}

fn deployed_pod(name: &str, revision: &str) -> PodFacts {
    let origin = Origin::Claimed {
        function: "f-uid".into(),
        revision: revision.into(),
    };
    PodFacts {
        origin,
        executor: Executor::Newdeploy,
        ready: false,
        ..generic(name, "pool")
    }
}

#[test]
fn an_old_replica_sets_pod_starts_to_serve_only_until_the_new_revision_has_loaded() {
    let scene = Pods::new();
    scene.plan("f", "old", 1);
    scene.obey(deployed_plan("new"));
    let mut stages = Vec::new();
    for (name, revision) in [("a", "old"), ("b", "new"), ("c", "old")] {
        scene.add(
            deployed_pod(name, revision),
            PodState::Loaded(claim("f", revision)),
        );
        stages.push(scene.ledger().pods[name].stage);
    }
    assert_eq!(stages, [Stage::Serving, Stage::Serving, Stage::Loading]);
}

#[test]
fn a_deployments_failed_pod_counts_again_when_its_revision_comes_back() {
    let scene = Pods::new();
    scene.plan("f", "bad", 1);
    let failing_revision = || view(&scene).load_failure.map(|(revision, _)| revision);
    scene.obey(deployed_plan("bad"));
    assert_eq!(failing_revision(), None);
    scene.add(
        deployed_pod("a", "bad"),
        PodState::Failed(claim("f", "bad"), Problem::new(Reason::LoadFailed, "")),
    );
    for (planned, failing) in [("bad", Some("bad")), ("good", None), ("bad", Some("bad"))] {
        scene.obey(deployed_plan(planned));
        assert_eq!(failing_revision().as_deref(), failing);
    }
}

#[test]
fn a_deleted_pod_counts_against_concurrency_until_its_calls_have_ended() {
    let scene = Pods::new();
    scene.plan("f", "1", 1);
    scene.warm(&["a", "b"]);
    scene.want("f", 1);
    assert_eq!(scene.assigned(), ["a=f"]);
    scene.fetcher("a", PodState::Loaded(claim("f", "1")));
    let deleted = PodFacts {
        terminating: true,
        ..(*scene.ledger().pods["a"].facts).clone()
    };
    scene.ledger().pod_seen(deleted, scene.now);
    assert!(scene.assigned().is_empty());
    scene.report(&[], &["a"]);
    assert_eq!(scene.assigned(), ["b=f"]);
}

#[test]
fn a_burst_tries_one_pod_and_then_takes_the_rest_up_to_concurrency() {
    let scene = Pods::new();
    scene.plan("f", "1", 3);
    scene.warm(&["a", "b", "c", "d"]);
    scene.want("f", 9);
    assert_eq!(scene.assigned(), ["a=f"]);
    scene.fetcher("a", PodState::Loaded(claim("f", "1")));
    assert_eq!(scene.assigned(), ["b=f", "c=f"]);
    scene.want("f", 9);
    assert!(scene.assigned().is_empty());
}

#[test]
fn demand_that_crosses_a_grant_claims_no_second_pod() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.warm(&["a", "b"]);
    scene.want("f", 1);
    scene.fetcher("a", PodState::Loaded(claim("f", "1")));
    scene.want("f", 1);
    assert_eq!(scene.assigned(), ["a=f"]);
}

#[test]
fn functions_take_turns_at_an_empty_pool() {
    let scene = Pods::new();
    scene.plan("big", "1", 500);
    scene.plan("small", "1", 500);
    scene.add(
        generic("first", "pool"),
        PodState::Loaded(claim("big", "1")),
    );
    scene.want("big", 100);
    scene.want("small", 1);
    scene.warm(&["a", "b", "c"]);
    assert_eq!(scene.assigned(), ["a=big", "b=small", "c=big"]);
}

#[test]
fn code_that_fails_is_refused_until_its_rest_is_over_or_it_changes() {
    let mut scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.warm(&["a", "b", "c"]);
    scene.want("f", 5);
    scene.effects();
    scene.fetcher(
        "a",
        PodState::Failed(
            claim("f", "1"),
            Problem::new(Reason::LoadFailed, "secret source line"),
        ),
    );
    assert_eq!(
        told(&scene),
        [ToRouter::Refuse {
            function: "ns/f-uid".into(),
            reason: "LoadFailed".into(),
            load_failed: true
        }]
    );
    scene.want("f", 5);
    assert!(scene.assigned().is_empty());
    scene.pass(1300);
    scene.want("f", 5);
    assert_eq!(scene.assigned(), ["b=f"]);
    scene.fetcher(
        "b",
        PodState::Failed(claim("f", "1"), Problem::new(Reason::LoadFailed, "")),
    );
    scene.plan("f", "2", 500);
    assert_eq!(scene.assigned(), ["c=f"]);
}

#[test]
fn the_fetcher_decides_whose_pod_it_is() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.plan("g", "1", 500);
    scene.warm(&["a", "b"]);
    scene.want("f", 1);
    scene.effects();
    scene.fetcher("a", PodState::Loaded(claim("g", "1")));
    let effects = scene.effects();
    assert!(effects.iter().any(|effect| match effect {
        Effect::Assign(pod, assignment) => &**pod == "b" && assignment.claim.name == "f",
        _ => false,
    }));
    assert!(effects.iter().any(|effect| match effect {
        Effect::Tell(_, ToRouter::Grant { function, .. }) => &**function == "ns/g-uid",
        _ => false,
    }));
}

#[test]
fn an_assignment_lost_with_its_connection_goes_to_another_pod() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.warm(&["a", "b"]);
    scene.want("f", 1);
    scene.ledger().fetcher_left(&"a".into(), scene.now);
    scene.fetcher("a", PodState::Generic);
    assert_eq!(scene.assigned(), ["a=f", "b=f"]);
}

#[test]
fn a_pod_of_another_namespace_gets_no_code_and_no_calls_whatever_it_claims() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.want("f", 1);
    let foreign = |name| PodFacts {
        key: Key::new("other", name),
        ..generic(name, "pool")
    };
    scene.add(foreign("a"), PodState::Generic);
    scene.add(foreign("b"), PodState::Loaded(claim("f", "1")));
    let origin = Origin::Claimed {
        function: "f-uid".into(),
        revision: "1".into(),
    };
    scene.add(
        PodFacts {
            origin,
            ..foreign("c")
        },
        PodState::Loaded(claim("f", "1")),
    );
    assert!(
        !scene
            .effects()
            .iter()
            .any(|effect| matches!(effect, Effect::Assign(..) | Effect::Tell(..)))
    );
}

#[test]
fn an_address_that_a_fetcher_only_claims_is_not_believed() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.want("f", 1);
    let report = FetcherReport {
        state: PodState::Generic,
        ip: "10.9.9.9".parse().ok(),
        ..Default::default()
    };
    scene.ledger().pod_seen(
        PodFacts {
            ip: None,
            ..generic("a", "pool")
        },
        scene.now,
    );
    scene.ledger().fetcher_said(
        &"a".into(),
        report.clone(),
        "10.0.0.1".parse().unwrap(),
        scene.now,
    );
    assert!(scene.assigned().is_empty());
    scene
        .ledger()
        .fetcher_said(&"a".into(), report, "10.9.9.9".parse().unwrap(), scene.now);
    assert_eq!(scene.assigned(), ["a=f"]);
}

#[test]
fn a_revision_that_is_replaced_while_it_loads_never_serves() {
    let scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.warm(&["a"]);
    scene.want("f", 1);
    scene.plan("f", "2", 500);
    scene.fetcher("a", PodState::Loaded(claim("f", "1")));
    assert_eq!(told(&scene), []);
}

/// Revision 2 on trial, with revision 1 as the last good one.
fn on_trial() -> Pods {
    let scene = Pods::new();
    scene.warm(&["a", "b", "c"]);
    let fallback = Some(pool_plan("f", "1", 500).into());
    scene.follow(PoolPlan {
        verify: true,
        fallback,
        ..pool_plan("f", "2", 500)
    });
    scene
}

/// The revision of each assignment since the last look. No call may have been refused.
fn revisions(scene: &Pods) -> Vec<String> {
    let revision = |effect| match effect {
        Effect::Assign(_, assignment) => Some(assignment.claim.revision.clone()),
        Effect::Tell(_, refusal @ ToRouter::Refuse { .. }) => panic!("{refusal:?}"),
        _ => None,
    };
    scene.effects().into_iter().filter_map(revision).collect()
}

#[test]
fn a_call_waits_for_the_trial_and_gets_the_last_good_release_when_that_fails() {
    let scene = on_trial();
    scene.want("f", 1);
    assert_eq!(revisions(&scene), ["2"]);
    scene.fetcher(
        "a",
        PodState::Failed(claim("f", "2"), Problem::new(Reason::LoadFailed, "")),
    );
    assert_eq!(revisions(&scene), ["1"]);
}

#[test]
fn a_trial_that_hangs_holds_calls_for_five_seconds_and_still_takes_over_if_it_loads() {
    let mut scene = on_trial();
    scene.want("f", 1);
    assert_eq!(revisions(&scene), ["2"]);
    let retry_at = view(&scene).retry_at;
    scene.pass(5000);
    assert_eq!(retry_at, Some(scene.now));
    scene.obey(Command::Retry("f-uid".into()));
    assert_eq!(revisions(&scene), ["1"]);
    scene.fetcher("b", PodState::Loaded(claim("f", "1")));
    scene.fetcher("a", PodState::Loaded(claim("f", "2")));
    scene.want("f", 3);
    assert_eq!(revisions(&scene), ["2"]);
}

#[test]
fn provisioned_pods_that_exit_after_loading_are_replaced_ever_more_slowly() {
    let mut scene = Pods::new();
    scene.plan("f", "1", 500);
    scene.warm(&["a", "b", "c"]);
    scene.follow(PoolPlan {
        min_pods: 1,
        ..pool_plan("f", "1", 500)
    });
    for pod in ["a", "b"] {
        assert_eq!(scene.assigned(), [format!("{pod}=f")]);
        scene.fetcher(pod, PodState::Loaded(claim("f", "1")));
        scene.fetcher(pod, PodState::Lost(claim("f", "1")));
        assert!(scene.assigned().is_empty());
        scene.pass(1300);
        scene.obey(Command::Retry("f-uid".into()));
    }
    assert!(scene.assigned().is_empty());
    assert!(view(&scene).load_failure.is_some());
}

/// Functions `f0`, `f1` and so on, which in that order each want one pod.
fn queue_up(scene: &Pods, functions: usize) {
    for index in 0..functions {
        let name = format!("f{index}");
        scene.plan(&name, "1", 1);
        scene.want(&name, 1);
    }
}

/// How often `event` makes the ledger work out what a waiting function is owed.
fn work_of(event: impl FnOnce()) -> usize {
    let before = LOOKS.get();
    event();
    LOOKS.get() - before
}

/// The work of each kind of event, with this many functions waiting and no pod to claim.
fn work_at_an_empty_pool(functions: usize) -> [usize; 6] {
    let scene = Pods::new();
    queue_up(&scene, functions);
    let short = || scene.ledger().pool("env-uid", scene.now).short;
    scene.plan("late", "1", 1);
    scene.obey(Command::Pause("env-uid".into(), ["paused".into()].into()));
    [
        work_of(|| scene.want("late", 1)),
        work_of(|| scene.want("f7", 2)),
        work_of(|| assert_eq!(short(), MAX_GROWTH)),
        work_of(|| scene.add(generic("starting", "pool"), PodState::Starting)),
        work_of(|| scene.add(generic("held", "paused"), PodState::Generic)),
        work_of(|| scene.fetcher("starting", PodState::Generic)),
    ]
}

#[test]
fn an_event_at_an_empty_pool_costs_the_same_however_many_functions_wait() {
    let few = work_at_an_empty_pool(50);
    assert!(few.iter().all(|work| *work > 0), "{few:?}");
    assert_eq!(work_at_an_empty_pool(500), few);
}

#[test]
fn a_long_queue_is_served_in_order_and_skips_those_that_gave_up() {
    let scene = Pods::new();
    queue_up(&scene, 50);
    for index in 1..48 {
        scene.want(&format!("f{index}"), 0);
    }
    scene.want("f49", 1);
    assert_eq!(scene.ledger().pool("env-uid", scene.now).short, 3);
    scene.warm(&["a", "b", "c", "d"]);
    assert_eq!(scene.assigned(), ["a=f0", "b=f48", "c=f49"]);
    assert_eq!(scene.ledger().pool("env-uid", scene.now).short, 0);
}

#[test]
fn a_function_that_no_pod_suits_keeps_its_turn_and_holds_up_no_other() {
    let scene = Pods::new();
    scene.follow(PoolPlan {
        runtime: "next".into(),
        ..pool_plan("picky", "1", 1)
    });
    scene.want("picky", 1);
    queue_up(&scene, 2);
    scene.warm(&["a"]);
    assert_eq!(scene.assigned(), ["a=f0"]);
    scene.plan("picky", "1", 1);
    scene.warm(&["b", "c"]);
    assert_eq!(scene.assigned(), ["b=picky", "c=f1"]);
}

#[test]
fn a_pod_whose_fetcher_left_while_it_loaded_must_drain() {
    let scene = Pods::new();
    scene.warm(&["a"]);
    scene.plan("f", "1", 1);
    scene.want("f", 1);
    scene.ledger().fetcher_left(&"a".into(), scene.now);
    scene.obey(Command::Retire("a".into(), None));
    let drained = || scene.ledger().function("f-uid", scene.now).unwrap().members[0].drained;
    assert!(!drained());
    scene.report(&[], &["a"]);
    assert!(drained());
}

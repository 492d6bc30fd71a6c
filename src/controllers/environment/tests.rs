use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::{Value, from_value, json};

use super::{effect::Effect, step::step, view::View};
use crate::{
    api::{Environment, common::Problem, environment::EnvironmentPhase, reason::Reason},
    engine::{Action, Write, deleted},
    protocol::{
        fetcher::{FetcherReport, PodState},
        layers::{Primed, Progress},
    },
    queries::{testing::Scene, watched},
    scheduler::{
        PodFacts,
        testing::{IP, generic},
    },
    support::testing::object,
};

fn environment(image: &str, poolsize: u32) -> Environment {
    object(
        "env",
        json!({"runtime": {"image": image}, "poolsize": poolsize}),
    )
}

/// Runs a step, obeys its commands to the scheduler, and returns its other actions.
fn run(scene: &Scene, environment: &Environment) -> Vec<Action<Effect>> {
    let view = View::new(&scene.shared);
    let mut others = Vec::new();
    for action in step(environment, &view, &scene.context()).actions {
        match action {
            Action::Effect(Effect::Scheduler(command)) => scene.obey(command),
            other => others.push(other),
        }
    }
    others
}

fn ensured<'a>(actions: &'a [Action<Effect>], kind: &str) -> Option<&'a Value> {
    actions.iter().find_map(|action| match action {
        Action::Write(Write::Ensure { manifest, .. }) if manifest["kind"] == kind => Some(manifest),
        _ => None,
    })
}

/// Makes the pool that the step asks for, and returns its name.
fn create_pool(scene: &Scene, environment: &Environment) -> String {
    let actions = run(scene, environment);
    let set: ReplicaSet = from_value(ensured(&actions, "ReplicaSet").unwrap().clone()).unwrap();
    watched::replica_sets(&scene.shared.caches).put(set.clone());
    set.metadata.name.unwrap()
}

fn patches(actions: &[Action<Effect>], pointer: &str) -> Vec<Value> {
    actions
        .iter()
        .filter_map(|action| match action {
            Action::Write(Write::Patch(_, patch)) => patch.pointer(pointer).cloned(),
            _ => None,
        })
        .collect()
}

fn phase(actions: &[Action<Effect>]) -> Option<EnvironmentPhase> {
    actions.iter().find_map(|action| match action {
        Action::Write(Write::Status { status, .. }) => from_value(status["phase"].clone()).ok(),
        _ => None,
    })
}

#[test]
fn the_last_good_pool_of_an_invalid_environment_still_gets_each_ca() {
    let invalid: Environment = object(
        "env",
        json!({"runtime": {"image": "a", "podspec": {"tolerationz": []}}}),
    );
    let actions = run(&Scene::new(), &invalid);
    assert_eq!(phase(&actions), Some(EnvironmentPhase::Invalid));
    let config_map = ensured(&actions, "ConfigMap").unwrap();
    assert!(config_map["data"]["ca.crt"].is_string());
}

#[test]
fn an_empty_pool_grows_for_waiting_calls() {
    let scene = Scene::new();
    let environment = environment("a", 0);
    create_pool(&scene, &environment);
    for function in ["f", "g"] {
        scene.plan(function, "1", 5);
        scene.want(function, 1);
    }
    assert_eq!(patches(&run(&scene, &environment), "/spec/replicas"), [2]);
}

/// Has the status of the pool's ReplicaSet say so many pods.
fn count_pods(scene: &Scene, counted: Option<i32>, resource_version: &str) {
    let pools = watched::replica_sets(&scene.shared.caches);
    let mut set = (*pools.all()[0]).clone();
    set.status = counted.map(|replicas| from_value(json!({"replicas": replicas})).unwrap());
    set.metadata.resource_version = Some(resource_version.into());
    pools.put(set);
}

/// Has a call wait at a pool of three.
fn starved(counted: Option<i32>) -> (Scene, String) {
    let scene = Scene::new();
    let pool = create_pool(&scene, &environment("a", 3));
    count_pods(&scene, counted, "1000");
    scene.plan("f", "1", 5);
    scene.want("f", 1);
    (scene, pool)
}

/// Runs a step now and another after so long, and returns what they delete.
fn deleted_after(scene: &mut Scene, millis: u64) -> Vec<String> {
    let mut actions = run(scene, &environment("a", 3));
    scene.pass(millis);
    actions.extend(run(scene, &environment("a", 3)));
    deleted(&actions).into_iter().map(String::from).collect()
}

#[test]
fn a_pool_that_makes_no_pod_for_a_waiting_call_is_made_again() {
    let (mut scene, pool) = starved(Some(0));
    assert!(deleted_after(&mut scene, 9_000).is_empty());
    assert_eq!(deleted_after(&mut scene, 1_000), [pool]);
}

#[test]
fn a_pool_is_kept_while_a_pod_is_being_made_is_starting_or_has_not_been_seen() {
    for counted in [None, Some(1)] {
        assert!(deleted_after(&mut starved(counted).0, 10_000).is_empty());
    }
    let (mut scene, pool) = starved(Some(1));
    scene.add(generic("slow", &pool), PodState::Starting);
    assert!(deleted_after(&mut scene, 10_000).is_empty());
}

#[test]
fn callers_that_each_give_up_early_still_get_a_stalled_pool_made_again() {
    let (mut scene, pool) = starved(Some(0));
    assert!(deleted_after(&mut scene, 5_000).is_empty());
    scene.want("f", 0);
    assert!(deleted_after(&mut scene, 1_000).is_empty());
    scene.want("f", 1);
    assert_eq!(deleted_after(&mut scene, 4_000), [pool]);
}

#[test]
fn any_change_to_the_replica_set_or_its_pods_gives_it_the_whole_time_again() {
    let (mut scene, pool) = starved(Some(0));
    assert!(deleted_after(&mut scene, 9_000).is_empty());
    count_pods(&scene, Some(0), "1001");
    assert!(deleted_after(&mut scene, 9_000).is_empty());
    scene.add(generic("brief", &pool), PodState::Starting);
    scene.ledger().pod_gone(&"brief".into(), scene.now);
    assert!(deleted_after(&mut scene, 9_000).is_empty());
    assert_eq!(deleted_after(&mut scene, 1_000), [pool]);
}

#[test]
fn a_stalled_pool_gives_up_its_primed_pod_before_it_is_made_again() {
    let given_up = |counted| {
        let (mut scene, pool) = starved(counted);
        scene.ledger().pod_seen(generic("primed", &pool), scene.now);
        let report = FetcherReport {
            state: PodState::Generic,
            primed: Some(Primed {
                stack: "another's".into(),
                imports: Vec::new(),
                progress: Progress::Ready { memory: 1 },
            }),
            ..Default::default()
        };
        scene
            .ledger()
            .fetcher_said(&"primed".into(), report, IP, scene.now);
        // A pod that is given up in one step is deleted in the next.
        for millis in [5_000, 4_000, 1_000] {
            assert!(deleted_after(&mut scene, millis).is_empty());
        }
        let actions = run(&scene, &environment("a", 3));
        Vec::from_iter(deleted(&actions).into_iter().map(String::from))
    };
    assert_eq!(given_up(Some(1)), ["primed"]);
    assert!(given_up(None).is_empty());
}

#[test]
fn a_pool_starts_no_more_pods_at_once_than_their_nodes_can_take() {
    let mut scene = Scene::new();
    let environment = environment("a", 0);
    let pool = create_pool(&scene, &environment);
    for function in 0..30 {
        scene.plan(&format!("f{function}"), "1", 5);
        scene.want(&format!("f{function}"), 1);
    }
    let scaled = |scene: &Scene| patches(&run(scene, &environment), "/spec/replicas");
    assert_eq!(scaled(&scene), [3]);
    for (pod, node) in [("a", "one"), ("b", "one"), ("c", "two")] {
        let facts = PodFacts {
            node: node.into(),
            ..generic(pod, &pool)
        };
        scene.add(facts, PodState::Starting);
    }
    assert_eq!(scaled(&scene), [6]);
    scene.pass(6000);
    assert_eq!(scaled(&scene), [20], "these wait for something else");
}

#[test]
fn a_pool_that_was_held_back_by_slow_starts_then_grows_to_the_size_of_the_burst() {
    let mut scene = Scene::new();
    let range = json!({"runtime": {"image": "a"}, "pool": {"min": 0, "max": 9}});
    let environment: Environment = object("env", range);
    create_pool(&scene, &environment);
    let functions = Vec::from_iter((0..5).map(|index| format!("f{index}")));
    for function in &functions {
        scene.plan(function, "1", 5);
        scene.want(function, 1);
    }
    let scaled = |scene: &Scene| patches(&run(scene, &environment), "/spec/replicas");
    assert_eq!(scaled(&scene), [3]);

    scene.pass(10_000);
    for function in &functions {
        scene.want(function, 0);
    }
    assert_eq!(scaled(&scene), [6]);
}

#[test]
fn a_pool_shrinks_only_after_claims_are_paused_and_relabels_have_settled() {
    let mut scene = Scene::new();
    let pool = create_pool(&scene, &environment("a", 3));
    for pod in ["a", "b", "c"] {
        scene.add(generic(pod, &pool), PodState::Generic);
    }
    scene.plan("f", "1", 5);
    scene.want("f", 1);
    let scaled = |scene: &Scene| patches(&run(scene, &environment("a", 1)), "/spec/replicas");
    assert!(scaled(&scene).is_empty());
    scene.pass(1000);
    assert!(
        scaled(&scene).is_empty(),
        "pod a is claimed and not relabelled"
    );
    scene.ledger().pod_gone(&"a".into(), scene.now);
    scene.want("f", 0);
    scene.pass(6000);
    assert_eq!(scaled(&scene), [1]);
    assert_eq!(scene.assigned(), ["a=f"], "nothing is claimed while paused");
}

#[test]
fn claims_stay_paused_in_a_pool_that_is_asked_to_grow_while_it_has_pods_to_shed() {
    let mut scene = Scene::new();
    let pool = create_pool(&scene, &environment("a", 3));
    for pod in ["a", "b", "c"] {
        scene.add(generic(pod, &pool), PodState::Generic);
    }
    scene.pass(1000);
    let scaled = |size| patches(&run(&scene, &environment("a", size)), "/spec/replicas");
    assert!(scaled(0).is_empty());
    assert_eq!(scaled(0), [0]);
    let pools = watched::replica_sets(&scene.shared.caches);
    let mut shrunk = (*pools.all()[0]).clone();
    shrunk.spec.as_mut().unwrap().replicas = Some(0);
    shrunk.metadata.resource_version = Some("1000".into());
    pools.put(shrunk);

    assert_eq!(scaled(1), [1]);
    scene.plan("f", "1", 5);
    scene.want("f", 1);
    assert!(scene.assigned().is_empty());
}

#[test]
fn the_old_pool_goes_only_when_the_new_one_is_full() {
    let scene = Scene::new();
    let new = environment("b", 1);
    let old = create_pool(&scene, &environment("a", 1));
    scene.add(generic("a", &old), PodState::Generic);
    let pool = create_pool(&scene, &new);
    let start_problem = Some(Problem::new(Reason::ImagePullFailed, ""));
    scene.add(
        PodFacts {
            start_problem,
            ..generic("b", &pool)
        },
        PodState::Starting,
    );
    for _ in 0..2 {
        let actions = run(&scene, &new);
        assert!(deleted(&actions).is_empty());
        assert_eq!(phase(&actions), Some(EnvironmentPhase::Degraded));
    }
    scene.add(generic("b", &pool), PodState::Generic);
    assert!(
        deleted(&run(&scene, &new)).is_empty(),
        "claims are paused first"
    );
    assert_eq!(deleted(&run(&scene, &new)), [old]);
}

#[test]
fn even_a_pool_of_zero_is_replaced_only_by_one_that_has_shown_a_working_pod() {
    let scene = Scene::new();
    let new = environment("typo", 0);
    create_pool(&scene, &environment("a", 0));
    create_pool(&scene, &new);
    for _ in 0..2 {
        let actions = run(&scene, &new);
        assert!(deleted(&actions).is_empty());
        assert_eq!(patches(&actions, "/spec/replicas"), vec![json!(1)]);
    }
}

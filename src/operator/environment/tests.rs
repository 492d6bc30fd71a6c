use serde_json::{Value, from_value, json};

use super::*;
use crate::{
    api::{common::Problem, environment::EnvironmentPhase},
    operator::{
        pod::facts::PodFacts,
        testing::{Scene, deleted, generic},
    },
    protocol::fetcher::PodState,
    support::{kubernetes::Change, testing::object},
};

fn environment(image: &str, poolsize: u32) -> Environment {
    object(
        "env",
        json!({"runtime": {"image": image}, "poolsize": poolsize}),
    )
}

/// Makes the pool that the step asks for, and returns its name.
fn create_pool(scene: &Scene, environment: &Environment) -> String {
    let made = scene
        .step::<EnvironmentMachine>(environment)
        .into_iter()
        .find_map(|action| match action {
            Action::Ensure { manifest, .. } if manifest["kind"] == "ReplicaSet" => {
                from_value::<ReplicaSet>(manifest).ok()
            }
            _ => None,
        });
    let set = made.unwrap();
    scene.world.replica_sets.apply(Change::Applied(set.clone()));
    set.metadata.name.unwrap()
}

fn patches(actions: &[Action], pointer: &str) -> Vec<Value> {
    actions
        .iter()
        .filter_map(|it| {
            if let Action::Patch(_, patch) = it {
                patch.pointer(pointer).cloned()
            } else {
                None
            }
        })
        .collect()
}

fn phase(actions: &[Action]) -> Option<EnvironmentPhase> {
    actions.iter().find_map(|it| {
        if let Action::Status { status, .. } = it {
            from_value(status["phase"].clone()).ok()
        } else {
            None
        }
    })
}

#[test]
fn the_last_good_pool_of_an_invalid_environment_still_gets_each_ca() {
    let invalid: Environment = object(
        "env",
        json!({"runtime": {"image": "a", "podspec": {"tolerationz": []}}}),
    );
    let actions = Scene::new().step::<EnvironmentMachine>(&invalid);
    assert_eq!(phase(&actions), Some(EnvironmentPhase::Invalid));
    assert!(actions.iter().any(
        |it| matches!(it, Action::Ensure { manifest, .. } if manifest["data"]["ca.crt"].is_string())
    ));
}

#[test]
fn an_empty_pool_grows_for_waiting_calls() {
    let (scene, environment) = (Scene::new(), environment("a", 0));
    create_pool(&scene, &environment);
    for function in ["f", "g"] {
        scene.plan(function, "1", 5);
        scene.want(function, 1);
    }
    assert_eq!(
        patches(
            &scene.step::<EnvironmentMachine>(&environment),
            "/spec/replicas"
        ),
        [2]
    );
}

#[test]
fn a_pool_shrinks_only_after_claims_are_paused_and_relabels_have_settled() {
    let mut scene = Scene::new();
    let pool = create_pool(&scene, &environment("a", 3));
    ["a", "b", "c"]
        .iter()
        .for_each(|pod| scene.add(generic(pod, &pool), PodState::Generic));
    scene.plan("f", "1", 5);
    scene.want("f", 1);
    let scaled = |scene: &Scene| {
        patches(
            &scene.step::<EnvironmentMachine>(&environment("a", 1)),
            "/spec/replicas",
        )
    };
    assert!(scaled(&scene).is_empty());
    scene.pass(1000);
    assert!(
        scaled(&scene).is_empty(),
        "pod a is claimed and not relabelled"
    );
    scene.world.ledger.lock().pod_gone(&"a".into(), scene.now);
    scene.want("f", 0);
    scene.pass(6000);
    assert_eq!(scaled(&scene), [1]);
    assert_eq!(scene.assigned(), ["a=f"], "nothing is claimed while paused");
}

#[test]
fn the_old_pool_goes_only_when_the_new_one_is_full() {
    let (scene, new) = (Scene::new(), environment("b", 1));
    let old = create_pool(&scene, &environment("a", 1));
    scene.add(generic("a", &old), PodState::Generic);
    let pool = create_pool(&scene, &new);
    let obstacle = Some(Problem::new("ImagePullFailed", ""));
    scene.add(
        PodFacts {
            obstacle,
            ..generic("b", &pool)
        },
        PodState::Starting,
    );
    for _ in 0..2 {
        let actions = scene.step::<EnvironmentMachine>(&new);
        assert_eq!(
            (deleted(&actions).len(), phase(&actions)),
            (0, Some(EnvironmentPhase::Degraded))
        );
    }
    scene.add(generic("b", &pool), PodState::Generic);
    assert!(
        deleted(&scene.step::<EnvironmentMachine>(&new)).is_empty(),
        "claims are paused first"
    );
    assert_eq!(deleted(&scene.step::<EnvironmentMachine>(&new)), [old]);
}

#[test]
fn even_a_pool_of_zero_is_replaced_only_by_one_that_has_shown_a_working_pod() {
    let (scene, new) = (Scene::new(), environment("typo", 0));
    create_pool(&scene, &environment("a", 0));
    create_pool(&scene, &new);
    for _ in 0..2 {
        let actions = scene.step::<EnvironmentMachine>(&new);
        assert_eq!(
            (deleted(&actions).len(), patches(&actions, "/spec/replicas")),
            (0, vec![json!(1)])
        );
    }
}

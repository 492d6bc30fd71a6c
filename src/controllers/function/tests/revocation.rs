//! What the Function's step does with pods that hold a Secret which is no longer the function's.

use serde_json::{from_value, json};

use super::case::put_secret;
use crate::{
    api::{Function, archive::Payload, common::Problem, function::Executor, reason::Reason},
    controllers::function::{
        contents, effect::Step, last_good::LastGood, observed::Observed, outlook::Outlook,
        references, release::Release, revocation, view::View,
    },
    engine::{Action, Verdict},
    protocol::fetcher::PodState,
    queries::testing::Scene,
    scheduler::{
        Command, Plan,
        testing::{claim, pool_plan},
    },
    support::kubernetes::Change,
};

struct Case {
    scene: Scene,
    view: View,
    function: Function,
    last_good: LastGood,
}

impl Case {
    /// Pod `a` serves revision 1, which loaded with the Secret's first value.
    fn new() -> Self {
        let metadata = json!({"name": "f", "namespace": "ns", "uid": "f-uid"});
        let function =
            from_value(json!({"metadata": metadata, "spec": {"secrets": [{"name": "login"}]}}))
                .unwrap();
        let scene = Scene::new();
        let view = View::new(&scene.shared);
        put_secret(&scene, 1, "first");
        let last_good = LastGood {
            release: Release::of(&function, Some(Payload::Literal("".into()))),
            revision: "1".into(),
            secrets: contents::secrets_hash(&function, &view).unwrap(),
            code_version: String::new(),
        };
        scene.plan("f", "1", 500);
        scene.warm(&["a", "b"]);
        scene.want("f", 1);
        scene.fetcher("a", PodState::Loaded(claim("f", "1")));
        scene.want("f", 0);
        Self {
            scene,
            view,
            function,
            last_good,
        }
    }

    /// Whether pod `a` is retired after this long under the plan.
    fn retires_after(&mut self, seconds: u64, plan: &Plan) -> bool {
        self.scene.obey(Command::Plan("f-uid".into(), plan.clone()));
        self.scene.pass(seconds * 1000);
        let now = self.scene.now;
        let state = self.scene.ledger().function("f-uid", now).unwrap();
        let observed = Observed {
            version: None,
            function: &self.function,
            state: &state,
            record: None,
            warming: &Default::default(),
            untried: None,
            refusal: None,
            view: &self.view,
            now,
        };
        let revision = state.planned.clone().unwrap_or_default();
        let outlook = Outlook::new(Executor::Poolmgr, plan.clone(), revision, Verdict::Good);
        let mut step = Step::default();
        revocation::run(&mut step, &observed, Some(&self.last_good), &outlook);
        let retire = Command::Retire("a".into(), None);
        step.actions.contains(&Action::Effect(retire.into()))
    }
}

#[test]
fn a_pod_with_an_old_secret_is_stopped_a_minute_after_the_new_one_has_failed_to_load() {
    for (value, stops) in [("first", false), ("second", true)] {
        let mut case = Case::new();
        let plan = Plan::Pool(pool_plan("f", "2", 500));
        put_secret(&case.scene, 2, value);
        assert!(!case.retires_after(0, &plan));
        case.scene.fetcher(
            "b",
            PodState::Failed(claim("f", "2"), Problem::new(Reason::LoadFailed, "")),
        );
        assert_eq!(
            [case.retires_after(59, &plan), case.retires_after(1, &plan)],
            [false, stops],
            "{value}"
        );
    }
}

#[test]
fn a_pod_with_an_old_secret_serves_for_as_long_as_its_replacement_is_loading() {
    let mut case = Case::new();
    put_secret(&case.scene, 2, "second");
    assert!(!case.retires_after(100, &Plan::Pool(pool_plan("f", "2", 500))));
}

#[test]
fn a_deleted_secret_stops_its_pods_after_a_minute_and_a_deleted_environment_after_fifteen_seconds()
{
    let mut case = Case::new();
    let plan = Plan::Blocked(Reason::SecretNotFound);
    case.scene
        .shared
        .caches
        .feed("Secret", || Change::Listed(Default::default()));
    assert_eq!(
        [case.retires_after(59, &plan), case.retires_after(1, &plan)],
        [false, true]
    );

    let mut case = Case::new();
    let plan = Plan::Blocked(Reason::EnvironmentNotFound);
    assert_eq!(
        [case.retires_after(14, &plan), case.retires_after(1, &plan)],
        [false, true]
    );
}

#[test]
fn a_secret_that_is_taken_from_the_function_stops_its_pods_even_if_no_other_pod_can_be_had() {
    let mut case = Case::new();
    let plan = Plan::Pool(pool_plan("f", "2", 500));
    case.scene.ledger().pod_gone(&"b".into(), case.scene.now);
    case.function.spec.secrets = None;
    assert_eq!(
        [case.retires_after(59, &plan), case.retires_after(1, &plan)],
        [false, true]
    );
    let fallback = case
        .last_good
        .release
        .less_withdrawn_secrets(&case.function)
        .laid_over(&case.function)
        .unwrap();
    assert!(references::sources(&fallback).is_empty());
}

//! What the Function's step does with pods that hold a Secret which is no longer the function's.

use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use serde_json::{from_value, json};

use super::{
    Outlook,
    last_good::{LastGood, Release},
    resolve, revocation,
    rollout::Rollout,
};
use crate::{
    api::{Function, archive::Payload, common::Problem, function::Executor},
    operator::{
        action::{Action, Step},
        conditions::Verdict,
        ledger::{Command, Plan},
        sources::{Source, SourceKind},
        testing::{Scene, claim, pool_plan},
    },
    protocol::fetcher::{Blob, PodState},
    support::kubernetes::{Change, Key},
};

struct Case {
    scene: Scene,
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
        let mut case = Self {
            scene: Scene::new(),
            function,
            last_good: LastGood::default(),
        };
        case.set_secret(1, "first");
        case.last_good = LastGood {
            release: Release::of(&case.function, Some(Payload::Literal(Vec::new()))),
            revision: "1".into(),
            secrets: resolve::secrets_hash(&case.function, &case.scene.world).unwrap(),
        };
        case.scene.plan("f", "1", 500);
        case.scene.warm(&["a", "b"]);
        case.scene.want("f", 1);
        case.scene.fetcher("a", PodState::Loaded(claim("f", "1")));
        case.scene.want("f", 0);
        case
    }

    fn set_secret(&self, version: u64, value: &'static str) {
        let metadata =
            json!({"name": "login", "namespace": "ns", "resourceVersion": version.to_string()});
        let secret: PartialObjectMeta<Secret> = from_value(json!({"metadata": metadata})).unwrap();
        self.scene.world.secrets.apply(Change::Applied(secret));
        let content = [("key".to_owned(), Blob(value.into()))].into();
        let source = Source {
            kind: SourceKind::Secret,
            key: Key::new("ns", "login"),
        };
        self.scene
            .world
            .sources
            .store(source, (version, std::sync::Arc::new(content)));
    }

    /// Whether pod `a` is retired after this long under the plan.
    fn retires_after(&mut self, seconds: u64, plan: &Plan) -> bool {
        self.scene
            .world
            .ledger
            .lock()
            .obey(Command::Plan("f-uid".into(), plan.clone()), self.scene.now);
        self.scene.pass(seconds * 1000);
        let (world, now) = (&self.scene.world, self.scene.now);
        let view = world.ledger.lock().function("f-uid", now).unwrap();
        let last_good = Some(&self.last_good);
        let rollout = Rollout {
            function: &self.function,
            view: &view,
            record: None,
            last_good,
            world,
            now,
        };
        let outlook = Outlook::new(
            Executor::Poolmgr,
            plan.clone(),
            view.planned.clone().unwrap_or_default(),
            Verdict::Good,
        );
        let mut step = Step::default();
        revocation::run(&mut step, &rollout, &outlook);
        step.actions
            .contains(&Action::Ledger(Command::Retire("a".into(), None)))
    }
}

#[test]
fn a_pod_with_an_old_secret_is_stopped_a_minute_after_the_new_one_has_failed_to_load() {
    for (value, stops) in [("first", false), ("second", true)] {
        let (mut case, plan) = (Case::new(), Plan::Pool(pool_plan("f", "2", 500)));
        case.set_secret(2, value);
        assert!(!case.retires_after(0, &plan));
        case.scene.fetcher(
            "b",
            PodState::Failed(claim("f", "2"), Problem::new("LoadFailed", "")),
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
    case.set_secret(2, "second");
    assert!(!case.retires_after(100, &Plan::Pool(pool_plan("f", "2", 500))));
}

#[test]
fn a_deleted_secret_stops_its_pods_after_a_minute_and_a_deleted_environment_after_fifteen_seconds()
{
    let (mut case, plan) = (Case::new(), Plan::Blocked("SecretNotFound".into()));
    case.scene
        .world
        .secrets
        .apply(Change::Listed(Default::default()));
    assert_eq!(
        [case.retires_after(59, &plan), case.retires_after(1, &plan)],
        [false, true]
    );

    let (mut case, plan) = (Case::new(), Plan::Blocked("EnvironmentNotFound".into()));
    assert_eq!(
        [case.retires_after(14, &plan), case.retires_after(1, &plan)],
        [false, true]
    );
}

#[test]
fn a_secret_that_is_taken_from_the_function_stops_its_pods_even_if_no_other_pod_can_be_had() {
    let (mut case, plan) = (Case::new(), Plan::Pool(pool_plan("f", "2", 500)));
    case.scene
        .world
        .ledger
        .lock()
        .pod_gone(&"b".into(), case.scene.now);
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
    assert!(resolve::sources(&fallback).is_empty());
}

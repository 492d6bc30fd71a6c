//! Code and Secrets are hashed when they change, and not at every step.

use std::sync::atomic::Ordering;

use serde_json::{from_value, json};

use super::case::{Case, edited, put_secret};
use crate::{
    controllers::function::{
        memo::{CAPACITY, Inputs, MAX_FUNCTIONS},
        resolve,
    },
    protocol::fetcher::{Blob, Code},
    support::kubernetes::Change,
};

const EXECUTORS: [&str; 3] = ["poolmgr", "newdeploy", "hybrid"];

fn times_hashed(case: &Case) -> usize {
    let view = case.view();
    view.hashes.misses.load(Ordering::Relaxed) + view.settled.misses.load(Ordering::Relaxed)
}

#[test]
fn a_pool_revision_is_the_signature_of_its_runtime_code_and_files() {
    let case = Case::under("poolmgr");
    let code = Code::Inline(Blob("one".into()));
    let secret = json!({"path": "ns/login/key", "content": Blob("first".into())});
    let identity = json!(["runtime", code, "", 3, false, [secret], [], false]);
    let expected = case.view().settings.sign(&identity);
    assert_eq!(case.revision(), expected);
    assert_eq!(case.revision(), expected, "from memory");
}

#[test]
fn a_step_hashes_nothing_that_an_earlier_one_has() {
    for executor in EXECUTORS {
        let case = Case::under(executor);
        case.serve();
        case.step();
        assert!(!case.view().config_maps.all().is_empty(), "{executor}");
        let before = times_hashed(&case);
        case.step();
        assert_eq!(times_hashed(&case), before, "{executor}");

        // As after a write of its status.
        let mut function = (*case.function()).clone();
        function.metadata.resource_version = Some("2".into());
        case.view().functions.put(function);
        case.step();
        assert_eq!(times_hashed(&case), before, "{executor}");
    }
}

fn change_secret(case: &Case) {
    put_secret(&case.scene, 2, "second");
}

fn change_package(case: &Case) {
    case.view()
        .packages
        .put(edited(&*case.package(), |package| {
            let two = json!({"type": "literal", "literal": "dHdv"});
            package.spec.deployment = from_value(two).unwrap();
        }));
}

/// The new one is at the same generation as the old.
fn replace_package(case: &Case) {
    let mut package = (*case.package()).clone();
    package.metadata.uid = Some("another".into());
    package.metadata.resource_version = Some("9".into());
    package.spec.deployment = from_value(json!({"type": "literal", "literal": "c2l4"})).unwrap();
    case.view().packages.put(package);
}

fn change_function(case: &Case) {
    case.view()
        .functions
        .put(edited(&*case.function(), |function| {
            function.spec.package.function_name = "other".into();
        }));
}

fn change_environment(case: &Case) {
    case.view()
        .environments
        .put(edited(&*case.environment(), |environment| {
            environment.spec.keeparchive = true;
        }));
}

fn change_runtime(case: &Case) {
    case.view()
        .environments
        .put(edited(&*case.environment(), |environment| {
            environment.spec.runtime.image = "node".into();
        }));
    case.put_pool(2, "another runtime");
}

#[test]
fn each_kind_of_change_gives_the_revision_that_a_new_operator_would() {
    let changes: [fn(&Case); 6] = [
        change_secret,
        change_package,
        replace_package,
        change_function,
        change_environment,
        change_runtime,
    ];
    for executor in EXECUTORS {
        for (index, change) in changes.into_iter().enumerate() {
            let case = Case::under(executor);
            let before = case.revision();
            change(&case);
            assert_ne!(case.revision(), before, "{executor}, change {index}");

            let fresh = Case::under(executor);
            change(&fresh);
            assert_eq!(
                case.revision(),
                fresh.revision(),
                "{executor}, change {index}"
            );
        }
    }
}

#[test]
fn a_change_to_inline_code_gives_another_revision() {
    let case = Case::new(json!({"code": "one"}));
    let before = case.revision();
    let function = edited(&*case.function(), |it| it.spec.code = "two".into());
    case.view().functions.put(function);
    assert_ne!(case.revision(), before);
}

#[test]
fn a_config_map_that_was_found_right_is_still_repaired_after_an_edit() {
    let case = Case::under("poolmgr");
    case.serve();
    case.step();
    let stored = case.view().config_maps.all().remove(0);
    case.put_config_map(edited(&*stored, |map| map.binary_data = None));
    case.step();
    assert_eq!(
        case.view().config_maps.all()[0].binary_data,
        stored.binary_data
    );
}

#[test]
fn a_functions_hashes_are_bounded_and_go_with_it() {
    let case = Case::under("poolmgr");
    for version in 2..50 {
        put_secret(&case.scene, version, "rotated");
        case.revision();
    }
    let view = case.view();
    assert_eq!(view.hashes.held("f-uid"), Some(CAPACITY));

    let function = case.function();
    view.functions
        .feed(Change::Deleted(function.metadata.clone().into()));
    assert_eq!(view.hashes.held("f-uid"), None);
    // A step that was under way leaves nothing behind either.
    put_secret(&case.scene, 50, "rotated");
    assert!(resolve::newest(&function, view).is_ok());
    assert_eq!(view.hashes.held("f-uid"), None);
}

#[test]
fn only_so_many_functions_keep_hashes_and_one_that_lost_them_keeps_its_revision() {
    let case = Case::under("poolmgr");
    let revision = case.revision();
    let view = case.view();
    for index in 0..MAX_FUNCTIONS {
        assert!(view.hashes.held("f-uid").is_some());
        let mut other = (*case.function()).clone();
        other.metadata.name = Some(format!("other{index}"));
        other.metadata.uid = Some(format!("other{index}-uid"));
        view.functions.feed(Change::Applied(other.clone()));
        let inputs = Inputs::new("test", &other, &json!(null));
        view.hashes.put(&other, inputs, String::new());
    }
    assert_eq!(view.hashes.held("f-uid"), None);
    assert_eq!(view.hashes.held("other0-uid"), Some(1));
    assert_eq!(case.revision(), revision);
}

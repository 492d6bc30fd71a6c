//! An Environment or Package that stops fitting its type has not been deleted.

use super::case::Case;
use crate::{
    api::reason::Reason,
    scheduler::{FunctionView, Plan, Stage},
    support::kubernetes::Change,
};

/// The function, once every grace period has passed.
fn much_later(mut case: Case) -> FunctionView {
    case.step();
    case.scene.pass(100_000);
    case.step();
    case.scene
        .ledger()
        .function("f-uid", case.scene.now)
        .unwrap()
}

fn serving() -> Case {
    let case = Case::under("poolmgr");
    case.serve();
    case
}

#[test]
fn an_unreadable_environment_leaves_the_pods_that_a_deleted_one_takes() {
    let case = serving();
    let meta = case.environment().metadata.clone();
    case.view()
        .environments
        .feed(Change::Unreadable(meta.clone().into()));
    let state = much_later(case);
    assert_eq!(state.plan, Plan::Unknown);
    assert_eq!(state.members[0].stage, Stage::Serving);

    let case = serving();
    case.view().environments.feed(Change::Deleted(meta.into()));
    assert_eq!(much_later(case).members[0].stage, Stage::Draining);
}

#[test]
fn the_last_good_release_runs_while_the_package_is_unreadable_but_not_once_it_is_deleted() {
    let case = serving();
    let revision = case.revision();
    let meta = case.package().metadata.clone();
    case.view()
        .packages
        .feed(Change::Unreadable(meta.clone().into()));
    let state = much_later(case);
    assert_eq!(state.planned, Some(revision));
    assert_eq!(state.members[0].stage, Stage::Serving);

    let case = serving();
    case.view().packages.feed(Change::Deleted(meta.into()));
    assert_eq!(
        much_later(case).plan,
        Plan::Blocked(Reason::PackageNotFound)
    );
}

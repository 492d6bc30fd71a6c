//! What wakes a Package.

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};

use super::{
    index::{twins_of, unbuilt_in},
    users,
    view::View,
};
use crate::{
    api::labels,
    engine::{Cache, Delta, Waker, in_namespace, term},
    support::kubernetes::{Key, label},
};

pub fn subscribe(view: &View, wake: &Waker) {
    on_own_objects(view, wake);
    on_build_inputs(view, wake);
    on_other_builds(view, wake);
    on_users(view, wake);
}

/// A layer may be deleted when its last user has gone.
fn on_users(view: &View, wake: &Waker) {
    wake.on(&view.functions, |delta| {
        changed_uses(delta, users::named_by)
    });
    wake.on(&view.config_maps, |delta| {
        changed_uses(delta, users::kept_by)
    });
}

fn changed_uses<K>(delta: &Delta<K>, uses: fn(&K) -> Vec<Key>) -> Vec<Key> {
    let before = delta.old.as_deref().map(uses).unwrap_or_default();
    let after = delta.new.as_deref().map(uses).unwrap_or_default();
    if before == after {
        return Vec::new();
    }
    [before, after].concat()
}

fn on_own_objects(view: &View, wake: &Waker) {
    wake.on_owned(&view.jobs);

    let jobs = view.jobs.clone();
    wake.on(&view.build_pods, move |delta| building_in(delta, &jobs));

    // Its ConfigMaps, and the archives that it names or has built.
    let waker = wake.clone();
    view.supply
        .on_change(move |package| waker.key(package.clone()));
}

fn on_build_inputs(view: &View, wake: &Waker) {
    let packages = view.packages.clone();
    wake.on(&view.environments, move |delta| {
        if delta.gone.is_some() || delta.changes(|it| it.metadata.generation) {
            packages.keys(&term("Environment", &delta.key))
        } else {
            Vec::new()
        }
    });

    let packages = view.packages.clone();
    let waker = wake.clone();
    view.sites
        .on_change(move |namespace| waker.keys(packages.keys(&in_namespace(namespace))));

    let packages = view.packages.clone();
    let waker = wake.clone();
    view.sources
        .on_change(move |secret| waker.keys(packages.keys(&secret.term())));

    // Builds and uploads wait for the store.
    let packages = view.packages.clone();
    let waker = wake.clone();
    view.store
        .on_change(move || waker.keys(packages.all_keys()));
}

/// A build may wait for a twin or for a free slot, or take the result of another.
fn on_other_builds(view: &View, wake: &Waker) {
    let packages = view.packages.clone();
    wake.on(&view.packages, move |delta| {
        let mut twins = Vec::new();
        if delta.changes(|it| &it.spec) || delta.changes(|it| &it.metadata.annotations) {
            for package in delta.both().filter(|it| it.spec.source.is_set()) {
                twins.extend(packages.keys(&twins_of(package)));
            }
        }
        twins
    });

    let packages = view.packages.clone();
    wake.on(&view.jobs, move |delta| {
        if delta.changes(|job| label(&job.metadata, labels::BUILD)) {
            packages.keys(&unbuilt_in(&delta.key.namespace))
        } else {
            Vec::new()
        }
    });

    let packages = view.packages.clone();
    let waker = wake.clone();
    view.outcomes
        .on_change(move |package| waker.keys(packages.keys(&unbuilt_in(&package.namespace))));

    let packages = view.packages.clone();
    let outcomes = view.outcomes.clone();
    let waker = wake.clone();
    view.archives.on_change(move |archive| {
        if !outcomes.packages_with(archive).is_empty() {
            waker.keys(packages.keys(&unbuilt_in(&archive.holder)));
        }
    });
}

/// The Packages whose Job owns this pod.
fn building_in(pod: &Delta<Pod>, jobs: &Cache<Job>) -> Vec<Key> {
    let mut packages = Vec::new();
    for job in pod.owners("Job").iter().filter_map(|job| jobs.get(job)) {
        for owner in job.metadata.owner_references.iter().flatten() {
            packages.push(pod.key.sibling(&owner.name));
        }
    }
    packages
}

//! What wakes a Function, and what of that wakes a version too.

use super::view::View;
use crate::{
    api::{Environment, HTTPTrigger, Platform, TimeTrigger, environment::EnvironmentPhase},
    engine::{Cache, Delta, Waker, in_namespace, term},
    queries::{durable, scheduling},
    scheduler::Topic,
    support::kubernetes::{Key, Watched},
};

pub fn subscribe(view: &View, wake: &Waker) {
    scheduling::wake_on(&view.scheduler, Topic::Function, wake);
    wake.on(&view.records, |delta| [delta.key.clone()]);
    wake.on(&view.routes, called_functions);
    wake.on(&view.timers, timed_functions);
    wake.on(&view.workflows, |delta| {
        let edited = delta.both().filter(|_| delta.changes(durable::targets));
        Vec::from_iter(edited.flat_map(durable::targets))
    });
    let waker = wake.clone();
    view.lineage
        .on_change(move |function| waker.key(function.clone()));
    on_dependencies(view, &view.functions, wake);
}

/// What `functions` own, and what they name. They are indexed by the latter, and by namespace.
pub fn on_dependencies<K: Watched>(view: &View, functions: &Cache<K>, wake: &Waker) {
    wake.on_owned(&view.deployments);
    wake.on_owned(&view.services);
    wake.on_owned(&view.autoscalers);
    wake.on_owned(&view.config_maps);
    wake.on_owned(&view.network_policies);

    let all = functions.clone();
    wake.on(&view.platforms, move |delta| {
        if platform_matters(delta) {
            all.all_keys()
        } else {
            Vec::new()
        }
    });

    let wake_referrers = referrers_waker(functions, wake);
    view.environments.on_change(move |delta| {
        if environment_matters(delta) {
            wake_referrers(&term("Environment", &delta.key));
        }
    });

    let wake_referrers = referrers_waker(functions, wake);
    view.pools
        .on_change(move |environment| wake_referrers(&term("Environment", environment)));

    let wake_referrers = referrers_waker(functions, wake);
    view.package_supply
        .on_change(move |package| wake_referrers(&term("Package", package)));

    let wake_referrers = referrers_waker(functions, wake);
    view.sites
        .on_change(move |namespace| wake_referrers(&in_namespace(namespace)));

    let wake_referrers = referrers_waker(functions, wake);
    view.sources
        .on_change(move |source| wake_referrers(&source.term()));
}

/// Wakes the functions that have an index term.
fn referrers_waker<K: Watched>(
    functions: &Cache<K>,
    wake: &Waker,
) -> impl Fn(&str) + Send + Sync + use<K> {
    let functions = functions.clone();
    let wake = wake.clone();
    move |term| wake.keys(functions.keys(term))
}

fn called_functions(delta: &Delta<HTTPTrigger>) -> Vec<Key> {
    let mut functions = Vec::new();
    for route in delta.both() {
        functions.extend(
            route
                .live_weights()
                .keys()
                .map(|name| delta.key.sibling(name)),
        );
    }
    functions
}

fn timed_functions(delta: &Delta<TimeTrigger>) -> Vec<Key> {
    let names = delta.both().map(|timer| &timer.spec.functionref.name);
    names.map(|name| delta.key.sibling(name)).collect()
}

fn platform_matters(delta: &Delta<Platform>) -> bool {
    let settings = |platform: Option<&Platform>| {
        let spec = platform.map(|platform| &platform.spec);
        spec.map(|spec| (spec.route_via_service, spec.insecure_registries.clone()))
            .unwrap_or_default()
    };
    settings(delta.old.as_deref()) != settings(delta.new.as_deref())
}

/// The count of warm pods changes with every cold start, and is nothing to a function.
fn environment_matters(delta: &Delta<Environment>) -> bool {
    let is_invalid = |it: &Environment| {
        it.status
            .as_ref()
            .is_some_and(|status| status.phase == Some(EnvironmentPhase::Invalid))
    };
    delta.new.is_none()
        || delta.gone.is_some()
        || delta.changes(|it| it.metadata.generation)
        || delta.changes(|it| it.status.as_ref().map(|status| &status.conditions))
        || delta.changes(|it| it.status.as_ref().map(|status| &status.default_limits))
        || delta.changes(is_invalid)
}

//! What wakes the platform's one key, that of the operator's Deployment.

use super::{aliases, view::View};
use crate::{
    engine::{Cache, Waker},
    support::kubernetes::{Key, Watched},
    workload::OPERATOR,
};

pub fn subscribe(view: &View, wake: &Waker) {
    let operator = view.key(OPERATOR);
    on_any(&view.platforms, wake, &operator);
    on_any(&view.deployments, wake, &operator);
    on_any(&view.services, wake, &operator);
    on_any(&view.config_maps, wake, &operator);
    on_any(&view.claims, wake, &operator);
    on_any(&view.budgets, wake, &operator);
    on_any(&view.network_policies, wake, &operator);
    on_any(&view.router_pods, wake, &operator);
    on_any(&view.aliases, wake, &operator);

    let key = operator.clone();
    wake.on(&view.endpoint_slices, move |delta| {
        delta.both().any(aliases::is_slice).then(|| key.clone())
    });

    let key = operator.clone();
    wake.on(&view.namespaces, move |delta| {
        (delta.key.name == key.namespace).then(|| key.clone())
    });

    let waker = wake.clone();
    let key = operator.clone();
    let step = move || waker.key(key.clone());
    view.store.on_change(step.clone());
    view.durable.on_change(step.clone());
    view.demand.on_change(step);

    let waker = wake.clone();
    let key = operator.clone();
    view.sites.on_zone_change(move |_| waker.key(key.clone()));

    let waker = wake.clone();
    view.settings
        .ca_changes
        .subscribe(move |()| waker.key(operator.clone()));
}

fn on_any<K: Watched>(cache: &Cache<K>, wake: &Waker, operator: &Key) {
    let operator = operator.clone();
    wake.on(cache, move |_| [operator.clone()]);
}

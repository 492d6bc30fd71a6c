//! What wakes a route. The controller's background loops also do, when they learn something.

use std::collections::BTreeSet;

use super::{
    exposure_spec::is_exposed,
    neighbours,
    router_service::SERVICE,
    view::{AUTHORIZER, USES_JWKS, View},
};
use crate::{
    api::HTTPTrigger,
    engine::{Cache, Delta, Waker, term},
    queries::scheduling,
    scheduler::Topic,
    support::kubernetes::{Key, Watched},
};

pub fn subscribe(view: &View, wake: &Waker) {
    scheduling::wake_on(&view.scheduler, Topic::Route, wake);
    on_references(view, wake);
    on_exposure(view, wake);

    let routes = view.routes.clone();
    wake.on(&view.routes, move |delta| {
        affected_neighbours(delta, &routes)
    });

    let routes = view.routes.clone();
    wake.on(&view.platforms, move |delta| {
        let old = delta
            .old
            .as_ref()
            .and_then(|it| it.spec.reserved_hosts.as_ref());
        let new = delta
            .new
            .as_ref()
            .and_then(|it| it.spec.reserved_hosts.as_ref());
        if old == new {
            routes.keys(USES_JWKS)
        } else {
            routes.all_keys()
        }
    });
}

/// Its functions, its Secret and its canaries.
fn on_references(view: &View, wake: &Waker) {
    let wake_term = term_waker(view, wake);
    view.readiness.on_change(move |function| {
        wake_term(&term("Function", function));
        wake_term(&term(AUTHORIZER, function));
    });

    let wake_term = term_waker(view, wake);
    view.sources
        .on_change(move |source| wake_term(&source.term()));

    let wake = wake.clone();
    view.canaries
        .on_change(move |route| wake.key(route.clone()));
}

/// Its Ingress or HTTPRoute, and what goes into its namespace's Service of the routers.
fn on_exposure(view: &View, wake: &Waker) {
    wake.on_owned(&view.ingresses);
    wake.on_owned(&view.gateway.http_routes);
    on_router_service(&view.services, view, wake);
    on_router_service(&view.endpoint_slices, view, wake);

    let owners = view.service_owners.clone();
    wake.on(&view.router_pods, move |_| owners.all_exposed());

    let owners = view.service_owners.clone();
    let waker = wake.clone();
    view.sites
        .on_zone_change(move |_| waker.keys(owners.all_exposed()));

    let owners = view.service_owners.clone();
    let services = view.services.clone();
    wake.on(&view.routes, move |delta| {
        let has_changed = delta.changes(|route| {
            let meta = &route.metadata;
            (is_exposed(route), &meta.uid, &meta.deletion_timestamp)
        });
        if !has_changed || !delta.both().any(is_exposed) {
            return Vec::new();
        }
        if let Some(first) = owners.first(&delta.key.namespace) {
            return vec![first];
        }
        // No route needs it now, and those that it names as its owners delete it.
        let service = services.get(&delta.key.sibling(SERVICE));
        let references = service.and_then(|it| it.metadata.owner_references.clone());
        let names = references.into_iter().flatten().map(|owner| owner.name);
        names.map(|name| delta.key.sibling(&name)).collect()
    });
}

fn on_router_service<K: Watched>(cache: &Cache<K>, view: &View, wake: &Waker) {
    wake.on_owned(cache);
    let owners = view.service_owners.clone();
    wake.on(cache, move |delta| {
        if delta.key.name != SERVICE {
            return None;
        }
        owners.first(&delta.key.namespace)
    });
}

fn affected_neighbours(delta: &Delta<HTTPTrigger>, routes: &Cache<HTTPTrigger>) -> BTreeSet<Key> {
    if !delta.changes(|route| (&route.spec, route.since(), route.claims())) {
        return BTreeSet::new();
    }
    delta
        .both()
        .flat_map(|route| neighbours::affected_by(route, routes))
        .collect()
}

/// Wakes the routes that have an index term.
fn term_waker(view: &View, wake: &Waker) -> impl Fn(&str) + use<> {
    let routes = view.routes.clone();
    let wake = wake.clone();
    move |term| wake.keys(routes.keys(term))
}

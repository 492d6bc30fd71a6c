//! What wakes a canary. Counts of calls do not: one that is under way looks at them on a timer.

use super::view::View;
use crate::{
    engine::{Waker, term},
    support::kubernetes::Key,
};

pub fn subscribe(view: &View, wake: &Waker) {
    let wake_canaries = route_waker(view, wake);
    view.routes
        .on_change(move |delta| wake_canaries(&delta.key));

    // The canaries of one route take turns.
    view.canaries.on_change(route_waker(view, wake));

    let configs = view.configs.clone();
    let wake = wake.clone();
    view.readiness
        .on_change(move |function| wake.keys(configs.keys(&term("Function", function))));
}

/// Wakes the canaries of a route.
fn route_waker(view: &View, wake: &Waker) -> impl Fn(&Key) + use<> {
    let canaries = view.canaries.clone();
    let wake = wake.clone();
    move |route| {
        for canary in canaries.of_route(route) {
            wake.key(Key::of(&canary.metadata));
        }
    }
}

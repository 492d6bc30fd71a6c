//! What wakes a canary. Counts of calls, functions and aliases do not: one that has yet to end looks
//! at them every second.

use super::view::View;
use crate::{engine::Waker, support::kubernetes::Key};

pub fn subscribe(view: &View, wake: &Waker) {
    let wake_canaries = route_waker(view, wake);
    view.routes
        .on_change(move |delta| wake_canaries(&delta.key));

    // The canaries of one route take turns.
    view.canaries.on_change(route_waker(view, wake));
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

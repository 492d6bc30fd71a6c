//! What wakes an alias.

use super::view::View;
use crate::engine::{Waker, in_namespace, term};

pub fn subscribe(view: &View, wake: &Waker) {
    view.publication.subscribe(wake);

    let aliases = view.aliases.clone();
    let waker = wake.clone();
    view.versions
        .on_any_change(move |function| waker.keys(aliases.keys(&term("Function", function))));

    // A canary names a route, and reaches the alias through that.
    let aliases = view.aliases.clone();
    let waker = wake.clone();
    view.canaries
        .on_change(move |route| waker.keys(aliases.keys(&in_namespace(&route.namespace))));
}

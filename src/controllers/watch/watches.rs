//! What wakes a watch, besides its own run.

use super::view::View;
use crate::engine::{Waker, term};

pub fn subscribe(view: &View, wake: &Waker) {
    let triggers = view.triggers.clone();
    let wake = wake.clone();
    view.readiness
        .on_change(move |function| wake.keys(triggers.keys(&term("Function", function))));
}

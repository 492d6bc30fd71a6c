//! What wakes a timer, besides its own run.

use super::view::View;
use crate::engine::{Waker, term};

pub fn subscribe(view: &View, wake: &Waker) {
    let timers = view.timers.clone();
    let wake = wake.clone();
    view.readiness
        .on_change(move |function| wake.keys(timers.keys(&term("Function", function))));
}

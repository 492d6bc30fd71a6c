//! What wakes a release. Counts of calls do not: a canary looks at them every second.

use super::view::View;
use crate::engine::{Waker, term};

pub fn subscribe(view: &View, wake: &Waker) {
    view.publication.subscribe(wake);

    let releases = view.releases.clone();
    let wake = wake.clone();
    view.versions
        .on_any_change(move |function| wake.keys(releases.keys(&term("Function", function))));
}

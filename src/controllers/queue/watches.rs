//! What wakes a queue, besides its consumer's reports.

use super::view::{View, consumer_of_pod, consumer_term, joined_consumer};
use crate::engine::{Waker, in_namespace, term};

pub fn subscribe(view: &View, wake: &Waker) {
    wake.on_owned(&view.deployments);
    wake.on_owned(&view.config_maps);

    let wake_term = term_waker(view, wake);
    view.deployments
        .on_change(move |delta| wake_term(&consumer_term(&delta.key)));
    let wake_term = term_waker(view, wake);
    view.config_maps
        .on_change(move |delta| wake_term(&consumer_term(&delta.key)));

    // Another may now be the first of its consumer's triggers, or the last owner of one that has none.
    let wake_term = term_waker(view, wake);
    view.queues.on_change(move |delta| {
        if delta.changes(|it| (joined_consumer(it), &it.metadata.uid)) {
            wake_term(&in_namespace(&delta.key.namespace));
        }
    });

    let wake_term = term_waker(view, wake);
    view.readiness
        .on_change(move |function| wake_term(&term("Function", function)));

    let wake_term = term_waker(view, wake);
    view.sources
        .on_change(move |source| wake_term(&source.term()));

    let wake_term = term_waker(view, wake);
    view.consumer_pods.on_change(move |delta| {
        for pod in delta.both() {
            wake_term(&consumer_term(&consumer_of_pod(pod)));
        }
    });

    let wake_term = term_waker(view, wake);
    view.sites
        .on_change(move |namespace| wake_term(&in_namespace(namespace)));

    let queues = view.queues.clone();
    let wake = wake.clone();
    view.settings
        .ca_changes
        .subscribe(move |()| wake.keys(queues.all_keys()));
}

/// Wakes the queues that have an index term.
fn term_waker(view: &View, wake: &Waker) -> impl Fn(&str) + use<> {
    let queues = view.queues.clone();
    let wake = wake.clone();
    move |term| wake.keys(queues.keys(term))
}

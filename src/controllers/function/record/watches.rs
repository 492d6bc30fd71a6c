//! What wakes a record.

use super::view::View;
use crate::{
    api::target::record_name, engine::Waker, queries::scheduling, scheduler::Topic,
    support::kubernetes::Key,
};

pub fn subscribe(view: &View, wake: &Waker) {
    scheduling::wake_on(&view.scheduler, Topic::Record, wake);
    // A record has the name of its Function.
    wake.on(&view.services, |delta| delta.owners("Function"));
    wake.on(&view.services, |delta| {
        let versions = delta.owners("FunctionVersion").into_iter();
        versions.map(|version| version.sibling(&record_name(&version.name)))
    });

    let records = view.records.clone();
    let wake = wake.clone();
    view.sites.on_zone_change(move |former| {
        for record in records.each() {
            let mut endpoints = record.status.iter().flat_map(|it| &it.endpoints);
            if endpoints.any(|it| it.zone.as_deref() == former) {
                wake.key(Key::of(&record.metadata));
            }
        }
    });
}

//! What wakes a version, besides a change of its uses.

use super::snapshot::as_function;
use crate::{
    api::{FunctionVersion, TimeTrigger, target::version_of_record, version::retained},
    controllers::function::{references, view::View, watches::on_dependencies},
    engine::{Delta, Waker, by_namespace, term},
    queries::sources::Source,
    scheduler::{Event, Topic},
    support::kubernetes::Key,
};

pub fn subscribe(view: &View, wake: &Waker) {
    let versions = view.versions.clone().indexed(terms).indexed(by_namespace);
    view.sources.used_by(&versions, sources);
    on_dependencies(view, &versions, wake);

    wake.on(&view.records, |delta| of_record(&delta.key));
    let waker = wake.clone();
    view.scheduler.events().subscribe(move |event| match event {
        Event::Wake(Topic::Function, key) => waker.keys(of_record(key)),
        Event::WakeSoon(Topic::Function, key) if let Some(key) = of_record(key) => waker.soon(key),
        _ => {}
    });

    let of_function = move |function: &Key| versions.keys(&term("Function", function));
    let siblings = of_function.clone();
    wake.on(&view.versions, move |delta| match delta.both().next() {
        Some(version) if delta.changes(|it| &it.metadata.uid) => siblings(&version.function()),
        _ => Vec::new(),
    });
    let timed = of_function.clone();
    wake.on(&view.timers, move |delta: &Delta<TimeTrigger>| {
        let names = delta.both().map(|timer| &timer.spec.functionref.name);
        Vec::from_iter(names.flat_map(|name| timed(&delta.key.sibling(name))))
    });
    wake.on(&view.functions, move |delta| {
        let mut woken = Vec::from_iter(of_record(&delta.key));
        let has_changed = delta.gone.is_some()
            || delta.changes(|it| (&it.metadata.labels, &it.metadata.annotations, retained(it)));
        if has_changed {
            woken.extend(of_function(&delta.key));
        }
        woken
    });
}

fn of_record(record: &Key) -> Option<Key> {
    Some(record.sibling(version_of_record(&record.name)?))
}

/// Once it has its content, Packages are nothing to it.
fn terms(version: &FunctionVersion) -> Vec<String> {
    let mut terms = references::terms(&as_function(version, None));
    if version.pinned().is_some() {
        terms.retain(|term| !term.starts_with("Package/"));
    }
    terms
}

fn sources(version: &FunctionVersion) -> Vec<Source> {
    let mut sources = references::sources(&as_function(version, None));
    let archives = version.pinned().into_iter().flat_map(|it| it.archives());
    for image in archives.filter_map(|archive| archive.oci.as_ref()) {
        let secrets = image.image_pull_secrets.iter().flatten();
        sources.extend(secrets.filter_map(|it| Source::secret(&version.metadata, &it.name)));
    }
    sources
}

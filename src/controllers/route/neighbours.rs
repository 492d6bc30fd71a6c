//! Finds the routes that may match the same calls as one route, without looking at all of them.
//!
//! Two paths can overlap only if the leading literal segments of one begin with those of the other.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::{
        HTTPTrigger,
        http_trigger::{Claim, host_name},
    },
    engine::Cache,
    support::kubernetes::Key,
};

/// Paths that agree in this many segments count as neighbours.
const MAX_DEPTH: usize = 8;

/// The host with no port, then that with each further literal segment.
fn folders(Claim { host, path, .. }: &Claim) -> Vec<String> {
    let segments = path
        .split('/')
        .skip(1)
        .take_while(|segment| !segment.is_empty() && !segment.contains('{'));
    let mut folder = host_name(host).to_owned();
    let mut folders = vec![folder.clone()];
    for segment in segments.take(MAX_DEPTH) {
        folder = format!("{folder}/{segment}");
        folders.push(folder.clone());
    }
    folders
}

fn at(folder: &str) -> String {
    format!("route at {folder}")
}

fn within(folder: &str) -> String {
    format!("route within {folder}")
}

fn places(trigger: &HTTPTrigger) -> impl Iterator<Item = Claim> {
    trigger.granted().into_iter().chain([trigger.wanted()])
}

pub fn terms(trigger: &HTTPTrigger) -> Vec<String> {
    let mut terms = BTreeSet::new();
    for place in places(trigger) {
        let folders = folders(&place);
        terms.extend(folders.last().map(|folder| at(folder)));
        terms.extend(folders.iter().map(|folder| within(folder)));
    }
    terms.into_iter().collect()
}

fn near(places: impl Iterator<Item = Claim>, triggers: &Cache<HTTPTrigger>) -> BTreeSet<Key> {
    let mut keys = BTreeSet::new();
    for place in places {
        let folders = folders(&place);
        for folder in &folders {
            keys.extend(triggers.keys(&at(folder)));
        }
        if let Some(deepest) = folders.last() {
            keys.extend(triggers.keys(&within(deepest)));
        }
    }
    keys
}

/// The routes whose admission a change to this one's claims may bear on.
pub fn affected_by(trigger: &HTTPTrigger, triggers: &Cache<HTTPTrigger>) -> BTreeSet<Key> {
    near(places(trigger), triggers)
}

/// The other routes near what this one's spec asks for, on its host or on any.
pub fn of(trigger: &HTTPTrigger, triggers: &Cache<HTTPTrigger>) -> Vec<Arc<HTTPTrigger>> {
    let on_any_host = Claim {
        host: String::new(),
        ..trigger.wanted()
    };
    let mut keys = near([trigger.wanted(), on_any_host].into_iter(), triggers);
    keys.remove(&Key::of(&trigger.metadata));
    keys.iter()
        .filter_map(|key| triggers.get(key))
        .filter(|other| other.checks().is_none())
        .collect()
}

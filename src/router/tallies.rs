//! The calls that have yet to be reported for functions' recent figures.

use std::{collections::HashMap, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;

use super::failure::Failure;
use crate::{
    protocol::history::{Counted, Exception},
    support::kubernetes::Key,
};

/// Only a router that has long had no operator comes near it.
const MAX_FUNCTIONS: usize = 100_000;

pub struct Ending<'a> {
    pub status: StatusCode,
    pub failure: Option<&'a Failure>,
    pub took: Duration,
    pub request_id: &'a str,
}

/// A function has an entry for each of its versions that was called.
#[derive(Default)]
pub struct Tallies(Mutex<HashMap<Key, Vec<Counted>>>);

impl Tallies {
    pub fn count(&self, function: &Key, version: &str, ending: &Ending) {
        // A caller that was turned away says nothing of the function.
        if ending
            .failure
            .is_some_and(|it| it.source() == "caller" && *it != Failure::CallerLeft)
        {
            return;
        }
        let mut all = self.0.lock();
        if let Some(versions) = all.get_mut(function) {
            count_in(versions, function, version, ending);
        } else if all.len() < MAX_FUNCTIONS {
            count_in(
                all.entry(function.clone()).or_default(),
                function,
                version,
                ending,
            );
        }
    }

    pub fn take(&self) -> Vec<Counted> {
        let all = std::mem::take(&mut *self.0.lock());
        all.into_values().flatten().collect()
    }
}

fn count_in(versions: &mut Vec<Counted>, function: &Key, version: &str, ending: &Ending) {
    let at = versions
        .iter()
        .position(|it| it.version == version)
        .unwrap_or(versions.len());
    if at == versions.len() {
        versions.push(Counted {
            namespace: function.namespace.clone(),
            function: function.name.clone(),
            version: version.to_owned(),
            ..Counted::default()
        });
    }
    let counted = &mut versions[at];
    let had_no_room = ending.failure.is_some_and(|it| it.source() == "capacity");
    counted
        .tally
        .count(ending.took, ending.status.is_server_error() || had_no_room);
    if let Some(timeout @ Failure::Timeout(..)) = ending.failure {
        counted.timeouts.get_or_insert_default().add(Exception {
            type_: "Timeout".into(),
            message: timeout.to_string(),
            request_id: ending.request_id.to_owned(),
            count: 1,
            ..Exception::default()
        });
    }
}

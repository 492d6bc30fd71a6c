//! When each Package's spec was last seen to change.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    api::Package,
    engine::Cache,
    support::{clock::Clock, kubernetes::Key},
};

#[derive(Default)]
pub struct PackageEdits(Arc<Mutex<HashMap<Key, Timestamp>>>);

impl PackageEdits {
    pub fn new(packages: &Cache<Package>, clock: Clock) -> Self {
        let edits = Self::default();
        let times = edits.0.clone();
        packages.on_change(move |delta| match (&delta.old, &delta.new) {
            (Some(old), Some(new)) if old.spec != new.spec => {
                times.lock().insert(delta.key.clone(), clock.now());
            }
            (_, None) => {
                times.lock().remove(&delta.key);
            }
            _ => {}
        });
        edits
    }

    pub fn last(&self, package: &Key) -> Option<Timestamp> {
        self.0.lock().get(package).copied()
    }
}

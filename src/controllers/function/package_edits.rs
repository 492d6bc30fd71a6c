//! When each Package's spec, and each Function's stamp of its Package, was last seen to change.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    api::{Function, Package},
    engine::Cache,
    support::{
        clock::Clock,
        kubernetes::{Key, Watched},
    },
};

type Times = Arc<Mutex<HashMap<Key, Timestamp>>>;

pub struct PackageEdits {
    edits: Times,
    stamps: Times,
}

fn changes<K: Watched>(cache: &Cache<K>, clock: Clock, differ: fn(&K, &K) -> bool) -> Times {
    let times = Times::default();
    let noted = times.clone();
    cache.on_change(move |delta| match (&delta.old, &delta.new) {
        (Some(old), Some(new)) if differ(old, new) => {
            noted.lock().insert(delta.key.clone(), clock.now());
        }
        (_, None) => {
            noted.lock().remove(&delta.key);
        }
        _ => {}
    });
    times
}

impl PackageEdits {
    pub fn new(packages: &Cache<Package>, functions: &Cache<Function>, clock: Clock) -> Self {
        Self {
            edits: changes(packages, clock.clone(), |old, new| old.spec != new.spec),
            stamps: changes(functions, clock, |old, new| {
                old.spec.package.packageref != new.spec.package.packageref
            }),
        }
    }

    /// The Package's last edit, unless the function has been stamped since.
    pub fn unstamped(&self, package: &Key, function: &Key) -> Option<Timestamp> {
        let edited = self.edits.lock().get(package).copied()?;
        let stamped = self.stamps.lock().get(function).copied();
        stamped.is_none_or(|it| it < edited).then_some(edited)
    }
}

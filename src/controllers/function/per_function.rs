//! State in memory that goes when its function or version does.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    api::{Function, FunctionVersion},
    engine::Cache,
    support::kubernetes::{Key, Watched},
};

pub struct PerFunction<T> {
    functions: Cache<Function>,
    versions: Cache<FunctionVersion>,
    by_uid: Arc<Mutex<HashMap<String, T>>>,
}

impl<T: Default + Send + 'static> PerFunction<T> {
    pub fn new(functions: &Cache<Function>, versions: &Cache<FunctionVersion>) -> Self {
        let own = Self {
            functions: functions.clone(),
            versions: versions.clone(),
            by_uid: Arc::default(),
        };
        own.forget_with(functions);
        own.forget_with(versions);
        own
    }

    fn forget_with<K: Watched>(&self, cache: &Cache<K>) {
        let entries = self.by_uid.clone();
        cache.on_change(move |delta| {
            if let Some(gone) = &delta.gone {
                entries.lock().remove(gone);
            }
        });
    }

    /// `None` if nothing is kept for the function.
    pub fn visit<R>(&self, uid: &str, visit: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.by_uid.lock().get_mut(uid).map(visit)
    }

    pub fn forget(&self, uid: &str) {
        self.by_uid.lock().remove(uid);
    }

    /// Does nothing if the function has gone since its step began, as nothing would remove the
    /// entry.
    pub fn update(&self, key: &Key, uid: &str, update: impl FnOnce(&mut T)) {
        let mut entries = self.by_uid.lock();
        if self.functions.uid_of(key).as_deref() == Some(uid) || self.versions.any(uid) {
            update(entries.entry(uid.to_owned()).or_default());
        }
    }
}

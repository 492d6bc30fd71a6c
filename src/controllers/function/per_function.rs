//! State in memory that goes when its function does.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{api::Function, engine::Cache, support::kubernetes::Key};

pub struct PerFunction<T> {
    functions: Cache<Function>,
    by_uid: Arc<Mutex<HashMap<String, T>>>,
}

impl<T: Default + Send + 'static> PerFunction<T> {
    pub fn new(functions: &Cache<Function>) -> Self {
        let by_uid = Arc::new(Mutex::new(HashMap::new()));
        let entries = Arc::clone(&by_uid);
        functions.on_change(move |delta| {
            if let Some(gone) = &delta.gone {
                entries.lock().remove(gone);
            }
        });
        Self {
            functions: functions.clone(),
            by_uid,
        }
    }

    /// `None` if nothing is kept for the function.
    pub fn visit<R>(&self, uid: &str, visit: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.by_uid.lock().get_mut(uid).map(visit)
    }

    /// Does nothing if the function has gone since its step began, as nothing would remove the
    /// entry.
    pub fn update(&self, key: &Key, uid: &str, update: impl FnOnce(&mut T)) {
        let mut entries = self.by_uid.lock();
        if self.functions.uid_of(key).as_deref() == Some(uid) {
            update(entries.entry(uid.to_owned()).or_default());
        }
    }
}

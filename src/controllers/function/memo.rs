//! Keeps what is costly to work out from a function's code and Secrets, for as long as they stay
//! the same. A function steps at every cold start, and may have megabytes of both.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Weak},
};

use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;

use super::per_function::PerFunction;
use crate::{
    api::{Function, FunctionVersion},
    engine::Cache,
    protocol::fetcher::Blob,
    queries::sources::{Content, Source},
    support::{
        kubernetes::{Key, uid},
        sha256,
    },
};

/// The most entries for one function. A step needs up to 14: a hybrid function's two revisions for
/// each of two releases, three hashes of Secrets, a signature, five inline layers and its versions.
pub const CAPACITY: usize = 18;
/// The most functions that have entries. One that has lost its own works them out at its next step.
pub const MAX_FUNCTIONS: usize = 1024;

/// Names an object's spec as it is now.
pub fn spec_version(meta: &ObjectMeta) -> String {
    format!(
        "{}/generation/{}",
        uid(meta),
        meta.generation.unwrap_or_default()
    )
}

/// Names all of an object as it is now.
pub fn object_version(meta: &ObjectMeta) -> String {
    format!(
        "{}/version/{}",
        uid(meta),
        meta.resource_version.as_deref().unwrap_or_default()
    )
}

/// One resource version of a Secret or ConfigMap, known by the content that was read of it. The
/// watch's resource version would not do, since the watch and a read can each be ahead of the
/// other. It does not keep the content alive.
struct Read(Source, Weak<BTreeMap<String, Blob>>);

impl PartialEq for Read {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.ptr_eq(&other.1)
    }
}

/// Identifies all that a value follows from, and holds no code and no Secret's content.
#[derive(PartialEq)]
pub struct Inputs {
    purpose: &'static str,
    generation: Option<i64>,
    /// Their hash, as they can run to kilobytes.
    details: Box<str>,
    reads: Vec<Read>,
}

impl Inputs {
    /// `details` has whatever the function's generation does not settle.
    pub fn new(purpose: &'static str, function: &Function, details: &Value) -> Self {
        Self {
            purpose,
            generation: function.metadata.generation,
            details: sha256(details.to_string().as_bytes()).into(),
            reads: Vec::new(),
        }
    }

    pub fn reading(mut self, contents: &BTreeMap<Source, Content>) -> Self {
        for (source, content) in contents {
            self.reads
                .push(Read(source.clone(), Arc::downgrade(content)));
        }
        self
    }
}

pub struct Memo<V> {
    /// The most recently used is last.
    entries: PerFunction<VecDeque<(Inputs, V)>>,
    /// The UIDs of functions, in the order in which they got their first entry.
    arrivals: Mutex<VecDeque<String>>,
    #[cfg(test)]
    pub misses: std::sync::atomic::AtomicUsize,
}

impl<V: Clone + Send + 'static> Memo<V> {
    pub fn new(functions: &Cache<Function>, versions: &Cache<FunctionVersion>) -> Self {
        Self {
            entries: PerFunction::new(functions, versions),
            arrivals: Mutex::default(),
            #[cfg(test)]
            misses: Default::default(),
        }
    }

    pub fn get_or(&self, function: &Function, inputs: Inputs, compute: impl FnOnce() -> V) -> V {
        if let Some(value) = self.get(function, &inputs) {
            return value;
        }
        let value = compute();
        self.put(function, inputs, value.clone());
        value
    }

    pub fn get(&self, function: &Function, inputs: &Inputs) -> Option<V> {
        let found = self.entries.visit(uid(&function.metadata), |entries| {
            let index = entries.iter().position(|(known, _)| known == inputs)?;
            let (inputs, value) = entries.remove(index)?;
            entries.push_back((inputs, value.clone()));
            Some(value)
        });
        let found = found.flatten();
        #[cfg(test)]
        if found.is_none() {
            self.misses
                .fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
        found
    }

    pub fn put(&self, function: &Function, inputs: Inputs, value: V) {
        let meta = &function.metadata;
        let mut is_first = false;
        self.entries.update(&Key::of(meta), uid(meta), |entries| {
            is_first = entries.is_empty();
            entries.retain(|(known, _)| known.generation == inputs.generation);
            if entries.len() == CAPACITY {
                entries.pop_front();
            }
            entries.reserve_exact(1);
            entries.push_back((inputs, value));
        });
        if is_first {
            self.make_room_for(uid(meta));
        }
    }

    fn make_room_for(&self, function: &str) {
        let mut arrivals = self.arrivals.lock();
        arrivals.push_back(function.to_owned());
        if arrivals.len() > MAX_FUNCTIONS
            && let Some(oldest) = arrivals.pop_front()
        {
            self.entries.forget(&oldest);
        }
    }

    #[cfg(test)]
    pub fn held(&self, uid: &str) -> Option<usize> {
        self.entries.visit(uid, |entries| entries.len())
    }
}

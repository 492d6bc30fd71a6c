//! One Environment's pool, and the functions that wait for its pods.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use jiff::Timestamp;

use super::{forecast::Forecast, pace::Pace};
use crate::{protocol::Uid, support::kubernetes::Key};

#[derive(Default)]
pub(super) struct EnvironmentEntry {
    pub key: Key,
    /// Pods that are still in a pool ReplicaSet, claimed or not.
    pub pods: BTreeSet<Uid>,
    pub waiting: Turns,
    pub last_short: Option<Timestamp>,
    /// A change to any pool pod clears it.
    pub idle: Option<Idle>,
    /// When a pod last left a pool.
    pub last_left: Option<Timestamp>,
    /// Pool ReplicaSets whose pods may not be claimed, and since when.
    pub paused: BTreeMap<String, Timestamp>,
    pub forecast: Forecast,
    /// Claims that the forecast has counted, and that have no pod yet.
    pub owed: u32,
    pub pace: Pace,
    /// Whether its runtime refuses calls without their function's token, by the last pod that said.
    pub checks_callers: Option<bool>,
    /// The pool ReplicaSets whose pods have said that they can be primed.
    pub priming_pools: BTreeSet<String>,
}

/// A pool's ReplicaSet that was seen to lack pods, with none on its way.
#[derive(Clone)]
pub struct Idle {
    pub resource_version: String,
    pub since: Timestamp,
}

impl EnvironmentEntry {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }
}

/// Functions that wait for a generic pod, each at most once. They take turns, so that one's burst
/// does not starve another.
#[derive(Default)]
pub(super) struct Turns {
    order: VecDeque<Uid>,
    present: HashSet<Uid>,
}

impl Turns {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Uid> {
        self.order.iter()
    }

    /// A function that already waits keeps its place.
    pub fn join(&mut self, function: Uid) {
        if self.present.insert(function.clone()) {
            self.order.push_back(function);
        }
    }

    pub fn take_first(&mut self) -> Option<Uid> {
        let function = self.order.pop_front()?;
        self.present.remove(&function);
        Some(function)
    }

    /// Returns functions to the front, in the order in which they were taken.
    pub fn put_back(&mut self, functions: Vec<Uid>) {
        for function in functions.into_iter().rev() {
            if self.present.insert(function.clone()) {
                self.order.push_front(function);
            }
        }
    }
}

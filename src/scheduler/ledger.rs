//! The ledger's state. The files beside this one each add one part of its behaviour.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    effect::Effect, environment::EnvironmentEntry, function::FunctionEntry, member::Member,
    plan::Plan, roster::Roster, stack::Stacks,
};
use crate::{
    protocol::{Uid, router::function_id, sibling::Holder},
    support::kubernetes::Key,
};

/// Its maps are hashed, for the cold path's sake. Sort what you take from one before its order can
/// reach an effect, or a seeded simulation will not repeat.
#[derive(Default)]
pub struct Ledger {
    pub(super) active_since: Option<Timestamp>,
    pub(super) pods: HashMap<Uid, Member>,
    /// By the UID of a Function, or of a version: each has pods, demand and a plan of its own.
    /// They are boxed, since half of the map can be empty.
    pub(super) functions: HashMap<Uid, Box<FunctionEntry>>,
    pub(super) environments: HashMap<Uid, EnvironmentEntry>,
    /// By Environment.
    pub(super) stacks: HashMap<Uid, Stacks>,
    pub(super) routers: Roster,
    pub(super) runtime_news: u64,
    pub(super) effects: Vec<Effect>,
}

impl Ledger {
    pub fn active_since(now: Timestamp) -> Self {
        Self {
            active_since: Some(now),
            ..Self::default()
        }
    }

    pub fn is_active(&self) -> bool {
        self.active_since.is_some()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn add_function(&mut self, uid: &str, key: Key, now: Timestamp) {
        self.functions
            .entry(uid.into())
            .or_insert_with(|| Box::new(FunctionEntry::new(key, now)));
    }

    pub fn remove_function(&mut self, uid: &str, now: Timestamp) {
        if let Some(function) = self.functions.get_mut(uid) {
            function.plan = Plan::Unknown;
        }
        self.follow_layers(&uid.into(), now);
        let Some(function) = self.functions.remove(uid) else {
            return;
        };
        for pod in &function.members {
            self.settle(pod, now);
        }
    }

    pub fn add_environment(&mut self, uid: &str, key: Key) {
        self.environments
            .entry(uid.into())
            .or_insert_with(|| EnvironmentEntry::new(key));
    }

    pub fn remove_environment(&mut self, uid: &str) {
        self.environments.remove(uid);
        self.stacks.remove(uid);
    }

    pub fn has_pod(&self, uid: &Uid) -> bool {
        self.pods.contains_key(uid)
    }

    /// The record that the pod belongs to, and its revision. They are known before its labels say so.
    pub fn owner_of(&self, pod: &str) -> Option<(Key, String)> {
        let pod = self.pods.get(pod)?;
        Some((self.function_of(pod)?.key.clone(), pod.revision.clone()))
    }

    /// The pod as a caller of other functions, once its fetcher has said that it has one.
    pub fn holder(&self, uid: &Uid) -> Option<Holder> {
        let pod = self.pods.get(uid)?;
        let claim = pod.report.as_ref()?.state.claim()?;
        let function = self.function_of(pod)?;
        (claim.function == pod.function).then(|| Holder {
            function: function_id(&function.key.namespace, &pod.function),
            pod: uid.clone(),
            revision: pod.revision.as_str().into(),
        })
    }

    /// Labels and fetchers are in a tenant's hands, so a pod belongs only to a function of its own
    /// namespace.
    pub(super) fn function_of(&self, pod: &Member) -> Option<&FunctionEntry> {
        self.functions
            .get(&pod.function)
            .map(Box::as_ref)
            .filter(|function| function.key.namespace == pod.facts.key.namespace)
    }

    pub(super) fn members<'a>(
        &'a self,
        function: &'a FunctionEntry,
    ) -> impl Iterator<Item = &'a Member> {
        function.members.iter().filter_map(|pod| self.pods.get(pod))
    }

    /// The UID of the function that a router means, if it is in the namespace that the router says.
    pub(super) fn named(&self, id: &str) -> Option<Uid> {
        let (namespace, uid) = id.split_once('/')?;
        let (uid, function) = self.functions.get_key_value(uid)?;
        (function.key.namespace == namespace).then(|| uid.clone())
    }
}

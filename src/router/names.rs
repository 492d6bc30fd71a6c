//! Where aliases, versions and releases lead. A name that is not here leads to its own record.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::split::Split;
use crate::{
    api::{
        FunctionAlias, FunctionRelease, FunctionServiceRecord,
        function_extras::Sticky,
        function_reference::Weights,
        release::ReleaseRouting,
        target::{SEPARATOR, qualified, record_name},
    },
    protocol::{Uid, router::Sample},
    support::kubernetes::{Key, uid},
};

/// The records that share the calls to one name.
#[derive(Debug)]
pub struct Binding {
    pub split: Split,
    pub sticky: Option<Sticky>,
}

struct Release {
    routing: Arc<ReleaseRouting>,
    /// By the name of a function.
    bindings: HashMap<String, Arc<Binding>>,
}

/// What the objects of one kind bind: each its one name.
#[derive(Default)]
struct Bound {
    by_target: HashMap<Key, Arc<Binding>>,
    targets: HashMap<Key, Key>,
}

impl Bound {
    fn set(&mut self, object: &Key, bound: Option<(Key, Binding)>) {
        if let Some(old) = self.targets.remove(object) {
            self.by_target.remove(&old);
        }
        if let Some((target, binding)) = bound {
            self.targets.insert(object.clone(), target.clone());
            self.by_target.insert(target, Arc::new(binding));
        }
    }
}

#[derive(Default)]
pub struct Names {
    versions: Bound,
    aliases: Bound,
    releases: HashMap<Key, Release>,
    /// By a function: the releases that have it, or have had.
    releases_with: HashMap<Key, BTreeSet<Key>>,
    /// Those that have a canary under way.
    sampled_aliases: BTreeSet<Key>,
    sampled_releases: BTreeSet<Key>,
}

impl Names {
    pub fn binding(&self, target: &Key) -> Option<&Arc<Binding>> {
        // A version wins over an alias of its name.
        let mut named = [&self.versions, &self.aliases].into_iter();
        if target.name.contains(SEPARATOR) {
            return named.find_map(|bound| bound.by_target.get(target));
        }
        self.having(target)
            .find_map(|release| release.bindings.get(&target.name))
    }

    fn having(&self, function: &Key) -> impl Iterator<Item = &Release> {
        let keys = self.releases_with.get(function).into_iter().flatten();
        keys.filter_map(|key| self.releases.get(key))
    }

    pub fn releases_with(&self, function: &Key) -> Vec<Arc<ReleaseRouting>> {
        self.having(function).map(|it| it.routing.clone()).collect()
    }

    pub fn set_record(&mut self, key: &Key, record: Option<&FunctionServiceRecord>) {
        let bound = record.filter(|it| it.is_of_version()).map(|record| {
            let spec = &record.spec;
            let binding = Binding {
                split: Split::all_to(key.clone()),
                sticky: None,
            };
            (
                key.sibling(&qualified(&spec.function_name, &spec.version)),
                binding,
            )
        });
        self.versions.set(key, bound);
    }

    pub fn set_alias(&mut self, key: &Key, alias: Option<&FunctionAlias>) {
        let bound = alias.and_then(|alias| of_alias(key, alias));
        self.sampled_aliases.remove(key);
        if bound.as_ref().is_some_and(|(_, it)| it.split.is_sampled()) {
            self.sampled_aliases.insert(key.clone());
        }
        self.aliases.set(key, bound);
    }

    pub fn set_release(&mut self, key: &Key, release: Option<&FunctionRelease>) {
        self.sampled_releases.remove(key);
        if let Some(old) = self.releases.remove(key) {
            for function in functions(key, &old.routing) {
                if let Some(releases) = self.releases_with.get_mut(&function) {
                    releases.remove(key);
                    if releases.is_empty() {
                        self.releases_with.remove(&function);
                    }
                }
            }
        }
        let Some((release, status)) = release.and_then(|it| Some((it, it.status.as_ref()?))) else {
            return;
        };
        let routing = Arc::new(status.routing.clone());
        let mut bindings = HashMap::new();
        for (function, weights) in routing.weights() {
            let sampled = sampled(uid(&release.metadata), &routing.step);
            if let Some(split) = Split::new(&key.namespace, &weights, sampled) {
                bindings.insert(
                    function.to_owned(),
                    Arc::new(Binding {
                        split,
                        sticky: None,
                    }),
                );
            }
        }
        if bindings.values().any(|it| it.split.is_sampled()) {
            self.sampled_releases.insert(key.clone());
        }
        for function in functions(key, &routing) {
            self.releases_with
                .entry(function)
                .or_default()
                .insert(key.clone());
        }
        self.releases
            .insert(key.clone(), Release { routing, bindings });
    }

    /// The calls that canaries have counted since this was last asked.
    pub fn take_samples(&self) -> Vec<Sample> {
        let releases = self
            .sampled_releases
            .iter()
            .filter_map(|key| self.releases.get(key));
        let of_alias = |key| self.aliases.by_target.get(self.aliases.targets.get(key)?);
        let of_aliases = self.sampled_aliases.iter().filter_map(of_alias);
        let bindings = of_aliases.chain(releases.flat_map(|it| it.bindings.values()));
        bindings.flat_map(|it| it.split.take_samples()).collect()
    }
}

fn functions(release: &Key, routing: &ReleaseRouting) -> BTreeSet<Key> {
    let names = routing.all().flat_map(|members| members.keys());
    names.map(|name| release.sibling(name)).collect()
}

fn sampled(uid: &str, step: &str) -> Option<(Uid, String)> {
    (!step.is_empty()).then(|| (uid.into(), step.to_owned()))
}

fn of_alias(key: &Key, alias: &FunctionAlias) -> Option<(Key, Binding)> {
    let routing = &alias.status.as_ref()?.routing;
    let versions = routing.weights.iter();
    let records: Weights = versions
        .map(|(name, weight)| (record_name(name), *weight))
        .collect();
    let binding = Binding {
        split: Split::new(
            &key.namespace,
            &records,
            sampled(uid(&alias.metadata), &routing.step),
        )?,
        sticky: routing.sticky.clone(),
    };
    Some((
        key.sibling(&qualified(&routing.function_name, &key.name)),
        binding,
    ))
}

//! A function's versions, and the aliases and releases that lead to them.

use std::sync::Arc;

use serde_json::json;

use super::watched;
use crate::{
    api::{
        Function, FunctionAlias, FunctionRelease, FunctionServiceRecord, FunctionVersion,
        common::{Problem, READY, condition},
        reason::Reason,
        record::EndpointState,
        target::version_of_record,
        version::{labels_under, version_of_pod},
    },
    engine::{Cache, Caches, Step, Target, Verdict, Write, term},
    support::kubernetes::{Key, Watched, label},
};

#[derive(Clone)]
pub struct Versions {
    functions: Cache<Function>,
    versions: Cache<FunctionVersion>,
    aliases: Cache<FunctionAlias>,
    releases: Cache<FunctionRelease>,
    records: Cache<FunctionServiceRecord>,
}

impl Versions {
    pub fn new(caches: &Caches) -> Self {
        Self {
            functions: watched::functions(caches),
            versions: watched::versions(caches),
            aliases: watched::aliases(caches),
            releases: watched::releases(caches),
            records: watched::records(caches),
        }
    }

    /// Oldest first.
    pub fn of(&self, function: &Key) -> Vec<Arc<FunctionVersion>> {
        let mut versions = self.versions.find(&term("Function", function));
        versions.retain(|version| self.is_current(version));
        versions.sort_by_cached_key(|version| version.rank());
        versions
    }

    /// False for what is left of an earlier Function of the same name.
    fn is_current(&self, version: &FunctionVersion) -> bool {
        let uid = self.functions.uid_of(&version.function());
        uid.is_none_or(|uid| version.is_of(&uid))
    }

    pub fn find(&self, function: &Key, name: &str) -> Result<Arc<FunctionVersion>, Problem> {
        match self.versions.get(&function.sibling(name)) {
            Some(version) if version.function() == *function && self.is_current(&version) => {
                Ok(version)
            }
            _ => {
                let message = format!("Function {:?} has no version {name:?}", function.name);
                Err(Problem::new(Reason::VersionNotFound, message))
            }
        }
    }

    pub fn aliases_of(&self, function: &Key) -> Vec<Arc<FunctionAlias>> {
        self.aliases.find(&term("Function", function))
    }

    pub fn alias(&self, function: &Key, name: &str) -> Option<Arc<FunctionAlias>> {
        let alias = self.aliases.get(&function.sibling(name))?;
        (alias.function() == *function).then_some(alias)
    }

    /// The target that a name stands for, where it may be a Function's, an alias's or a version's.
    pub fn target_named(&self, key: &Key) -> String {
        if self.functions.uid_of(key).is_some() {
            return key.name.clone();
        }
        if let Some(version) = self.versions.get(key) {
            return version.target().name;
        }
        let alias = self.aliases.get(key);
        alias.map_or(key.name.clone(), |alias| alias.target().name)
    }

    /// The version to which a release sends the calls to the function's plain name.
    pub fn pin(&self, function: &Key) -> Option<String> {
        let releases = self.releases.find(&term("Function", function));
        releases
            .iter()
            .find_map(|it| it.pin(&function.name).cloned())
    }

    /// Every target that leads to the version.
    pub fn targets_of(&self, version: &FunctionVersion) -> Vec<Key> {
        let function = version.function();
        let mut targets = vec![version.target()];
        for alias in self.aliases_of(&function) {
            let mut statuses = alias.status.iter();
            if statuses.any(|it| it.routing.weights.contains_key(version.name())) {
                targets.push(alias.target());
            }
        }
        if self.pin(&function).as_deref() == Some(version.name()) {
            targets.push(function);
        }
        targets
    }

    /// For a pod of this record and revision: the UID of its Function, and the version that it runs,
    /// if any.
    pub fn running(&self, record: &Key, revision: &str) -> Option<(String, String)> {
        if let Some(uid) = self.functions.uid_of(record) {
            let function = self.functions.get(record);
            let status = function.as_ref().and_then(|it| it.status.as_ref());
            let current = status.map_or("", |status| &status.version);
            let versions = self.of(record);
            let version = version_of_pod(revision, current, versions.iter().map(Arc::as_ref));
            return Some((uid, version.to_owned()));
        }
        let name = version_of_record(&record.name)?;
        let version = self.versions.get(&record.sibling(name))?;
        Some((self.functions.uid_of(&version.function())?, name.to_owned()))
    }

    /// Whether a pod has loaded the version, and the routers can send it calls.
    pub fn has_loaded(&self, version: &FunctionVersion) -> Verdict {
        let ready = readiness(version);
        if ready != Verdict::Good {
            return ready;
        }
        let record = self.records.get(&version.record());
        let statuses = record.iter().flat_map(|record| &record.status);
        let mut pods = statuses.flat_map(|status| &status.endpoints);
        if pods.any(|it| it.state == EndpointState::Serving && it.revision == version.revision()) {
            Verdict::Good
        } else {
            loading(version)
        }
    }

    /// Tells of each function whose versions, aliases or releases have changed.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        let tell = listener.clone();
        self.versions.on_change(move |delta| {
            for version in delta.both() {
                tell(&version.function());
            }
        });
        let tell = listener.clone();
        self.aliases.on_change(move |delta| {
            for alias in delta.both() {
                tell(&alias.function());
            }
        });
        self.releases.on_change(move |delta| {
            for function in delta.both().flat_map(FunctionRelease::functions) {
                listener(&function);
            }
        });
    }

    /// Tells of every target of a function, when that or anything that leads to it has changed.
    pub fn on_target_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        let tell = listener.clone();
        let own = self.clone();
        let tell_all = move |function: &Key| {
            tell(function);
            for version in own.versions.find(&term("Function", function)) {
                tell(&version.target());
            }
            for alias in own.aliases_of(function) {
                tell(&alias.target());
            }
        };
        self.on_change(tell_all.clone());
        self.functions.on_change(move |delta| tell_all(&delta.key));

        // One that has gone is no longer among its function's.
        let tell = listener.clone();
        self.aliases.on_change(move |delta| {
            if let Some(old) = &delta.old {
                tell(&old.target());
            }
        });
        self.versions.on_change(move |delta| {
            if let Some(old) = &delta.old {
                listener(&old.target());
            }
        });
    }

    /// As [`Self::on_change`], and also when a function or the pods of one of its versions change.
    pub fn on_any_change(&self, listener: impl Fn(&Key) + Send + Sync + Clone + 'static) {
        self.on_change(listener.clone());
        let tell = listener.clone();
        self.functions.on_change(move |delta| tell(&delta.key));
        self.records.on_change(move |delta| {
            for record in delta.both().filter(|it| it.is_of_version()) {
                listener(&record.function());
            }
        });
    }
}

fn loading(version: &FunctionVersion) -> Verdict {
    let message = format!("waiting for a pod to load version {:?}", version.name());
    Verdict::pending(Reason::Loading, message)
}

/// The version's Ready condition, as an alias or a release gives it.
pub fn readiness(version: &FunctionVersion) -> Verdict {
    let status = version.status.as_ref();
    match status.and_then(|status| condition(&status.running.conditions, READY)) {
        Some(ready) if ready.status == "True" => Verdict::Good,
        Some(ready) if !Reason::of(ready).is_transient() => {
            let name = version.name();
            let message = format!("version {name:?}: {}: {}", ready.reason, ready.message);
            Verdict::Bad(Problem::new(Reason::VersionFailed, message))
        }
        _ => loading(version),
    }
}

/// A failure says more than a wait.
pub fn worst(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    let rank = |verdict: &Verdict| match verdict {
        Verdict::Bad(_) => 0,
        Verdict::Pending(_) => 1,
        Verdict::Good => 2,
    };
    verdicts
        .into_iter()
        .min_by_key(rank)
        .unwrap_or(Verdict::Good)
}

/// Gives a version or an alias the labels by which Fission's CLI finds it. It goes after the status,
/// whose version it would outdate.
pub fn label_under<E>(step: &mut Step<E>, object: &impl Watched, function: &Function) {
    let labels = labels_under(function);
    if labels
        .iter()
        .any(|(name, value)| label(object.meta(), name) != value)
    {
        let patch = json!({"metadata": {"labels": labels}});
        step.optionally(|step| step.write(Write::Patch(Target::of(object), patch)));
    }
}

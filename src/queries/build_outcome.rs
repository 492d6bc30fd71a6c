//! The result of a build. Fission's CLI overwrites a Package's status and the spec is the user's,
//! so it is kept in a ConfigMap that the Package owns.

use std::{cmp::Reverse, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;

use super::{shared::Shared, watched};
use crate::{
    api::{Package, archive::ArchiveId, labels},
    engine::{Cache, owned_by, term},
    protocol::build::Report,
    support::kubernetes::{Key, Watched, annotation, label},
};

/// Format 1: this key holds a [`Report`].
pub const REPORT: &str = "report";
/// An annotation: the highest is the build that functions run.
pub const SEQUENCE: &str = "fissile.io/sequence";

/// Finds the objects of one build, in a cache that is indexed [`by_build`].
pub fn of_build(namespace: &str, build: &str) -> String {
    term("build", &Key::new(namespace, build))
}

pub fn by_build<K: Watched>(object: &K) -> Vec<String> {
    match label(object.meta(), labels::BUILD) {
        "" => Vec::new(),
        build => vec![of_build(&Key::of(object.meta()).namespace, build)],
    }
}

/// Whether a report names no other namespace's archive. Tenants can write both a build's last words
/// and a ConfigMap.
pub fn stays_in(namespace: &str, report: &Report) -> bool {
    match &report.result {
        Ok(archive) => archive.holder == namespace,
        Err(_) => true,
    }
}

fn report_in(object: &ConfigMap) -> Option<Report> {
    let report = Report::parse(object.data.as_ref()?.get(REPORT)?)?;
    stays_in(&Key::of(&object.metadata).namespace, &report).then_some(report)
}

fn by_archive(object: &ConfigMap) -> Vec<String> {
    match report_in(object).map(|report| report.result) {
        Some(Ok(archive)) => vec![archive.into()],
        _ => Vec::new(),
    }
}

pub struct Outcome {
    pub object: Arc<ConfigMap>,
    pub report: Report,
}

impl Outcome {
    pub fn read(object: Arc<ConfigMap>) -> Option<Self> {
        let report = report_in(&object)?;
        let is_kept = object.metadata.deletion_timestamp.is_none();
        is_kept.then_some(Self { object, report })
    }

    pub fn build(&self) -> &str {
        label(&self.object.metadata, labels::BUILD)
    }

    pub fn sequence(&self) -> u32 {
        annotation(&self.object.metadata, SEQUENCE)
            .parse()
            .unwrap_or_default()
    }

    /// `None` if the build failed.
    pub fn archive(&self) -> Option<&ArchiveId> {
        self.report.result.as_ref().ok()
    }
}

#[derive(Clone)]
pub struct Outcomes {
    config_maps: Cache<ConfigMap>,
}

impl Outcomes {
    pub fn new(shared: &Shared) -> Self {
        let config_maps = watched::config_maps(&shared.caches);
        Self {
            config_maps: config_maps.indexed(by_build).indexed(by_archive),
        }
    }

    /// The most recently used first.
    pub fn of(&self, package: &Package) -> Vec<Outcome> {
        let mut all = self.find(&owned_by(&package.metadata));
        all.sort_by_key(|outcome| Reverse(outcome.sequence()));
        all
    }

    /// Those of any Package in the namespace.
    pub fn of_build(&self, namespace: &str, build: &str) -> Vec<Outcome> {
        self.find(&of_build(namespace, build))
    }

    /// The Packages that have this archive as the result of a build.
    pub fn packages_with(&self, archive: &ArchiveId) -> Vec<Key> {
        let mut packages = Vec::new();
        for object in self.config_maps.find(&archive.to_string()) {
            let key = Key::of(&object.metadata);
            for owner in object.metadata.owner_references.iter().flatten() {
                packages.push(key.sibling(&owner.name));
            }
        }
        packages
    }

    /// Tells of each Package whose outcomes may have changed.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        self.config_maps.on_change(move |delta| {
            for package in delta.owners("Package") {
                listener(&package);
            }
        });
    }

    fn find(&self, term: &str) -> Vec<Outcome> {
        let objects = self.config_maps.find(term);
        objects.into_iter().filter_map(Outcome::read).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn format_1_of_an_outcome_opens() {
        let digest = "a".repeat(64);
        let report = format!("{{\"Ok\":\"{digest}.ns\"}}\nthe log");
        let stored = json!({"metadata": {"namespace": "ns"}, "data": {"report": report}});
        let outcome = Outcome::read(serde_json::from_value(stored).unwrap()).unwrap();
        let expected = Report {
            result: Ok(ArchiveId::new(&digest, "ns").unwrap()),
            log: "the log".into(),
        };
        assert_eq!(outcome.report, expected);
    }
}

//! One function with its versions.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{content, history::returning_to};
use crate::{
    api::{
        Environment, Function, FunctionVersion,
        function::{FunctionPhase, FunctionSpec},
        function_extras::Versioning,
        labels,
        pinned::Pinned,
        version::{Content, DEFAULT_RETAIN, HISTORY, history, retained},
    },
    cli::{
        cluster::Cluster,
        exit::{Code, bad_input, explain},
        object::typed,
    },
    support::kubernetes::{Key, annotation, uid},
};

/// An annotation on a Function: the versions that a rollback has left, with commas between them.
pub const ROLLED_BACK: &str = "fissile.io/rolled-back";
/// Others may publish at the same time, and take the next name.
const PUBLISH_TRIES: usize = 8;

pub struct Lineage {
    pub function: Function,
    /// Oldest first.
    pub versions: Vec<FunctionVersion>,
    /// Those of an earlier Function, whose names are still taken.
    others: Vec<FunctionVersion>,
}

impl Lineage {
    pub async fn of(cluster: &Cluster, function: &Value) -> anyhow::Result<Self> {
        let function: Function = typed(function)?;
        let name = labels::label_value(&Key::of(&function.metadata).name);
        let selector = format!("{}={name}", labels::OF_FUNCTION_NAME);
        let mut all: Vec<FunctionVersion> = cluster.list_as(&selector).await?;
        all.sort_by_cached_key(FunctionVersion::rank);
        let is_own = |version: &FunctionVersion| {
            version.function() == Key::of(&function.metadata)
                && version.is_of(uid(&function.metadata))
        };
        let (versions, others) = all.into_iter().partition(is_own);
        Ok(Self {
            function,
            versions,
            others,
        })
    }

    pub fn name(&self) -> &str {
        self.function.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&FunctionVersion> {
        self.versions.iter().find(|version| version.name() == name)
    }

    /// By its name, or as `v3` or `3`.
    pub fn find(&self, given: &str) -> anyhow::Result<&FunctionVersion> {
        let number = given.trim_start_matches('v').parse().ok();
        let numbered = || self.versions.iter().rfind(|it| Some(it.number()) == number);
        self.get(given).or_else(numbered).ok_or_else(|| {
            let name = self.name();
            bad_input(format!(
                "function/{name} has no version {given:?}; `fissile versions {name}` lists those \
                 that it has"
            ))
        })
    }

    fn in_status(&self) -> &str {
        self.function.status.as_ref().map_or("", |it| &it.version)
    }

    /// The version that the Function is known by, or its newest, if that is equal to this.
    pub fn equal_to(&self, spec: &FunctionSpec, content: &Pinned) -> Option<&FunctionVersion> {
        let deployed = history(&self.function.metadata).pop().unwrap_or_default();
        // One that has failed may wait minutes for its next try, where a new one is tried at once.
        let newest = self.versions.last().filter(|version| {
            let status = version.status.as_ref();
            status.is_none_or(|it| it.running.phase != Some(FunctionPhase::Failed))
        });
        let candidates = [self.get(deployed), self.get(self.in_status()), newest];
        candidates
            .into_iter()
            .flatten()
            .find(|it| it.equals(spec, content))
    }

    /// The version that equals the Function now. Its status may be a moment behind.
    pub async fn current(&self, cluster: &Cluster) -> anyhow::Result<Option<&FunctionVersion>> {
        match content::of(cluster, &self.function.spec, None).await {
            Ok(content) => Ok(self.equal_to(&self.function.spec, &content.pinned)),
            Err(error) if explain(&error).0 == Code::Failed => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// What a rollback from `current` goes to.
    pub fn before(&self, current: Option<&FunctionVersion>) -> Option<&FunctionVersion> {
        let deployed = history(&self.function.metadata).into_iter();
        let deployed = Vec::from_iter(deployed.filter_map(|name| self.get(name)));
        let rolled_back = self.rolled_back();
        let stands = |it: &&FunctionVersion| {
            deployed.contains(it)
                || (it.is_released(&self.function) && !rolled_back.contains(&it.name()))
        };
        let mut served = self.versions.iter().rev().filter(stands);
        let versioning = self.function.spec.versioning.as_ref();
        let is_automatic = versioning.is_some_and(Versioning::is_automatic);
        let Some(current) = current else {
            let last = deployed.last().copied().filter(|_| !is_automatic);
            return last.or_else(|| served.next());
        };
        match deployed.iter().rposition(|it| *it == current) {
            Some(index @ 1..) => Some(deployed[index - 1]),
            None if !is_automatic && !deployed.is_empty() => deployed.last().copied(),
            _ => served.find(|it| it.rank() < current.rank()),
        }
    }

    fn rolled_back(&self) -> Vec<&str> {
        let names = annotation(&self.function.metadata, ROLLED_BACK);
        names.split_terminator(',').collect()
    }

    /// The value of [`ROLLED_BACK`] after a rollback to this version.
    pub fn rolled_back_by(&self, version: &FunctionVersion) -> String {
        let earlier = self.rolled_back();
        let left = self.versions.iter().filter(|it| {
            *it != version && (it.rank() > version.rank() || earlier.contains(&it.name()))
        });
        Vec::from_iter(left.map(FunctionVersion::name)).join(",")
    }

    /// Whether a deploy has put this version in force, and no rollback has taken it back. A Function
    /// that has lost its history has no objection.
    pub fn stands(&self, version: &str) -> bool {
        let deployed = history(&self.function.metadata);
        deployed.is_empty() || deployed.contains(&version)
    }

    /// The value of [`HISTORY`] once this version has taken over.
    pub fn history_with(&self, version: &str) -> String {
        let standing = returning_to(history(&self.function.metadata), version);
        let kept = retained(&self.function).unwrap_or(DEFAULT_RETAIN as usize);
        standing[standing.len().saturating_sub(kept)..].join(",")
    }

    /// Notes on the Function that it runs this version.
    pub async fn note(&mut self, cluster: &Cluster, version: &str) -> anyhow::Result<()> {
        let history = self.history_with(version);
        if annotation(&self.function.metadata, HISTORY) != history {
            let patch = json!({"metadata": {"annotations": {HISTORY: history}}});
            self.function = typed(&cluster.patch(&json!(self.function), patch).await?)?;
        }
        Ok(())
    }

    /// Makes the next version, and returns its name.
    pub async fn publish(
        &mut self,
        cluster: &Cluster,
        spec: &FunctionSpec,
        content: &Content,
        annotations: &Map<String, Value>,
    ) -> anyhow::Result<String> {
        let key = Key::of(&self.function.metadata).sibling(&spec.environment.name);
        let environment: Option<Environment> = typed(&cluster.get("Environment", &key).await?)?;
        let function = Function {
            spec: spec.clone(),
            ..self.function.clone()
        };
        for _ in 0..PUBLISH_TRIES {
            let earlier = self.versions.iter().chain(&self.others);
            let now = Timestamp::now();
            let version = FunctionVersion::publish(
                &function,
                content.clone(),
                environment.as_ref(),
                earlier,
                now,
            );
            let name = version.name().to_owned();
            let mut manifest = json!(version);
            manifest["metadata"]["annotations"] = annotations.clone().into();
            if let Some(stored) = cluster.create(&manifest).await? {
                self.versions.push(typed(&stored)?);
                return Ok(name);
            }
            let taken: FunctionVersion =
                typed(&cluster.refresh(&manifest).await?).unwrap_or(version);
            if taken.spec.function_uid == uid(&function.metadata)
                && taken.equals(spec, &content.pinned)
            {
                self.versions.push(taken);
                return Ok(name);
            }
            self.others
                .push(FunctionVersion::new(&name, Default::default()));
        }
        anyhow::bail!(
            "every name that was tried for a version of {} is taken",
            self.name()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::version::CANDIDATE, support::testing::object};

    /// It has versions 1 to 5, of which 4 was only a preview.
    fn before(history: &str, versioning: Value, current: Option<&str>) -> Option<String> {
        let mut function: Function = object("f", json!({"versioning": versioning}));
        function.metadata.annotations = Some([(HISTORY.into(), history.into())].into());
        let version = |number| object(&format!("f-v{number}"), json!({}));
        let mut versions: Vec<FunctionVersion> = (1..=5).map(version).collect();
        versions[3].metadata.annotations = Some([(CANDIDATE.into(), "true".into())].into());
        let others = Vec::new();
        let lineage = Lineage {
            function,
            versions,
            others,
        };
        let earlier = lineage.before(current.and_then(|name| lineage.get(name)));
        earlier.map(|version| version.name().to_owned())
    }

    #[test]
    fn a_version_that_was_rolled_back_is_passed_over_after_an_edit() {
        let version = |number| object(&format!("f-v{number}"), json!({}));
        let mut lineage = Lineage {
            function: object("f", json!({"versioning": {"mode": "auto"}})),
            versions: vec![version(1), version(2)],
            others: Vec::new(),
        };
        let left = lineage.rolled_back_by(&lineage.versions[0]);
        lineage.function.metadata.annotations = Some([(ROLLED_BACK.into(), left)].into());
        lineage.versions.push(version(3));
        assert_eq!(lineage.before(lineage.get("f-v3")), lineage.get("f-v1"));
    }

    #[test]
    fn a_rollback_goes_to_what_last_served() {
        let auto = json!({"mode": "auto"});
        for (history, versioning, current, expected) in [
            ("f-v1,f-v3,f-v5", Value::Null, Some("f-v5"), Some("f-v3")),
            ("f-v1,f-v3", Value::Null, Some("f-v3"), Some("f-v1")),
            ("f-v1", Value::Null, Some("f-v1"), None),
            // After a deploy that failed, or an edit with kubectl.
            ("f-v1,f-v3", Value::Null, None, Some("f-v3")),
            ("f-v1,gone,f-v3", Value::Null, Some("f-v3"), Some("f-v1")),
            ("", auto.clone(), Some("f-v5"), Some("f-v3")),
            ("f-v3", auto.clone(), Some("f-v3"), Some("f-v2")),
            ("", auto, None, Some("f-v5")),
        ] {
            let found = before(history, versioning, current);
            assert_eq!(found.as_deref(), expected, "{history} at {current:?}");
        }
    }
}

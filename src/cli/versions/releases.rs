//! The FunctionRelease by which `deploy` and `rollback` move several functions at once.
//!
//! The release first takes the calls to the new versions. Each Function's spec is then brought up to
//! its version, and the release gives the calls back. At any point between, one release serves.

use serde_json::{Value, json};

use crate::{
    api::{
        FunctionRelease, labels,
        release::{FunctionReleaseSpec, Members, ReleaseRouting},
        steps::Steps,
    },
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::bad_input,
        object::typed,
        output::note,
        wait::{overtaken, wait},
    },
    support::kubernetes::{Key, label},
};

/// A label, with `true`: the CLI keeps this release, and the Functions' specs follow it.
pub const DEPLOYED: &str = "fissile.io/deployed";
/// Leaves room for a hash.
const MAX_NAME: usize = 50;

pub struct Release {
    /// With no UID until it has been written.
    pub object: FunctionRelease,
}

/// The namespace's releases.
pub struct Releases(pub Vec<FunctionRelease>);

impl Releases {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        Ok(Self(cluster.list_as("").await?))
    }

    /// The one that has most of these functions. One that has their calls comes first.
    pub fn having(&self, functions: &[&str]) -> Option<Release> {
        let score = |release: &FunctionRelease| {
            let members = functions.iter();
            let members = members.filter(|it| release.spec.versions.contains_key(**it));
            let pins = functions
                .iter()
                .any(|it| release.spec.pins(it) || release.pin(it).is_some());
            (pins, members.count())
        };
        let candidates = self.0.iter().filter(|it| {
            let (pins, members) = score(it);
            !it.spec.is_preview() && (pins || (members > 0 && is_deployed(it)))
        });
        let object = candidates.max_by_key(|it| score(it))?.clone();
        Some(Release { object })
    }

    /// One that has yet to be written, with a name like this that is free.
    pub fn new_named(&self, wanted: &str, functions: &[&str]) -> Release {
        let mut name = labels::dns_label(wanted, MAX_NAME);
        if self
            .0
            .iter()
            .any(|it| it.metadata.name.as_ref() == Some(&name))
        {
            name = format!(
                "{name}-{}",
                &labels::short_hash(functions.join(",").as_bytes())[..8]
            );
        }
        let mut object = FunctionRelease::new(&name, Default::default());
        object.metadata.labels = Some([(DEPLOYED.into(), "true".into())].into());
        Release { object }
    }
}

fn is_deployed(release: &FunctionRelease) -> bool {
    label(&release.metadata, DEPLOYED) == "true"
}

impl Release {
    pub fn name(&self) -> String {
        Key::of(&self.object.metadata).name
    }

    /// False for one that someone has written, say in Git.
    pub fn is_deployed(&self) -> bool {
        is_deployed(&self.object)
    }

    pub fn require_deployed(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.is_deployed(),
            bad_input(format!(
                "functionrelease/{} decides which versions serve here, so a deploy would change no \
                 answer; edit that release, or delete it",
                self.name()
            ))
        );
        Ok(())
    }

    pub fn in_force(&self) -> ReleaseRouting {
        let status = self.object.status.as_ref();
        status.map(|it| it.routing.clone()).unwrap_or_default()
    }

    /// Whether every function's own spec serves, and is to.
    pub fn is_at_rest(&self) -> bool {
        let spec = &self.object.spec;
        self.in_force().pinned.is_empty() && spec.versions.keys().all(|it| !spec.pins(it))
    }

    /// Has the calls of the `pinned` functions go to these versions, and returns once they do. If
    /// that fails, the release before stays.
    pub async fn switch(
        &mut self,
        cluster: &Cluster,
        versions: Members,
        pinned: &[String],
        canary: Option<Steps>,
        deadline: &Deadline,
    ) -> anyhow::Result<()> {
        let spec = FunctionReleaseSpec {
            canary,
            ..spec_of(versions, pinned)
        };
        let written = self.write(cluster, spec).await?;
        let waited = wait(cluster, &written, None, deadline).await;
        let live = cluster.refresh(&written).await?;
        if live["spec"] != written["spec"] {
            return Err(overtaken(&written));
        }
        self.object = typed(&live)?;
        if waited.is_err() {
            // It would go on trying, and might take over when nobody expects it.
            self.give_up(cluster).await?;
        }
        waited.map(drop)
    }

    /// Asks for what is in force, and so ends a canary or a load.
    pub async fn give_up(&mut self, cluster: &Cluster) -> anyhow::Result<Value> {
        let in_force = self.in_force();
        self.write(cluster, spec_of(in_force.versions, &in_force.pinned))
            .await
    }

    /// Notes that the Functions' own specs are these versions, and gives them their calls.
    pub async fn settle(
        &mut self,
        cluster: &Cluster,
        versions: Members,
        deadline: &Deadline,
    ) -> anyhow::Result<()> {
        if self.object.spec == spec_of(versions.clone(), &[])
            && self.in_force().versions == versions
            && self.is_at_rest()
        {
            return Ok(());
        }
        self.switch(cluster, versions, &[], None, deadline).await
    }

    /// Fails if someone else has changed its spec.
    pub async fn check_is_ours(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let own = json!(self.object);
        let live: Option<FunctionRelease> = typed(&cluster.refresh(&own).await?)?;
        let generation = live.and_then(|live| live.metadata.generation);
        anyhow::ensure!(
            generation == self.object.metadata.generation,
            overtaken(&own)
        );
        Ok(())
    }

    async fn write(
        &mut self,
        cluster: &Cluster,
        spec: FunctionReleaseSpec,
    ) -> anyhow::Result<Value> {
        self.check_is_ours(cluster).await?;
        let mut manifest = FunctionRelease::new(&self.name(), spec);
        manifest
            .metadata
            .labels
            .clone_from(&self.object.metadata.labels);
        let stored = cluster.put(&json!(manifest)).await?.stored;
        self.object = typed(&stored)?;
        Ok(stored)
    }

    /// For an error after the calls have moved.
    pub fn say_it_serves(&self) {
        note(format!(
            "the calls have moved, and functionrelease/{} keeps them there; routes and timers may \
             be as they were, and an edit of a Function takes no effect, until a deploy or a \
             rollback has ended",
            self.name()
        ));
    }
}

fn spec_of(versions: Members, pinned: &[String]) -> FunctionReleaseSpec {
    let unpinned = versions.keys().filter(|it| !pinned.contains(it));
    FunctionReleaseSpec {
        unpinned: unpinned.cloned().collect(),
        versions,
        ..Default::default()
    }
}

//! Tells the store, a few times per grace period, what to keep. With no leader, nothing is
//! collected.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::upload::announced;
use crate::{
    api::{FunctionVersion, Package, archive::ArchiveId, labels},
    engine::{Cache, Writer},
    queries::{
        Archives, Shared, build_outcome::Outcomes, package_supply::named_archives, store::Store,
        watched,
    },
    support::{kubernetes::annotation, seconds},
};

/// How soon a shorter grace period is noticed.
const TICK: Duration = Duration::from_secs(1);
const SWEEPS_PER_GRACE_PERIOD: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The store may have to list a large bucket.
const DEADLINE: Duration = Duration::from_secs(300);

pub struct Sweeper {
    packages: Cache<Package>,
    versions: Cache<FunctionVersion>,
    pods: Cache<Pod>,
    deployments: Cache<Deployment>,
    config_maps: Cache<ConfigMap>,
    outcomes: Outcomes,
    archives: Archives,
    store: Store,
    /// What Packages and versions named at these editions of the caches. Reading them all is slow.
    named: Mutex<Option<([u64; 3], BTreeSet<ArchiveId>)>>,
}

impl Sweeper {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        Self {
            packages: watched::packages(caches),
            versions: watched::versions(caches),
            pods: watched::pods(caches),
            deployments: watched::deployments(caches),
            config_maps: watched::config_maps(caches),
            outcomes: Outcomes::new(shared),
            archives: shared.archives.clone(),
            store: Store::new(shared),
            named: Mutex::default(),
        }
    }

    /// Never returns.
    pub async fn keep_sweeping(&self, writer: &Writer) {
        let mut last = Instant::now();
        loop {
            sleep(TICK).await;
            let grace = self.store.settings().grace();
            let pause = seconds(grace / SWEEPS_PER_GRACE_PERIOD).min(LONGEST_PAUSE);
            if last.elapsed() < pause || !writer.leads() || self.store.problem().is_some() {
                continue;
            }
            last = Instant::now();
            if let Err(error) = self.sweep(grace).await {
                tracing::warn!("cannot sweep the store: {error:#}");
            }
        }
    }

    async fn sweep(&self, grace_seconds: u32) -> anyhow::Result<()> {
        let keep = self.referenced()?;
        timeout(DEADLINE, self.archives.sweep(keep, grace_seconds)).await?
    }

    /// What Packages name or have built, what versions pin, and what a function's pod may still have
    /// to load. It fails while a Package or a version cannot be read, since that one may need any
    /// archive.
    pub fn referenced(&self) -> anyhow::Result<BTreeSet<ArchiveId>> {
        // Outcomes are kept in ConfigMaps.
        let editions = [
            self.packages.edition(),
            self.versions.edition(),
            self.config_maps.edition(),
        ];
        let known = self.named.lock().take_if(|(of, _)| *of == editions);
        let mut keep = match known {
            Some((_, named)) => named,
            None => self.find_named()?,
        };
        *self.named.lock() = Some((editions, keep.clone()));
        for pod in self.pods.each() {
            keep.extend(loaded_by(&pod.metadata));
        }
        for deployment in self.deployments.all() {
            let template = deployment
                .spec
                .as_ref()
                .and_then(|it| it.template.metadata.as_ref());
            keep.extend(template.into_iter().flat_map(loaded_by));
        }
        for release in self.config_maps.all() {
            keep.extend(loaded_by(&release.metadata));
        }
        Ok(keep)
    }

    fn find_named(&self) -> anyhow::Result<BTreeSet<ArchiveId>> {
        let mut keep = BTreeSet::new();
        for key in self.packages.identities().keys() {
            match self.packages.peek(key) {
                Some(package) => keep.extend(self.needed_by(&package)),
                None if self.packages.uid_of(key).is_some() => {
                    anyhow::bail!("Package {key} cannot be read; correct or delete it")
                }
                // It has just been deleted.
                None => {}
            }
        }
        for key in self.versions.identities().keys() {
            let Some(version) = self.versions.peek(key) else {
                let has_gone = self.versions.uid_of(key).is_none();
                anyhow::ensure!(has_gone, "FunctionVersion {key} cannot be read; delete it");
                continue;
            };
            let archives = version.pinned().into_iter().flat_map(|it| it.archives());
            keep.extend(archives.filter_map(|archive| archive.stored(&key.namespace)));
        }
        Ok(keep)
    }

    /// Every stored archive that the Package needs, or would after a revert.
    pub fn needed_by(&self, package: &Package) -> Vec<ArchiveId> {
        let mut archives = named_archives(package);
        archives.extend(announced(package));
        for outcome in self.outcomes.of(package) {
            archives.extend(outcome.archive().cloned());
        }
        archives
    }
}

fn loaded_by(object: &ObjectMeta) -> impl Iterator<Item = ArchiveId> {
    let listed = annotation(object, labels::ARCHIVE).split(',');
    listed.filter_map(ArchiveId::parse)
}

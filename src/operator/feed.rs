//! Tells the scheduler what the caches know of pods, functions, versions, Environments and routers.

use std::net::SocketAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use crate::{
    api::{Environment, Function, FunctionServiceRecord, FunctionVersion, target::record_name},
    engine::{Cache, Delta},
    protocol::{Uid, fetcher::Blob, router::PUBLIC_PORT},
    queries::{Shared, watched},
    scheduler::{Ledger, PodFacts, Scheduler},
    support::kubernetes::{Key, Watched, is_ready, uid},
};

#[derive(Clone)]
pub struct Feed {
    scheduler: Scheduler,
    environments: Cache<Environment>,
    functions: Cache<Function>,
    versions: Cache<FunctionVersion>,
    records: Cache<FunctionServiceRecord>,
    pods: Cache<Pod>,
    router_pods: Cache<Pod>,
    routers_secret: Blob,
}

/// It reads the cache under the ledger's lock, so that of two racing changes the newer always has
/// the last word.
type Handler<K> = fn(&Feed, &Delta<K>, &mut Ledger, Timestamp);

impl Feed {
    pub fn new(shared: &Shared) -> Self {
        let caches = &shared.caches;
        let feed = Self {
            scheduler: shared.scheduler.clone(),
            environments: watched::environments(caches),
            functions: watched::functions(caches),
            versions: watched::versions(caches),
            records: watched::records(caches),
            pods: watched::pods(caches),
            router_pods: watched::router_pods(caches),
            routers_secret: Blob(shared.settings.routers_secret().as_ref().to_vec().into()),
        };
        feed.follow(&feed.environments, Self::environment_changed);
        feed.follow(&feed.functions, Self::function_changed);
        feed.follow(&feed.versions, Self::version_changed);
        feed.follow(&feed.pods, Self::pod_changed);
        feed.follow(&feed.router_pods, |feed, _, ledger, _| {
            feed.expect_routers(ledger);
        });
        feed.follow(&feed.records, Self::stop_awaiting);
        feed.follow(&watched::routes(caches), Self::stop_awaiting);
        feed.follow(&watched::aliases(caches), Self::stop_awaiting);
        feed.follow(&watched::releases(caches), Self::stop_awaiting);
        feed
    }

    /// A standby's ledger stays empty.
    fn follow<K: Watched>(&self, cache: &Cache<K>, handle: Handler<K>) {
        let feed = self.clone();
        cache.on_change(move |delta| {
            feed.scheduler.apply(|ledger, now| {
                if ledger.is_active() {
                    handle(&feed, delta, ledger, now);
                }
            });
        });
    }

    /// Builds the ledger from the caches, on becoming leader.
    pub fn activate(&self) {
        self.scheduler.apply(|ledger, now| {
            *ledger = Ledger::active_since(now);
            for (key, uid) in self.environments.identities() {
                ledger.add_environment(&uid, key);
            }
            for (key, uid) in self.functions.identities() {
                ledger.add_function(&uid, key, now);
            }
            for (key, uid) in self.versions.identities() {
                ledger.add_function(&uid, record_of(&key), now);
            }
            for pod in self.pods.each() {
                ledger.pod_seen(PodFacts::of(&pod), now);
            }
            for record in self.records.each() {
                ledger.adopt(&record, now);
            }
            self.expect_routers(ledger);
        });
    }

    fn environment_changed(&self, delta: &Delta<Environment>, ledger: &mut Ledger, _: Timestamp) {
        if let Some(gone) = &delta.gone {
            ledger.remove_environment(gone);
        }
        if let Some(uid) = self.environments.uid_of(&delta.key) {
            ledger.add_environment(&uid, delta.key.clone());
        }
    }

    fn function_changed(&self, delta: &Delta<Function>, ledger: &mut Ledger, now: Timestamp) {
        if let Some(gone) = &delta.gone {
            ledger.remove_function(gone, now);
        }
        if let Some(uid) = self.functions.uid_of(&delta.key) {
            ledger.add_function(&uid, delta.key.clone(), now);
        }
    }

    fn version_changed(&self, delta: &Delta<FunctionVersion>, ledger: &mut Ledger, now: Timestamp) {
        if let Some(gone) = &delta.gone {
            ledger.remove_function(gone, now);
        }
        if let Some(uid) = self.versions.uid_of(&delta.key) {
            ledger.add_function(&uid, record_of(&delta.key), now);
        }
    }

    fn pod_changed(&self, delta: &Delta<Pod>, ledger: &mut Ledger, now: Timestamp) {
        if let Some(gone) = &delta.gone {
            ledger.pod_gone(&gone.as_str().into(), now);
        }
        if let Some(pod) = self.pods.get(&delta.key) {
            ledger.pod_seen(PodFacts::of(&pod), now);
        }
    }

    fn stop_awaiting<K>(&self, delta: &Delta<K>, ledger: &mut Ledger, _: Timestamp) {
        if let Some(gone) = &delta.gone {
            ledger.stop_awaiting(gone);
        }
    }

    fn expect_routers(&self, ledger: &mut Ledger) {
        let pods = self.router_pods.all();
        let routers = pods.iter().filter_map(|pod| serving_router(pod));
        ledger.expect_routers(routers.collect(), self.routers_secret.clone());
    }
}

fn record_of(version: &Key) -> Key {
    version.sibling(&record_name(&version.name))
}

fn serving_router(pod: &Pod) -> Option<(Uid, SocketAddr)> {
    if !is_ready(pod) || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    Some((uid(&pod.metadata).into(), SocketAddr::new(ip, PUBLIC_PORT)))
}

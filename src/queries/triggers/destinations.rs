//! Where a trigger sends its calls, and its right to send them.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    api::{
        Function, Workflow,
        function::FunctionSpec,
        target::{function_of, workflow_of},
    },
    engine::{Cache, Caches},
    protocol::{
        fetcher::Blob,
        router::{DIRECT_PATH, function_id},
        trigger::{Destination, grant},
    },
    queries::{settings::Settings, versions::Versions, watched},
    support::{
        kubernetes::{Key, uid},
        seconds,
    },
    workload::ROUTER,
};

const HOUR: i64 = 3600;
/// A grant lasts at least a day, and is renewed every hour.
const GRANT_HOURS: i64 = 25;
/// How long a trigger follows a stream that has no limit of its own.
const LONGEST_STREAM_SECONDS: u32 = 3600;
/// So that the router's own deadlines come first, and it can say which was missed.
const MARGIN: Duration = Duration::from_secs(15);
/// Longer than a router waits for the durable role to take a run.
const RUN_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Destinations {
    functions: Cache<Function>,
    versions: Versions,
    workflows: Cache<Workflow>,
    settings: Arc<Settings>,
}

impl Destinations {
    pub fn new(caches: &Caches, settings: Arc<Settings>) -> Self {
        Self {
            functions: watched::functions(caches),
            workflows: watched::workflows(caches),
            versions: Versions::new(caches),
            settings,
        }
    }

    /// `key` has the name of a target. `None` while there is no such function.
    pub fn of(&self, key: &Key, now: Timestamp) -> Option<Destination> {
        let (uid, patience) = match workflow_of(&key.name) {
            Some(name) => (self.workflows.uid_of(&key.sibling(name))?, RUN_PATIENCE),
            None => self.of_function(&key.sibling(function_of(&key.name)))?,
        };
        let id = function_id(&key.namespace, &uid);
        let until = (now.as_second() / HOUR + GRANT_HOURS) * HOUR;
        let home = &self.settings.namespace;
        Some(Destination {
            url: format!("http://{ROUTER}.{home}.svc{DIRECT_PATH}{key}"),
            grant: Blob(grant(&self.settings.routers_key(), &id, until).into()),
            patience,
        })
    }

    fn of_function(&self, key: &Key) -> Option<(String, Duration)> {
        let function = self.functions.get(key)?;
        // Any of them may come to take the call.
        let versions = self.versions.of(key);
        let specs = versions.iter().map(|version| &version.spec.snapshot);
        let longest = specs.chain([&function.spec]).map(patience).max()?;
        Some((uid(&function.metadata).to_owned(), longest))
    }
}

fn patience(spec: &FunctionSpec) -> Duration {
    let call = match &spec.streaming {
        None => spec.timeout_seconds(),
        Some(streaming) if streaming.max_duration_seconds == 0 => LONGEST_STREAM_SECONDS,
        Some(streaming) => streaming.max_duration_seconds,
    };
    let wait = spec.timeout_seconds().max(spec.specialization_seconds());
    seconds(wait) + seconds(call) + MARGIN
}

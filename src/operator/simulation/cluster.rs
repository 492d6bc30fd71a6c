//! Everything in one simulated cluster.

use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    api_server::ApiServer, named::Named, node::Node, replica::Replica, router::Router, specs,
};
use crate::support::clock::Clock;

/// For this many ticks a new leader may not know all that the last one did.
const HANDOVER_TICKS: u32 = 60;

pub struct Cluster {
    pub rng: Rng,
    pub clock: Arc<Mutex<Timestamp>>,
    pub api: ApiServer,
    pub node: Node,
    pub router: Router,
    pub named: Named,
    /// The last one is the newest leader. Any before it still believe that they lead.
    pub replicas: Vec<Replica>,
    /// The chance of each kind of fault at each opportunity.
    pub faults: f64,
    pub tick: u32,
    /// Whether it has an object of every kind, and not only Environments and Functions.
    pub has_every_kind: bool,
    /// Whether its functions have the Package as a layer.
    pub has_layers: bool,
    handover_until: u32,
    elections: u64,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        // The operator's own randomness, such as the jitter of its retries.
        fastrand::seed(seed);
        let mut cluster = Self {
            rng: Rng::with_seed(seed),
            clock: Arc::new(Mutex::new(Timestamp::from_second(1_000_000).unwrap())),
            api: ApiServer::default(),
            node: Node::default(),
            router: Router::default(),
            named: Named::default(),
            replicas: Vec::new(),
            faults: 0.0,
            tick: 0,
            has_every_kind: false,
            has_layers: false,
            handover_until: 0,
            elections: 0,
        };
        let [router, _] = specs::installation();
        cluster.api.put(router);
        cluster.elect();
        cluster
    }

    pub fn with_every_kind(seed: u64) -> Self {
        let mut cluster = Self::new(seed);
        let [_, operator] = specs::installation();
        cluster.api.put(operator);
        cluster.has_every_kind = true;
        cluster
    }

    pub fn now(&self) -> Timestamp {
        *self.clock.lock()
    }

    pub fn chance(&mut self, weight: f64) -> bool {
        self.rng.f64() < self.faults * weight
    }

    pub fn elect(&mut self) {
        self.elections += 1;
        let time = self.clock.clone();
        let clock = Clock::reading(move || *time.lock());
        let replica = Replica::start(self.elections, &self.api, clock);
        self.replicas.push(replica);
        self.begin_handover();
    }

    pub fn begin_handover(&mut self) {
        self.handover_until = self.tick + HANDOVER_TICKS;
    }

    pub fn is_in_handover(&self) -> bool {
        self.tick < self.handover_until
    }

    pub fn replica_index(&self, id: u64) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.id == id)
    }
}

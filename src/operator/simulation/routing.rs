//! The router's turn: it watches, hears from an operator, moves calls along, and reports.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio::sync::mpsc;

use super::{
    api_server::{NAMESPACE, key, uid},
    cluster::Cluster,
    router::{Backend, Call, RouterLink, Seat},
};
use crate::{
    api::{FunctionServiceRecord, record::EndpointState},
    operator::control::{Peer, RouterPeer},
    protocol::{
        Uid,
        fetcher::PodState,
        router::{FromRouter, Rejection, function_id},
    },
    router::{
        gate::{Gate, Limits, Pod, Taken},
        names::Names,
    },
    support::kubernetes::Key,
};

/// That of the first object in the cluster, which is the router's pod.
const ROUTER_UID: &str = "uid-1";
const QUEUE: usize = 5;
/// A call ends at each tick with a chance of one in this many.
const CALL_TICKS: u32 = 5;

impl Cluster {
    pub fn run_router(&mut self) {
        let mut outbox = Vec::new();
        if !self.chance(8.0) {
            self.watch_records();
            outbox.push(self.known_generations());
        }
        let (index, is_new_link) = self.keep_router_linked();
        let drained = self.router.read_inbox();
        self.end_some_calls();
        self.admit_calls();
        outbox.extend(self.report(drained, is_new_link));
        let shared = &self.replicas[index].operator.shared;
        let peer = RouterPeer {
            shared,
            history: &self.replicas[index].operator.history.inbox,
        };
        for message in outbox {
            let router = ROUTER_UID.into();
            let scheduler = &shared.scheduler;
            scheduler.apply(|ledger, now| peer.said(ledger, &router, message, now));
        }
    }

    /// The replica that it is connected to, and whether that connection is new.
    fn keep_router_linked(&mut self) -> (usize, bool) {
        let router = Uid::from(ROUTER_UID);
        let link = self.router.link.as_ref();
        if let Some(index) = link.and_then(|link| self.replica_index(link.replica)) {
            if !self.chance(0.5) {
                return (index, false);
            }
            let shared = &self.replicas[index].operator.shared;
            let peer = RouterPeer {
                shared,
                history: &self.replicas[index].operator.history.inbox,
            };
            let scheduler = &shared.scheduler;
            scheduler.apply(|ledger, now| peer.left(ledger, &router, now));
        }
        let index = self.rng.usize(..self.replicas.len());
        let shared = &self.replicas[index].operator.shared;
        let peer = RouterPeer {
            shared,
            history: &self.replicas[index].operator.history.inbox,
        };
        let (sender, inbox) = mpsc::channel(RouterPeer::QUEUE);
        let scheduler = &shared.scheduler;
        scheduler.routers().insert(router.clone(), sender);
        scheduler.apply(|ledger, now| peer.joined(ledger, &router, now));
        let replica = self.replicas[index].id;
        self.router.link = Some(RouterLink { replica, inbox });
        (index, true)
    }

    fn watch_records(&mut self) {
        if self.router.watched_version != self.api.version {
            self.router.watched_version = self.api.version;
            let records = self.api.list("FunctionServiceRecord");
            let parse = |record| FunctionServiceRecord::deserialize(record).unwrap();
            self.router.records = records.map(parse).collect();
            self.router.names = self.names();
        }
        let mut backends = BTreeMap::new();
        for record in &self.router.records {
            let id = function_id(NAMESPACE, &record.spec.function_uid);
            let limits = Limits {
                per_pod: record.spec.requests_per_pod,
                ceiling: record.spec.max_requests_per_pod,
                max_pods: record.spec.concurrency,
                once_only: false,
                queue: QUEUE,
            };
            let mut backend = self.router.backends.remove(&id).unwrap_or(Backend {
                name: record.metadata.name.clone().unwrap(),
                gate: Gate::new(limits),
            });
            let mut serving = Vec::new();
            for endpoint in record.status.iter().flat_map(|status| &status.endpoints) {
                if endpoint.state == EndpointState::Serving {
                    serving.push((endpoint.uid.as_str().into(), endpoint.executor));
                }
            }
            backend.gate.limits = limits;
            backend.gate.sync(&serving, |pod, executor| Seat {
                pod: pod.clone(),
                executor: *executor,
            });
            backends.insert(id, backend);
        }
        self.router.backends = backends;
    }

    fn names(&self) -> Names {
        let mut names = Names::default();
        for record in &self.router.records {
            names.set_record(&Key::of(&record.metadata), Some(record));
        }
        for alias in self.api.list("FunctionAlias") {
            names.set_alias(&key(alias), Deserialize::deserialize(alias).ok().as_ref());
        }
        for release in self.api.list("FunctionRelease") {
            names.set_release(
                &key(release),
                Deserialize::deserialize(release).ok().as_ref(),
            );
        }
        names
    }

    fn known_generations(&self) -> FromRouter {
        let records = self.api.list("FunctionServiceRecord");
        let mut known = Vec::new();
        for object in records.chain(self.api.list("HTTPTrigger")) {
            let generation = object["metadata"]["generation"].as_i64().unwrap();
            known.push((uid(object).into(), generation));
        }
        for object in self
            .api
            .list("FunctionAlias")
            .chain(self.api.list("FunctionRelease"))
        {
            known.push((
                uid(object).into(),
                object["status"]["epoch"].as_i64().unwrap_or(0),
            ));
        }
        FromRouter::Knows(known)
    }

    fn end_some_calls(&mut self) {
        for call in std::mem::take(&mut self.router.in_flight) {
            if self.rng.u32(..CALL_TICKS) != 0 {
                self.router.in_flight.push(call);
            } else if let Some(backend) = self.router.backends.get_mut(&call.function) {
                backend.gate.release(&call.pod);
            }
        }
    }

    fn admit_calls(&mut self) {
        for (function, Backend { gate, .. }) in &mut self.router.backends {
            let admitted: Vec<_> = std::iter::from_fn(|| gate.next_admitted()).collect();
            for (ticket, Taken { pod: seat, .. }) in admitted {
                if let Some(fetcher) = self.node.fetchers.get(&seat.pod)
                    && let PodState::Loaded(claim) = &fetcher.state
                {
                    let reached = function_id(NAMESPACE, &claim.function);
                    assert_eq!(reached, *function, "a call reached another function's pod");
                    if let Some(ticket) = &ticket {
                        self.named.check(ticket, &fetcher.code);
                    }
                    self.router.answers.push(fetcher.code.clone());
                    self.router.in_flight.push(Call {
                        function: reached,
                        pod: seat.pod,
                    });
                    continue;
                }
                if seat.is_pooled() {
                    gate.reject(&seat.pod, Rejection::Unreachable);
                } else {
                    gate.drop_unconfirmed(&seat.pod);
                }
                gate.release(&seat.pod);
                let _ = gate.enqueue(ticket);
            }
        }
    }

    fn report(&mut self, mut drained: Vec<Uid>, is_new_link: bool) -> Vec<FromRouter> {
        let mut messages = Vec::new();
        let mut used = Vec::new();
        let mut load = Vec::new();
        let mut called = Vec::new();
        for (function, Backend { gate, .. }) in &mut self.router.backends {
            for (pod, why) in gate.rejections(is_new_link) {
                messages.push(FromRouter::Reject { pod, why });
            }
            messages.push(FromRouter::Want {
                function: function.clone(),
                pods: gate.wanted(),
            });
            gate.report(&mut used, &mut drained);
            if gate.take_called() {
                called.push(function.clone());
            }
            if gate.load() > 0 {
                load.push((function.clone(), gate.load()));
            }
        }
        messages.push(FromRouter::Report {
            used,
            drained,
            load,
            called,
        });
        messages
    }
}

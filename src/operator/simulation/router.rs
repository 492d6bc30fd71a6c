//! One router: the real admission gate, with calls that take a few ticks.

use std::collections::BTreeMap;

use serde_json::from_value;
use tokio::sync::mpsc;

use super::{Simulation, api_server::text};
use crate::{
    api::{FunctionServiceRecord, function::Executor, record::EndpointState},
    protocol::{
        Uid,
        fetcher::PodState,
        router::{FromRouter, Rejection, ToRouter, function_id},
    },
    router::gate::{Gate, Limits, Pod},
};

/// A pod's UID and executor.
type Seat = (Uid, Executor);

impl Pod for Seat {
    fn is_pooled(&self) -> bool {
        self.1 == Executor::Poolmgr
    }
}

#[derive(Default)]
pub struct Router {
    /// By the function's id, with its name.
    gates: BTreeMap<Uid, (String, Gate<Seat, ()>)>,
    /// The function and pod of each call.
    in_flight: Vec<(Uid, Uid)>,
    link: Option<(u64, mpsc::Receiver<ToRouter>)>,
    /// The code that took each call.
    pub answers: Vec<String>,
}

impl Router {
    pub fn call(&mut self, function: &str) {
        self.gates
            .values_mut()
            .filter(|(name, _)| name == function)
            .for_each(|(_, gate)| _ = gate.enqueue(()));
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty() || self.waiting() > 0
    }

    pub fn waiting(&self) -> usize {
        self.gates.values().map(|(_, gate)| gate.waiting()).sum()
    }

    pub fn has_call_on(&self, pod: &str) -> bool {
        self.in_flight.iter().any(|(_, on)| **on == *pod)
    }
}

impl Simulation {
    pub fn run_router(&mut self) {
        let mut outbox = if self.chance(8.0) {
            Vec::new()
        } else {
            self.watch_records()
        };
        let (id, cut) = (Uid::from("router"), self.chance(0.5));
        let router = &mut self.router;
        let peer = router
            .link
            .as_ref()
            .and_then(|(id, _)| self.replicas.iter().find(|replica| replica.id == *id));
        let fresh = cut || peer.is_none();
        let replica = if fresh {
            self.rng.choice(&self.replicas)
        } else {
            peer
        }
        .unwrap();
        if fresh {
            peer.inspect(|old| old.hub.apply(|ledger, now| ledger.router_left(&id, now)));
            let (sender, receiver) = mpsc::channel(1000);
            replica.hub.routers.lock().insert(id.clone(), sender);
            replica
                .hub
                .apply(|ledger, now| ledger.router_joined(&id, now));
            router.link = Some((replica.id, receiver));
        }
        let (mut used, mut drained, mut load) = (Vec::new(), Vec::new(), Vec::new());
        let mut called = Vec::new();
        while let Ok(message) = router.link.as_mut().unwrap().1.try_recv() {
            match message {
                ToRouter::Grant {
                    function,
                    pod,
                    executor,
                    ..
                } => {
                    _ = router
                        .gates
                        .get_mut(&function)
                        .map(|(_, gate)| gate.grant(&pod, || (pod.clone(), executor)))
                }
                ToRouter::Refuse { function, .. } => {
                    _ = router
                        .gates
                        .get_mut(&function)
                        .map(|(_, gate)| gate.refuse())
                }
                ToRouter::Retire { function, pod } => match router.gates.get_mut(&function) {
                    Some((_, gate)) => gate.retire(&pod),
                    None => drained.push(pod),
                },
                ToRouter::Routers { .. } | ToRouter::Keys { .. } => {}
            }
        }
        for (function, pod) in router.in_flight.extract_if(.., |_| self.rng.u32(..5) == 0) {
            router
                .gates
                .get_mut(&function)
                .into_iter()
                .for_each(|(_, gate)| gate.release(&pod));
        }
        for (function, (_, gate)) in &mut router.gates {
            for ((), seat) in std::iter::from_fn(|| gate.next_admitted()).collect::<Vec<_>>() {
                let fetcher = self.node.fetchers.get(&seat.0);
                if let Some((PodState::Loaded(claim), code)) =
                    fetcher.map(|fetcher| (&fetcher.state, &fetcher.code))
                {
                    assert_eq!(
                        function_id("ns", &claim.function),
                        *function,
                        "a call reached another function's pod"
                    );
                    router.in_flight.push((function.clone(), seat.0));
                    router.answers.push(code.clone());
                    continue;
                }
                if seat.is_pooled() {
                    gate.reject(&seat.0, Rejection::Unreachable)
                } else {
                    gate.drop_unconfirmed(&seat.0)
                }
                gate.release(&seat.0);
                gate.enqueue(());
            }
            outbox.extend(
                gate.rejections(fresh)
                    .into_iter()
                    .map(|(pod, why)| FromRouter::Reject { pod, why }),
            );
            outbox.push(FromRouter::Want {
                function: function.clone(),
                pods: gate.wanted(),
            });
            gate.report(&mut used, &mut drained);
            called.extend(gate.take_called().then(|| function.clone()));
            load.extend((gate.load() > 0).then(|| (function.clone(), gate.load())));
        }
        for message in outbox.into_iter().chain([FromRouter::Report {
            used,
            drained,
            load,
            called,
        }]) {
            replica
                .hub
                .apply(|ledger, now| ledger.router_said(&id, message, now));
        }
    }

    fn watch_records(&mut self) -> Vec<FromRouter> {
        let (mut gates, mut known) = (BTreeMap::new(), Vec::new());
        for record in self.api.list("FunctionServiceRecord") {
            let FunctionServiceRecord {
                spec,
                status,
                metadata,
            } = from_value(record.clone()).unwrap();
            let id = function_id("ns", &spec.function_uid);
            let limits = Limits {
                per_pod: spec.requests_per_pod,
                max_pods: spec.concurrency,
                once_only: false,
                queue: 5,
            };
            let (name, mut gate) = self
                .router
                .gates
                .remove(&id)
                .unwrap_or((metadata.name.unwrap(), Gate::new(limits)));
            let serving = status
                .into_iter()
                .flat_map(|it| it.endpoints)
                .filter(|it| it.state == EndpointState::Serving);
            gate.limits = limits;
            gate.sync(
                &serving
                    .map(|it| (it.uid.into(), it.executor))
                    .collect::<Vec<_>>(),
                |uid, executor| (uid.clone(), *executor),
            );
            gates.insert(id, (name, gate));
            known.push((
                text(record, "/metadata/uid").into(),
                metadata.generation.unwrap(),
            ));
        }
        self.router.gates = gates;
        vec![FromRouter::Knows(known)]
    }
}

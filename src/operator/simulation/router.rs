//! One router: the real admission gates, with calls that take a few ticks.

use std::collections::BTreeMap;

use tokio::sync::mpsc;

use super::{api_server::NAMESPACE, named::Ticket};
use crate::{
    api::{FunctionServiceRecord, function::Executor},
    protocol::{Uid, router::ToRouter},
    router::{
        gate::{Gate, Pod},
        names::Names,
    },
    support::kubernetes::Key,
};

#[derive(Clone)]
pub struct Seat {
    pub pod: Uid,
    pub executor: Executor,
}

impl Pod for Seat {
    fn is_pooled(&self) -> bool {
        self.executor == Executor::Poolmgr
    }
}

pub struct Backend {
    pub name: String,
    pub gate: Gate<Seat, Option<Ticket>>,
}

pub struct Call {
    pub function: Uid,
    pub pod: Uid,
}

pub struct RouterLink {
    pub replica: u64,
    pub inbox: mpsc::Receiver<ToRouter>,
}

#[derive(Default)]
pub struct Router {
    /// By the function's id.
    pub backends: BTreeMap<Uid, Backend>,
    /// As of this version of the API server.
    pub records: Vec<FunctionServiceRecord>,
    pub names: Names,
    pub watched_version: u64,
    pub in_flight: Vec<Call>,
    pub link: Option<RouterLink>,
    /// The code that took each call.
    pub answers: Vec<String>,
}

impl Router {
    pub fn call(&mut self, function: &str) {
        for backend in self.backends.values_mut() {
            if backend.name == function {
                let _ = backend.gate.enqueue(None);
            }
        }
    }

    /// A call that follows aliases and releases. Returns whether a gate has taken it.
    pub fn call_by_name(&mut self, ticket: Ticket, luck: u64) -> bool {
        let mut record = ticket.target.clone();
        if let Some(binding) = self.names.binding(&Key::new(NAMESPACE, &record)) {
            let drawn = binding.split.draw(|_| false, || luck).unwrap();
            record.clone_from(&binding.split.shares()[drawn].target.name);
        }
        let backend = self.backends.values_mut().find(|it| it.name == record);
        backend.is_some_and(|it| it.gate.enqueue(Some(ticket)).is_some())
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty() || self.waiting() > 0
    }

    pub fn waiting(&self) -> usize {
        self.backends.values().map(|it| it.gate.waiting()).sum()
    }

    pub fn has_call_on(&self, pod: &str) -> bool {
        self.in_flight.iter().any(|call| *call.pod == *pod)
    }

    /// Returns the retired pods of functions that it does not know, which have no call.
    pub fn read_inbox(&mut self) -> Vec<Uid> {
        let mut drained = Vec::new();
        while let Ok(message) = self.link.as_mut().unwrap().inbox.try_recv() {
            match message {
                ToRouter::Grant {
                    function,
                    pod,
                    executor,
                    ..
                } => {
                    if let Some(backend) = self.backends.get_mut(&function) {
                        let seat = Seat {
                            pod: pod.clone(),
                            executor,
                        };
                        backend.gate.grant(&pod, || seat);
                    }
                }
                ToRouter::Refuse { function, .. } => {
                    if let Some(backend) = self.backends.get_mut(&function) {
                        let _ = backend.gate.refuse();
                    }
                }
                ToRouter::Retire { function, pod } => match self.backends.get_mut(&function) {
                    Some(backend) => backend.gate.retire(&pod),
                    None => drained.push(pod),
                },
                ToRouter::Routers { .. }
                | ToRouter::Keys { .. }
                | ToRouter::LogAccess { .. }
                | ToRouter::Answer { .. } => {}
            }
        }
        drained
    }
}

//! What a controller asks of the ledger.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{effect::Topic, environment::Idle, ledger::Ledger, plan::Plan, warmth::Warmth};
use crate::{
    api::common::Problem,
    protocol::{Uid, layers::Priming},
    support::kubernetes::Key,
};

#[derive(Debug, PartialEq)]
pub enum Command {
    /// How the function gets new pods from now on.
    Plan(Uid, Plan),
    /// The pods that the function has ahead of its calls from now on.
    Warm(Uid, Warmth),
    Retry(Uid),
    /// Unpublish the pod; with a problem, because of that.
    Retire(Uid, Option<Problem>),
    /// The pod's new resources were accepted; or why it will not get them.
    Resized(Uid, Option<String>),
    /// A Deployment's pod has taken too long to start.
    Overdue(Uid, Problem),
    /// The end of a failed pod's log, as it was read.
    Log(Uid, String),
    /// The pool ReplicaSets of this Environment whose pods may not be claimed.
    Pause(Uid, BTreeSet<String>),
    /// This Environment's ReplicaSet, at this resource version, lacks pods and has none on its way.
    Idle(Uid, String),
    Prime(Uid, Arc<Priming>),
    /// The pool pod is not to be claimed any more.
    Discard(Uid),
    /// Wake `key` once every router has this generation of the object.
    AwaitRouters {
        uid: Uid,
        generation: i64,
        topic: Topic,
        key: Key,
    },
}

impl Ledger {
    pub fn obey(&mut self, command: Command, now: Timestamp) {
        match command {
            Command::Plan(function, plan) => self.set_plan(&function, plan, now),
            Command::Warm(function, warmth) => self.set_warmth(&function, warmth, now),
            Command::Retry(function) => self.supply(&function, now),
            Command::Retire(pod, problem) => self.retire(&pod, problem, now),
            Command::Resized(pod, refusal) => self.resized(&pod, refusal, now),
            Command::Overdue(pod, problem) => self.fail_deployed(&pod, problem, now),
            Command::Log(pod, tail) => {
                if let Some(pod) = self.pods.get_mut(&pod) {
                    pod.log_tail = Some(tail);
                }
            }
            Command::Pause(environment, pools) => self.pause(&environment, pools, now),
            Command::Idle(environment, resource_version) => {
                if let Some(environment) = self.environments.get_mut(&environment) {
                    environment.idle = Some(Idle {
                        resource_version,
                        since: now,
                    });
                }
            }
            Command::Prime(pod, priming) => self.prime(&pod, priming, now),
            Command::Discard(pod) => self.discard(&pod),
            Command::AwaitRouters {
                uid,
                generation,
                topic,
                key,
            } => self.await_routers(uid, generation, topic, key),
        }
    }
}

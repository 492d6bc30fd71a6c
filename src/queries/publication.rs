//! How an alias or a release tells the routers where calls go, and learns that they know.

use kube::api::ObjectMeta;

use super::{
    samples::Samples,
    scheduling::{self, routers_know_epoch},
    shared::Shared,
};
use crate::{
    engine::{Step, Waker},
    protocol::Uid,
    scheduler::{Command, Scheduler, Topic},
    support::kubernetes::uid,
};

/// How many of the targets that it has left a status lists.
const HISTORY: usize = 10;

#[derive(Debug, PartialEq)]
pub enum Effect {
    Schedule(Command),
    /// Count its calls in this step of a canary; with no step, none.
    CountStep(Uid, String),
}

impl From<Command> for Effect {
    fn from(command: Command) -> Self {
        Self::Schedule(command)
    }
}

pub struct Publication {
    topic: Topic,
    scheduler: Scheduler,
    samples: Samples,
}

impl Publication {
    pub fn new(shared: &Shared, topic: Topic) -> Self {
        Self {
            topic,
            scheduler: shared.scheduler.clone(),
            samples: shared.samples.clone(),
        }
    }

    pub fn subscribe(&self, wake: &Waker) {
        scheduling::wake_on(&self.scheduler, self.topic, wake);
    }

    /// Whether every router has this epoch. If not, the object is woken when they do.
    pub fn is_known(&self, step: &mut Step<Effect>, meta: &ObjectMeta, epoch: i64) -> bool {
        routers_know_epoch(step, &self.scheduler, self.topic, meta, epoch)
    }

    pub fn count(&self, step: &mut Step<Effect>, meta: &ObjectMeta, canary_step: &str) {
        step.effect(Effect::CountStep(uid(meta).into(), canary_step.to_owned()));
    }

    pub fn perform(&self, effect: Effect) {
        match effect {
            Effect::Schedule(command) => self.scheduler.obey(command),
            Effect::CountStep(object, step) => self.samples.count_step(object, step),
        }
    }
}

pub fn remember<T>(history: &mut Vec<T>, left: T) {
    history.push(left);
    history.drain(..history.len().saturating_sub(HISTORY));
}

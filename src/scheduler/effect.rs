//! What must happen after a change to the ledger.

use std::sync::Arc;

use crate::{
    protocol::{
        Uid,
        fetcher::Assignment,
        layers::Priming,
        router::{Stages, ToRouter},
    },
    support::kubernetes::Key,
};

/// The kind of object that a wake-up is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Topic {
    Alias,
    Environment,
    /// A Function or a version, by the name of its record.
    Function,
    Record,
    Release,
    Route,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Assign(Uid, Arc<Assignment>),
    Prime(Uid, Arc<Priming>),
    /// To one router, or to all.
    Tell(Option<Uid>, ToRouter),
    Wake(Topic, Key),
    /// Wake it once the call that caused this has had time to finish.
    WakeSoon(Topic, Key),
    /// A pod has loaded a function, or with no stages, has failed to.
    Loaded {
        function: Key,
        stages: Option<Stages>,
    },
    /// A pod of this function has ended before the work that its calls left running.
    BackgroundWorkCut(Key),
}

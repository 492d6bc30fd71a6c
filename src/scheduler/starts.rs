//! How a function's pods have started, and which primed pods it can start from.

use crate::{
    api::record::Start,
    protocol::{Uid, layers::Primed},
};

#[derive(Default)]
pub(super) struct Starts {
    pub last: Option<Start>,
    /// The Environment and the stack of each plan that has layers.
    pub stacks: Vec<(Uid, String)>,
    pub declined: Option<Declined>,
    /// A revision that has failed on a primed pod, and then loaded on a plain one.
    pub suspect: Option<String>,
}

/// How much may have been done to a pod before the function gets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tolerance {
    Imports,
    Layers,
    Nothing,
}

pub(super) struct Declined {
    pub revision: String,
    pub tolerance: Tolerance,
    pub why: String,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blame {
    /// It will happen again.
    Function,
    /// The load just failed, which may have had any cause. A plain load is to tell.
    Unknown,
    Pod,
}

impl Starts {
    pub fn declined(&self, revision: &str) -> Option<&Declined> {
        self.declined.as_ref().filter(|it| it.revision == revision)
    }

    pub fn tolerance(&self, revision: &str) -> Tolerance {
        match self.declined(revision) {
            Some(declined) if declined.blame == Blame::Function => declined.tolerance,
            _ => Tolerance::Imports,
        }
    }

    pub fn accepts(&self, revision: &str, primed: &Primed) -> bool {
        match self.declined(revision).map(|it| it.tolerance) {
            None | Some(Tolerance::Imports) => true,
            Some(Tolerance::Layers) => primed.imports.is_empty(),
            Some(Tolerance::Nothing) => false,
        }
    }
}

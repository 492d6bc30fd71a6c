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
    /// False if the load just failed, which may have had any cause. One plain load settles that.
    pub lasting: bool,
}

impl Starts {
    pub fn declined(&self, revision: &str) -> Option<&Declined> {
        self.declined.as_ref().filter(|it| it.revision == revision)
    }

    pub fn tolerance(&self, revision: &str) -> Tolerance {
        match self.declined(revision) {
            Some(declined) if declined.lasting => declined.tolerance,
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

//! Whether a function can take the calls of a route, trigger or canary.

use super::{shared::Shared, watched};
use crate::{
    api::{
        Function,
        common::{Problem, READY, holds},
        reason::Reason,
    },
    engine::{Cache, Verdict},
    support::kubernetes::Key,
};

#[derive(Clone)]
pub struct Readiness {
    functions: Cache<Function>,
}

impl Readiness {
    pub fn new(shared: &Shared) -> Self {
        Self {
            functions: watched::functions(&shared.caches),
        }
    }

    pub fn function_ready(&self, key: &Key) -> Verdict {
        let name = &key.name;
        let function = self.functions.get(key);
        if function.is_none() && self.functions.uid_of(key).is_none() {
            let message = format!("Function {name:?} does not exist; create it");
            return Verdict::Bad(Problem::new(Reason::FunctionNotFound, message));
        }
        if let Some(function) = function
            && let Some(status) = &function.status
            && holds(&status.conditions, READY, function.metadata.generation)
        {
            return Verdict::Good;
        }
        let message = format!("Function {name:?} is not Ready; its conditions say why");
        Verdict::pending(Reason::FunctionNotReady, message)
    }

    /// The listener is called at every change to a Function, whether or not its readiness changes.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        self.functions.on_change(move |delta| listener(&delta.key));
    }
}

//! Whether a function, or one of its aliases or versions, can take the calls of a route, trigger or
//! canary.

use super::{
    shared::Shared,
    versions::{self, Versions},
    watched,
};
use crate::{
    api::{
        Function, FunctionAlias, Workflow,
        common::{Problem, READY, condition, holds},
        reason::Reason,
        target,
    },
    engine::{Cache, Verdict},
    support::kubernetes::Key,
};

#[derive(Clone)]
pub struct Readiness {
    functions: Cache<Function>,
    versions: Versions,
    workflows: Cache<Workflow>,
}

impl Readiness {
    pub fn new(shared: &Shared) -> Self {
        Self {
            functions: watched::functions(&shared.caches),
            workflows: watched::workflows(&shared.caches),
            versions: Versions::new(&shared.caches),
        }
    }

    /// `key` has the name of a [target].
    pub fn function_ready(&self, key: &Key) -> Verdict {
        if let Some(name) = target::workflow_of(&key.name) {
            return self.workflow_ready(&key.sibling(name));
        }
        let (name, qualifier) = target::parts(&key.name);
        let function = key.sibling(name);
        let Some(qualifier) = qualifier else {
            return match self.versions.pin(&function) {
                Some(version) => self.version_ready(&function, &version),
                None => self.spec_ready(&function),
            };
        };
        if self.versions.find(&function, qualifier).is_ok() {
            return self.version_ready(&function, qualifier);
        }
        let Some(alias) = self.versions.alias(&function, qualifier) else {
            let message = format!("Function {name:?} has no alias or version {qualifier:?}");
            return Verdict::Bad(Problem::new(Reason::VersionNotFound, message));
        };
        self.alias_ready(&alias)
    }

    fn workflow_ready(&self, key: &Key) -> Verdict {
        let Some(workflow) = self.workflows.get(key) else {
            let message = format!("Workflow {:?} does not exist; create it", key.name);
            return Verdict::Bad(Problem::new(Reason::WorkflowNotFound, message));
        };
        match &workflow.status {
            Some(status) if holds(&status.conditions, READY, workflow.metadata.generation) => {
                Verdict::Good
            }
            _ => not_ready("Workflow", &key.name),
        }
    }

    fn spec_ready(&self, key: &Key) -> Verdict {
        let function = self.functions.get(key);
        if function.is_none() && self.functions.uid_of(key).is_none() {
            return Verdict::Bad(function_not_found(key));
        }
        if let Some(function) = function
            && let Some(status) = &function.status
            && holds(&status.conditions, READY, function.metadata.generation)
        {
            return Verdict::Good;
        }
        not_ready("Function", &key.name)
    }

    fn version_ready(&self, function: &Key, name: &str) -> Verdict {
        match self.versions.find(function, name) {
            Ok(version) if versions::readiness(&version) == Verdict::Good => Verdict::Good,
            Ok(_) => not_ready("FunctionVersion", name),
            Err(problem) => Verdict::Bad(problem),
        }
    }

    /// One that cannot move to its next version still takes calls.
    fn alias_ready(&self, alias: &FunctionAlias) -> Verdict {
        let serving = alias.status.as_ref().filter(|status| {
            let reason = condition(&status.conditions, READY).map(Reason::of);
            let is_new = status.history.is_empty() && reason == Some(Reason::RoutersPending);
            !status.routing.weights.is_empty() && !is_new
        });
        let Some(status) = serving else {
            return not_ready("FunctionAlias", &Key::of(&alias.metadata).name);
        };
        let function = alias.function();
        let names = status.routing.weights.keys();
        versions::worst(names.map(|name| self.version_ready(&function, name)))
    }

    /// The listener is called with each target whose readiness may have changed.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        let listener = std::sync::Arc::new(listener);
        let tell = listener.clone();
        self.workflows.on_change(move |delta| {
            tell(&delta.key.sibling(&target::of_workflow(&delta.key.name)))
        });
        self.versions
            .on_target_change(move |target| listener(target));
    }
}

pub fn function_not_found(key: &Key) -> Problem {
    let message = format!("Function {:?} does not exist; create it", key.name);
    Problem::new(Reason::FunctionNotFound, message)
}

fn not_ready(kind: &str, name: &str) -> Verdict {
    let message = format!("{kind} {name:?} is not Ready; its conditions say why");
    Verdict::pending(Reason::FunctionNotReady, message)
}

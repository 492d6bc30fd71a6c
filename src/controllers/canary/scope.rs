//! What a canary moves, and what its two names stand for there.

use super::view::View;
use crate::{
    api::{
        CanaryConfig, FunctionAlias, HTTPTrigger,
        canary::CanaryConfigSpec,
        common::Problem,
        reason::Reason,
        target::{qualified, record_name},
    },
    engine::Verdict,
    queries::{
        canaries::{Subject, route_of},
        versions,
    },
    support::kubernetes::Key,
};

pub struct Scope {
    pub subject: Subject,
    /// With the old and the new as the subject's weights name them.
    pub spec: CanaryConfigSpec,
    pub new_target: Key,
    /// The name under which routers count the new one's calls.
    pub counted: String,
    /// Why the new version does not load. An alias then sends it no call to be judged by.
    pub failure: Option<Problem>,
}

impl Scope {
    pub fn of(canary: &CanaryConfig, view: &View) -> Result<Self, Problem> {
        let key = route_of(canary);
        let Some(route) = view.routes.get(&key) else {
            let message = format!("HTTPTrigger {:?} does not exist; create it", key.name);
            return Err(Problem::new(Reason::TriggerNotFound, message));
        };
        let reference = &route.spec.functionref;
        let function = key.sibling(&reference.name);
        let names_versions = view
            .versions
            .find(&function, &canary.spec.oldfunction)
            .is_ok();
        Ok(match view.versions.alias(&function, &reference.alias) {
            Some(alias) if names_versions => Self::of_alias(canary, &alias, view),
            _ => Self::of_route(canary, &route, view),
        })
    }

    fn of_alias(canary: &CanaryConfig, alias: &FunctionAlias, view: &View) -> Self {
        let function = alias.function();
        let new = &canary.spec.newfunction;
        let version = view.versions.find(&function, new);
        Self {
            subject: alias.into(),
            spec: canary.spec.clone(),
            new_target: function.sibling(&qualified(&function.name, new)),
            counted: record_name(new),
            failure: match version.map(|version| versions::readiness(&version)) {
                Ok(Verdict::Bad(problem)) | Err(problem) => Some(problem),
                Ok(_) => None,
            },
        }
    }

    fn of_route(canary: &CanaryConfig, route: &HTTPTrigger, view: &View) -> Self {
        let key = route_of(canary);
        let target = |name: &str| view.versions.target_named(&key.sibling(name));
        let new = target(&canary.spec.newfunction);
        Self {
            subject: route.into(),
            spec: CanaryConfigSpec {
                oldfunction: target(&canary.spec.oldfunction),
                newfunction: new.clone(),
                ..canary.spec.clone()
            },
            new_target: key.sibling(&new),
            counted: new,
            failure: None,
        }
    }
}

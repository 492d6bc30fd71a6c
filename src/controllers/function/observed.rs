//! What one step knows of one function.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{
    effect::Step,
    memo::{Inputs, object_version},
    release::{Release, Untried},
    resolution::Unresolved,
    view::View,
    warm::Warming,
};
use crate::{
    api::{Function, FunctionServiceRecord, FunctionVersion, common::Problem},
    scheduler::FunctionView,
};

/// What the step of a version knows besides.
pub struct Versioned<'a> {
    pub object: &'a FunctionVersion,
    pub release: Result<Release, Unresolved>,
    /// Nothing leads to it, so it keeps no pod and no Deployment that a call does not need.
    pub is_dormant: bool,
    /// While an alias or a release waits to give it calls: the pods that it starts with. Else 0.
    pub first_pods: u32,
}

pub struct Observed<'a> {
    /// With its newest release, which may not be the one that runs. For a version it has that
    /// one's spec, UID and status.
    pub function: &'a Function,
    pub version: Option<&'a Versioned<'a>>,
    /// Its pods and its load, as the scheduler has them.
    pub state: &'a FunctionView,
    pub record: Option<&'a FunctionServiceRecord>,
    /// The pods that it is to have with no call asking.
    pub warming: &'a Warming,
    pub untried: Option<Arc<Untried>>,
    /// A write that the API server has refused on its behalf.
    pub refusal: Option<&'a Problem>,
    pub view: &'a View,
    pub now: Timestamp,
}

impl Observed<'_> {
    pub fn is_dormant(&self) -> bool {
        self.version.is_some_and(|version| version.is_dormant)
    }

    /// [`Step::ensure`] for a ConfigMap with code in it, which that would hash at every step.
    /// `identity` must change whenever the manifest does.
    pub fn ensure_code(
        &self,
        step: &mut Step,
        name: &str,
        identity: &Value,
        manifest: impl FnOnce() -> ConfigMap,
    ) -> bool {
        let View {
            config_maps,
            settled,
            ..
        } = self.view;
        let live = config_maps.get(&self.state.key.sibling(name));
        let version = live.map(|live| object_version(&live.metadata));
        let inputs = Inputs::new(
            "ConfigMap",
            self.function,
            &json!([name, version, identity]),
        );
        if settled.get(self.function, &inputs).is_some() {
            return true;
        }
        let is_settled = step.ensure(config_maps, manifest());
        if is_settled && version.is_some() {
            settled.put(self.function, inputs, ());
        }
        is_settled
    }
}

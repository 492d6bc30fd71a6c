//! What one step knows of one function.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{
    effect::Step,
    memo::{Inputs, object_version},
    release::Untried,
    view::View,
    warm::Warming,
};
use crate::{
    api::{Function, FunctionServiceRecord, common::Problem},
    scheduler::FunctionView,
};

pub struct Observed<'a> {
    /// With its newest release, which may not be the one that runs.
    pub function: &'a Function,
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

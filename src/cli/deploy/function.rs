//! The Function of a deploy.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    app::Kind,
    features,
    layer::{self, DEPLOYED_LAYER},
    origin::{ORIGIN, Origin},
    plan::Plan,
    record::{RECORD, Record},
    scale,
    settings::Key,
    target::Target,
    variables,
};
use crate::{api::function::VERIFY, cli::object::text};

/// An annotation: the entry point, if it was taken from the files rather than given. Such a one
/// follows the files.
pub const INFERRED: &str = "fissile.io/inferred-entry-point";

/// Enough of the code's digest to tell it from the code before.
const STAMP_LENGTH: usize = 12;

/// The ceiling on calls that share a pod.
pub const SHARED_CALLS: u32 = 100;

/// The entry point that the user has chosen, now or earlier.
pub fn chosen_entry_point<'a>(
    target: &'a Target,
    removed: &BTreeSet<Key>,
    function: &'a Value,
) -> Option<&'a str> {
    if let Some(given) = &target.settings.entrypoint {
        return Some(given);
    }
    let present = text(function, "/spec/package/functionName");
    let was_inferred = function["metadata"]["annotations"][INFERRED] == present;
    (!present.is_empty() && !was_inferred && !removed.contains("entrypoint")).then_some(present)
}

impl Plan<'_> {
    pub fn depends_on_features(&self) -> bool {
        self.source.lists.is_ok() || self.live.function.is_null()
    }

    /// `None` leaves the Function `live` as it is.
    fn wants_sharing(&self, live: &Value) -> Option<bool> {
        let mut known = self.features.iter().flatten();
        let by_default = known.any(|it| it == features::LOAD) && self.kind() != Kind::Lambda;
        let takes_default = live.is_null() || self.removed.contains("sharing");
        let given = self.target.settings.sharing;
        given.or(takes_default.then_some(by_default))
    }

    /// Whether this deploy is the one that lets calls share a pod. `live` is the Function.
    pub fn starts_sharing(&self, live: &Value) -> bool {
        let ceiling = live["spec"]["maxRequestsPerPod"].as_u64().unwrap_or(0);
        ceiling == 0 && self.wants_sharing(live) == Some(true)
    }

    pub fn function(&self, live: &Value) -> Value {
        let target = self.target;
        let source = &self.source;
        // The stamp gives new code a new generation, and so a Ready of its own to wait for.
        let stamp = &source.code.sha256[..STAMP_LENGTH];
        let package = match source.text {
            Some(_) => Value::Null,
            None => json!({"name": self.name(), "resourceversion": stamp}),
        };
        let chosen = chosen_entry_point(target, &self.removed, live);
        let inferred = match chosen {
            Some(_) => None,
            None => source
                .app
                .as_ref()
                .and_then(|app| app.entry_point.as_deref()),
        };
        let mut changes = json!({
            "environment": {"name": self.environment},
            "code": source.text,
            "package": {"packageref": package, "functionName": chosen.or(inferred)},
        });
        json_patch::merge(
            &mut changes,
            &variables::changes(target, &self.removed, &self.env_secret, live),
        );
        let layer = self.layer_name();
        let layers = layer::replaced(live, layer.as_deref());
        changes["layers"] = json!((!layers.is_empty()).then_some(layers));
        if self.starts_sharing(live) {
            changes["maxRequestsPerPod"] = SHARED_CALLS.into();
        } else if self.wants_sharing(live) == Some(false) {
            changes["maxRequestsPerPod"] = Value::Null;
        }
        match target.settings.asynchronous {
            Some(true) => changes["invocation"] = json!({}),
            None if !self.removed.contains("async") => {}
            Some(false) | None => changes["invocation"] = Value::Null,
        }
        let mut function = self.object("Function", self.name(), live, &changes);
        scale::apply(target, &self.removed, &mut function);
        let origin = json!(self.origin.to_record(Origin::recorded(live))).to_string();
        function["metadata"]["annotations"] = json!({VERIFY: "true", ORIGIN: origin});
        let record = Record::of(live).after(target).to_annotation();
        if !record.is_null() || !live["metadata"]["annotations"][RECORD].is_null() {
            function["metadata"]["annotations"][RECORD] = record;
        }
        if inferred.is_some() || !live["metadata"]["annotations"][INFERRED].is_null() {
            function["metadata"]["annotations"][INFERRED] = json!(inferred);
        }
        if layer.is_some() || layer::deployed(live).is_some() {
            function["metadata"]["annotations"][DEPLOYED_LAYER] = json!(layer);
        }
        if let Some(spec) = function["spec"].as_object_mut() {
            spec.retain(|field, value| field != "package" || *value != json!({}));
        }
        function
    }
}

//! The HTTPTrigger of a deploy.

use serde_json::{Value, json};

use super::{app::Kind, plan::Plan, settings::Route};
use crate::api::http_trigger::{ANY_METHOD, HTTPTriggerSpec};

pub fn methods(route: &Value) -> Vec<&'static str> {
    serde_json::from_value::<HTTPTriggerSpec>(route["spec"].clone())
        .map_or(Vec::new(), |spec| spec.all_methods())
}

/// As the API has it. `ANY` needs no quotes in a shell or in YAML.
fn spelled(method: &str) -> String {
    let method = method.trim().to_uppercase();
    if method == "ANY" {
        ANY_METHOD.into()
    } else {
        method
    }
}

#[derive(PartialEq)]
enum Wanted {
    Yes,
    No,
    /// A function that has a route keeps it, and one that has none gets none.
    AsItIs,
}

impl Plan<'_> {
    fn wanted_route(&self) -> Wanted {
        let target = self.target;
        if target.settings.route == Some(Route::Wanted(false)) {
            return Wanted::No;
        }
        if target.asks_for_route {
            return Wanted::Yes;
        }
        let has_stopped_asking = target.listed.is_some() && self.record.asked_for_route;
        if target.settings.schedule.is_some() {
            // A job that anyone could start would be a surprise.
            return if has_stopped_asking {
                Wanted::No
            } else {
                Wanted::AsItIs
            };
        }
        if self.live.function.is_null()
            || self.record.awaits_triggers
            || self.removed.contains("route")
        {
            Wanted::Yes
        } else {
            Wanted::AsItIs
        }
    }

    pub fn dropped_route(&self) -> Option<&Value> {
        let route = &self.live.route;
        (self.wanted_route() == Wanted::No && self.is_called_by(route)).then_some(route)
    }

    fn default_methods(&self) -> Value {
        match self.kind() {
            Kind::Handler => json!(["GET", "POST"]),
            Kind::App | Kind::Lambda => json!([ANY_METHOD]),
        }
    }

    pub fn route(&self) -> Option<Value> {
        let settings = &self.target.settings;
        let live = &self.live.route;
        match self.wanted_route() {
            Wanted::No => return None,
            Wanted::AsItIs if live.is_null() => return None,
            Wanted::AsItIs | Wanted::Yes => {}
        }
        let is_default = |key: &str| live.is_null() || self.removed.contains(key);
        let mut changes = json!({"functionref": {"name": self.name()}});
        let path = match &settings.route {
            Some(Route::Prefix(path)) => Some(path.as_str()),
            Some(Route::Wanted(_)) => Some(self.name()),
            None => is_default("route").then_some(self.name()),
        };
        if let Some(path) = path {
            changes["prefix"] = format!("/{}", path.trim_start_matches('/')).into();
            changes["relativeurl"] = Value::Null;
        }
        let given = settings.methods.iter().flatten();
        let given = Vec::from_iter(given.map(|method| spelled(method)));
        if !given.is_empty() || is_default("methods") {
            changes["methods"] = if given.is_empty() {
                self.default_methods()
            } else {
                json!(given)
            };
            changes["method"] = Value::Null;
        }
        if settings.host.is_some() || is_default("host") {
            changes["host"] = json!(settings.host);
        }
        let mut route = self.object("HTTPTrigger", self.name(), live, &changes);
        if let Some(auth) = &settings.auth {
            route["spec"]["auth"] = auth.0.clone();
        }
        Some(route)
    }
}

//! The objects of a deploy.

use serde_json::{Value, json};

use super::{
    options::Options,
    origin::{ORIGIN, Origin},
    source::Source,
};
use crate::{
    api::{function::VERIFY, http_trigger::HTTPTriggerSpec},
    cli::object::{items, text},
};

/// An annotation: the entry point, if it was taken from the files rather than given. Such a one
/// follows the files.
const INFERRED: &str = "fissile.io/inferred-entry-point";

/// Enough of the code's digest to tell it from the code before.
const STAMP_LENGTH: usize = 12;

/// What the cluster has under a deploy's names. Null stands for what does not exist.
#[derive(Default)]
pub struct Live {
    pub environment: Value,
    pub package: Value,
    pub function: Value,
    pub route: Value,
}

/// What to write, each as a merge patch over what is there: settings made with kubectl stay.
pub struct Plan<'a> {
    pub options: &'a Options,
    pub source: Source,
    pub origin: Origin,
    pub live: Live,
    pub name: String,
    pub environment: String,
    pub namespace: Option<String>,
    pub build_secret: Option<String>,
}

/// The entry point that the user has chosen, now or earlier.
pub fn chosen_entry_point<'a>(options: &'a Options, function: &'a Value) -> Option<&'a str> {
    if let Some(given) = &options.entrypoint {
        return Some(given);
    }
    let present = text(function, "/spec/package/functionName");
    let was_inferred = function["metadata"]["annotations"][INFERRED] == present;
    (!present.is_empty() && !was_inferred).then_some(present)
}

pub fn methods(route: &Value) -> Vec<&'static str> {
    serde_json::from_value::<HTTPTriggerSpec>(route["spec"].clone())
        .map_or(Vec::new(), |spec| spec.all_methods())
}

/// The Secrets or ConfigMaps after a deploy. Those that stay keep their `mountPath`.
fn mounts(present: &[Value], added: &[String], removed: &[String]) -> Vec<Value> {
    let mut mounts = present.to_vec();
    for name in added {
        if mounts.iter().all(|mount| mount["name"] != **name) {
            mounts.push(json!({"name": name}));
        }
    }
    mounts.retain(|mount| removed.iter().all(|name| mount["name"] != **name));
    mounts
}

impl Plan<'_> {
    fn object(&self, kind: &str, name: &str, live: &Value, changes: &Value) -> Value {
        let mut spec = live["spec"].clone();
        json_patch::merge(&mut spec, changes);
        let mut metadata = json!({"name": name});
        json_patch::merge(&mut metadata, &json!({"namespace": self.namespace}));
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// In the order of writing, each with what it replaces.
    pub fn objects(&self) -> Vec<(Value, &Value)> {
        let live = &self.live;
        let mut objects = Vec::new();
        if let Some(environment) = self.environment() {
            objects.push((environment, &live.environment));
        }
        if let Some(package) = self.package() {
            objects.push((package, &live.package));
        }
        objects.push((self.function(&live.function), &live.function));
        if let Some(route) = self.route() {
            objects.push((route, &live.route));
        }
        objects
    }

    pub fn environment(&self) -> Option<Value> {
        let image = self.options.image.as_ref()?;
        let changes = json!({"runtime": {"image": image}, "builder": {"image": image}});
        Some(self.object(
            "Environment",
            &self.environment,
            &self.live.environment,
            &changes,
        ))
    }

    /// Code that stands in the Function itself needs none.
    pub fn package(&self) -> Option<Value> {
        if self.source.text.is_some() {
            return None;
        }
        let field = if self.source.needs_build {
            "source"
        } else {
            "deployment"
        };
        let spec = json!({
            "environment": {"name": self.environment},
            field: self.source.code.archive(),
            "buildcmd": self.options.buildcmd,
            "buildSecret": self.build_secret,
        });
        Some(self.object("Package", &self.name, &Value::Null, &spec))
    }

    pub fn function(&self, live: &Value) -> Value {
        let options = self.options;
        let source = &self.source;
        // The stamp gives new code a new generation, and so a Ready of its own to wait for.
        let stamp = &source.code.sha256[..STAMP_LENGTH];
        let package = match source.text {
            Some(_) => Value::Null,
            None => json!({"name": self.name, "resourceversion": stamp}),
        };
        let chosen = chosen_entry_point(options, live);
        let inferred = match chosen {
            Some(_) => None,
            None => source.entry_point.as_deref(),
        };
        let mut changes = json!({
            "environment": {"name": self.environment},
            "code": source.text,
            "package": {"packageref": package, "functionName": chosen.or(inferred)},
        });
        for (field, added, removed) in [
            ("secrets", &options.secret, &options.remove_secret),
            ("configmaps", &options.configmap, &options.remove_configmap),
        ] {
            let present = items(live, &format!("/spec/{field}"));
            if !present.is_empty() || !added.is_empty() {
                changes[field] = mounts(present, added, removed).into();
            }
        }
        let mut function = self.object("Function", &self.name, live, &changes);
        let origin = json!(self.origin.to_record(Origin::recorded(live))).to_string();
        function["metadata"]["annotations"] = json!({VERIFY: "true", ORIGIN: origin});
        if inferred.is_some() || !live["metadata"]["annotations"][INFERRED].is_null() {
            function["metadata"]["annotations"][INFERRED] = json!(inferred);
        }
        if let Some(spec) = function["spec"].as_object_mut() {
            spec.retain(|field, value| field != "package" || *value != json!({}));
        }
        function
    }

    pub fn dropped_route(&self) -> Option<&Value> {
        let route = &self.live.route;
        let is_ours = route["spec"]["functionref"]["name"] == *self.name;
        (self.options.no_route && is_ours).then_some(route)
    }

    /// A function that has been left with no route gets one only on request.
    pub fn route(&self) -> Option<Value> {
        let options = self.options;
        let live = &self.live.route;
        let is_asked_for =
            options.route.is_some() || options.host.is_some() || !options.method.is_empty();
        let was_left_without = !self.live.function.is_null() && live.is_null();
        if options.no_route || (was_left_without && !is_asked_for) {
            return None;
        }
        let mut changes = json!({"functionref": {"name": self.name}});
        if live.is_null() || options.route.is_some() {
            let path = options
                .route
                .as_ref()
                .unwrap_or(&self.name)
                .trim_start_matches('/');
            changes["prefix"] = format!("/{path}").into();
            changes["relativeurl"] = Value::Null;
        }
        if live.is_null() || !options.method.is_empty() {
            let given: Vec<_> = options
                .method
                .iter()
                .map(|method| method.trim().to_uppercase())
                .collect();
            changes["methods"] = if given.is_empty() {
                json!(["GET", "POST"])
            } else {
                json!(given)
            };
            changes["method"] = Value::Null;
        }
        if let Some(host) = &options.host {
            changes["host"] = json!(host);
        }
        Some(self.object("HTTPTrigger", &self.name, live, &changes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_mount_joins_the_others_and_only_a_named_one_goes() {
        let present = [
            json!({"name": "a", "mountPath": "keys"}),
            json!({"name": "b"}),
        ];
        let after = mounts(
            &present,
            &["c".into(), "a".into(), "c".into()],
            &["b".into(), "absent".into()],
        );
        assert_eq!(after, [present[0].clone(), json!({"name": "c"})]);
    }
}

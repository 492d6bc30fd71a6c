//! The objects of a deploy.

use serde_json::{Value, json};

use super::{
    Options,
    origin::{ORIGIN, Origin},
    source::Source,
};
use crate::{
    api::{function::VERIFY, http_trigger::HTTPTriggerSpec},
    cli::cluster::{items, text},
};

/// An annotation: the entry point, if it was taken from the files rather than given. Such a one follows the files.
const INFERRED: &str = "fissile.io/inferred-entry-point";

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
    let present = text(function, "/spec/package/functionName");
    let was_chosen =
        !present.is_empty() && function["metadata"]["annotations"][INFERRED] != present;
    options
        .entrypoint
        .as_deref()
        .or(was_chosen.then_some(present))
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
        let Live {
            environment,
            package,
            function,
            route,
        } = &self.live;
        let all = [
            (self.environment(), environment),
            (self.package(), package),
            (Some(self.function(function)), function),
            (self.route(), route),
        ];
        all.into_iter()
            .filter_map(|(object, live)| Some((object?, live)))
            .collect()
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

    pub fn package(&self) -> Option<Value> {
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
        self.source
            .text
            .is_none()
            .then(|| self.object("Package", &self.name, &Value::Null, &spec))
    }

    pub fn function(&self, live: &Value) -> Value {
        let (options, source) = (self.options, &self.source);
        // The stamp gives new code a new generation, and so a Ready of its own to wait for.
        let package = source
            .text
            .is_none()
            .then(|| json!({"name": self.name, "resourceversion": source.code.sha256[..12]}));
        let mut changes = json!({"environment": {"name": self.environment}, "code": source.text, "package": {"packageref": package}});
        let chosen = chosen_entry_point(options, live);
        let inferred = source.entry_point.as_deref().filter(|_| chosen.is_none());
        changes["package"]["functionName"] = json!(chosen.or(inferred));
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
        let origin = json!(self.origin.succeeding(Origin::recorded(live))).to_string();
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
        Some(&self.live.route).filter(|route| {
            self.options.no_route && route["spec"]["functionref"]["name"] == *self.name
        })
    }

    /// A function that has been left with no route gets one only on request.
    pub fn route(&self) -> Option<Value> {
        let (options, live) = (self.options, &self.live.route);
        let mut changes = json!({"functionref": {"name": self.name}});
        let asked = options.route.is_some() || options.host.is_some() || !options.method.is_empty();
        let wanted =
            !options.no_route && (self.live.function.is_null() || asked || !live.is_null());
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
        wanted.then(|| self.object("HTTPTrigger", &self.name, live, &changes))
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

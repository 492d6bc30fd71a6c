//! The objects of a deploy.

use serde_json::{Value, json};

use super::{Options, source::Source};
use crate::cli::cluster::text;

/// An annotation: the entry point, if it was taken from the files rather than given. Such a one follows the files.
const INFERRED: &str = "fissile.io/inferred-entry-point";

/// What to write, each as a merge patch over what is there: settings made with kubectl stay.
pub struct Plan<'a> {
    pub options: &'a Options,
    pub source: &'a Source,
    pub name: String,
    pub environment: String,
    pub namespace: Option<String>,
}

impl Plan<'_> {
    fn object(&self, kind: &str, name: &str, mut spec: Value, changes: &Value) -> Value {
        json_patch::merge(&mut spec, changes);
        let mut metadata = json!({"name": name});
        json_patch::merge(&mut metadata, &json!({"namespace": self.namespace}));
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    pub fn environment(&self, live: Value) -> Option<Value> {
        let image = self.options.image.as_ref()?;
        Some(self.object(
            "Environment",
            &self.environment,
            live,
            &json!({"runtime": {"image": image}, "builder": {"image": image}}),
        ))
    }

    pub fn package(&self) -> Option<Value> {
        let field = if self.source.needs_build { "source" } else { "deployment" };
        let spec = json!({"environment": {"name": self.environment}, field: self.source.code.archive(), "buildcmd": self.options.buildcmd});
        self.source.text.is_none().then(|| self.object("Package", &self.name, Value::Null, &spec))
    }

    pub fn function(&self, live: &Value) -> Value {
        let (options, source) = (self.options, self.source);
        // The stamp gives new code a new generation, and so a Ready of its own to wait for.
        let package =
            source.text.is_none().then(|| json!({"name": self.name, "resourceversion": source.code.sha256[..12]}));
        let mut changes =
            json!({"environment": {"name": self.environment}, "code": source.text, "package": {"packageref": package}});
        let (present, mark) = (text(live, "/spec/package/functionName"), &live["metadata"]["annotations"][INFERRED]);
        let given = options.entrypoint.as_deref().or(Some(present).filter(|it| !it.is_empty() && mark != it));
        let inferred = source.entry_point.as_deref().filter(|_| given.is_none());
        changes["package"]["functionName"] = json!(given.or(inferred));
        for (field, names) in [("secrets", &options.secret), ("configmaps", &options.configmap)] {
            if !names.is_empty() {
                changes[field] = names.iter().map(|name| json!({"name": name})).collect();
            }
        }
        let mut function = self.object("Function", &self.name, live["spec"].clone(), &changes);
        if inferred.is_some() || !mark.is_null() {
            function["metadata"]["annotations"][INFERRED] = json!(inferred);
        }
        function["spec"]
            .as_object_mut()
            .into_iter()
            .for_each(|spec| spec.retain(|field, value| field != "package" || *value != json!({})));
        function
    }

    /// A function that has been left with no route gets one only on request.
    pub fn route(&self, live: Value, is_new: bool) -> Option<Value> {
        let (options, mut changes) = (self.options, json!({"functionref": {"name": self.name}}));
        let asked = options.route.is_some() || options.host.is_some() || !options.method.is_empty();
        let wanted = !options.no_route && (is_new || asked || !live.is_null());
        if live.is_null() || options.route.is_some() {
            let path = options.route.as_ref().unwrap_or(&self.name).trim_start_matches('/');
            (changes["prefix"], changes["relativeurl"]) = (format!("/{path}").into(), Value::Null);
        }
        if live.is_null() || !options.method.is_empty() {
            let given: Vec<_> = options.method.iter().map(|method| method.trim().to_uppercase()).collect();
            (changes["methods"], changes["method"]) =
                (if given.is_empty() { json!(["GET", "POST"]) } else { json!(given) }, Value::Null);
        }
        options.host.iter().for_each(|host| changes["host"] = json!(host));
        wanted.then(|| self.object("HTTPTrigger", &self.name, live, &changes))
    }
}

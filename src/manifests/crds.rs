//! The CustomResourceDefinitions.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::api::{
    CanaryConfig, Environment, Function, FunctionServiceRecord, HTTPTrigger,
    KubernetesWatchTrigger, MessageQueueTrigger, Package, Platform, TimeTrigger,
    unsupported::{KINDS, Kind},
};

pub fn all() -> Vec<Value> {
    supported()
        .into_iter()
        .chain(KINDS.iter().map(unsupported))
        .collect()
}

pub fn supported() -> Vec<Value> {
    [
        Environment::crd(),
        Function::crd(),
        Package::crd(),
        HTTPTrigger::crd(),
        TimeTrigger::crd(),
        KubernetesWatchTrigger::crd(),
        MessageQueueTrigger::crd(),
        CanaryConfig::crd(),
        FunctionServiceRecord::crd(),
        Platform::crd(),
    ]
    .map(|crd| {
        let mut crd = json!(crd);
        let version = &mut crd["spec"]["versions"][0];
        tidy(&mut version["schema"]["openAPIV3Schema"]);
        let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
        version["additionalPrinterColumns"]
            .as_array_mut()
            .into_iter()
            .for_each(|columns| columns.push(age.clone()));
        crd
    })
    .into()
}

/// Their specs are stored unchecked.
fn unsupported(kind: &Kind) -> Value {
    let opaque = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let description = "A kind of Fission's that Fissile stores but does not run.";
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.fission.io", kind.plural)},
        "spec": {
            "group": "fission.io", "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.to_lowercase(), "categories": ["fissile"]},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "description": description, "properties": {"spec": opaque, "status": opaque}}},
                "additionalPrinterColumns": [
                    {"name": "Ready", "type": "string", "jsonPath": ready("status")},
                    {"name": "Reason", "type": "string", "jsonPath": ready("reason")},
                ],
            }],
        },
    })
}

pub fn file_name(crd: &Value) -> String {
    format!(
        "{}.yaml",
        crd["metadata"]["name"].as_str().unwrap_or_default()
    )
}

/// Removes defaults, which would be written into users' objects and which OLM never lets change; bounds integers to
/// what the types can read; and joins the lines of doc comments.
fn tidy(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    fields.remove("default");
    if fields
        .get("format")
        .is_some_and(|format| format == "uint32")
    {
        fields.insert("format".into(), "int32".into());
        fields.entry("maximum").or_insert(i32::MAX.into());
    }
    if let Some(Value::String(text)) = fields.get_mut("description") {
        *text = text
            .split("\n\n")
            .map(|paragraph| paragraph.replace('\n', " "))
            .collect::<Vec<_>>()
            .join("\n\n");
    }
    for (name, inner) in fields {
        match (name.as_str(), inner) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_crd_fits_in_the_annotation_that_client_side_apply_keeps() {
        for crd in super::all() {
            assert!(
                crd.to_string().len() < 200_000,
                "{}",
                crd["metadata"]["name"]
            );
        }
    }
}

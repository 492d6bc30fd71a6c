//! The CustomResourceDefinitions.

use serde_json::{Map, Value, json};

use super::keep::kept;
use crate::api::catalog;

pub fn all() -> Vec<Value> {
    catalog::KINDS.iter().map(of).map(kept).collect()
}

fn of(kind: &catalog::Kind) -> Value {
    let mut crd = json!(kind.crd());
    let version = &mut crd["spec"]["versions"][0];
    let schema = &mut version["schema"]["openAPIV3Schema"];
    visit(schema, tidy);
    let spec = &mut schema["properties"]["spec"];
    if is_immutable(spec) {
        visit(spec, prune_null);
    }
    if let Some(columns) = version["additionalPrinterColumns"].as_array_mut() {
        columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    }
    crd
}

pub fn schema(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn column(name: &str, type_: &str, path: &str) -> Value {
    json!({"name": name, "type": type_, "jsonPath": path})
}

pub fn file_name(crd: &Value) -> String {
    format!(
        "{}.yaml",
        crd["metadata"]["name"].as_str().unwrap_or_default()
    )
}

/// Removes defaults, which would be written into users' objects and which OLM never lets change;
/// bounds integers to what the types can read; and joins the lines of doc comments.
fn tidy(fields: &mut Map<String, Value>) {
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
}

fn is_immutable(schema: &Value) -> bool {
    let rules = schema["x-kubernetes-validations"].as_array();
    rules.is_some_and(|rules| rules.iter().any(|it| it["rule"] == "self == oldSelf"))
}

/// To Kubernetes 1.33, an object that holds a null does not equal itself, so an immutable spec with
/// one would refuse even a status. The API server drops a null that the schema does not allow.
fn prune_null(fields: &mut Map<String, Value>) {
    fields.remove("nullable");
}

/// Applies `change` to a schema and to every schema within it.
fn visit(schema: &mut Value, change: fn(&mut Map<String, Value>)) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    change(fields);
    for (name, inner) in fields {
        match (name.as_str(), inner) {
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    visit(property, change);
                }
            }
            ("items" | "additionalProperties", inner) => visit(inner, change),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_versions_spec_keeps_no_null() {
        let all = super::all();
        let allows_null = |kind: &str| {
            let crd = all.iter().find(|it| it["spec"]["names"]["kind"] == kind);
            let spec = &super::schema(crd.unwrap())["properties"]["spec"];
            spec.to_string().contains(r#""nullable":true"#)
        };
        assert!(allows_null("Function"));
        assert!(!allows_null("FunctionVersion"));
    }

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

//! The CustomResourceDefinitions.

use serde_json::{Value, json};

use super::keep::kept;
use crate::api::catalog;

pub fn all() -> Vec<Value> {
    catalog::KINDS.iter().map(of).map(kept).collect()
}

fn of(kind: &catalog::Kind) -> Value {
    let mut crd = json!(kind.crd());
    let version = &mut crd["spec"]["versions"][0];
    tidy(&mut version["schema"]["openAPIV3Schema"]);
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
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    tidy(property);
                }
            }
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

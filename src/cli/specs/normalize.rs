//! Reads a document as Fission's CLI does: keys in any case, a number where text is meant, and null
//! for "not set".

use anyhow::bail;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::{cli::object::text, manifests::crds};

/// What the API server writes, which a manifest that was saved from a cluster still has.
const GENERATED: [&str; 7] = [
    "creationTimestamp",
    "resourceVersion",
    "uid",
    "generation",
    "managedFields",
    "selfLink",
    "finalizers",
];

const GROUP: &str = "fission.io";
/// Kinds of that group that belong to no namespace, and so are an administrator's to apply.
const CLUSTER_KINDS: [&str; 2] = ["Platform", "FissionTenant"];

pub struct Schemas {
    kinds: Vec<(String, Value)>,
    /// The CRDs leave these two to the operator.
    podspec: Value,
    container: Value,
}

fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::openapi3()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .into()
}

fn find<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<(&'a String, &'a Value)> {
    fields.get_key_value(name).or_else(|| {
        fields
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
    })
}

/// Removes a field, in whatever case it is written. Null if there is none.
fn take(fields: &mut Map<String, Value>, name: &str) -> Value {
    let Some((key, _)) = find(fields, name) else {
        return Value::Null;
    };
    let key = key.clone();
    fields.remove(&key).unwrap_or_default()
}

/// Whether `given` is likely a typo for `known`. A longer word may have more of them.
fn is_near(known: &str, given: &str) -> bool {
    let typos = match known.len() {
        ..4 => 0,
        4..8 => 1,
        _ => 2,
    };
    strsim::damerau_levenshtein(&known.to_ascii_lowercase(), &given.to_ascii_lowercase()) <= typos
}

/// Fails if the field looks like a typo: left out, a mistyped `auth` would open a route.
fn skip_unknown_field(
    properties: &Map<String, Value>,
    path: &str,
    key: &str,
    warn: &mut dyn FnMut(String),
) -> anyhow::Result<()> {
    if path == "metadata." && GENERATED.contains(&key) {
        return Ok(());
    }
    if let Some(meant) = properties.keys().find(|known| is_near(known, key)) {
        bail!("{path}{key} is not a known field; did you mean {meant}?");
    }
    warn(format!("{path}{key} is not a known field, and is left out"));
    Ok(())
}

impl Schemas {
    pub fn new() -> Self {
        let string = json!({"type": "string"});
        let list = json!({"items": string});
        let map = json!({"additionalProperties": string});
        let metadata = json!({
            "properties": {"name": string, "namespace": string, "labels": map, "annotations": map},
        });
        let mut kinds = Vec::new();
        for crd in crds::all() {
            if crd["spec"]["scope"] != "Namespaced" {
                continue;
            }
            let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            let fields = json!({"metadata": metadata, "spec": root["properties"]["spec"]});
            let kind = text(&crd, "/spec/names/kind");
            kinds.push((kind.to_owned(), json!({"properties": fields})));
        }
        // These two exist only in spec folders, and have no metadata.
        let upload = json!({"name": string, "include": list, "exclude": list, "rootdir": string});
        kinds.push(("ArchiveUploadSpec".into(), json!({"properties": upload})));
        let config = json!({"name": string, "uid": string});
        kinds.push(("DeploymentConfig".into(), json!({"properties": config})));
        Self {
            kinds,
            podspec: schema_of::<PodSpec>(),
            container: schema_of::<Container>(),
        }
    }

    /// `None` for a document that is empty, or not Fission's.
    pub fn normalize(
        &self,
        document: Value,
        warn: &mut dyn FnMut(String),
    ) -> anyhow::Result<Option<Value>> {
        let mut fields = match document {
            Value::Null => return Ok(None),
            Value::Object(fields) => fields,
            _ => bail!("a document is not a mapping of keys to values"),
        };
        let kind = take(&mut fields, "kind");
        let version = take(&mut fields, "apiVersion");
        take(&mut fields, "status");
        let kind = kind.as_str().unwrap_or_default().trim();
        let group = version
            .as_str()
            .and_then(|version| version.split_once('/'))
            .map(|(group, _)| group);
        let may_be_fissions = group.is_none_or(|group| group.contains("fission"));
        let known = self
            .kinds
            .iter()
            .find(|(known, _)| may_be_fissions && known.eq_ignore_ascii_case(kind));
        let Some((kind, schema)) = known else {
            self.refuse_mistyped(kind, group, version.is_null())?;
            warn(format!(
                "skipped a document of kind {kind:?}, which is not Fission's; apply it with kubectl"
            ));
            return Ok(None);
        };
        let mut object = self.conform(fields.into(), schema, "", warn)?;
        if schema["properties"].get("metadata").is_some() {
            let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
                bail!("a {kind} has no metadata")
            };
            metadata.retain(|_, value| value != "");
            object["apiVersion"] = "fission.io/v1".into();
            if !object["spec"].is_object() {
                bail!("a {kind} has no spec");
            }
        }
        object["kind"] = kind.as_str().into();
        Ok(Some(object))
    }

    /// Fails if a document that is of no known kind and group was meant to be Fission's.
    fn refuse_mistyped(
        &self,
        kind: &str,
        group: Option<&str>,
        has_no_version: bool,
    ) -> anyhow::Result<()> {
        if CLUSTER_KINDS.contains(&kind) {
            return Ok(());
        }
        let kinds: Vec<_> = self.kinds.iter().map(|(known, _)| known.as_str()).collect();
        let is_ours = group.is_some_and(|group| is_near(GROUP, group));
        match kinds.iter().find(|known| is_near(known, kind)) {
            Some(meant) if is_ours && meant.eq_ignore_ascii_case(kind) => {
                bail!(
                    "a {kind} is of the group {:?}; write apiVersion: {GROUP}/v1",
                    group.unwrap_or_default()
                )
            }
            Some(meant) if is_ours || has_no_version => {
                bail!("there is no kind {kind:?}; did you mean {meant}?")
            }
            None if is_ours && kind.is_empty() => bail!("a document of {GROUP} has no kind"),
            None if is_ours => bail!("{GROUP} has no kind {kind:?}; it has {}", kinds.join(", ")),
            _ => Ok(()),
        }
    }

    fn conform(
        &self,
        value: Value,
        schema: &Value,
        path: &str,
        warn: &mut dyn FnMut(String),
    ) -> anyhow::Result<Value> {
        let is_int_or_string = schema["x-kubernetes-int-or-string"] == true;
        Ok(match (value, schema["type"].as_str()) {
            (Value::Object(fields), _) => self.conform_fields(fields, schema, path, warn)?.into(),
            (Value::Array(items), _) => {
                let mut conformed = Vec::new();
                for item in items.into_iter().filter(|item| !item.is_null()) {
                    conformed.push(self.conform(item, &schema["items"], path, warn)?);
                }
                conformed.into()
            }
            (Value::Number(number), _) if is_int_or_string && number.is_f64() => {
                number.to_string().into()
            }
            (scalar @ (Value::Number(_) | Value::Bool(_)), Some("string")) if !is_int_or_string => {
                scalar.to_string().into()
            }
            (Value::String(digits), Some("integer")) => digits
                .trim()
                .parse::<i64>()
                .map_or(json!(digits), Value::from),
            // YAML 1.1, which Fission reads, has more words for these.
            (Value::String(word), Some("boolean")) => match word.to_ascii_lowercase().as_str() {
                "y" | "yes" | "on" | "true" => true.into(),
                "n" | "no" | "off" | "false" => false.into(),
                _ => word.into(),
            },
            (other, _) => other,
        })
    }

    /// The schema of a field for which the CRD has none.
    fn schema_left_open(&self, path: &str, field: &str) -> Option<&Value> {
        match field {
            "podspec" => Some(&self.podspec),
            "container" if path.starts_with("spec.") && !path.contains("podspec") => {
                Some(&self.container)
            }
            _ => None,
        }
    }

    fn conform_fields(
        &self,
        given: Map<String, Value>,
        schema: &Value,
        path: &str,
        warn: &mut dyn FnMut(String),
    ) -> anyhow::Result<Map<String, Value>> {
        let mut fields = Map::new();
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let (key, inner) = match schema["properties"].as_object() {
                None => (key, &schema["additionalProperties"]),
                Some(properties) => {
                    let Some((known, inner)) = find(properties, &key) else {
                        skip_unknown_field(properties, path, &key, warn)?;
                        continue;
                    };
                    (
                        known.clone(),
                        self.schema_left_open(path, known).unwrap_or(inner),
                    )
                }
            };
            let value = self.conform(value, inner, &format!("{path}{key}."), warn)?;
            if fields.insert(key.clone(), value).is_some() {
                bail!("{path}{key} is given twice, in different cases; remove one");
            }
        }
        Ok(fields)
    }
}

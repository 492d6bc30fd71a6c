//! Reads a document as Fission's CLI does: keys in any case, a number where text is meant, and null for "not set".

use anyhow::bail;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::manifests::crds;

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

/// Whether a slip of the hand would turn the one into the other.
fn is_near(known: &str, given: &str) -> bool {
    let slips = match known.len() {
        ..4 => 0,
        4..8 => 1,
        _ => 2,
    };
    strsim::damerau_levenshtein(&known.to_ascii_lowercase(), &given.to_ascii_lowercase()) <= slips
}

impl Schemas {
    pub fn new() -> Self {
        let (text, list) = (
            json!({"type": "string"}),
            json!({"items": {"type": "string"}}),
        );
        let strings = json!({"additionalProperties": text});
        let metadata = json!({"properties": {"name": text, "namespace": text, "labels": strings, "annotations": strings}});
        let namespaced = crds::all()
            .into_iter()
            .filter(|crd| crd["spec"]["scope"] == "Namespaced");
        let kinds = namespaced.map(|crd| {
            let spec =
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
            (
                crd["spec"]["names"]["kind"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                json!({"metadata": metadata, "spec": spec}),
            )
        });
        // These two exist only in spec folders, and have no metadata.
        let own = [
            (
                "ArchiveUploadSpec".into(),
                json!({"name": text, "include": list, "exclude": list, "rootdir": text}),
            ),
            (
                "DeploymentConfig".into(),
                json!({"name": text, "uid": text}),
            ),
        ];
        let kinds = kinds
            .chain(own)
            .map(|(kind, fields)| (kind, json!({"properties": fields})));
        Self {
            kinds: kinds.collect(),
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
        let mut take = |name| {
            find(&fields, name)
                .map(|(key, _)| key.clone())
                .and_then(|key| fields.remove(&key))
                .unwrap_or_default()
        };
        let (kind, version, _) = (take("kind"), take("apiVersion"), take("status"));
        let (kind, group) = (
            kind.as_str().unwrap_or_default().trim(),
            version.as_str().and_then(|it| it.split_once('/')),
        );
        let known = self
            .kinds
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(kind));
        let group = group.map(|(group, _)| group);
        let Some((kind, schema)) =
            known.filter(|_| group.is_none_or(|group| group.contains("fission")))
        else {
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
        let kinds = || self.kinds.iter().map(|(known, _)| known.as_str());
        let is_ours = group.is_some_and(|group| is_near(GROUP, group));
        match kinds().find(|known| is_near(known, kind)) {
            _ if CLUSTER_KINDS.contains(&kind) => Ok(()),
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
            None if is_ours => bail!(
                "{GROUP} has no kind {kind:?}; it has {}",
                Vec::from_iter(kinds()).join(", ")
            ),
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
        let is_either = schema["x-kubernetes-int-or-string"] == true;
        Ok(match (value, schema["type"].as_str()) {
            (Value::Object(fields), _) => self.conform_fields(fields, schema, path, warn)?.into(),
            (Value::Array(items), _) => {
                let items = items.into_iter().filter(|item| !item.is_null());
                items
                    .map(|item| self.conform(item, &schema["items"], path, warn))
                    .collect::<anyhow::Result<_>>()?
            }
            (Value::Number(number), _) if is_either && number.is_f64() => number.to_string().into(),
            (scalar @ (Value::Number(_) | Value::Bool(_)), Some("string")) if !is_either => {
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

    fn conform_fields(
        &self,
        given: Map<String, Value>,
        schema: &Value,
        path: &str,
        warn: &mut dyn FnMut(String),
    ) -> anyhow::Result<Map<String, Value>> {
        let mut fields = Map::new();
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let (key, inner) = match schema["properties"]
                .as_object()
                .map(|known| find(known, &key))
            {
                None => (key, &schema["additionalProperties"]),
                Some(Some((known, _))) if known == "podspec" => (known.clone(), &self.podspec),
                Some(Some((known, _)))
                    if known == "container"
                        && path.starts_with("spec.")
                        && !path.contains("podspec") =>
                {
                    (known.clone(), &self.container)
                }
                Some(Some((known, inner))) => (known.clone(), inner),
                Some(None) if path == "metadata." && GENERATED.contains(&key.as_str()) => continue,
                Some(None) => {
                    // Left out, a mistyped `auth` would open a route.
                    let mut known = schema["properties"].as_object().into_iter().flatten();
                    if let Some((meant, _)) = known.find(|(known, _)| is_near(known, &key)) {
                        bail!("{path}{key} is not a known field; did you mean {meant}?");
                    }
                    warn(format!("{path}{key} is not a known field, and is left out"));
                    continue;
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

//! Types that several kinds share.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{ResourceClaim, ResourceRequirements},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{reason::Reason, schema::NAME};

/// Condition: the object does its job.
pub const READY: &str = "Ready";
/// Condition: false while the spec uses a field that is stored but has no effect.
pub const FIELDS_SUPPORTED: &str = "FieldsSupported";

/// An Event's note holds 1,024 bytes.
const MAX_MESSAGE_BYTES: usize = 1000;

/// The condition of this type, if any.
pub fn condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the condition is true of this generation of its object.
pub fn holds(conditions: &[Condition], type_: &str, generation: Option<i64>) -> bool {
    condition(conditions, type_)
        .is_some_and(|found| found.status == "True" && found.observed_generation == generation)
}

/// Why something does not work.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error,
)]
#[error("{message}")]
#[serde(default)]
pub struct Problem {
    /// One CamelCase word for programs.
    pub reason: Reason,
    /// The cause and the remedy, for people.
    pub message: String,
}

impl Problem {
    /// Messages quote runtimes and the API server, so they are cut to what an Event can hold.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { reason, message }
    }

    /// The problem that a false condition states.
    pub fn of(condition: &Condition) -> Self {
        Self::new(Reason::of(condition), &condition.message)
    }
}

/// Names an object in the referrer's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reference {
    /// The object's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Optional. If given, it must be the referrer's own namespace.
    #[schemars(length(max = 63))]
    pub namespace: String,
}

/// Refuses a reference that leaves its tenant. CEL cannot see `metadata.namespace`, so the schema
/// cannot do this.
pub fn same_namespace(field: &str, named: &str, own: &str) -> Result<(), Problem> {
    if named.is_empty() || named == own {
        return Ok(());
    }
    let message = format!(
        "{field} names namespace {named:?}, but references must stay in {own:?}; remove it"
    );
    Err(Problem::new(Reason::CrossNamespaceReference, message))
}

/// An object that the API server stores unchecked and the operator checks. Embedding the schema of
/// a pod would make a CRD too large for client-side `kubectl apply`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opaque(pub Map<String, Value>);

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // One object with `value: true` would keep Fission's CLI from listing any, and that mistake
        // is common.
        let env = list_of(json!({"value": {"type": "string"}}));
        json_schema!({
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {"env": env, "containers": list_of(json!({"env": env}))},
        })
    }
}

/// The schema of a list of objects that may have any other fields besides these.
fn list_of(fields: Value) -> Value {
    json!({
        "type": "array",
        "items": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": fields,
        },
    })
}

/// CPU and memory, as on a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// The least that the container is guaranteed, such as `cpu: 100m`.
    #[schemars(schema_with = "quantities")]
    pub requests: Option<BTreeMap<String, Quantity>>,
    /// The most that the container may use, such as `memory: 256Mi`.
    #[schemars(schema_with = "quantities")]
    pub limits: Option<BTreeMap<String, Quantity>>,
    /// Entries of the pod's `resourceClaims` that the container uses.
    pub claims: Option<Vec<ResourceClaim>>,
}

fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "additionalProperties": {
        "x-kubernetes-int-or-string": true,
        "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$",
    }})
}

impl Resources {
    /// The values that are set. As in Fission, zero means "not set".
    pub fn requirements(&self) -> ResourceRequirements {
        let claims = self.claims.clone().filter(|claims| !claims.is_empty());
        ResourceRequirements {
            requests: nonzero(&self.requests),
            limits: nonzero(&self.limits),
            claims,
        }
    }
}

fn nonzero(values: &Option<BTreeMap<String, Quantity>>) -> Option<BTreeMap<String, Quantity>> {
    let mut values = values.clone()?;
    values.retain(|_, quantity| !is_zero(quantity));
    (!values.is_empty()).then_some(values)
}

fn is_zero(Quantity(text): &Quantity) -> bool {
    let number = text.trim_end_matches(char::is_alphabetic);
    number.trim_matches(['0', '.']).is_empty()
}

/// In bytes.
pub fn memory_limit(resources: &ResourceRequirements) -> Option<u64> {
    Some(amount(resources.limits.as_ref()?.get("memory")?)? as u64)
}

pub fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let factor = if unit.is_empty() {
        1.0
    } else if let Some(prefix) = unit.strip_suffix('i') {
        1024_f64.powi("KMGTPE".find(prefix)? as i32 + 1)
    } else {
        // The units in their order, from nano, which is 1000 to the power of -3.
        1000_f64.powi("num kMGTPE".find(unit)? as i32 - 3)
    };
    Some(number.parse::<f64>().ok()? * factor)
}

/// A span as Go writes it.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = if text.trim() == "0" {
        Some(jiff::SignedDuration::ZERO)
    } else {
        text.trim().parse().ok()
    };
    parsed
        .and_then(|span| span.try_into().ok())
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s or 1h30m"))
}

/// The names of the fields whose flag is true.
pub fn flagged(fields: &[(&'static str, bool)]) -> Vec<&'static str> {
    fields
        .iter()
        .filter(|(_, used)| *used)
        .map(|(name, _)| *name)
        .collect()
}

/// Of a size as the Platform writes it.
pub(super) fn bytes(quantity: &str) -> Option<u64> {
    amount(&Quantity(quantity.replace('K', "k").replace("ki", "Ki"))).map(|bytes| bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memory_limit_is_read_in_every_spelling() {
        let read = |text: &str| {
            let resources = json!({"limits": {"memory": text}});
            memory_limit(&serde_json::from_value(resources).unwrap())
        };
        for (text, bytes) in [
            ("1.5Gi", 1536 << 20),
            ("2k", 2000),
            ("129M", 129_000_000),
            ("129e6", 129_000_000),
            ("5", 5),
            ("1500000m", 1500),
            ("1E", 10_u64.pow(18)),
        ] {
            assert_eq!(read(text), Some(bytes), "{text}");
        }
        assert_eq!(["", "Gi", "1x"].map(read), [None; 3]);
    }
}

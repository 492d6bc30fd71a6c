//! Types that several kinds share.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::core::v1::{ResourceClaim, ResourceRequirements},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schema::NAME;

/// Condition: the object does its job.
pub const READY: &str = "Ready";
/// Condition: false while the spec uses a field that is stored but has no effect.
pub const FIELDS_SUPPORTED: &str = "FieldsSupported";

/// The condition of this type, if any.
pub fn condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Whether the condition is true of this generation of its object.
pub fn holds(conditions: &[Condition], type_: &str, generation: Option<i64>) -> bool {
    condition(conditions, type_)
        .is_some_and(|found| found.status == "True" && found.observed_generation == generation)
}

/// Whether Ready is false for this reason only until something that is under way has finished.
pub fn is_transient(reason: &str) -> bool {
    const REASONS: [&str; 16] = [
        "Building",
        "Connecting",
        "Deploying",
        "EnvironmentFilling",
        "Filling",
        "FunctionNotReady",
        "KeysPending",
        "Loading",
        "Progressing",
        "Provisioning",
        "Queued",
        "Rolling",
        "RoutersPending",
        "StoreStarting",
        "Updating",
        "WaitingForSamples",
    ];
    REASONS.contains(&reason)
}

/// Why something does not work.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error,
)]
#[error("{message}")]
#[serde(default)]
pub struct Problem {
    /// One CamelCase word for programs.
    pub reason: String,
    /// The cause and the remedy, for people.
    pub message: String,
}

impl Problem {
    /// Messages quote runtimes and the API server, so they are cut to what an Event can hold.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(1000));
        Self {
            reason: reason.to_owned(),
            message,
        }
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

/// Refuses a reference that leaves its tenant. CEL cannot see `metadata.namespace`, so the schema cannot do this.
pub fn same_namespace(field: &str, named: &str, own: &str) -> Result<(), Problem> {
    if named.is_empty() || named == own {
        return Ok(());
    }
    let message = format!(
        "{field} names namespace {named:?}, but references must stay in {own:?}; remove it"
    );
    Err(Problem::new("CrossNamespaceReference", message))
}

/// An object that the API server stores unchecked and the operator checks. Embedding the schema of a pod would make a
/// CRD too large for client-side `kubectl apply`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opaque(pub Map<String, Value>);

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // One object with `value: true` would keep Fission's CLI from listing any, and that mistake is common.
        let open = |fields| serde_json::json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": fields});
        let list = |item| serde_json::json!({"type": "array", "items": open(item)});
        let env = list(serde_json::json!({"value": {"type": "string"}}));
        let fields =
            serde_json::json!({"env": env, "containers": list(serde_json::json!({"env": env}))});
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": fields})
    }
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
        let nonzero = |values: &Option<BTreeMap<String, Quantity>>| {
            let mut values = values.clone()?;
            values.retain(|_, quantity| {
                !quantity
                    .0
                    .trim_end_matches(char::is_alphabetic)
                    .trim_matches(['0', '.'])
                    .is_empty()
            });
            (!values.is_empty()).then_some(values)
        };
        let claims = self.claims.clone().filter(|claims| !claims.is_empty());
        ResourceRequirements {
            requests: nonzero(&self.requests),
            limits: nonzero(&self.limits),
            claims,
        }
    }
}

/// In bytes.
pub fn memory_limit(resources: &ResourceRequirements) -> Option<u64> {
    Some(amount(resources.limits.as_ref()?.get("memory")?)? as u64)
}

pub fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |base: f64, unit: &str, units: &str, first: i32| {
        Some(base.powi(units.find(unit)? as i32 + first))
    };
    let factor = match &text[number.len()..] {
        "" => 1.0,
        unit => match unit.strip_suffix('i') {
            Some(unit) => power(1024.0, unit, "KMGTPE", 1)?,
            None => power(1000.0, unit, "num kMGTPE", -3)?,
        },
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
pub(super) fn flagged(fields: &[(&'static str, bool)]) -> Vec<&'static str> {
    fields
        .iter()
        .filter(|(_, used)| *used)
        .map(|(name, _)| *name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memory_limit_is_read_in_every_spelling() {
        let read = |text| {
            memory_limit(
                &serde_json::from_value(serde_json::json!({"limits": {"memory": text}})).unwrap(),
            )
        };
        let expected = [
            1536 << 20,
            2000,
            129_000_000,
            129_000_000,
            5,
            1500,
            10_u64.pow(18),
        ]
        .map(Some);
        assert_eq!(
            ["1.5Gi", "2k", "129M", "129e6", "5", "1500000m", "1E"].map(read),
            expected
        );
        assert_eq!(["", "Gi", "1x"].map(read), [None; 3]);
    }
}

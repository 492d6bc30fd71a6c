//! A route's `auth`, from `fissile.yaml` or from a flag.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::route_auth::Auth;

/// As it was written. A misspelt field is refused, since dropping it would let callers in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Auth")]
pub struct GivenAuth(pub Value);

/// Says which it is, and which there are in its place.
fn unknown_field(given: &Value, known: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields
            .iter()
            .find_map(|(name, value)| match known.get(name) {
                Some(known) => unknown_field(value, known),
                None => {
                    let names = known.as_object().into_iter().flatten();
                    let names = Vec::from_iter(names.map(|(name, _)| name.as_str())).join(", ");
                    Some(format!("it has no field {name:?}, only {names}"))
                }
            }),
        Value::Array(items) => (0..)
            .zip(items)
            .find_map(|(index, it): (usize, _)| unknown_field(it, &known[index])),
        _ => None,
    }
}

impl TryFrom<Value> for GivenAuth {
    type Error = String;

    fn try_from(given: Value) -> Result<Self, String> {
        if !given.is_object() {
            return Err("write a map, such as {apiKeys: {secret: keys}} or {public: true}".into());
        }
        let read: Auth =
            serde_path_to_error::deserialize(&given).map_err(|error| error.to_string())?;
        match unknown_field(&given, &json!(read)) {
            Some(complaint) => Err(complaint),
            None => Ok(Self(given)),
        }
    }
}

impl GivenAuth {
    /// The name of the one with its keys, or empty.
    pub fn secret(&self) -> &str {
        let named = |kind: &str| self.0[kind]["secret"].as_str();
        named("jwt").or(named("apiKeys")).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        serde_yaml::from_str(text).map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_field_is_refused_at_any_depth() {
        assert!(GivenAuth::parse("{apiKeys: {secret: k}, rules: [{claims: {sub: [a]}}]}").is_ok());
        for (text, name) in [("{rule: []}", "rule"), ("{rules: [{scope: [a]}]}", "scope")] {
            assert!(
                GivenAuth::parse(text)
                    .unwrap_err()
                    .contains(&format!("{name:?}"))
            );
        }
    }
}

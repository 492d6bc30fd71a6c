//! The only use of `serde_yaml`, which is no longer maintained and so is kept away from network input.

use serde::Deserialize;
use serde_json::Value;

pub fn parse(text: &str) -> anyhow::Result<Vec<Value>> {
    let document = |document| {
        let mut value = serde_yaml::Value::deserialize(document)?;
        value.apply_merge()?;
        Ok(serde_json::to_value(value)?)
    };
    serde_yaml::Deserializer::from_str(text).map(document).collect()
}

/// One YAML stream of several documents.
pub fn documents(values: &[Value]) -> Result<String, serde_yaml::Error> {
    Ok(values.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

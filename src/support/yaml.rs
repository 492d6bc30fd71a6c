//! The only use of `serde_yaml`, which is no longer maintained and so is kept away from network input.

use serde_json::Value;

/// One YAML stream of several documents.
pub fn documents(values: &[Value]) -> Result<String, serde_yaml::Error> {
    Ok(values.iter().map(serde_yaml::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

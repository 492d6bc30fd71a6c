//! Reads a user's piece of a Kubernetes object, and lays it over the operator's.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// `value` as a `T`, with no field that `T` lacks: one that was dropped unseen would be ignored silently.
pub fn parse<T: DeserializeOwned + Serialize>(field: &str, value: &Value) -> Result<T, String> {
    let typed: T = serde_path_to_error::deserialize(value)
        .map_err(|error| format!("{field}.{}: {}", error.path(), error.inner()))?;
    match unknown(value, &json!(typed)) {
        Some(path) => Err(format!(
            "{field}{path} is not a known field; check its spelling"
        )),
        None => Ok(typed),
    }
}

fn unknown(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .find_map(|(name, value)| {
                kept.get(name)
                    .map_or(Some(String::new()), |kept| unknown(value, kept))
                    .map(|rest| format!(".{name}{rest}"))
            }),
        Value::Array(items) => (items.iter().enumerate()).find_map(|(index, item)| {
            unknown(item, &kept[index]).map(|rest| format!("[{index}]{rest}"))
        }),
        _ => None,
    }
}

/// Fission's rules: a scalar that is not empty overrides, lists append, and containers pair up by name. A command,
/// its arguments and a hook are each one thing, and are replaced whole.
pub fn merge(base: &mut Value, over: &Value) {
    for (name, value) in over.as_object().into_iter().flatten() {
        match (name.as_str(), base.get_mut(name), value) {
            (_, _, Value::Null) => {}
            (_, Some(_), Value::String(text)) if text.is_empty() => {}
            ("command" | "args" | "preStop", ..) => base[name] = value.clone(),
            ("containers", Some(Value::Array(containers)), Value::Array(more)) => {
                for container in more {
                    match containers
                        .iter_mut()
                        .find(|it| it["name"] == container["name"])
                    {
                        Some(paired) => merge(paired, container),
                        None => containers.push(container.clone()),
                    }
                }
            }
            (_, Some(Value::Array(items)), Value::Array(more)) => {
                items.extend(more.iter().cloned())
            }
            (_, Some(inner @ Value::Object(_)), Value::Object(_)) => merge(inner, value),
            _ => base[name] = value.clone(),
        }
    }
}

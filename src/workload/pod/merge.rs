//! Reads a user's piece of a Kubernetes object, and lays it over the operator's.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// `value` as a `T`, with no field that `T` lacks: one that was dropped unseen would be ignored
/// silently.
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

/// The path of the first field that was given and not kept.
fn unknown(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let Some(kept) = kept.get(name) else {
                    return Some(format!(".{name}"));
                };
                if let Some(rest) = unknown(value, kept) {
                    return Some(format!(".{name}{rest}"));
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                if let Some(rest) = unknown(item, &kept[index]) {
                    return Some(format!("[{index}]{rest}"));
                }
            }
        }
        _ => {}
    }
    None
}

/// Fission's rules: a scalar that is not empty overrides, lists append, and containers pair up by
/// name. A command, its arguments and a hook are each one thing, and are replaced whole.
pub fn merge(base: &mut Value, over: &Value) {
    let Some(over) = over.as_object() else { return };
    for (name, value) in over {
        match (name.as_str(), base.get_mut(name), value) {
            (_, _, Value::Null) => {}
            (_, Some(_), Value::String(text)) if text.is_empty() => {}
            ("command" | "args" | "preStop", ..) => base[name] = value.clone(),
            ("containers", Some(Value::Array(containers)), Value::Array(more)) => {
                merge_by_name(containers, more);
            }
            (_, Some(Value::Array(items)), Value::Array(more)) => {
                items.extend(more.iter().cloned())
            }
            (_, Some(inner @ Value::Object(_)), Value::Object(_)) => merge(inner, value),
            _ => base[name] = value.clone(),
        }
    }
}

fn merge_by_name(containers: &mut Vec<Value>, more: &[Value]) {
    for container in more {
        let name = &container["name"];
        match containers.iter_mut().find(|it| it["name"] == *name) {
            Some(paired) => merge(paired, container),
            None => containers.push(container.clone()),
        }
    }
}

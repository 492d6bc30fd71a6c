//! What one version has that the one before had not, in a few words.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    api::{FunctionVersion, pinned::content, version::settings},
    cli::object::{items, text},
};

/// A longer value is not shown.
const MAX_VALUE_CHARS: usize = 24;

/// It shows no variable's value.
pub fn between(old: &FunctionVersion, new: &FunctionVersion) -> Vec<String> {
    let mut changes = Vec::new();
    if code(old) != code(new) {
        changes.push("code".to_owned());
    }
    if layers(old) != layers(new) {
        changes.push("layers".to_owned());
    }
    let (old, new) = (settings(&old.spec.snapshot), settings(&new.spec.snapshot));
    let (before, after) = (variables(&old), variables(&new));
    for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        match (before.get(name), after.get(name)) {
            (None, _) => changes.push(format!("+${name}")),
            (_, None) => changes.push(format!("-${name}")),
            (was, is) if was != is => changes.push(format!("${name}")),
            _ => {}
        }
    }
    for field in fields(&old, &new).into_iter().filter(|it| *it != "env") {
        compare(field, &old[field], &new[field], &mut changes);
    }
    changes
}

fn code(version: &FunctionVersion) -> (&str, Option<(String, String)>) {
    let archive = version.pinned().and_then(|pinned| pinned.code.as_ref());
    let namespace = version.function().namespace;
    (
        &version.spec.snapshot.code,
        archive.and_then(|it| content(it, &namespace)),
    )
}

fn layers(version: &FunctionVersion) -> Vec<Option<(String, String)>> {
    let layers = version.pinned().into_iter().flat_map(|it| &it.layers);
    let namespace = version.function().namespace;
    layers.map(|it| content(&it.archive, &namespace)).collect()
}

fn variables(settings: &Value) -> BTreeMap<&str, &Value> {
    let entries = items(settings, "/env").iter();
    entries.map(|entry| (text(entry, "/name"), entry)).collect()
}

fn fields<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a String> {
    let objects = [old, new].into_iter().filter_map(Value::as_object);
    objects.flat_map(|object| object.keys()).collect()
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    if old == new {
        return;
    }
    let inner = fields(old, new);
    for field in &inner {
        let path = match path {
            "InvokeStrategy" | "ExecutionStrategy" | "resources" => (*field).clone(),
            _ => format!("{path}.{field}"),
        };
        compare(&path, &old[field], &new[field], changes);
    }
    if !inner.is_empty() {
        return;
    }
    let shown = match new {
        Value::Null => "unset".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    changes.push(
        if new.is_array() || shown.chars().count() > MAX_VALUE_CHARS {
            path.to_owned()
        } else {
            format!("{path}={shown}")
        },
    );
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::testing::object;

    #[test]
    fn it_names_what_differs_and_no_variables_value() {
        let layer = |literal| json!({"layers": [{"name": "d", "archive": {"literal": literal}}]});
        let old = json!({"pinned": layer("YQ=="), "snapshot": {
            "code": "a",
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}, {"name": "K"}],
            "idletimeout": 5,
        }});
        let new = json!({"pinned": layer("Yg=="), "snapshot": {
            "code": "b",
            "env": [{"name": "A", "value": "hush"}, {"name": "C"}, {"name": "K"}],
            "resources": {"limits": {"memory": "1Gi"}},
            "secrets": [{"name": "login"}],
            "InvokeStrategy": {"ExecutionStrategy": {"MinScale": 2}},
        }});
        let (old, new) = (object("v1", old), object("v2", new));
        assert_eq!(
            between(&old, &new).join(" "),
            "code layers $A -$B +$C MinScale=2 idletimeout=unset limits.memory=1Gi secrets"
        );
        assert!(between(&new, &new).is_empty());
    }
}

//! A Function's variables, Secrets and ConfigMaps after a deploy. Entries that it does not name stay
//! as they are.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    env_secret,
    settings::{Key, Variable, item_key},
    target::Target,
};
use crate::cli::object::{items, text};

/// A merge patch for the spec of the Function `live`. `own_secret` is that of its env file.
pub fn changes(target: &Target, removed: &BTreeSet<Key>, own_secret: &str, live: &Value) -> Value {
    let settings = &target.settings;
    let mut changes = json!({});
    let mut set = |field: &str, entries: Vec<Value>| {
        if !entries.is_empty() || !items(live, &format!("/spec/{field}")).is_empty() {
            changes[field] = entries.into();
        }
    };
    set("env", env(target, removed, live));
    set("envFrom", env_from(target, removed, own_secret, live));
    for (field, added) in [
        ("secrets", &settings.secrets),
        ("configmaps", &settings.configmaps),
    ] {
        // Those that stay keep their `mountPath`.
        let mut mounts = items(live, &format!("/spec/{field}")).to_vec();
        for name in added.iter().flatten() {
            if mounts.iter().all(|mount| mount["name"] != **name) {
                mounts.push(json!({"name": name}));
            }
        }
        mounts.retain(|mount| !removed.contains(&item_key(field, text(mount, "/name"))));
        set(field, mounts);
    }
    changes
}

/// Kubernetes reads `$(NAME)` in a value as a reference, and `$$` as `$`.
fn escaped(value: &str) -> String {
    if value.contains("$(") || value.contains("$$") {
        value.replace('$', "$$")
    } else {
        value.to_owned()
    }
}

fn env(target: &Target, removed: &BTreeSet<Key>, live: &Value) -> Vec<Value> {
    let mut entries = items(live, "/spec/env").to_vec();
    for (name, variable) in target.settings.each_variable() {
        let entry = match variable {
            Variable::Text(value) => json!({"name": name, "value": escaped(value)}),
            Variable::FromSecret { secret, key } => {
                let reference = json!({"name": secret, "key": key.as_deref().unwrap_or(name)});
                json!({"name": name, "valueFrom": {"secretKeyRef": reference}})
            }
        };
        match entries.iter_mut().find(|present| present["name"] == name) {
            Some(present) => *present = entry,
            None => entries.push(entry),
        }
    }
    entries.retain(|entry| !removed.contains(&item_key("variables", text(entry, "/name"))));
    entries
}

/// Of two sources that have the same key, the later wins. So the order is the one that was given,
/// with the env file last, whatever the order in which they were added over time.
fn env_from(
    target: &Target,
    removed: &BTreeSet<Key>,
    own_secret: &str,
    live: &Value,
) -> Vec<Value> {
    let secret_of = |entry: &Value| text(entry, "/secretRef/name").to_owned();
    let mut entries = items(live, "/spec/envFrom").to_vec();
    for entry in &mut entries {
        if env_secret::number(&target.name, &secret_of(entry)).is_some() {
            entry["secretRef"]["name"] = own_secret.into();
        }
    }
    let mut last = Vec::from_iter(
        (target.settings.env_from_secrets.iter().flatten()).map(|name| name.to_string()),
    );
    let has_env_file = entries.iter().any(|entry| secret_of(entry) == own_secret);
    if target.settings.env_file.is_some() || (has_env_file && !last.is_empty()) {
        last.push(own_secret.to_owned());
    }
    for name in last {
        // One with a prefix gives other variables, and is kubectl's to manage.
        let is_it = |entry: &Value| secret_of(entry) == name && text(entry, "/prefix").is_empty();
        let entry = match entries.iter().position(is_it) {
            Some(index) => entries.remove(index),
            None => json!({"secretRef": {"name": name}}),
        };
        entries.push(entry);
    }
    entries.retain(|entry| {
        let secret = secret_of(entry);
        let is_removed = removed.contains(&item_key("envFromSecrets", &secret))
            || (secret == own_secret && removed.contains("envFile"));
        !is_removed || !text(entry, "/prefix").is_empty()
    });
    entries
}

//! The Secret that holds an env file's variables. The Function owns it, so they are deleted
//! together. Other variables get another Secret, so that each version keeps those that it had.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};

use super::env_file::Variables;
use crate::{
    api::{FunctionVersion, labels},
    cli::{
        cluster::Cluster,
        exit::bad_input,
        object::{items, owner_reference, text},
        output::note,
        versions::Lineage,
    },
};

/// A label: the function whose env file it holds.
const OF: &str = "fissile.io/env-file-of";
/// With its suffix, the Secret's name stays within the 253 characters that a name may have.
const NAME_PREFIX_LENGTH: usize = 200;

fn name_for(function: &str) -> String {
    let prefix = labels::dns_label(function, NAME_PREFIX_LENGTH);
    format!("{prefix}-env-file")
}

/// Which of the function's Secrets this is, from 1, if it is one of them.
pub fn number(function: &str, secret: &str) -> Option<u32> {
    match secret.strip_prefix(&name_for(function))? {
        "" => Some(1),
        rest => rest.strip_prefix('-')?.parse().ok(),
    }
}

/// The one that a Function's spec names.
pub fn named_by<'a>(function: &str, spec: &'a Value) -> Option<&'a str> {
    let mut names = items(spec, "/envFrom")
        .iter()
        .map(|it| text(it, "/secretRef/name"));
    names.find(|name| number(function, name).is_some())
}

/// The one that the Function `live` has, or would get first.
pub fn present_name(function: &str, live: &Value) -> String {
    named_by(function, &live["spec"]).map_or_else(|| name_for(function), str::to_owned)
}

/// The Secret for these variables: one that has them, or else the next.
pub async fn choose(
    cluster: &Cluster,
    function: &str,
    live: &Value,
    variables: &Variables,
) -> anyhow::Result<String> {
    let present = present_name(function, live);
    let mut own = all(cluster, function).await?;
    own.sort_by_key(|it| (it.name_any() == present, number(function, &it.name_any())));
    let data = data(variables);
    if let Some(same) = own
        .iter()
        .rfind(|it| it.data.clone().unwrap_or_default() == data)
    {
        return Ok(same.name_any());
    }
    let highest = own
        .iter()
        .filter_map(|it| number(function, &it.name_any()))
        .max();
    Ok(match highest {
        Some(highest) => format!("{}-{}", name_for(function), highest.saturating_add(1)),
        None => present,
    })
}

/// The same for a deploy that makes no version. It writes over a Secret that no version names.
pub async fn choose_in_place(
    cluster: &Cluster,
    function: &str,
    live: &Value,
    variables: &Variables,
) -> anyhow::Result<String> {
    let present = present_name(function, live);
    if live.is_null() {
        return Ok(present);
    }
    let names_it = |version: &FunctionVersion| {
        named_by(function, &json!(version.spec.snapshot)) == Some(&present)
    };
    match Lineage::of(cluster, live).await {
        Ok(lineage) if !lineage.versions.iter().any(names_it) => Ok(present),
        _ => choose(cluster, function, live, variables).await,
    }
}

async fn all(cluster: &Cluster, function: &str) -> anyhow::Result<Vec<Secret>> {
    let params = ListParams::default().labels(&format!("{OF}={}", labels::label_value(function)));
    let doing = "listing the env file's Secrets";
    let secrets = secrets(cluster);
    let mut found = secrets.list(&params).await.context(doing)?.items;
    // The first is known by its name, whatever its labels.
    let first = name_for(function);
    if found.iter().all(|it| it.name_any() != first) {
        found.extend(secrets.get_opt(&first).await.context(doing)?);
    }
    Ok(found
        .into_iter()
        .filter(|it| is_owned_by(it, function))
        .collect())
}

fn data(variables: &Variables) -> BTreeMap<String, ByteString> {
    let entries = variables.iter();
    entries
        .map(|(name, value)| (name.clone(), ByteString(value.clone().into())))
        .collect()
}

fn secrets(cluster: &Cluster) -> Api<Secret> {
    Api::namespaced(cluster.client.clone(), &cluster.namespace)
}

fn is_owned_by(secret: &Secret, function: &str) -> bool {
    let mut owners = secret.owner_references().iter();
    owners.any(|owner| owner.kind == "Function" && owner.name == function)
}

/// Returns whether that changed the variables. `stored` is the Function, which only a dry run may
/// lack.
pub async fn write(
    cluster: &Cluster,
    function: &str,
    name: &str,
    stored: &Value,
    variables: &Variables,
) -> anyhow::Result<bool> {
    let secrets = secrets(cluster);
    let doing = || format!("writing the env file's variables to Secret {name:?}");
    let found = secrets.get_opt(name).await.with_context(doing)?;
    if found.as_ref().is_some_and(|it| !is_owned_by(it, function)) {
        return Err(bad_input(format!(
            "Secret {name:?} is not function/{function}'s, which needs that name for its env file; \
             delete it, or use it with --env-from-secret"
        )));
    }
    let mut secret = found.clone().unwrap_or_default();
    secret.metadata.name = Some(name.to_owned());
    if !stored.is_null() {
        let owners = secret.owner_references_mut();
        owners.retain(|owner| owner.kind != "Function" || owner.name != function);
        owners.push(serde_json::from_value(owner_reference(stored))?);
    }
    secret
        .labels_mut()
        .insert(OF.into(), labels::label_value(function));
    secret.data = Some(data(variables));
    let outcome = match &found {
        None => "created",
        Some(found) if *found == secret => "unchanged",
        Some(_) => "configured",
    };
    // Of two deploys at once, the later one's variables stand, as its code does.
    secret.metadata.resource_version = None;
    let params = PostParams {
        dry_run: cluster.dry_run,
        ..Default::default()
    };
    if found.is_none() {
        secrets.create(&params, &secret).await.with_context(doing)?;
    } else if outcome != "unchanged" {
        let replaced = secrets.replace(name, &params, &secret).await;
        replaced.with_context(doing)?;
    }
    if !cluster.dry_run {
        note(format!("secret/{name} {outcome}"));
    }
    Ok(found.is_none_or(|found| found.data != secret.data))
}

/// Deletes the function's own, but for those that one of these specs names.
pub async fn delete_unused(
    cluster: &Cluster,
    function: &str,
    specs: &[Value],
) -> anyhow::Result<()> {
    for name in all(cluster, function).await?.iter().map(Secret::name_any) {
        if specs
            .iter()
            .all(|spec| named_by(function, spec) != Some(&name))
        {
            let deleted = secrets(cluster).delete(&name, &Default::default()).await;
            deleted.with_context(|| format!("deleting Secret {name:?}"))?;
            note(format!("secret/{name} deleted"));
        }
    }
    Ok(())
}

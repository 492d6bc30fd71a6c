//! Writes a version of a spec folder, such as a backup.

use serde_json::{Value, json};

use crate::{
    api::{FunctionVersion, package::DELETE_WHEN_UNUSED},
    cli::{
        cluster::{Cluster, Written},
        code::Code,
        deadline::Deadline,
        files::Settings,
        object::typed,
        rollout::put_package,
        specs::replace_namespace,
    },
};

/// A version cannot be changed. So if the cluster has this one in another spelling, that stays.
pub async fn keep_if_equal(cluster: &Cluster, object: &mut Value) -> anyhow::Result<()> {
    if object["kind"] != "FunctionVersion" {
        return Ok(());
    }
    let live = cluster.refresh(object).await?;
    // A reference may name its own namespace, or none.
    let namespace = cluster.key_of(object).namespace;
    let read = |version: &Value| {
        let mut version = version.clone();
        for part in ["spec", "status"] {
            if let Some(part) = version.get_mut(part) {
                replace_namespace(part, &namespace, "");
            }
        }
        typed::<FunctionVersion>(&version)
    };
    if let (Ok(stored), Ok(given)) = (read(&live), read(object))
        && given
            .pinned()
            .is_some_and(|it| stored.equals(&given.spec.snapshot, it))
    {
        object["spec"] = live["spec"].clone();
    }
    Ok(())
}

/// Only a Package can ask for an upload, so one stands in for the version meanwhile.
pub async fn put(
    cluster: &Cluster,
    version: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<Written> {
    let mut carriers = Vec::new();
    for code in code
        .iter()
        .filter(|it| it.literal.is_none() && !cluster.dry_run)
    {
        let carrier = json!({
            "apiVersion": "fission.io/v1",
            "kind": "Package",
            "metadata": {
                "name": format!("upload-{}", code.sha256),
                "namespace": cluster.key_of(version).namespace,
                "labels": {DELETE_WHEN_UNUSED: "true"},
            },
            "spec": {"deployment": code.archive()},
        });
        put_package(cluster, &carrier, &[code], &Settings::new(), deadline).await?;
        carriers.push(carrier);
    }
    let written = cluster.put(version).await?;
    for carrier in &carriers {
        cluster.delete(carrier).await?;
    }
    Ok(written)
}

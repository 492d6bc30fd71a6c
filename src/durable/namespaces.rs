//! A namespace's calls and runs go with it, so that the next tenant of that name gets none of them.

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::{
    role::Role,
    sql::schema::{fact, set_fact},
    sweep,
};
use crate::support::kubernetes::{Key, uid};

/// A fact: the UID of the namespace kube-system.
const CLUSTER: &str = "cluster";

async fn live_uid(role: &Role, name: &str) -> anyhow::Result<Option<String>> {
    let found = Api::<Namespace>::all(role.client.clone())
        .get_metadata_opt(name)
        .await?;
    Ok(found.map(|it| uid(&it.metadata).to_owned()))
}

/// A database that has been brought to another cluster belongs to the namespaces there.
pub async fn adopt(role: &Role) -> anyhow::Result<()> {
    let cluster = live_uid(role, "kube-system").await?.unwrap_or_default();
    let adopted = role.database.insist(move |tx| {
        if fact(tx.sql, CLUSTER)?.as_ref() != Some(&cluster) {
            tx.sql.execute("UPDATE namespaces SET uid = ''", &[])?;
            set_fact(tx.sql, CLUSTER, &cluster)?;
        }
        Ok(())
    });
    Ok(adopted.await?)
}

pub async fn reconcile(role: &Role) -> anyhow::Result<()> {
    let stored = role.database.run(|tx| {
        Ok(tx.sql.all("SELECT name, uid FROM namespaces", &[], |row| {
            Ok((row.text()?, row.text()?))
        })?)
    });
    for (name, noted) in stored.await? {
        let seen = role.directory.namespaces.get(&Key::new("", &name));
        match seen {
            Some(seen) if noted.is_empty() => note(role, name, seen.to_string()).await?,
            _ if noted.is_empty() || seen.as_deref() == Some(&noted) => {}
            // This replica's watch may be behind another's.
            _ if live_uid(role, &name).await?.as_ref() == Some(&noted) => {}
            _ => empty(role, name).await?,
        }
    }
    Ok(())
}

async fn note(role: &Role, name: String, uid: String) -> anyhow::Result<()> {
    let update = "UPDATE namespaces SET uid = ?1 WHERE name = ?2 AND uid = ''";
    role.database
        .run(move |tx| Ok(tx.sql.execute(update, &[&uid, &name])?))
        .await?;
    Ok(())
}

async fn empty(role: &Role, name: String) -> anyhow::Result<()> {
    tracing::info!(
        namespace = name,
        "deleting the calls and runs of a namespace that has gone"
    );
    let job =
        move |tx: &mut super::transaction::Transaction| Ok(sweep::empty_namespace(tx, &name)?);
    while !role.database.run(job.clone()).await? {}
    Ok(())
}

//! Marks the versions that runs name, so that retention leaves them.

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{error::unless_missing, role::Role};
use crate::api::{FunctionVersion, version::USED_BY_RUNS};

/// A mark outlasts its last run by this, so that short runs cause no writes to etcd.
const LINGER_MS: i64 = 60_000;

pub async fn reconcile(role: &Role) -> anyhow::Result<()> {
    let wrong = role.database.run(|tx| {
        let idle = tx.now - LINGER_MS;
        tx.sql.execute("DELETE FROM pins WHERE runs = 0 AND marked = 0", &[])?;
        Ok(tx.sql.all(
            "SELECT namespace, version, runs FROM pins WHERE marked = 0 OR (runs = 0 AND changed < ?1)",
            &[&idle],
            |row| Ok((row.text()?, row.text()?, row.int()? > 0)),
        )?)
    });
    for (namespace, version, is_used) in wrong.await? {
        let patch = json!({"metadata": {"annotations": {USED_BY_RUNS: is_used.then_some("true")}}});
        let versions = Api::<FunctionVersion>::namespaced(role.client.clone(), &namespace);
        unless_missing(
            versions
                .patch_metadata(&version, &PatchParams::default(), &Patch::Merge(patch))
                .await,
        )?;
        let update = "UPDATE pins SET marked = ?1 WHERE namespace = ?2 AND version = ?3";
        let marked = i64::from(is_used);
        role.database
            .run(move |tx| Ok(tx.sql.execute(update, &[&marked, &namespace, &version])?))
            .await?;
    }
    Ok(())
}

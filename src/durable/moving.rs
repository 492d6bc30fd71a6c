//! A database that a move is about to fill takes no work first, since it lacks the dedup keys.

use kube::Api;

use super::{
    role::Role,
    sql::{
        Row,
        schema::{fact, set_fact},
    },
    transaction::LEFT,
};
use crate::{
    api::{Platform, platform::DEFAULT},
    protocol::durable::MOVE_ANNOTATION,
    support::kubernetes::annotation,
};

/// A fact: the last move that this database has heard of.
const MOVE: &str = "move";

pub async fn close_if_awaited(role: &Role) -> anyhow::Result<()> {
    let platform = Api::<Platform>::all(role.client.clone())
        .get_metadata_opt(DEFAULT)
        .await?;
    let metadata = platform.map(|it| it.metadata).unwrap_or_default();
    let id = annotation(&metadata, MOVE_ANNOTATION).to_owned();
    let closed = role.database.insist(move |tx| {
        if id.is_empty() || fact(tx.sql, MOVE)?.as_ref() == Some(&id) {
            return Ok(());
        }
        set_fact(tx.sql, MOVE, &id)?;
        // A restore empties a closed database, so one with work of its own stays open.
        let work = "SELECT id FROM calls UNION ALL SELECT id FROM runs LIMIT 1";
        if tx.sql.one(work, &[], Row::text)?.is_none() {
            set_fact(tx.sql, LEFT, "true")?;
        }
        Ok(())
    });
    Ok(closed.await?)
}

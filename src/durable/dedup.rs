//! Dedup keys. Each belongs to one function or workflow, and lasts a fixed time from its first use.

use std::time::Duration;

use super::transaction::{Transaction, later, size_of_row};
use crate::{
    api::target::function_of,
    protocol::durable::{Receipt, Submission},
};

const LIFE: Duration = Duration::from_secs(24 * 3600);

fn lane(submission: &Submission) -> String {
    format!(
        "{}/{}",
        submission.namespace,
        function_of(&submission.target)
    )
}

/// The receipt of an earlier submission with this one's key.
pub fn earlier(tx: &mut Transaction, submission: &Submission) -> anyhow::Result<Option<Receipt>> {
    if submission.dedup_key.is_empty() {
        return Ok(None);
    }
    tx.sql.one(
        "SELECT id, caller FROM dedup_keys WHERE lane = ?1 AND name = ?2",
        &[&lane(submission), &submission.dedup_key],
        |row| {
            Ok(Receipt {
                id: row.text()?,
                is_callers: row.text()? == submission.caller,
            })
        },
    )
}

pub fn remember(tx: &mut Transaction, submission: &Submission) -> anyhow::Result<()> {
    let Submission {
        dedup_key,
        namespace,
        id,
        caller,
        ..
    } = submission;
    if !dedup_key.is_empty() {
        let size = size_of_row(dedup_key.len());
        tx.sql.execute(
            "INSERT INTO dedup_keys VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[
                &lane(submission),
                dedup_key,
                namespace,
                id,
                caller,
                &later(tx.now, LIFE),
                &size,
            ],
        )?;
        tx.count(namespace, 0, size);
    }
    Ok(())
}

/// Returns how many it has deleted.
pub fn expire(tx: &mut Transaction, most: i64) -> anyhow::Result<usize> {
    let deleted = tx.sql.all(
        "DELETE FROM dedup_keys WHERE (lane, name) IN
         (SELECT lane, name FROM dedup_keys WHERE expires <= ?1 LIMIT ?2) RETURNING namespace, size",
        &[&tx.now, &most],
        |row| Ok((row.text()?, row.int()?)),
    )?;
    for (namespace, size) in &deleted {
        tx.count(namespace, 0, -size);
    }
    Ok(deleted.len())
}

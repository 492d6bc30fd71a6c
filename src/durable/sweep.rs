//! Deletes what has been kept long enough, a little at a time so that no call waits for it.

use super::{
    calls::manage,
    dedup,
    runs::{
        ending,
        rows::{LASTING_OBJECT, NO_OBJECT, RUN_COLUMNS, Run},
    },
    transaction::{Transaction, Usage},
};

pub const BATCH: i64 = 1000;
const RUN_BATCH: i64 = 50;

pub fn usages(tx: &mut Transaction) -> anyhow::Result<Vec<(String, Usage)>> {
    tx.sql
        .all("SELECT name, pending, bytes FROM namespaces", &[], |row| {
            Ok((
                row.text()?,
                Usage {
                    pending: row.int()?,
                    bytes: row.int()?,
                },
            ))
        })
}

/// Returns how much it has deleted.
pub fn sweep(tx: &mut Transaction) -> anyhow::Result<usize> {
    if tx.has_left {
        return Ok(0);
    }
    let now = tx.now;
    let expired = "SELECT id FROM calls WHERE expires > 0 AND expires <= ?1 LIMIT ?2";
    let mut deleted = manage::delete(tx, expired, &[&now, &BATCH])? + dedup::expire(tx, BATCH)?;
    for object in [NO_OBJECT, LASTING_OBJECT] {
        let runs = ending::expired(tx, object, RUN_BATCH)?;
        deleted += delete_all(tx, &runs)?;
    }
    for (namespace, usage) in usages(tx)? {
        if usage.bytes > tx.limits.namespace_quota / 5 * 4 {
            deleted += make_room(tx, &namespace)?;
        }
    }
    Ok(deleted)
}

fn delete_all(tx: &mut Transaction, runs: &[Run]) -> anyhow::Result<usize> {
    for run in runs {
        ending::delete(tx, run)?;
    }
    Ok(runs.len())
}

/// The results of what has succeeded must not keep new work out.
fn make_room(tx: &mut Transaction, namespace: &str) -> anyhow::Result<usize> {
    let succeeded = "SELECT id FROM calls WHERE run = '' AND namespace = ?1 AND state = 'succeeded'
         ORDER BY id LIMIT ?2";
    let calls = manage::delete(tx, succeeded, &[&namespace, &(BATCH / 10)])?;
    let query = format!(
        "SELECT {RUN_COLUMNS} FROM runs WHERE namespace = ?1 AND phase = 'Succeeded' AND object = {NO_OBJECT}
         ORDER BY created LIMIT ?2"
    );
    let runs = tx.sql.all(&query, &[&namespace, &RUN_BATCH], Run::read)?;
    Ok(calls + delete_all(tx, &runs)?)
}

/// Deletes some of all that a namespace has. Returns whether that was the last.
pub fn empty_namespace(tx: &mut Transaction, namespace: &str) -> anyhow::Result<bool> {
    let query = format!("SELECT {RUN_COLUMNS} FROM runs WHERE namespace = ?1 LIMIT ?2");
    let runs = tx.sql.all(&query, &[&namespace, &RUN_BATCH], Run::read)?;
    let calls = "SELECT id FROM calls WHERE run = '' AND namespace = ?1 LIMIT ?2";
    if delete_all(tx, &runs)? + manage::delete(tx, calls, &[&namespace, &BATCH])? > 0 {
        return Ok(false);
    }
    tx.sql
        .execute("DELETE FROM dedup_keys WHERE namespace = ?1", &[&namespace])?;
    tx.forget_usage(namespace)?;
    Ok(true)
}

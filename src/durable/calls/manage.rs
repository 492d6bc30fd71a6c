//! Cancels, redrives and deletes calls.

use super::{settle::forget_request, view};
use crate::durable::{
    error::{Error, Result},
    queue::Work,
    sql::{NO_BYTES, Params, Row},
    transaction::{Transaction, later, size_of_row},
};

/// A try that is under way goes on, and its answer is dropped.
pub fn cancel(tx: &mut Transaction, namespace: &str, id: &str) -> Result<()> {
    tx.require_open()?;
    let call = view::show(tx.sql, Some(namespace), id)?;
    match &*call.state {
        "queued" | "running" => {}
        "cancelled" => return Ok(()),
        state => return Err(Error::conflict(format!("the call has {state} already"))),
    }
    let old_size = tx
        .sql
        .one("SELECT size FROM calls WHERE id = ?1", &[&id], Row::int)?;
    let size = size_of_row(0);
    tx.sql.execute(
        "UPDATE calls SET state = 'cancelled', owner = '', finished = ?1, expires = ?2, size = ?3 WHERE id = ?4",
        &[&tx.now, &tx.expiry(false), &size, &id],
    )?;
    forget_request(tx, id)?;
    tx.count(namespace, -1, size - old_size.unwrap_or(size));
    tx.ended.push(id.to_owned());
    Ok(())
}

/// Gives a dead letter all its attempts and its whole age again. False if there is none. With no
/// namespace, it may be in any.
pub fn redrive(tx: &mut Transaction, namespace: Option<&str>, id: &str) -> Result<bool> {
    tx.require_open()?;
    let found = tx.sql.one(
        "SELECT namespace, lane, CAST(LENGTH(response) AS BIGINT), request FROM calls WHERE id = ?1 AND state = 'failed'",
        &[&id],
        |row| Ok((row.text()?, row.text()?, row.int()?, row.json().ok())),
    )?;
    let found = found.filter(|(its, ..)| namespace.is_none_or(|own| its == own));
    let Some((namespace, lane, answer_bytes, Some(Work::Call { policy, .. }))) = found else {
        return Ok(false);
    };
    tx.sql.execute(
        "UPDATE calls SET state = 'queued', due = ?1, deadline = ?2, attempts = 0, losses = 0, finished = 0,
         expires = 0, outcome = '{}', response = ?5, size = size - ?3 WHERE id = ?4",
        &[&tx.now, &later(tx.now, policy.max_age), &answer_bytes, &id, &NO_BYTES],
    )?;
    tx.count(&namespace, 1, -answer_bytes);
    tx.queued.push((lane, tx.now));
    Ok(true)
}

/// Deletes the calls whose ids a query gives, and returns how many they were.
pub fn delete(tx: &mut Transaction, query: &str, params: Params) -> anyhow::Result<usize> {
    let statement =
        format!("DELETE FROM calls WHERE id IN ({query}) RETURNING namespace, finished, size");
    let deleted = tx.sql.all(&statement, params, |row| {
        Ok((row.text()?, row.int()?, row.int()?))
    })?;
    for (namespace, finished, size) in &deleted {
        tx.count(namespace, -i64::from(*finished == 0), -size);
    }
    Ok(deleted.len())
}

/// False if it is no longer in this state.
pub fn purge(tx: &mut Transaction, id: &str, state: &str) -> Result<bool> {
    tx.require_open()?;
    let query = "SELECT id FROM calls WHERE id = ?1 AND state = ?2";
    Ok(delete(tx, query, &[&id, &state])? > 0)
}

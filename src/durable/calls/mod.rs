//! Asynchronous calls: how they are accepted, how they end, and what their namespace may do to them.

pub mod manage;
pub mod settle;
pub mod verdict;
pub mod view;

use super::{
    dedup,
    error::{Error, Result},
    queue::{self, Entry, Work},
    sql::Row,
    transaction::{Transaction, later, size_of_row},
};
use crate::protocol::durable::{Receipt, Submission};

pub fn accept(tx: &mut Transaction, submission: &Submission, body: &[u8]) -> Result<Receipt> {
    let Submission { id, namespace, .. } = submission;
    let receipt = Receipt {
        id: id.clone(),
        is_callers: true,
    };
    if tx
        .sql
        .one("SELECT id FROM calls WHERE id = ?1", &[id], Row::text)?
        .is_some()
    {
        return Ok(receipt);
    }
    if let Some(earlier) = dedup::earlier(tx, submission)? {
        return Ok(earlier);
    }
    let policy = submission.invocation.policy();
    let policy = policy.map_err(|cause| {
        Error::conflict(format!(
            "the function's spec.invocation is invalid: {cause}"
        ))
    })?;
    tx.admit(namespace, size_of_row(body.len()))?;
    let entry = Entry {
        id,
        run: "",
        namespace,
        target: &submission.target,
        due: later(tx.now, submission.delay),
        max_age: policy.max_age,
        work: &Work::Call {
            method: submission.method.clone(),
            path: submission.path.clone(),
            headers: submission.headers.clone(),
            policy: policy.into(),
            depth: 0,
        },
        body,
    };
    let size = queue::push(tx, &entry)?;
    tx.count(namespace, 1, size);
    dedup::remember(tx, submission)?;
    Ok(receipt)
}

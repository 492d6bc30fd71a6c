//! The queue of calls, steps and timers: how they enter it, and how a replica takes them.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    lanes::{Room, SLOT_BYTES, namespace_of},
    sql::{NO_BYTES, Row, Sql},
    transaction::{Transaction, later, size_of_row},
};
use crate::{api::invocation::Policy, protocol::durable::Headers};

/// A replica that has not been seen for this long has lost its calls.
const REPLICA_LIFE_MS: i64 = 15_000;

/// What is to be done, as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    Call {
        method: String,
        path: String,
        headers: Headers,
        policy: Box<Policy>,
        /// How many destinations lie before it.
        depth: u32,
    },
    Step {
        branch: i64,
        headers: Headers,
        timeout: Duration,
        /// The target that is likely to be called next.
        next: Option<String>,
    },
    Timer {
        branch: i64,
    },
    /// A branch that has been put off.
    Start {
        branch: i64,
    },
    /// The end of its run's time.
    Timeout,
}

pub struct Entry<'a> {
    pub id: &'a str,
    /// Empty for a call.
    pub run: &'a str,
    pub namespace: &'a str,
    /// Empty for a timer.
    pub target: &'a str,
    pub due: i64,
    /// How long after `due` it may wait.
    pub max_age: Duration,
    pub work: &'a Work,
    pub body: &'a [u8],
}

/// Returns its size.
pub fn push(tx: &mut Transaction, entry: &Entry) -> anyhow::Result<i64> {
    let Entry {
        id,
        run,
        namespace,
        due,
        body,
        ..
    } = entry;
    let lane = format!("{namespace}/{}", entry.target);
    let request = serde_json::to_string(entry.work)?;
    let size = size_of_row(request.len() + body.len());
    let deadline = later(*due, entry.max_age);
    tx.sql.execute(
        "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, 'queued', '', ?5, ?6, 0, 0, ?7, 0, 0, ?8, '{}', ?9, ?10, ?11)",
        &[id, run, namespace, &lane, due, &deadline, &tx.now, &size, &request, body, &NO_BYTES],
    )?;
    tx.queued.push((lane, *due));
    Ok(size)
}

/// An entry that this replica has taken.
#[derive(Clone)]
pub struct Claim {
    pub id: String,
    pub run: String,
    pub lane: String,
    pub deadline: i64,
    /// Those before this one.
    pub attempts: u32,
    pub losses: u32,
    /// `None` if it cannot be read.
    pub work: Option<Work>,
    pub body: Bytes,
    /// The entry stays this replica's for as long as this lives.
    pub hold: Arc<()>,
}

impl Claim {
    pub fn namespace(&self) -> &str {
        namespace_of(&self.lane)
    }

    pub fn slots(&self) -> usize {
        1 + self.body.len() / SLOT_BYTES
    }
}

/// Takes those that are due, oldest first. Also returns when the next is.
pub fn claim(
    tx: &mut Transaction,
    lane: &str,
    room: Room,
) -> anyhow::Result<(Vec<Claim>, Option<i64>)> {
    let claims = tx.sql.all(
        "UPDATE calls SET state = 'running', owner = ?1 WHERE id IN (
           SELECT id FROM (
             SELECT id, CAST(SUM(size) OVER (ORDER BY due, id) - size AS BIGINT) AS ahead FROM (
               SELECT id, due, size FROM calls
               WHERE state = 'queued' AND lane = ?2 AND due <= ?3 ORDER BY due LIMIT ?4
             ) AS oldest
           ) AS summed WHERE ahead < ?5)
         RETURNING id, run, deadline, attempts, losses, request, body",
        &[
            &tx.replica,
            &lane,
            &tx.now,
            &i64::try_from(room.calls)?,
            &i64::try_from(room.slots * SLOT_BYTES)?,
        ],
        |row| {
            Ok(Claim {
                id: row.text()?,
                run: row.text()?,
                lane: lane.to_owned(),
                deadline: row.int()?,
                attempts: row.count()?,
                losses: row.count()?,
                work: row.json().ok(),
                body: row.bytes()?.into(),
                hold: Arc::default(),
            })
        },
    )?;
    let next = "SELECT due FROM calls WHERE state = 'queued' AND lane = ?1 ORDER BY due LIMIT 1";
    Ok((claims, tx.sql.one(next, &[&lane], Row::int)?))
}

/// Puts an entry back, unless it has gone on without this claim. `outcome` is JSON.
pub fn put_back(
    tx: &mut Transaction,
    claim: &Claim,
    due: i64,
    counts: (u32, u32),
    outcome: &str,
) -> anyhow::Result<()> {
    let (attempts, losses) = counts;
    tx.sql.execute(
        "UPDATE calls SET state = 'queued', owner = '', due = ?1, attempts = ?2, losses = ?3, outcome = ?4
         WHERE id = ?5 AND state = 'running' AND owner = ?6 AND attempts = ?7 AND losses = ?8",
        &[&due, &attempts, &losses, &outcome, &claim.id, &tx.replica, &claim.attempts, &claim.losses],
    )?;
    tx.queued.push((claim.lane.clone(), due));
    Ok(())
}

/// Each lane that has an entry queued, and when its first is due. It reads two index entries for
/// each lane, however long that is.
pub fn lanes(sql: &mut dyn Sql) -> anyhow::Result<Vec<(String, i64)>> {
    sql.all(
        "WITH RECURSIVE found (lane) AS (
             SELECT MIN(lane) FROM calls WHERE state = 'queued'
             UNION ALL
             SELECT (SELECT MIN(calls.lane) FROM calls WHERE state = 'queued' AND calls.lane > found.lane)
             FROM found WHERE found.lane IS NOT NULL)
         SELECT lane, (SELECT MIN(due) FROM calls WHERE state = 'queued' AND calls.lane = found.lane)
         FROM found WHERE lane IS NOT NULL",
        &[],
        |row| Ok((row.text()?, row.int()?)),
    )
}

/// Says that this replica lives, and returns all that do.
pub fn live_replicas(tx: &mut Transaction) -> anyhow::Result<Vec<String>> {
    let upsert = "INSERT INTO replicas VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET seen = ?2";
    tx.sql.execute(upsert, &[&tx.replica, &tx.now])?;
    tx.sql.all("SELECT id FROM replicas", &[], Row::text)
}

pub fn forget_silent_replicas(tx: &mut Transaction) -> anyhow::Result<()> {
    tx.sql.execute(
        "DELETE FROM replicas WHERE seen < ?1",
        &[&(tx.now - REPLICA_LIFE_MS)],
    )?;
    Ok(())
}

/// Queues again what is marked as running, and that nobody runs. `is_held` gets an owner and an id.
pub fn release(tx: &mut Transaction, is_held: impl Fn(&str, &str) -> bool) -> anyhow::Result<()> {
    let running = tx.sql.all(
        "SELECT owner, id, lane, due FROM calls WHERE state = 'running'",
        &[],
        |row| Ok((row.text()?, row.text()?, row.text()?, row.int()?)),
    )?;
    for (owner, id, lane, due) in running {
        if !is_held(&owner, &id) {
            tx.sql.execute(
                "UPDATE calls SET state = 'queued', owner = '' WHERE id = ?1",
                &[&id],
            )?;
            tx.queued.push((lane, due));
        }
    }
    Ok(())
}

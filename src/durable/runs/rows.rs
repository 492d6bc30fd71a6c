//! A run and its threads, as they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::machine::Place;
use crate::{
    api::{workflow::WorkflowSpec, workflow_run::Phase},
    durable::{
        sql::{Row, Sql},
        transaction::size_of_row,
    },
    protocol::durable::Headers,
};

/// The branch of a run's own thread.
pub const MAIN: i64 = -1;

// The values of `runs.object`.
pub const NO_OBJECT: i64 = 0;
pub const LASTING_OBJECT: i64 = 1;
pub const EXPIRING_OBJECT: i64 = 2;

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub id: String,
    pub namespace: String,
    pub name: String,
    pub workflow: String,
    pub object: i64,
    /// Of its last event.
    pub seq: i64,
    pub created: i64,
    pub finished: i64,
    pub expires: i64,
    /// All that it has written, less what it has deleted.
    pub size: i64,
    pub phase: Phase,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// That of its own thread.
    pub state: String,
    /// For each Task's target that has a version, the target that names it.
    pub versions: BTreeMap<String, String>,
    /// The trace context that it was started in.
    pub trace: Headers,
    pub fan: Option<Fan>,
    pub error_type: String,
    /// JSON, or empty.
    pub cause: String,
    /// A digest of the annotation that has cancelled it. That stays when the run is resumed.
    pub cancel_request: String,
}

/// The branches of the Parallel or Map that the run is in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fan {
    pub visit: u64,
    pub total: i64,
    pub started: i64,
    pub ended: i64,
}

pub const RUN_COLUMNS: &str =
    "id, namespace, name, workflow, object, seq, created, finished, expires, size, phase, progress";

impl Run {
    pub fn read(row: &mut Row) -> anyhow::Result<Self> {
        Ok(Self {
            id: row.text()?,
            namespace: row.text()?,
            name: row.text()?,
            workflow: row.text()?,
            object: row.int()?,
            seq: row.int()?,
            created: row.int()?,
            finished: row.int()?,
            expires: row.int()?,
            size: row.int()?,
            phase: serde_json::from_value(row.text()?.into())?,
            progress: row.json()?,
        })
    }

    pub fn load(sql: &mut dyn Sql, id: &str) -> anyhow::Result<Option<Self>> {
        sql.one(
            &format!("SELECT {RUN_COLUMNS} FROM runs WHERE id = ?1"),
            &[&id],
            Self::read,
        )
    }

    /// By its id, or the newest with this name.
    pub fn find(sql: &mut dyn Sql, namespace: &str, name: &str) -> anyhow::Result<Option<Self>> {
        if let Some(run) = Self::load(sql, name)?.filter(|it| it.namespace == namespace) {
            return Ok(Some(run));
        }
        let query = format!("SELECT {RUN_COLUMNS} FROM runs WHERE namespace = ?1 AND name = ?2");
        Ok(sql
            .all(&query, &[&namespace, &name], Self::read)?
            .into_iter()
            .max_by_key(|it| it.created))
    }

    pub fn save(&self, sql: &mut dyn Sql) -> anyhow::Result<()> {
        sql.execute(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT (id) DO UPDATE
             SET seq = ?6, finished = ?8, expires = ?9, size = ?10, phase = ?11, progress = ?12",
            &[
                &self.id, &self.namespace, &self.name, &self.workflow, &self.object, &self.seq, &self.created,
                &self.finished, &self.expires, &self.size, &format!("{:?}", self.phase),
                &serde_json::to_string(&self.progress)?,
            ],
        )?;
        Ok(())
    }

    pub fn spec(&self, sql: &mut dyn Sql) -> anyhow::Result<WorkflowSpec> {
        let found = sql.one(
            "SELECT spec FROM plans WHERE run = ?1",
            &[&self.id],
            Row::json,
        )?;
        Ok(found.unwrap_or_default())
    }

    /// The queue's entry that ends its time.
    pub fn timeout_id(&self) -> String {
        format!("{}-timeout", self.id)
    }
}

// The values of `threads.stage`.
pub const UNSTARTED: &str = "unstarted";
pub const ACTIVE: &str = "active";
pub const ENDED: &str = "ended";

pub struct Thread {
    pub branch: i64,
    pub stage: String,
    /// The id of the queue's entry that it waits for, or empty.
    pub awaits: String,
    /// The name of the signal that it waits for, or empty.
    pub signal: String,
    pub place: Place,
    /// JSON. Once the thread has ended, its output.
    pub document: String,
}

impl Thread {
    /// Of one whose document has these bytes. Its step in the queue may have a copy.
    pub fn size(bytes: usize) -> i64 {
        size_of_row(2 * bytes)
    }

    pub fn new(branch: i64, state: &str, document: String) -> Self {
        Self {
            branch,
            stage: UNSTARTED.into(),
            awaits: String::new(),
            signal: String::new(),
            place: Place {
                state: state.to_owned(),
                ..Place::default()
            },
            document,
        }
    }

    pub fn load(sql: &mut dyn Sql, run: &str, branch: i64) -> anyhow::Result<Option<Self>> {
        let query = "SELECT stage, awaits, signal, place, document FROM threads WHERE run = ?1 AND branch = ?2";
        sql.one(query, &[&run, &branch], |row| {
            Ok(Self {
                branch,
                stage: row.text()?,
                awaits: row.text()?,
                signal: row.text()?,
                place: row.json()?,
                document: row.text()?,
            })
        })
    }

    pub fn save(&self, sql: &mut dyn Sql, run: &str) -> anyhow::Result<()> {
        let place = serde_json::to_string(&self.place)?;
        sql.execute(
            "INSERT INTO threads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (run, branch) DO UPDATE
             SET stage = ?3, awaits = ?4, signal = ?5, place = ?6, document = ?7",
            &[&run, &self.branch, &self.stage, &self.awaits, &self.signal, &place, &self.document],
        )?;
        Ok(())
    }
}

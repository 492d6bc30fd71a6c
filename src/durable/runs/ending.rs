//! What a run holds until it is deleted: its rows, and its functions' versions.

use super::rows::{NO_OBJECT, RUN_COLUMNS, Run};
use crate::{
    api::{target, workflow::WorkflowSpec, workflow_run::Phase},
    durable::transaction::Transaction,
};

/// Counts the run for each version that it names, or with -1 takes that back.
pub fn hold_versions(tx: &mut Transaction, run: &Run, change: i64) -> anyhow::Result<()> {
    for version in run
        .progress
        .versions
        .values()
        .filter_map(|it| target::parts(it).1)
    {
        tx.sql.execute(
            "INSERT INTO pins VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (namespace, version) DO UPDATE
             SET runs = pins.runs + ?3, changed = ?4",
            &[&run.namespace, &version, &change, &tx.now],
        )?;
    }
    Ok(())
}

/// Any other may yet be resumed.
pub fn holds_versions(run: &Run) -> bool {
    run.phase != Phase::Succeeded
}

/// For a run that has just ended, and is not saved yet.
pub fn tidy(tx: &mut Transaction, run: &Run, spec: &WorkflowSpec) -> anyhow::Result<()> {
    if !holds_versions(run) {
        hold_versions(tx, run, -1)?;
    }
    if let Some(count) = spec.history_retention.as_ref().and_then(|it| it.max_count) {
        tx.sql.execute(
            "UPDATE runs SET expires = ?1 WHERE expires > ?1 AND id IN
             (SELECT id FROM runs WHERE namespace = ?2 AND workflow = ?3 AND finished > 0
              ORDER BY finished DESC LIMIT 1000 OFFSET ?4)",
            &[
                &tx.now,
                &run.namespace,
                &run.workflow,
                &count.saturating_sub(1),
            ],
        )?;
    }
    Ok(())
}

pub fn delete(tx: &mut Transaction, run: &Run) -> anyhow::Result<()> {
    let entries = "DELETE FROM calls WHERE id IN (SELECT awaits FROM threads WHERE run = ?1)";
    tx.sql.execute(entries, &[&run.id])?;
    tx.sql
        .execute("DELETE FROM calls WHERE id = ?1", &[&run.timeout_id()])?;
    for table in ["plans", "threads", "events", "signals"] {
        tx.sql
            .execute(&format!("DELETE FROM {table} WHERE run = ?1"), &[&run.id])?;
    }
    tx.sql
        .execute("DELETE FROM runs WHERE id = ?1", &[&run.id])?;
    if holds_versions(run) {
        hold_versions(tx, run, -1)?;
    }
    tx.count(&run.namespace, -i64::from(run.finished == 0), -run.size);
    tx.ended.push(run.id.clone());
    Ok(())
}

pub fn delete_by_id(tx: &mut Transaction, id: &str) -> anyhow::Result<()> {
    Run::load(tx.sql, id)?.map_or(Ok(()), |run| delete(tx, &run))
}

/// Those whose time is up, and whose objects, if they have any, show how they ended.
pub fn expired(tx: &mut Transaction, object: i64, most: i64) -> anyhow::Result<Vec<Run>> {
    let query = format!(
        "SELECT {RUN_COLUMNS} FROM runs WHERE expires > 0 AND expires <= ?1 AND object = ?2
         AND (object = {NO_OBJECT} OR reported = seq) LIMIT ?3"
    );
    tx.sql.all(&query, &[&tx.now, &object, &most], Run::read)
}

//! Workflow runs: how they start, and what their namespace may do to them.

mod branches;
mod driver;
pub mod ending;
pub mod machine;
pub mod rows;
pub mod settle;
pub mod view;

use std::collections::BTreeMap;

use serde_json::{Value, value::to_raw_value};

use self::{
    driver::{Driver, shown},
    machine::{Input, document_of},
    rows::{MAIN, Run, Thread},
};
use super::{
    error::{Error, Result},
    sql::Row,
    transaction::{Transaction, size_of_row},
};
use crate::{
    api::{workflow::WorkflowSpec, workflow_run::Phase},
    protocol::durable::Event,
    support::exact_json,
};

/// Signals that no state has waited for yet.
const MAX_EARLY_SIGNALS: i64 = 100;

fn sent_document(body: &[u8]) -> Result<Value> {
    document_of(body).ok_or_else(|| Error::invalid(machine::size_limits()))
}

/// Does nothing if it has been started. `spec` has been checked.
pub fn start(tx: &mut Transaction, run: &Run, spec: &WorkflowSpec, input: &[u8]) -> Result<()> {
    if Run::load(tx.sql, &run.id)?.is_some() {
        return Ok(());
    }
    let plan = to_raw_value(spec)?;
    let main = Thread::new(
        MAIN,
        &spec.start_at,
        exact_json::to_text(&sent_document(input)?),
    );
    let size = size_of_row(plan.get().len()) + Thread::size(main.document.len());
    tx.admit(&run.namespace, size)?;
    tx.sql
        .execute("INSERT INTO plans VALUES (?1, ?2)", &[&run.id, &plan.get()])?;
    main.save(tx.sql, &run.id)?;
    ending::hold_versions(tx, run, 1)?;
    let run = Run {
        created: tx.now,
        ..run.clone()
    };
    let mut driver = Driver::new(tx, run, spec);
    driver.run.size = size;
    driver.record(
        "RunStarted",
        Event {
            input: shown(main.document),
            ..Event::default()
        },
    )?;
    driver.begin()?;
    driver.finish()?;
    Ok(())
}

pub fn find(tx: &mut Transaction, namespace: &str, name: &str) -> Result<Run> {
    Run::find(tx.sql, namespace, name)?
        .ok_or_else(|| Error::not_found("run; one that has ended is kept only for a time"))
}

fn require_running(run: &Run) -> Result<()> {
    match run.phase {
        Phase::Running => Ok(()),
        phase => Err(Error::conflict(format!(
            "the run has ended already, as {phase:?}"
        ))),
    }
}

pub fn cancel(tx: &mut Transaction, run: Run) -> Result<Run> {
    tx.require_open()?;
    if run.phase == Phase::Cancelled {
        return Ok(run);
    }
    require_running(&run)?;
    let spec = run.spec(tx.sql)?;
    let mut driver = Driver::new(tx, run, &spec);
    driver.end(Phase::Cancelled, None, None)?;
    Ok(driver.finish()?)
}

/// Goes on from where it stopped. With `versions`, it calls those from now on.
pub fn resume(
    tx: &mut Transaction,
    mut run: Run,
    versions: Option<BTreeMap<String, String>>,
) -> Result<Run> {
    if matches!(run.phase, Phase::Running | Phase::Succeeded) {
        return Err(Error::conflict(format!(
            "the run is {:?}, so there is nothing to resume",
            run.phase
        )));
    }
    tx.admit(&run.namespace, 0)?;
    if let Some(versions) = versions {
        ending::hold_versions(tx, &run, -1)?;
        run.progress.versions = versions;
        ending::hold_versions(tx, &run, 1)?;
    }
    let spec = run.spec(tx.sql)?;
    let mut driver = Driver::new(tx, run, &spec);
    let state = driver.run.progress.state.clone();
    driver.record(
        "RunResumed",
        Event {
            state,
            ..Event::default()
        },
    )?;
    driver.begin()?;
    Ok(driver.finish()?)
}

/// One state takes it: the first that waits for it now, or else the next that does.
pub fn signal(tx: &mut Transaction, run: Run, name: &str, body: &[u8]) -> Result<Run> {
    require_running(&run)?;
    let payload = sent_document(body)?;
    tx.require_open()?;
    let spec = run.spec(tx.sql)?;
    if !spec.all_states().any(|state| state.signal == name) {
        return Err(Error::invalid(format!(
            "no state of this run waits for a signal {name:?}"
        )));
    }
    let waiting = tx.sql.one(
        "SELECT branch, awaits FROM threads WHERE run = ?1 AND signal = ?2 ORDER BY branch LIMIT 1",
        &[&run.id, &name],
        |row| Ok((row.int()?, row.text()?)),
    )?;
    let early = tx.sql.one(
        "SELECT COUNT(*) FROM signals WHERE run = ?1",
        &[&run.id],
        Row::int,
    )?;
    if waiting.is_none() && early >= Some(MAX_EARLY_SIGNALS) {
        return Err(Error::conflict(format!(
            "the run has {MAX_EARLY_SIGNALS} signals that no state has taken"
        )));
    }
    if waiting.is_none() {
        tx.admit_bytes(&run.namespace, size_of_row(body.len()))?;
    }
    let mut driver = Driver::new(tx, run, &spec);
    driver.record(
        "SignalReceived",
        Event {
            signal: name.into(),
            ..Event::default()
        },
    )?;
    if let Some((branch, timer)) = waiting {
        driver
            .tx
            .sql
            .execute("DELETE FROM calls WHERE id = ?1", &[&timer])?;
        driver.inputs.push_back((branch, Input::Result(payload)));
    } else {
        let payload = exact_json::to_text(&payload);
        driver.run.size += size_of_row(payload.len());
        let Run { id, seq, .. } = &driver.run;
        driver.tx.sql.execute(
            "INSERT INTO signals VALUES (?1, ?2, ?3, ?4)",
            &[id, seq, &name, &payload],
        )?;
    }
    Ok(driver.finish()?)
}

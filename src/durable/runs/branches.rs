//! The branches of a Parallel or a Map. Each is a row, so a step costs the same among 10,000.

use std::time::Duration;

use anyhow::Context;

use super::{
    driver::Driver,
    machine::{BRANCH_FAILED, Fault, Input, MAX_DOCUMENT_BYTES, fits, too_large},
    rows::{Fan, MAIN, Thread},
};
use crate::{
    api::workflow::state::{Branch, State},
    durable::{queue::Work, sql::Row},
    protocol::durable::Event,
    support::exact_json,
};

impl<'a> Driver<'a, '_> {
    fn parent(&self) -> anyhow::Result<&'a State> {
        self.spec
            .states
            .get(&self.run.progress.state)
            .context("a run is in no state")
    }

    /// A Map has one for all its items.
    pub fn branch(&self, index: i64) -> anyhow::Result<&'a Branch> {
        let branches = &self.parent()?.branches;
        branches
            .get(usize::try_from(index)?)
            .or(branches.first())
            .context("a state has no branch")
    }

    /// If the run is being resumed here, the branches that have ended keep their outputs.
    pub fn fan_out(&mut self, main: &mut Thread, inputs: Vec<String>) -> anyhow::Result<()> {
        let state = main.place.state.clone();
        self.record(
            "BranchesStarted",
            Event {
                state,
                ..Event::default()
            },
        )?;
        let mut fan = match self.run.progress.fan.take() {
            Some(fan) => fan,
            None => self.make_branches(main, inputs)?,
        };
        let active = "SELECT branch FROM threads WHERE run = ?1 AND branch >= 0 AND stage = 'active' ORDER BY branch";
        let mut starting = self.tx.sql.all(active, &[&self.run.id], Row::int)?;
        let unstarted = "SELECT branch FROM threads WHERE run = ?1 AND stage = 'unstarted' AND branch >= 0 AND branch < ?2";
        fan.started = fan
            .started
            .max(fan.total.min(self.parent()?.concurrency().into()));
        starting.extend(
            self.tx
                .sql
                .all(unstarted, &[&self.run.id, &fan.started], Row::int)?,
        );
        self.inputs
            .extend(starting.into_iter().map(|branch| (branch, Input::Enter)));
        if fan.ended == fan.total {
            main.awaits = self.push_timer(MAIN, Duration::ZERO)?;
        }
        self.run.progress.fan = Some(fan);
        Ok(())
    }

    fn make_branches(&mut self, main: &Thread, inputs: Vec<String>) -> anyhow::Result<Fan> {
        let total = i64::try_from(inputs.len())?;
        for (index, input) in (0..).zip(inputs) {
            let thread = Thread::new(index, &self.branch(index)?.start_at, input);
            self.run.size += Thread::size(thread.document.len());
            thread.save(self.tx.sql, &self.run.id)?;
        }
        Ok(Fan {
            visit: main.place.visit,
            total,
            started: 0,
            ended: 0,
        })
    }

    /// The join waits its turn in the queue, so that a loop of instant branches holds nobody up.
    pub fn branch_ended(&mut self) -> anyhow::Result<()> {
        let fan = self
            .run
            .progress
            .fan
            .as_mut()
            .context("a branch has no parent")?;
        fan.ended += 1;
        if fan.started < fan.total {
            self.inputs.push_back((fan.started, Input::Enter));
            fan.started += 1;
        }
        if fan.ended == fan.total {
            let timer = self.push_timer(MAIN, Duration::ZERO)?;
            let update = "UPDATE threads SET awaits = ?1 WHERE run = ?2 AND branch = ?3";
            self.tx
                .sql
                .execute(update, &[&timer, &self.run.id, &MAIN])?;
        }
        Ok(())
    }

    pub fn branch_failed(&mut self, branch: i64, fault: &Fault) -> anyhow::Result<()> {
        self.halt()?;
        let mut cause = fault.to_json();
        cause["branch"] = branch.into();
        self.inputs.push_back((
            MAIN,
            Input::Fault(Fault {
                error_type: BRANCH_FAILED.into(),
                cause,
            }),
        ));
        Ok(())
    }

    /// Their outputs, in order.
    pub fn join(&mut self) -> anyhow::Result<Input> {
        let mut outputs = String::new();
        let query = "SELECT document FROM threads WHERE run = ?1 AND branch >= 0 ORDER BY branch";
        self.tx.sql.each(query, &[&self.run.id], &mut |mut row| {
            if outputs.len() <= MAX_DOCUMENT_BYTES {
                outputs.extend([&*row.text()?, ","]);
            }
            Ok(())
        })?;
        let array = format!("[{}]", outputs.trim_end_matches(','));
        Ok(if fits(&array) {
            Input::Result(exact_json::parse(&array)?)
        } else {
            Input::Fault(too_large())
        })
    }

    /// Has a branch start in a later transaction.
    pub fn put_off(&mut self, branch: i64) -> anyhow::Result<()> {
        let entry = self.push("", &Work::Start { branch }, &[], Duration::ZERO)?;
        let update =
            "UPDATE threads SET stage = 'active', awaits = ?1 WHERE run = ?2 AND branch = ?3";
        self.tx
            .sql
            .execute(update, &[&entry, &self.run.id, &branch])?;
        Ok(())
    }

    /// Once the run has left their state.
    pub fn drop_branches(&mut self) -> anyhow::Result<()> {
        if self.run.progress.fan.take().is_none() {
            return Ok(());
        }
        let mut freed = 0;
        let statement = "DELETE FROM threads WHERE run = ?1 AND branch >= 0 RETURNING document";
        self.tx
            .sql
            .each(statement, &[&self.run.id], &mut |mut row| {
                freed += Thread::size(row.text()?.len());
                Ok(())
            })?;
        self.run.size -= freed;
        Ok(())
    }
}

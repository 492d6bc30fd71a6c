//! Feeds inputs to a run's threads, and stores what the interpreter decides: the next step, the
//! events and the end, all in the caller's transaction.

use std::{collections::VecDeque, time::Duration};

use anyhow::Context;
use serde_json::{Value, value::RawValue};

use super::{
    machine::{Action, Fault, Graph, Input, Machine, PERMANENT},
    rows::{ACTIVE, ENDED, MAIN, Run, Thread},
};
use crate::{
    api::{workflow::WorkflowSpec, workflow_run::Phase},
    durable::{
        queue::{self, Entry, Work},
        sql::Row,
        transaction::{Transaction, later, timestamp},
    },
    protocol::durable::{Event, RUN_HEADER},
    support::exact_json,
};

/// So that a loop ends before its run's time does.
const MAX_RUN_BYTES: i64 = 256 << 20;
/// Further branches are put off, so that one run does not hold the database for long.
const MAX_INPUTS: usize = 16;
/// A namespace's runs may grow until it takes this many times its quota.
const OVERDRAFT: i64 = 2;
/// A larger document is left out of events.
pub const MAX_SHOWN_BYTES: usize = 64 << 10;

pub struct Driver<'a, 't> {
    pub tx: &'a mut Transaction<'t>,
    pub run: Run,
    pub spec: &'a WorkflowSpec,
    /// With the branch that each is for.
    pub inputs: VecDeque<(i64, Input)>,
    /// What its namespace's usage has of it.
    counted: (i64, i64),
    /// False while its namespace or the volume is full.
    shows_documents: bool,
}

pub fn shown(text: String) -> Option<Box<RawValue>> {
    RawValue::from_string(text)
        .ok()
        .filter(|it| it.get().len() <= MAX_SHOWN_BYTES)
}

impl<'a, 't> Driver<'a, 't> {
    pub fn new(tx: &'a mut Transaction<'t>, run: Run, spec: &'a WorkflowSpec) -> Self {
        let counted = (i64::from(run.phase == Phase::Running), run.size);
        Self {
            tx,
            run,
            spec,
            inputs: VecDeque::new(),
            counted,
            shows_documents: true,
        }
    }

    /// Works through the inputs, and saves the run.
    pub fn finish(mut self) -> anyhow::Result<Run> {
        let used = self.tx.usage(&self.run.namespace)?.bytes;
        let quota = self.tx.limits.namespace_quota;
        self.shows_documents = used <= quota && self.tx.has_room()?;
        let mut fed = 0;
        while self.run.phase == Phase::Running
            && let Some((branch, input)) = self.inputs.pop_front()
        {
            if fed >= MAX_INPUTS && branch != MAIN && matches!(input, Input::Enter) {
                self.put_off(branch)?;
            } else {
                self.feed(branch, input)?;
                fed += 1;
            }
        }
        let cause = if self.run.size > MAX_RUN_BYTES {
            Some(format!(
                "the run and its history take over {MAX_RUN_BYTES} bytes"
            ))
        } else if used > quota.saturating_mul(OVERDRAFT) {
            Some(format!(
                "the namespace's calls and runs take {OVERDRAFT} times its quota (durable.namespaceQuota)"
            ))
        } else {
            None
        };
        if let Some(cause) = cause.filter(|_| self.run.phase == Phase::Running) {
            self.end(Phase::Failed, Some(&Fault::new(PERMANENT, cause)), None)?;
        }
        self.run.save(self.tx.sql)?;
        let (pending, bytes) = self.counted;
        let is_running = i64::from(self.run.phase == Phase::Running);
        self.tx.count(
            &self.run.namespace,
            is_running - pending,
            self.run.size - bytes,
        );
        Ok(self.run)
    }

    pub fn record(&mut self, type_: &str, event: Event) -> anyhow::Result<()> {
        self.run.seq += 1;
        let event = Event {
            seq: self.run.seq,
            at: timestamp(self.tx.now),
            type_: type_.into(),
            ..event
        };
        let text = serde_json::to_string(&event)?;
        self.run.size += i64::try_from(text.len())?;
        self.tx.sql.execute(
            "INSERT INTO events VALUES (?1, ?2, ?3)",
            &[&self.run.id, &event.seq, &text],
        )?;
        Ok(())
    }

    /// An event of this thread's present state.
    fn about(&self, thread: &Thread) -> Event {
        let mut event = Event {
            state: thread.place.state.clone(),
            ..Event::default()
        };
        if let Some(fan) = self
            .run
            .progress
            .fan
            .as_ref()
            .filter(|_| thread.branch != MAIN)
        {
            event.branch = thread.branch.to_string();
            event.region = format!("{}@{}", self.run.progress.state, fan.visit);
        }
        event
    }

    fn graph(&self, branch: i64) -> anyhow::Result<Graph<'a>> {
        let states = if branch == MAIN {
            &self.spec.states
        } else {
            &self.branch(branch)?.states
        };
        Ok(Graph {
            states,
            default_retry: self.spec.default_retry.as_ref(),
        })
    }

    fn feed(&mut self, branch: i64, input: Input) -> anyhow::Result<()> {
        let mut thread =
            Thread::load(self.tx.sql, &self.run.id, branch)?.context("a thread is missing")?;
        let mut machine = Machine {
            graph: self.graph(branch)?,
            place: thread.place.clone(),
            document: exact_json::parse(&thread.document)?,
        };
        let happened = self.event_of(&thread, &machine, &input);
        let action = machine.apply(input, fastrand::f64());
        let document = exact_json::to_text(&machine.document);
        self.run.size += Thread::size(document.len()) - Thread::size(thread.document.len());
        if let Some((type_, mut event)) = happened {
            if event.error_type.is_empty() && self.shows_documents {
                event.output = shown(document.clone());
            }
            self.record(type_, event)?;
        }
        if branch == MAIN {
            if machine.place.visit != thread.place.visit || action == Action::End {
                self.drop_branches()?;
            }
            self.run.progress.state.clone_from(&machine.place.state);
        }
        thread = Thread {
            stage: ACTIVE.into(),
            place: machine.place.clone(),
            ..Thread::new(branch, "", document)
        };
        self.act(&mut thread, action, machine.next_target())?;
        thread.save(self.tx.sql, &self.run.id)
    }

    fn event_of(
        &self,
        thread: &Thread,
        machine: &Machine,
        input: &Input,
    ) -> Option<(&'static str, Event)> {
        let state = machine.state().ok()?;
        let mut event = self.about(thread);
        event.attempt = state
            .function
            .is_some()
            .then_some(thread.place.failures + 1);
        let type_ = match input {
            Input::Enter => return None,
            Input::Fault(fault) => {
                event.error_type.clone_from(&fault.error_type);
                event.cause = shown(exact_json::to_text(&fault.cause));
                "StepFailed"
            }
            Input::Result(_) if state.function.is_some() => "StepSucceeded",
            Input::Result(_) if !state.branches.is_empty() => "BranchesJoined",
            Input::Result(_) if !state.signal.is_empty() => "SignalTaken",
            Input::Result(_) => "TimerFired",
        };
        Some((type_, event))
    }

    fn act(
        &mut self,
        thread: &mut Thread,
        action: Action,
        next: Option<String>,
    ) -> anyhow::Result<()> {
        match action {
            Action::Call {
                target,
                body,
                delay,
                timeout,
            } => {
                let attempt = thread.place.failures + 1;
                // A retry has the same.
                let shows_input = self.shows_documents && attempt == 1;
                self.record(
                    "StepScheduled",
                    Event {
                        attempt: Some(attempt),
                        input: shows_input
                            .then(|| shown(exact_json::to_text(&body)))
                            .flatten(),
                        ..self.about(thread)
                    },
                )?;
                let work = Work::Step {
                    branch: thread.branch,
                    headers: self.headers(thread),
                    timeout,
                    next: next.filter(|it| *it != target).map(|it| self.pinned(it)),
                };
                let body = if body.is_null() {
                    String::new()
                } else {
                    exact_json::to_text(&body)
                };
                thread.awaits = self.push(&self.pinned(target), &work, body.as_bytes(), delay)?;
            }
            Action::Sleep(span) => {
                self.record("WaitStarted", self.about(thread))?;
                thread.awaits = self.push_timer(thread.branch, span)?;
            }
            Action::Await { signal, timeout } => self.await_signal(thread, signal, timeout)?,
            Action::Fan(inputs) => self.fan_out(thread, inputs)?,
            Action::End if thread.branch == MAIN => {
                thread.stage = ENDED.into();
                self.end(Phase::Succeeded, None, Some(thread.document.clone()))?;
            }
            Action::End => {
                thread.stage = ENDED.into();
                self.branch_ended()?;
            }
            Action::Fail(fault) if thread.branch == MAIN => {
                self.end(Phase::Failed, Some(&fault), None)?
            }
            Action::Fail(fault) => self.branch_failed(thread.branch, &fault)?,
        }
        Ok(())
    }

    fn pinned(&self, target: String) -> String {
        self.run
            .progress
            .versions
            .get(&target)
            .cloned()
            .unwrap_or(target)
    }

    fn headers(&self, thread: &Thread) -> crate::protocol::durable::Headers {
        let Thread { branch, place, .. } = thread;
        let id = &self.run.id;
        let mut headers = self.run.progress.trace.clone();
        let mut set = |name: &str, value: String| headers.0.push((name.to_owned(), value));
        match self.run.progress.fan.as_ref().filter(|_| *branch != MAIN) {
            None => set("idempotency-key", format!("{id}.{}", place.visit)),
            Some(fan) => {
                set(
                    "idempotency-key",
                    format!("{id}.{}.{branch}.{}", fan.visit, place.visit),
                );
                set("x-fission-workflow-branch", branch.to_string());
            }
        }
        set("content-type", "application/json".into());
        set(RUN_HEADER, id.clone());
        set("x-fission-workflow-state", place.state.clone());
        set(
            "x-fission-workflow-attempt",
            (place.failures + 1).to_string(),
        );
        headers
    }

    /// Returns the entry's id. An event must come between any two, but for the starts of branches.
    pub fn push(
        &mut self,
        target: &str,
        work: &Work,
        body: &[u8],
        delay: Duration,
    ) -> anyhow::Result<String> {
        let id = match work {
            Work::Timeout => self.run.timeout_id(),
            Work::Start { branch } => format!("{}-{}-{branch}", self.run.id, self.run.seq),
            _ => format!("{}-{}", self.run.id, self.run.seq),
        };
        let entry = Entry {
            id: &id,
            run: &self.run.id,
            namespace: &self.run.namespace,
            target,
            due: later(self.tx.now, delay),
            max_age: if let Work::Step { timeout, .. } = work {
                *timeout
            } else {
                Duration::ZERO
            },
            work,
            body,
        };
        queue::push(self.tx, &entry)?;
        Ok(id)
    }

    pub fn push_timer(&mut self, branch: i64, span: Duration) -> anyhow::Result<String> {
        self.push("", &Work::Timer { branch }, &[], span)
    }

    /// Starts the run, or starts it again, with all of its time.
    pub fn begin(&mut self) -> anyhow::Result<()> {
        self.run.phase = Phase::Running;
        self.run.finished = 0;
        self.run.expires = 0;
        self.run.progress.error_type.clear();
        self.run.progress.cause.clear();
        self.push(
            "",
            &Work::Timeout,
            &[],
            self.spec.run_timeout().unwrap_or_default(),
        )?;
        self.inputs.push_back((MAIN, Input::Enter));
        Ok(())
    }

    fn await_signal(
        &mut self,
        thread: &mut Thread,
        signal: String,
        timeout: Option<Duration>,
    ) -> anyhow::Result<()> {
        self.record(
            "SignalAwaited",
            Event {
                signal: signal.clone(),
                ..self.about(thread)
            },
        )?;
        let early = self.tx.sql.one(
            "DELETE FROM signals WHERE run = ?1 AND seq = (SELECT MIN(seq) FROM signals WHERE run = ?1 AND name = ?2)
             RETURNING payload",
            &[&self.run.id, &signal],
            Row::text,
        )?;
        if let Some(payload) = early {
            self.inputs
                .push_back((thread.branch, Input::Result(exact_json::parse(&payload)?)));
            return Ok(());
        }
        thread.signal = signal;
        if let Some(timeout) = timeout {
            thread.awaits = self.push_timer(thread.branch, timeout)?;
        }
        Ok(())
    }

    /// Its threads then wait for nothing. Calls that are under way go on, and their answers are
    /// dropped.
    pub fn halt(&mut self) -> anyhow::Result<()> {
        self.inputs.clear();
        let id = &self.run.id;
        self.tx.sql.execute("DELETE FROM calls WHERE id IN (SELECT awaits FROM threads WHERE run = ?1 AND stage = 'active')", &[id])?;
        self.tx.sql.execute(
            "UPDATE threads SET awaits = '', signal = '' WHERE run = ?1 AND stage = 'active'",
            &[id],
        )?;
        Ok(())
    }

    pub fn end(
        &mut self,
        phase: Phase,
        fault: Option<&Fault>,
        output: Option<String>,
    ) -> anyhow::Result<()> {
        self.halt()?;
        self.tx
            .sql
            .execute("DELETE FROM calls WHERE id = ?1", &[&self.run.timeout_id()])?;
        let mut event = Event {
            output: output.and_then(shown),
            ..Event::default()
        };
        if let Some(fault) = fault {
            event.state.clone_from(&self.run.progress.state);
            event.error_type.clone_from(&fault.error_type);
            event.cause = Some(&fault.cause)
                .filter(|it| **it != Value::Null)
                .map(exact_json::to_text)
                .and_then(shown);
            self.run.progress.error_type.clone_from(&fault.error_type);
            self.run.progress.cause = event.cause.as_ref().map_or("", |it| it.get()).to_owned();
        }
        self.record(&format!("Run{phase:?}"), event)?;
        self.run.phase = phase;
        self.run.finished = self.tx.now;
        self.run.expires = match self.spec.max_age() {
            Ok(Some(age)) => later(self.tx.now, age),
            _ => self.tx.expiry(fault.is_some()),
        };
        self.tx.ended.push(self.run.id.clone());
        super::ending::tidy(self.tx, &self.run, self.spec)
    }
}

//! The one thread that writes to the database.
//!
//! It runs all the jobs that have come in one transaction, and in the same one takes the calls that
//! can start. So many calls share one sync of the disk, and a step costs one.

use std::{
    collections::HashMap,
    sync::{
        Weak,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    database::{Database, Job, Message},
    lanes::Lanes,
    queue::{self, Claim},
    sql::{Access, Source, Sql, schema},
    transaction::{Limits, Transaction},
    waiters::Waiters,
};
use crate::protocol::durable::new_id;

const MAX_BATCH: usize = 512;
/// How often it looks for what a replica has left behind.
const ROUND_MS: i64 = 1000;
/// A longer time without a round is an outage, or a wait for the lock.
const GAP_MS: i64 = 4000;
/// After that the other replicas get this long to show that they live.
const AMNESTY_MS: i64 = 10_000;

/// How many calls a lane's function can run at once.
pub type Capacity = Box<dyn Fn(&str) -> usize + Send>;

pub struct Worker {
    source: Source,
    sql: Option<Box<dyn Sql>>,
    limits: Limits,
    replica: String,
    capacity: Capacity,
    claimed: UnboundedSender<Claim>,
    waiters: Waiters,
    lanes: Lanes,
    held: HashMap<String, Weak<()>>,
    next_round: i64,
    /// When a round was last committed.
    last_round: i64,
    /// When its rounds last went on after a gap.
    disturbed: i64,
    /// False when the database may have calls that `lanes` lacks.
    knows_lanes: bool,
    is_stopping: bool,
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

impl Worker {
    /// The thread ends when the last handle is dropped, and closes `claimed` if it dies.
    pub fn start(
        source: Source,
        limits: Limits,
        capacity: Capacity,
        claimed: UnboundedSender<Claim>,
    ) -> anyhow::Result<Database> {
        let mut sql = source.connect()?;
        schema::migrate(&mut *sql)?;
        let (messages, inbox) = mpsc::channel();
        let waiters = Waiters::default();
        let worker = Self {
            source,
            sql: Some(sql),
            limits,
            replica: new_id(),
            capacity,
            claimed,
            waiters: waiters.clone(),
            lanes: Lanes::default(),
            held: HashMap::new(),
            next_round: 0,
            last_round: 0,
            disturbed: 0,
            knows_lanes: false,
            is_stopping: false,
        };
        std::thread::Builder::new()
            .name("database".into())
            .spawn(move || worker.serve(&inbox))?;
        Ok(Database { messages, waiters })
    }

    fn serve(mut self, inbox: &mpsc::Receiver<Message>) {
        let mut looked = now();
        loop {
            let wake = self
                .lanes
                .next_time(looked)
                .unwrap_or(i64::MAX)
                .min(self.next_round);
            let pause = (wake - now()).clamp(0, ROUND_MS).unsigned_abs();
            let first = match inbox.recv_timeout(Duration::from_millis(pause)) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            looked = now();
            let mut jobs = Vec::new();
            for message in first.into_iter().chain(inbox.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Job(job) => jobs.push(job),
                    Message::Aged(lane) => self.lanes.aged(&lane),
                    Message::Ended {
                        lane,
                        slots,
                        was_sent,
                    } => self.lanes.ended(&lane, slots, was_sent, looked),
                    Message::Changed => self.knows_lanes = false,
                    Message::Stop => self.is_stopping = true,
                }
            }
            self.run(jobs);
        }
    }

    /// If the transaction fails, each job gets one of its own, so that one fails alone.
    fn run(&mut self, mut jobs: Vec<Box<dyn Job>>) {
        let mut failure = self.attempt(&mut jobs).err();
        let has_failed = failure.is_some() && !jobs.is_empty();
        let mut are_apart = has_failed && jobs.len() > 1;
        for mut job in jobs {
            if are_apart {
                failure = self.attempt(std::slice::from_mut(&mut job)).err();
                are_apart = self.sql.is_some();
            }
            job.answer(failure.as_ref());
        }
        // Jobs that keep failing must not keep the round from being made.
        if has_failed && self.sql.is_some() {
            let _ = self.attempt(&mut []);
        }
    }

    fn attempt(&mut self, jobs: &mut [Box<dyn Job>]) -> anyhow::Result<()> {
        let outcome = self.begin().and_then(|mut sql| {
            let mut claims = Vec::new();
            let outcome = self.transact(&mut *sql, jobs, &mut claims);
            if outcome.is_ok() || sql.script("ROLLBACK").is_ok() {
                self.sql = Some(sql);
            }
            for claim in claims {
                self.hand_over(claim, outcome.is_ok());
            }
            outcome
        });
        if let Err(error) = &outcome {
            tracing::warn!("the database failed: {error:#}");
            self.knows_lanes = false;
            if jobs.is_empty() || self.sql.is_none() {
                self.next_round = now() + ROUND_MS;
            }
        }
        outcome
    }

    fn begin(&mut self) -> anyhow::Result<Box<dyn Sql>> {
        let mut sql = self.sql.take().map_or_else(|| self.source.connect(), Ok)?;
        sql.begin(Access::Write)?;
        Ok(sql)
    }

    fn hand_over(&mut self, claim: Claim, is_committed: bool) {
        if is_committed {
            self.held
                .insert(claim.id.clone(), std::sync::Arc::downgrade(&claim.hold));
            let _ = self.claimed.send(claim);
        } else {
            self.lanes.aged(&claim.lane);
            self.lanes.ended(&claim.lane, claim.slots(), false, now());
        }
    }

    fn transact(
        &mut self,
        sql: &mut dyn Sql,
        jobs: &mut [Box<dyn Job>],
        claims: &mut Vec<Claim>,
    ) -> anyhow::Result<()> {
        let replica = self.replica.clone();
        let mut tx = Transaction::new(sql, now(), self.limits, &replica)?;
        for job in jobs {
            job.run(&mut tx)?;
        }
        // The clock may have been set back.
        let is_round = !(tx.now + 1..=tx.now + ROUND_MS).contains(&self.next_round);
        if is_round {
            self.look_round(&mut tx)?;
        }
        for (lane, due) in tx.queued.drain(..) {
            self.lanes.queued(lane, due);
        }
        if !self.is_stopping && !tx.has_left {
            self.claim(&mut tx, claims)?;
        }
        tx.commit()?;
        if is_round {
            self.last_round = tx.now;
        }
        for id in &tx.ended {
            self.waiters.wake(id);
        }
        Ok(())
    }

    fn claim(&mut self, tx: &mut Transaction, claims: &mut Vec<Claim>) -> anyhow::Result<()> {
        for lane in self.lanes.ready(tx.now) {
            let room = self.lanes.room(&lane, (self.capacity)(&lane));
            if room.calls > 0 {
                let (taken, next) = queue::claim(tx, &lane, room)?;
                let slots = taken.iter().map(Claim::slots).sum();
                self.lanes.started(&lane, taken.len(), slots, next);
                claims.extend(taken);
            }
        }
        Ok(())
    }

    fn look_round(&mut self, tx: &mut Transaction) -> anyhow::Result<()> {
        self.next_round = tx.now + ROUND_MS;
        if (tx.now - self.last_round).abs() > GAP_MS {
            self.disturbed = tx.now;
        }

        self.held.retain(|_, hold| hold.strong_count() > 0);
        let mut others = Vec::new();
        if self.source.is_shared() {
            if tx.now - self.disturbed > AMNESTY_MS {
                queue::forget_silent_replicas(tx)?;
            }
            others = queue::live_replicas(tx)?;
        }
        queue::release(tx, |owner, id| {
            if owner == self.replica {
                self.held.contains_key(id)
            } else {
                others.iter().any(|it| it == owner)
            }
        })?;
        if self.source.is_shared() || !self.knows_lanes {
            tx.queued.extend(queue::lanes(tx.sql)?);
            self.knows_lanes = true;
        }
        Ok(())
    }
}

//! The handle by which tasks have the worker's thread run their jobs.

use std::{sync::mpsc, time::Duration};

use anyhow::anyhow;
use tokio::sync::oneshot;

use super::{
    error::{Error, Result},
    transaction::Transaction,
    waiters::Waiters,
};
use crate::support::Backoff;

pub trait Job: Send {
    /// It is run again if another job has spoilt the transaction.
    fn run(&mut self, tx: &mut Transaction) -> anyhow::Result<()>;
    /// With no failure, its transaction is on disk.
    fn answer(self: Box<Self>, failure: Option<&anyhow::Error>);
}

pub enum Message {
    Job(Box<dyn Job>),
    /// A call of this lane is no longer young.
    Aged(String),
    Ended {
        lane: String,
        slots: usize,
        was_sent: bool,
    },
    /// Another connection has written.
    Changed,
    /// Start no more calls.
    Stop,
}

struct Question<F, T> {
    work: F,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnMut(&mut Transaction) -> Result<T> + Send, T: Send> Job for Question<F, T> {
    fn run(&mut self, tx: &mut Transaction) -> anyhow::Result<()> {
        match (self.work)(tx) {
            Err(Error::Database(error)) => return Err(error),
            outcome => self.outcome = Some(outcome),
        }
        Ok(())
    }

    fn answer(self: Box<Self>, failure: Option<&anyhow::Error>) {
        let outcome = match failure {
            Some(error) => Some(Err(anyhow!("{error:#}").into())),
            None => self.outcome,
        };
        if let Some(outcome) = outcome {
            let _ = self.reply.send(outcome);
        }
    }
}

#[derive(Clone)]
pub struct Database {
    pub messages: mpsc::Sender<Message>,
    pub waiters: Waiters,
}

impl Database {
    /// Returns once what the job has written is on disk. After an error it may be there or not, so
    /// a job must be safe to repeat.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.tell(Message::Job(Box::new(Question {
            work,
            outcome: None,
            reply,
        })));
        outcome
            .await
            .map_err(|_| anyhow!("the database's thread has ended"))?
    }

    /// As [`Self::run`], for as long as the database fails.
    pub async fn insist<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Transaction) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            match self.run(work.clone()).await {
                Err(Error::Database(_)) => tokio::time::sleep(backoff.next()).await,
                outcome => return outcome,
            }
        }
    }

    /// If the thread has ended, so does the process.
    pub fn tell(&self, message: Message) {
        let _ = self.messages.send(message);
    }
}

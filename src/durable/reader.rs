//! A connection of its own for queries that may take long, so that they hold up no call.

use std::sync::mpsc;

use anyhow::Context;
use tokio::sync::oneshot;

use super::sql::{Source, Sql};

type Job = Box<dyn FnOnce(anyhow::Result<&mut (dyn Sql + 'static)>) -> bool + Send>;

pub struct Reader(mpsc::Sender<Job>);

impl Reader {
    /// Its thread connects when it is first asked, and again after a failure.
    pub fn start(source: Source) -> std::io::Result<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let serve = move || {
            let mut open = None;
            for job in inbox {
                match open.take().map_or_else(|| source.connect(), Ok) {
                    Ok(mut sql) => open = job(Ok(&mut *sql)).then_some(sql),
                    Err(error) => _ = job(Err(error)),
                }
            }
        };
        std::thread::Builder::new()
            .name("reader".into())
            .spawn(serve)?;
        Ok(Self(jobs))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut (dyn Sql + 'static)) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(Box::new(move |sql| {
            let found = sql.and_then(query);
            if let Err(error) = &found {
                tracing::warn!("a query failed: {error:#}");
            }
            let has_succeeded = found.is_ok();
            let _ = reply.send(found);
            has_succeeded
        }));
        outcome.await.context("the reader's thread has ended")?
    }
}

//! What the engine asks of a controller.

use std::{fmt::Debug, sync::Arc};

use jiff::Timestamp;

use super::{cache::Cache, step::Step, writer::Writer};
use crate::{api::common::Problem, support::kubernetes::Watched};

/// What the driver knows of one object as it steps it.
#[derive(Clone, Debug)]
pub struct Context {
    pub now: Timestamp,
    /// A write that the API server refused for this generation of the object.
    pub refusal: Option<Problem>,
}

#[cfg(test)]
impl Context {
    pub fn at(now: Timestamp) -> Self {
        Self { now, refusal: None }
    }
}

/// A state machine for one kind. A change to one of its own objects always wakes it; it subscribes
/// to whatever else its step reads as it is built.
pub trait Controller: Send + Sync + 'static {
    type Object: Watched;
    /// What it does besides writing to the API server. `Infallible` if nothing.
    type Effect: Debug + Send;

    /// Its label in metrics and logs.
    const NAME: &'static str;
    /// Whether it needs the time of day. Others get a clock that never jumps.
    const WALL_CLOCK: bool = false;

    fn objects(&self) -> &Cache<Self::Object>;

    /// Pure: it reads what has been observed, and changes nothing.
    fn step(&self, object: &Self::Object, context: &Context) -> Step<Self::Effect>;

    /// It is called only on the leader, with a deadline. After an error the step is tried again.
    fn perform(
        self: &Arc<Self>,
        effect: Self::Effect,
        writer: &Writer,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Work that goes on for as long as this replica leads. If it ends, so does the process.
    fn run(self: Arc<Self>, _writer: Writer) -> impl Future<Output = anyhow::Result<()>> + Send {
        std::future::pending()
    }

    /// Brings its gauges up to date, before a scrape.
    fn refresh_metrics(&self, _now: Timestamp) {}
}

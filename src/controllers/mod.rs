//! One state machine for each kind. None knows of another: they meet in the API server, the
//! scheduler and the queries.

mod alias;
mod canary;
mod environment;
mod function;
mod package;
mod platform;
mod queue;
mod release;
mod route;
mod timer;
mod watch;
mod workflow;

use std::sync::Arc;

pub use self::queue::QueueController;
use crate::{
    engine::{Controller, Driver, Running, Waker, Writer},
    queries::Shared,
};

pub struct Controllers {
    pub drivers: Vec<Arc<dyn Running>>,
    /// Queues' consumers connect to it.
    pub queues: Arc<QueueController>,
}

impl Controllers {
    pub fn new(shared: &Shared, writer: &Writer) -> anyhow::Result<Self> {
        let mut all = Builder {
            shared,
            writer,
            drivers: Vec::new(),
        };
        all.add(environment::EnvironmentController::new)?;
        all.add(function::FunctionController::new)?;
        all.add(function::VersionController::new)?;
        all.add(function::RecordController::new)?;
        all.add(alias::AliasController::new)?;
        all.add(release::ReleaseController::new)?;
        all.add(route::RouteController::new)?;
        all.add(platform::PlatformController::new)?;
        all.add(package::PackageController::new)?;
        all.add(timer::TimerController::new)?;
        all.add(watch::WatchController::new)?;
        all.add(canary::CanaryController::new)?;
        all.add(workflow::WorkflowController::new)?;
        let queues = all.add(QueueController::new)?;
        Ok(Self {
            drivers: all.drivers,
            queues,
        })
    }
}

struct Builder<'a> {
    shared: &'a Shared,
    writer: &'a Writer,
    drivers: Vec<Arc<dyn Running>>,
}

impl Builder<'_> {
    fn add<C: Controller>(
        &mut self,
        new: fn(&Shared, &Waker) -> anyhow::Result<C>,
    ) -> anyhow::Result<Arc<C>> {
        let waker = Waker::of::<C::Object>();
        let controller = Arc::new(new(self.shared, &waker)?);
        self.drivers.push(Arc::new(Driver::new(
            controller.clone(),
            waker,
            &self.shared.caches,
            self.writer.clone(),
            self.shared.clock.clone(),
        )));
        Ok(controller)
    }
}

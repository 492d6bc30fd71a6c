//! The Workflow controller. It only reports: the durable role runs them.

use std::{convert::Infallible, sync::Arc};

use crate::{
    api::{
        Workflow,
        common::READY,
        workflow::{VALIDATED, WorkflowStatus},
    },
    engine::{Cache, Conditions, Context, Controller, Step, Verdict, Waker, Writer, term},
    queries::{
        Shared,
        durable::{Durable, calling, targets},
        readiness::Readiness,
        versions::worst,
        watched,
    },
};

pub struct WorkflowController {
    workflows: Cache<Workflow>,
    readiness: Readiness,
    durable: Durable,
}

impl WorkflowController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let workflows = watched::workflows(&shared.caches).indexed(calling);
        let readiness = Readiness::new(shared);
        let durable = Durable::new(shared);
        let (all, waker) = (workflows.clone(), wake.clone());
        readiness.on_change(move |target| waker.keys(all.keys(&term("Function", target))));
        let (all, waker) = (workflows.clone(), wake.clone());
        durable.on_change(move || waker.keys(all.all_keys()));
        Ok(Self {
            workflows,
            readiness,
            durable,
        })
    }
}

impl Controller for WorkflowController {
    type Object = Workflow;
    type Effect = Infallible;

    const NAME: &'static str = "Workflow";

    fn objects(&self) -> &Cache<Workflow> {
        &self.workflows
    }

    fn step(&self, workflow: &Workflow, context: &Context) -> Step<Infallible> {
        let old = workflow.status.as_ref();
        let mut conditions = Conditions::new(
            &workflow.metadata,
            old.map(|it| &*it.conditions),
            context.now,
        );
        let validated = workflow
            .spec
            .check()
            .map_or_else(Verdict::Bad, |()| Verdict::Good);
        let mut ready = validated.clone();
        if ready == Verdict::Good {
            let mut needs = Vec::from_iter(
                targets(workflow)
                    .iter()
                    .map(|it| self.readiness.function_ready(it)),
            );
            needs.push(
                self.durable
                    .problem()
                    .map_or(Verdict::Good, Verdict::Pending),
            );
            ready = worst(needs);
        }
        conditions.set(READY, ready);
        conditions.set(VALIDATED, validated);
        let status = WorkflowStatus {
            observed_generation: workflow.metadata.generation.unwrap_or_default(),
            conditions: conditions.list,
        };
        let mut step = Step::default();
        step.status(workflow, old, status, conditions.warnings);
        step
    }

    async fn perform(self: &Arc<Self>, effect: Infallible, _: &Writer) -> anyhow::Result<()> {
        match effect {}
    }
}

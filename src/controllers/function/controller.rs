//! The Function controller, and the I/O of its effects.

use std::sync::Arc;

use serde_json::Value;

use super::{
    effect::{Effect, Step},
    step,
    view::View,
    watches,
};
use crate::{
    api::Function,
    engine::{Cache, Context, Controller, Target, Waker, Writer},
    queries::Shared,
    scheduler::Command,
};

pub struct FunctionController {
    pub(super) view: View,
}

impl FunctionController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self { view })
    }
}

impl Controller for FunctionController {
    type Object = Function;
    type Effect = Effect;

    const NAME: &'static str = "Function";

    fn objects(&self) -> &Cache<Function> {
        &self.view.functions
    }

    fn step(&self, function: &Function, context: &Context) -> Step {
        step::step(function, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        perform(&self.view, effect, writer).await
    }
}

pub async fn perform(view: &View, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
    match effect {
        Effect::Schedule(command) => view.scheduler.obey(command),
        Effect::Read(source) => view.sources.read(source, writer.client()).await?,
        Effect::Remember(function, release) => {
            view.untried
                .update(&function.key, &function.uid, |held| *held = release);
        }
        Effect::Resize(pod, patch) => {
            let refusal = resize(writer, &pod, patch).await?;
            view.scheduler
                .obey(Command::Resized(pod.uid.into(), refusal));
        }
    }
    Ok(())
}

/// Returns why the pod will not be resized, if it will not.
async fn resize(writer: &Writer, pod: &Target, patch: Value) -> kube::Result<Option<String>> {
    match writer.patch_subresource(pod, "resize", patch).await {
        Ok(()) => Ok(None),
        // An admission rule, a quota or the API server's own checks refuse.
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 405 | 422) => {
            Ok(Some(status.message))
        }
        // It is the subresource that is missing, and not the pod.
        Err(kube::Error::Api(status))
            if status.code == 404 && !status.message.contains(&pod.key.name) =>
        {
            Ok(Some("the cluster cannot resize pods".into()))
        }
        Err(error) => Err(error),
    }
}

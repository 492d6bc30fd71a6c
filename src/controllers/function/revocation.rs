//! Ends the pods that hold what has been taken from their function, when no new pod can replace
//! them.

use std::time::Duration;

use super::{contents, effect::Step, last_good::LastGood, observed::Observed, outlook::Outlook};
use crate::{
    api::reason::Reason,
    scheduler::{Command, Member, Plan, Stage},
};

/// An Environment that is replaced is gone for a moment first.
const ENVIRONMENT_GRACE: Duration = Duration::from_secs(15);
/// So is a Secret, and what it opens may take a moment to accept the new value.
const SECRET_GRACE: Duration = Duration::from_secs(60);

pub fn run(step: &mut Step, observed: &Observed, last_good: Option<&LastGood>, outlook: &Outlook) {
    let Observed { state, now, .. } = *observed;
    // The times run from when the scheduler got the plan.
    let since = if state.plan == outlook.plan {
        state.planned_since
    } else {
        now
    };
    let serving = || {
        state
            .members
            .iter()
            .filter(|pod| pod.stage == Stage::Serving)
    };
    let mut retire_after = |grace, pods: Vec<&Member>| {
        if !pods.is_empty() && step.elapsed(since, grace, now) {
            for pod in pods {
                step.effect(Command::Retire(pod.uid(), None));
            }
        }
    };
    if matches!(&outlook.plan, Plan::Blocked(Reason::EnvironmentNotFound)) {
        let pooled = serving().filter(|pod| pod.is_pooled());
        retire_after(ENVIRONMENT_GRACE, pooled.collect());
    }

    let has_replacement = state.members.iter().any(|pod| {
        let is_current =
            pod.revision == outlook.revision || state.fallback.as_ref() == Some(&pod.revision);
        is_current && pod.stage != Stage::Draining && pod.problem.is_none()
    });
    if !has_replacement
        && last_good.is_some_and(|last| secrets_have_changed(observed, last, outlook))
    {
        // A Deployment's later pods have the Secrets as they are now.
        let holders =
            serving().filter(|pod| pod.is_pooled() || pod.facts.created < state.planned_since);
        retire_after(SECRET_GRACE, holders.collect());
    }
}

/// Whether a Secret has been changed, deleted or taken from the function since it last loaded.
fn secrets_have_changed(observed: &Observed, last: &LastGood, outlook: &Outlook) -> bool {
    if last.revision.is_empty() {
        return false;
    }
    let newest_resolves = !outlook.asked.is_empty();
    let earlier = if newest_resolves {
        last.release
            .less_withdrawn_secrets(observed.function)
            .laid_over(observed.function)
    } else {
        last.release.laid_over(observed.function)
    };
    let present = earlier.and_then(|earlier| contents::secrets_hash(&earlier, observed.view));
    present.is_some_and(|present| present != last.secrets)
}

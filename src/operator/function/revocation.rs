//! Ends the pods that hold what has been taken from their function, when no new pod can replace them.

use std::time::Duration;

use super::{Outlook, resolve, rollout::Rollout};
use crate::operator::{
    action::Step,
    ledger::{Command, Member, Plan, Stage},
};

/// An Environment that is replaced is gone for a moment first.
const ENVIRONMENT_GRACE: Duration = Duration::from_secs(15);
/// So is a Secret, and what it opens may take a moment to accept the new value.
const SECRET_GRACE: Duration = Duration::from_secs(60);

pub fn run(step: &mut Step, rollout: &Rollout, outlook: &Outlook) {
    let Rollout { view, now, .. } = *rollout;
    // The times run from when the ledger got the plan.
    let is_planned = view.plan == outlook.plan;
    let serving = || {
        view.members
            .iter()
            .filter(|pod| pod.stage == Stage::Serving)
    };
    let mut retire_after = |grace, pods: Vec<&Member>| {
        if !pods.is_empty()
            && step.elapsed(
                if is_planned { view.planned_since } else { now },
                grace,
                now,
            )
        {
            for pod in pods {
                step.command(Command::Retire(pod.uid(), None));
            }
        }
    };
    if matches!(&outlook.plan, Plan::Blocked(reason) if reason == "EnvironmentNotFound") {
        retire_after(
            ENVIRONMENT_GRACE,
            serving().filter(|pod| pod.is_pooled()).collect(),
        );
    }

    let is_current = |pod: &Member| {
        pod.revision == outlook.revision || view.fallback.as_ref() == Some(&pod.revision)
    };
    let replacement =
        |pod: &Member| is_current(pod) && pod.stage != Stage::Draining && pod.problem.is_none();
    if !view.members.iter().any(replacement) && secrets_have_changed(rollout, outlook) {
        // A Deployment's later pods have the Secrets as they are now.
        let holders =
            serving().filter(|pod| pod.is_pooled() || pod.facts.created < view.planned_since);
        retire_after(SECRET_GRACE, holders.collect());
    }
}

/// Whether a Secret has been changed, deleted or taken from the function since it last loaded.
fn secrets_have_changed(rollout: &Rollout, outlook: &Outlook) -> bool {
    let Some(last) = rollout.last_good.filter(|last| !last.revision.is_empty()) else {
        return false;
    };
    let newest_resolves = !outlook.asked.is_empty();
    let release = if newest_resolves {
        last.release.less_withdrawn_secrets(rollout.function)
    } else {
        last.release.clone()
    };
    let present = release
        .laid_over(rollout.function)
        .and_then(|it| resolve::secrets_hash(&it, rollout.world));
    present.is_some_and(|present| present != last.secrets)
}

//! Takes a ServiceAccount away from running pods when an administrator withdraws it.

use super::{effect::Step, observed::Observed};
use crate::{
    api::labels,
    engine::owned_by,
    scheduler::{Command, Stage},
    support::kubernetes::{Key, label},
};

pub fn revoke(step: &mut Step, observed: &Observed) {
    let Observed {
        function,
        state,
        view,
        ..
    } = *observed;
    let namespace = Key::of(&function.metadata).namespace;
    let holders: Vec<_> = state
        .members
        .iter()
        .filter(|pod| !pod.facts.terminating && !view.sites.may_use(&namespace, &pod.facts.account))
        .collect();
    for pod in holders.iter().filter(|pod| pod.stage != Stage::Draining) {
        step.effect(Command::Retire(pod.uid(), None));
    }
    for deployment in view.deployments.find(&owned_by(&function.metadata)) {
        // In the middle of a rollout its old ReplicaSet would replace them, whatever its template
        // says now.
        let executor = label(&deployment.metadata, labels::EXECUTOR_TYPE);
        let made_one = holders
            .iter()
            .any(|pod| pod.facts.executor.as_str() == executor);
        let template = deployment.spec.as_ref().map(|spec| &spec.template);
        if made_one || !view.sites.allows(&namespace, template) {
            step.delete(&*deployment);
        }
    }
}

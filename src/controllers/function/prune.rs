//! Deletes what an earlier executor or revision has left, once no call can need it.

use kube::api::ObjectMeta;

use super::{effect::Step, observed::Observed, outlook::Outlook};
use crate::{
    api::{function::Executor, labels},
    engine::{Cache, owned_by},
    queries::deployments::replicas,
    scheduler::{Member, Stage},
    support::kubernetes::{Watched, label},
};

pub fn run(step: &mut Step, observed: &Observed, outlook: &Outlook) {
    let view = observed.view;
    let pods = &observed.state.members;
    let owner = owned_by(&observed.function.metadata);
    let executor = outlook.deployment.unwrap_or(outlook.executor);
    let is_former = |meta: &ObjectMeta| {
        label(meta, labels::EXECUTOR_TYPE) != executor.as_str()
            && !pods
                .iter()
                .any(|pod| shares_executor(pod, meta) && is_in_use(pod))
    };
    delete_if(step, &view.deployments, &owner, is_former);
    delete_if(step, &view.autoscalers, &owner, is_former);
    delete_if(step, &view.services, &owner, is_former);
    delete_if(step, &view.network_policies, &owner, |meta| {
        is_former(meta) && !pods.iter().any(|pod| shares_executor(pod, meta))
    });

    // Until a rollout gets going, the old ReplicaSet may have to replace a pod.
    let is_served = pods
        .iter()
        .any(|pod| pod.stage == Stage::Serving && pod.revision == outlook.revision);
    if !is_served
        && view
            .deployments
            .find(&owner)
            .iter()
            .any(|it| replicas(it) > 0)
    {
        return;
    }
    delete_if(step, &view.config_maps, &owner, |meta| {
        let revision = label(meta, labels::REVISION);
        let is_code = label(meta, labels::LAST_GOOD).is_empty();
        let is_mounted = pods
            .iter()
            .any(|pod| !pod.is_pooled() && pod.revision == revision && !pod.facts.terminating);
        is_code && (revision != outlook.revision || is_former(meta)) && !is_mounted
    });
}

/// Deletes all that was made for a Deployment.
pub fn all(step: &mut Step, observed: &Observed) {
    let view = observed.view;
    let owner = owned_by(&observed.function.metadata);
    delete_if(step, &view.deployments, &owner, |_| true);
    delete_if(step, &view.autoscalers, &owner, |_| true);
    delete_if(step, &view.services, &owner, |_| true);
    delete_if(step, &view.network_policies, &owner, |_| true);
    delete_if(step, &view.config_maps, &owner, |_| true);
}

fn shares_executor(pod: &Member, object: &ObjectMeta) -> bool {
    pod.facts.executor.as_str() == label(object, labels::EXECUTOR_TYPE)
}

/// Whether it is a Deployment's pod that a call may be on.
fn is_in_use(pod: &Member) -> bool {
    pod.facts.executor != Executor::Poolmgr
        && (pod.stage == Stage::Serving || (pod.published && !pod.drained))
}

fn delete_if<K: Watched>(
    step: &mut Step,
    cache: &Cache<K>,
    owner: &str,
    unwanted: impl Fn(&ObjectMeta) -> bool,
) {
    for object in cache.find(owner) {
        if unwanted(object.meta()) {
            step.delete(&*object);
        }
    }
}

//! Takes a ServiceAccount away from running pods when an administrator withdraws it.

use crate::{
    api::{Function, labels},
    operator::{
        action::Step,
        ledger::{Command, FunctionView, Stage},
        world::{World, owned_by},
    },
    support::kubernetes::{Key, label},
};

pub fn revoke(step: &mut Step, function: &Function, view: &FunctionView, world: &World) {
    let namespace = Key::of(&function.metadata).namespace;
    let holders = view
        .members
        .iter()
        .filter(|pod| !pod.facts.terminating && !world.may_use(&namespace, &pod.facts.account));
    for pod in holders.clone().filter(|pod| pod.stage != Stage::Draining) {
        step.command(Command::Retire(pod.uid(), None));
    }
    for deployment in world.deployments.find(&owned_by(&function.metadata)) {
        // In the middle of a rollout its old ReplicaSet would replace them, whatever its template says now.
        let made_one = holders.clone().any(|pod| {
            pod.facts.executor.as_str() == label(&deployment.metadata, labels::EXECUTOR_TYPE)
        });
        if made_one
            || !world.allows(
                &namespace,
                deployment.spec.as_ref().map(|spec| &spec.template),
            )
        {
            step.delete(&*deployment);
        }
    }
}

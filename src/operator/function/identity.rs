//! Takes a ServiceAccount away from running pods when an administrator withdraws it.

use crate::{
    api::Function,
    operator::{
        action::Step,
        ledger::{Command, FunctionView, Stage},
        world::{World, owned_by},
    },
    support::kubernetes::Key,
};

pub fn revoke(step: &mut Step, function: &Function, view: &FunctionView, world: &World) {
    let namespace = Key::of(&function.metadata).namespace;
    for pod in
        view.members.iter().filter(|pod| pod.stage != Stage::Draining && !world.may_use(&namespace, &pod.facts.account))
    {
        step.command(Command::Retire(pod.uid(), None));
    }
    for deployment in world.deployments.find(&owned_by(&function.metadata)) {
        if !world.allows(&namespace, deployment.spec.as_ref().map(|spec| &spec.template)) {
            step.delete(&*deployment);
        }
    }
}

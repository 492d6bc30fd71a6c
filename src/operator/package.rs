//! The Package state machine: it says whether there is code that can run.

use jiff::Timestamp;

use super::{
    action::{Machine, MachineId, Step},
    cache::Cache,
    conditions::{Conditions, Verdict},
    world::World,
};
use crate::{
    api::{
        Package,
        common::{READY, same_namespace},
        package::PackageStatus,
    },
    support::kubernetes::Key,
};

pub struct PackageMachine;

impl Machine for PackageMachine {
    type Object = Package;
    const ID: MachineId = MachineId::Package;

    fn cache(world: &World) -> &Cache<Package> {
        &world.packages
    }

    fn step(package: &Package, _: &World, now: Timestamp) -> Step {
        let (spec, old) = (&package.spec, package.status.as_ref());
        let local = same_namespace("environment", &spec.environment.namespace, &Key::of(&package.metadata).namespace);
        let problem = local.and(spec.payload()).err();
        let mut conditions = Conditions::new(&package.metadata, old.map(|old| &*old.conditions), now);
        conditions.set(READY, problem.clone().map_or(Verdict::Good, Verdict::Bad));
        conditions.set_unsupported(&spec.unsupported());
        let status = PackageStatus {
            observed_generation: package.metadata.generation.unwrap_or_default(),
            buildstatus: if problem.is_none() { "none" } else { "failed" }.into(),
            buildlog: problem.map(|problem| problem.message).unwrap_or_default(),
            conditions: conditions.list,
            ..old.cloned().unwrap_or_default()
        };
        let mut step = Step::default();
        step.status(package, old, status, conditions.warnings);
        step
    }
}

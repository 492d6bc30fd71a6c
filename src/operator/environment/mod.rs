//! The Environment state machine: a pool ReplicaSet per template, and the handing of claimed pods to their records.
//!
//! Functions claim from the *active* pool, the oldest. A new template's pool fills beside it and takes over when the
//! old one is deleted, so a template that cannot start harms no function.

mod builders;
pub mod forecast;
mod health;
mod size;
mod sizing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use serde_json::json;

pub use self::builders::claimed_metadata;
use self::health::Pool;
use super::{
    action::{Action, Machine, MachineId, Step, Target},
    cache::Cache,
    ledger::{PoolView, Stage},
    pod::template::Template,
    world::{World, owned_by},
};
use crate::{api::Environment, support::kubernetes::uid};

pub struct EnvironmentMachine;

/// The Environment's pools, oldest first.
fn replica_sets(environment: &Environment, world: &World) -> Vec<Arc<ReplicaSet>> {
    let mut sets = world.replica_sets.find(&owned_by(&environment.metadata));
    sets.retain(|set| set.metadata.deletion_timestamp.is_none());
    sets.sort_by_key(|set| builders::sequence(set));
    sets
}

/// The pool that functions claim from.
pub fn active_pool(environment: &Environment, world: &World) -> Option<Arc<ReplicaSet>> {
    replica_sets(environment, world).into_iter().next()
}

impl Machine for EnvironmentMachine {
    type Object = Environment;
    const ID: MachineId = MachineId::Environment;

    fn cache(world: &World) -> &Cache<Environment> {
        &world.environments
    }

    fn step(environment: &Environment, world: &World, now: Timestamp) -> Step {
        let mut step = Step::default();
        let view = world.ledger.lock().pool(uid(&environment.metadata), now);
        hand_over(&mut step, &view, world);

        // The last good pool outlives a bad spec, but not the right to its ServiceAccount.
        let namespace = environment
            .metadata
            .namespace
            .as_deref()
            .unwrap_or_default();
        let allowed = |set: &Arc<ReplicaSet>| {
            world.allows(
                namespace,
                set.spec.as_ref().and_then(|spec| spec.template.as_ref()),
            )
        };
        let (sets, revoked): (Vec<_>, Vec<_>) = replica_sets(environment, world)
            .into_iter()
            .partition(allowed);
        revoked.iter().for_each(|set| step.delete(&**set));
        let template = Template::of(environment, world);
        let newest = template
            .as_ref()
            .map(|template| builders::pool_name(environment, template))
            .map_err(Clone::clone);
        // The last good pool needs these whatever the spec is now.
        step.ensure(
            &world.own_config_maps,
            builders::ca_config_map(environment, world),
        );
        step.ensure(
            &world.network_policies,
            builders::network_policy(environment, world),
        );
        if let Ok(template) = &template {
            step.ensure(
                &world.replica_sets,
                builders::replica_set(environment, template, &sets),
            );
            update_metadata(&mut step, &view, template, world);
        }
        let pools: Vec<Pool> = sets
            .into_iter()
            .map(|set| Pool::observe(&mut step, set, &view, now))
            .collect();
        let current = pools.first().map_or(0, |active| active.replicas);
        let size = size::choose(&mut step, environment, current, &view, world, now);
        let pods = sizing::resize(
            &mut step,
            environment,
            size.pods,
            &pools,
            newest.as_deref().ok(),
            &view,
            now,
        );
        let wanted = size.explain(environment, pods);
        health::write_status(&mut step, environment, &pools, newest, wanted, world, now);
        step
    }
}

/// Relabels each claimed pod out of its ReplicaSet, which then replaces it.
fn hand_over(step: &mut Step, view: &PoolView, world: &World) {
    for (pod, function) in view
        .pods
        .iter()
        .filter(|(pod, _)| pod.stage != Stage::Unclaimed && !pod.facts.terminating)
    {
        let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
        let record = function
            .as_ref()
            .and_then(|name| world.records.get(&pod.facts.key.sibling(name)));
        match record.filter(|record| *record.spec.function_uid == *pod.function) {
            Some(record) => step.push(Action::Patch(
                target,
                json!({"metadata": claimed_metadata(&record, &pod.revision)}),
            )),
            None if function.is_none() => step.push(Action::Delete(target)),
            // The Function machine is about to make the record.
            None => step.again_in(std::time::Duration::from_millis(100)),
        }
    }
}

/// Brings new labels and annotations to generic pods in place: an edit to metadata replaces no pod.
fn update_metadata(step: &mut Step, view: &PoolView, template: &Template, world: &World) {
    let generic = view
        .pods
        .iter()
        .filter(|(pod, _)| pod.stage == Stage::Unclaimed && !pod.facts.terminating);
    for pod in generic.filter_map(|(pod, _)| world.pods.get(&pod.facts.key)) {
        if let Some(patch) = builders::metadata_patch(&pod.metadata, template) {
            step.push(Action::Patch(Target::of(&*pod), patch));
        }
    }
}

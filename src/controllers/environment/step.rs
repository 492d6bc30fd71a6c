//! One step of an Environment.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use serde_json::json;

use super::{
    builders,
    effect::Effect,
    health::Pool,
    priming, size,
    sizing::{self, Wanted},
    stall,
    status::{self, Findings},
    view::View,
};
use crate::{
    api::Environment,
    engine::{Context, Step, Target, Write, owned_by},
    scheduler::{Awaits, PoolView, Stage},
    support::kubernetes::{Key, uid},
    workload::pod::{claimed_metadata, template::Template},
};

/// About as long as the Function controller takes to make a record.
const RECORD_WAIT: Duration = Duration::from_millis(100);
/// Starting a pod takes as much CPU as loading large layers, and would slow a load on its node. So
/// while no other call waits, a pod is replaced once it has loaded, or after this.
const REFILL_DELAY: Duration = Duration::from_secs(1);

pub fn step(environment: &Environment, view: &View, context: &Context) -> Step<Effect> {
    let mut step = Step::default();
    let now = context.now;
    let scheduled = view.scheduler.read().pool(uid(&environment.metadata), now);
    hand_over(&mut step, &scheduled, view, now);
    let sets = keep_allowed_pools(&mut step, environment, view);

    // The last good pool needs these whatever the spec is now.
    let site = view.sites.of(&Key::of(&environment.metadata).namespace);
    step.ensure(
        &view.config_maps,
        builders::ca_config_map(environment, &view.settings.ca()),
    );
    step.ensure(
        &view.network_policies,
        builders::network_policy(environment, &site.home),
    );
    if site.is_meshed {
        step.ensure(&view.services, builders::mesh_service(environment));
    } else {
        for service in view.services.find(&owned_by(&environment.metadata)) {
            step.delete(&*service);
        }
    }

    let template = Template::of(environment, &site);
    if let Ok(template) = &template {
        step.ensure(
            &view.replica_sets,
            builders::replica_set(environment, template, &sets),
        );
        update_metadata(&mut step, &scheduled, template, view);
    }
    let newest = template.map(|template| builders::pool_name(environment, &template));

    let mut pools = Vec::new();
    for set in sets {
        pools.push(Pool::observe(&mut step, set, &scheduled, now));
    }
    let stalled = match (&pools[..], &newest) {
        ([pool], Ok(newest)) if pool.name == *newest => {
            stall::is_stalled(&mut step, environment, pool, &scheduled, now).then_some(pool)
        }
        _ => None,
    };
    // The next step makes it again. Primed pods go first, so that none is claimed as it is deleted.
    if let Some(pool) = stalled
        && pool.pods == 0
    {
        step.delete(&*pool.set);
        return step;
    }
    let primed = priming::keep(
        &mut step,
        environment,
        pools.first(),
        stalled.is_some(),
        &scheduled,
        view,
        now,
    );
    let current = pools
        .first()
        .map_or(0, |active| active.replicas.saturating_sub(primed.pods));
    let size = size::choose(&mut step, environment, current, &scheduled, view, now);
    let pods = sizing::resize(
        &mut step,
        environment,
        Wanted {
            generic: size.pods,
            primed: primed.pods,
        },
        &pools,
        newest.as_deref().ok(),
        &scheduled,
        now,
    );
    let findings = Findings {
        pools,
        newest,
        wanted: size.explain(environment, pods),
        primed: primed.status,
        default_limits: site.default_limits(environment),
    };
    status::write(&mut step, environment, findings, context);
    step
}

/// The last good pool outlives a bad spec, but not the right to its ServiceAccount. Returns the
/// pools that stay.
fn keep_allowed_pools(
    step: &mut Step<Effect>,
    environment: &Environment,
    view: &View,
) -> Vec<Arc<ReplicaSet>> {
    let namespace = Key::of(&environment.metadata).namespace;
    let mut allowed = Vec::new();
    for set in view.pools.all(environment) {
        let template = set.spec.as_ref().and_then(|spec| spec.template.as_ref());
        if view.sites.allows(&namespace, template) {
            allowed.push(set);
        } else {
            step.delete(&*set);
        }
    }
    allowed
}

/// Relabels each claimed pod out of its ReplicaSet, which then replaces it.
fn hand_over(step: &mut Step<Effect>, scheduled: &PoolView, view: &View, now: Timestamp) {
    for (pod, function) in &scheduled.pods {
        if pod.stage == Stage::Unclaimed || pod.facts.terminating {
            continue;
        }
        let is_unpacking =
            pod.places_layers && pod.stage == Stage::Loading && pod.awaits == Awaits::Nothing;
        let can_wait = scheduled.short == 0 && scheduled.paused.is_empty();
        if is_unpacking && can_wait && !step.elapsed(pod.since, REFILL_DELAY, now) {
            continue;
        }
        let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
        let Some(function) = function else {
            step.write(Write::Delete(target));
            continue;
        };
        let record = view.records.get(&pod.facts.key.sibling(function));
        match record.filter(|record| *record.spec.function_uid == *pod.function) {
            Some(record) => {
                let patch = json!({"metadata": claimed_metadata(&record, &pod.revision)});
                step.write(Write::Patch(target, patch));
            }
            None => step.again_in(RECORD_WAIT),
        }
    }
}

/// Brings new labels and annotations to generic pods in place: an edit to metadata replaces no pod.
fn update_metadata(
    step: &mut Step<Effect>,
    scheduled: &PoolView,
    template: &Template,
    view: &View,
) {
    for (member, _) in &scheduled.pods {
        if member.stage != Stage::Unclaimed || member.facts.terminating {
            continue;
        }
        if let Some(pod) = view.pods.get(&member.facts.key)
            && let Some(patch) = builders::metadata_patch(&pod.metadata, template)
        {
            step.write(Write::Patch(Target::of(&*pod), patch));
        }
    }
}

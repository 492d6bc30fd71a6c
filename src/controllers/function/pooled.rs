//! Runs a function on its Environment's pool: as the pods are, resized in place, or on pods that
//! are made for it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    effect::{Effect, Step},
    fit,
    observed::Observed,
    outlook::Outlook,
    resolution::{Pooled, Resolved, Trial},
    supply,
};
use crate::{
    api::{
        Function, FunctionServiceRecord,
        common::Problem,
        function::Executor,
        labels,
        owned::{hash, string_map},
    },
    engine::{Target, Verdict},
    scheduler::{Awaits, Command, Fit, FunctionView, Origin, Plan, PoolPlan, Requests, Stage},
    support::kubernetes::uid,
    workload::pod::{claimed_metadata, dedicated::own_settings, merge::merge},
};

/// How long the kubelet gets to put a memory limit in force.
const RESIZE_LIMIT: Duration = Duration::from_secs(10);
/// The most pods that one step makes.
const BATCH: u32 = 20;

/// `function` has the settings of the release that `pooled` is resolved from.
pub fn run(
    step: &mut Step,
    observed: &Observed,
    function: &Function,
    pooled: Pooled,
    trial: Trial,
) -> Outlook {
    let supply = match prepare_pods(step, observed, function, &pooled) {
        Some(problem) => Verdict::Bad(problem),
        None => supply::of(&pooled.environment),
    };
    let revision = pooled.assignment.claim.revision.clone();
    let explanation = explain_pods(function, &pooled, observed.state);
    let provisioned = observed.warming.provision.target;
    let mut pool_plan = plan(function, pooled, provisioned);
    pool_plan.verify = trial.verify;
    pool_plan.wants_priming = !observed.is_dormant();
    if let Some(fallback) = trial.fallback
        && let Resolved::Pooled(earlier) | Resolved::Hybrid(earlier, _) = fallback.resolved
    {
        prepare_pods(step, observed, &fallback.function, &earlier);
        pool_plan.fallback = Some(Box::new(plan(&fallback.function, earlier, provisioned)));
    }
    let mut outlook = Outlook::new(Executor::Poolmgr, Plan::Pool(pool_plan), revision, supply);
    outlook.awaited_pods = provisioned;
    outlook.decisions.pods = explanation;
    outlook
}

/// Resizes the revision's claimed pods, and makes those that the pool cannot give. Returns why a
/// made one does not start.
fn prepare_pods(
    step: &mut Step,
    observed: &Observed,
    function: &Function,
    pooled: &Pooled,
) -> Option<Problem> {
    let Observed {
        state, record, now, ..
    } = *observed;
    let Pooled {
        template,
        assignment,
        ..
    } = pooled;
    let revision = &assignment.claim.revision;
    let container = template.spec.as_ref()?.containers.first()?;
    let mut problem = None;
    let starting = state
        .members
        .iter()
        .filter(|pod| pod.is_pooled() && pod.stage == Stage::Loading && pod.revision == *revision);
    for pod in starting {
        if pod.facts.tailored {
            problem = pod.facts.start_problem.clone().or(problem);
            continue;
        }
        if pod.awaits == Awaits::Resize && matches!(pod.facts.origin, Origin::Claimed { .. }) {
            let resources = fit::resources(function, container);
            let resized = json!({"name": container.name, "resources": resources});
            let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
            step.effect(Effect::Resize(
                target,
                json!({"spec": {"containers": [resized]}}),
            ));
        }
        let awaits_limit =
            assignment.memory_limit.is_some() && pod.facts.memory_limit != assignment.memory_limit;
        if awaits_limit && step.elapsed(pod.since, RESIZE_LIMIT, now) {
            let why = format!(
                "its memory limit was not in force after {} s",
                RESIZE_LIMIT.as_secs()
            );
            step.effect(Command::Resized(pod.uid(), Some(why)));
        }
    }
    // A plan that changes wakes this step again if it lacks pods.
    if let (Some(record), Some(lacking)) = (record, state.pods_to_make.get(revision)) {
        for index in 0..BATCH.min(*lacking) {
            step.create::<Pod>(tailored_pod(
                function, template, record, revision, state, index,
            ));
        }
    }
    problem
}

fn plan(function: &Function, pooled: Pooled, min_pods: u32) -> PoolPlan {
    let runtime = pooled
        .template
        .spec
        .as_ref()
        .and_then(|it| it.containers.first());
    let requests = runtime.and_then(|runtime| fit::resources(function, runtime).requests);
    PoolPlan {
        requests: requests.as_ref().map(Requests::of).unwrap_or_default(),
        environment: uid(&pooled.environment.metadata).into(),
        runtime: pooled.runtime,
        assignment: pooled.assignment.into(),
        max_pods: function.spec.max_pods(),
        min_pods,
        fit: pooled.fit,
        hybrid: function.spec.is_hybrid(),
        wants_priming: true,
        verify: false,
        fallback: None,
    }
}

/// Where the function's pods come from, if it asks more of them than the pool gives.
fn explain_pods(function: &Function, pooled: &Pooled, state: &FunctionView) -> String {
    let Pooled {
        fit, assignment, ..
    } = pooled;
    if *fit == Fit::AsItIs && assignment.env.is_empty() {
        return String::new();
    }
    let revision = &assignment.claim.revision;
    let fits = match fit {
        Fit::Never(why) => Some(Err(why.clone())),
        _ if state.planned.as_ref() == Some(revision) => state.fits.clone(),
        _ => None,
    };
    let decided = function
        .status
        .as_ref()
        .filter(|old| old.revision == *revision)
        .and_then(|old| old.decisions.as_ref());
    match (fits, decided) {
        (Some(Err(why)), _) => format!("each is made for it, because {why}"),
        // An earlier leader may know better.
        (None, Some(decided)) if !decided.pods.is_empty() => decided.pods.clone(),
        _ if *fit == Fit::AsItIs => "from the pool, given its variables as the code loads".into(),
        _ => "from the pool, resized in place; the code waits for its memory limit".into(),
    }
}

/// A pool pod that is the function's from the start. Its name follows from what has been seen, so
/// that a creation whose answer was lost is not made twice.
fn tailored_pod(
    function: &Function,
    template: &PodTemplateSpec,
    record: &FunctionServiceRecord,
    revision: &str,
    state: &FunctionView,
    index: u32,
) -> Value {
    let mut pod = json!(template);
    let seen: Vec<_> = state.members.iter().map(|pod| pod.uid()).collect();
    let suffix = hash(&json!([
        uid(&record.metadata),
        record.metadata.resource_version,
        revision,
        seen,
        index
    ]));
    let name = format!(
        "poolmgr-{}-{}",
        labels::dns_label(&state.key.name, 40),
        &suffix[..10]
    );
    let identity = Pod {
        metadata: ObjectMeta {
            name: Some(name),
            namespace: Some(state.key.namespace.clone()),
            labels: Some(string_map(&[(labels::TAILORED, "true")])),
            ..Default::default()
        },
        ..Default::default()
    };
    merge(&mut pod, &json!(identity));
    merge(&mut pod["metadata"], &claimed_metadata(record, revision));
    if let Some(runtime) = pod.pointer_mut("/spec/containers/0") {
        merge(runtime, &own_settings(function));
    }
    pod
}

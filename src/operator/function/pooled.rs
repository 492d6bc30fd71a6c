//! Runs a function on its Environment's pool: as the pods are, resized in place, or on pods that are made for it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodTemplateSpec, ResourceRequirements};
use serde_json::{Value, from_value, json};

use super::{
    Outlook,
    resolve::{self, Pooled, Resolution, Resolved},
    rollout::Trial,
    variables::{Variables, need_a_new_process},
};
use crate::{
    api::{
        Function, FunctionServiceRecord,
        common::{Problem, amount, memory_limit},
        function::Executor,
        labels,
    },
    operator::{
        action::{Action, Step, Target, hash},
        conditions::Verdict,
        environment::claimed_metadata,
        ledger::{Awaits, Command, Fit, FunctionView, Plan, PoolPlan, Stage},
        pod::{dedicated::own_settings, facts::Origin, merge::merge},
    },
    support::kubernetes::uid,
};

/// How long the kubelet gets to put a memory limit in force.
const RESIZE_LIMIT: Duration = Duration::from_secs(10);
/// The most pods that one step makes.
const BATCH: u32 = 20;

/// The runtime's resources with the function's laid over them.
fn resources(function: &Function, runtime: &Container) -> ResourceRequirements {
    let mut all = json!(runtime.resources.clone().unwrap_or_default());
    merge(&mut all, &json!(function.spec.resources.requirements()));
    from_value(all).unwrap_or_default()
}

/// The API server would say so only once a call needs a pod.
pub fn check_resources(function: &Function, runtime: &Container) -> Result<(), Problem> {
    let ResourceRequirements {
        requests, limits, ..
    } = resources(function, runtime);
    for (name, request) in requests.iter().flatten() {
        let limit = limits.as_ref().and_then(|limits| limits.get(name));
        // Kubernetes rounds to thousandths.
        let exceeds = |limit: &_| {
            amount(request)
                .zip(amount(limit))
                .is_some_and(|(asked, most)| asked - most > 5e-4)
        };
        if let Some(limit) = limit.filter(|limit| exceeds(limit)) {
            let message = format!(
                "requests.{name} ({}) is above its limit ({}); raise limits.{name}",
                request.0, limit.0
            );
            return Err(Problem::new("InvalidResources", message));
        }
    }
    Ok(())
}

/// What the function asks of a pod with this runtime, and the memory limit that its code must wait for.
pub fn fit(
    function: &Function,
    runtime: &Container,
    interface: u32,
    variables: &Variables,
) -> (Fit, Option<u64>) {
    let (own, had) = (
        function.spec.resources.requirements(),
        runtime.resources.clone().unwrap_or_default(),
    );
    let wanted = resources(function, runtime);
    let mut names = own
        .requests
        .iter()
        .chain(&own.limits)
        .flat_map(|values| values.keys());
    let restarts = runtime
        .resize_policy
        .iter()
        .flatten()
        .any(|policy| policy.restart_policy == "RestartContainer");
    let never = if interface == 1 && !variables.is_empty() {
        Some("a version 1 runtime takes no variables".into())
    } else if own.claims.is_some() || names.any(|name| name != "cpu" && name != "memory") {
        Some("only CPU and memory can be changed in a running pod".into())
    } else if restarts && wanted != had {
        Some("the Environment's resizePolicy would restart the runtime".into())
    } else {
        need_a_new_process(function, variables)
    };
    let awaited = memory_limit(&wanted).filter(|wanted| memory_limit(&had) != Some(*wanted));
    (
        never.map_or(
            if wanted == had {
                Fit::AsItIs
            } else {
                Fit::Resized
            },
            Fit::Never,
        ),
        awaited,
    )
}

/// Resizes the revision's claimed pods, and makes those that the pool cannot give. Returns why a made one does not start.
fn prepare_pods(
    step: &mut Step,
    function: &Function,
    Pooled {
        template,
        assignment,
        ..
    }: &Pooled,
    view: &FunctionView,
    record: Option<&FunctionServiceRecord>,
    now: Timestamp,
) -> Option<Problem> {
    let (revision, container) = (
        &assignment.claim.revision,
        template.spec.as_ref()?.containers.first()?,
    );
    let mut obstacle = None;
    let starting = view
        .members
        .iter()
        .filter(|pod| pod.is_pooled() && pod.stage == Stage::Loading);
    for pod in starting.filter(|pod| pod.revision == *revision) {
        if pod.facts.tailored {
            obstacle = pod.facts.obstacle.clone().or(obstacle);
            continue;
        }
        if pod.awaits == Awaits::Resize && matches!(pod.facts.origin, Origin::Claimed { .. }) {
            let resized =
                json!({"name": container.name, "resources": resources(function, container)});
            let target = Target::new::<Pod>(pod.facts.key.clone(), &pod.facts.uid);
            step.push(Action::Resize(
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
            step.command(Command::Resized(pod.uid(), Some(why)));
        }
    }
    // A plan that changes wakes this machine again if it lacks pods.
    if let (Some(record), Some(lacking)) = (record, view.pods_to_make.get(revision)) {
        for index in 0..BATCH.min(*lacking) {
            step.push(Action::Create(tailored_pod(
                function, template, record, revision, view, index,
            )));
        }
    }
    obstacle
}

fn plan(
    function: &Function,
    Pooled {
        environment,
        runtime,
        fit,
        assignment,
        ..
    }: Pooled,
) -> PoolPlan {
    PoolPlan {
        environment: uid(&environment.metadata).into(),
        runtime,
        assignment: assignment.into(),
        max_pods: function.spec.max_pods(),
        min_pods: function.spec.provisioned(),
        fit,
        hybrid: function.spec.is_hybrid(),
        verify: false,
        fallback: None,
    }
}

pub fn run(
    step: &mut Step,
    function: &Function,
    pooled: Pooled,
    trial: Trial,
    view: &FunctionView,
    record: Option<&FunctionServiceRecord>,
    now: Timestamp,
) -> Outlook {
    let obstacle = prepare_pods(step, function, &pooled, view, record, now);
    let supply = obstacle.map_or_else(|| resolve::supply(&pooled.environment), Verdict::Bad);
    let fallback = match trial.fallback {
        Some(Resolution {
            function,
            resolved: Resolved::Pooled(earlier) | Resolved::Hybrid(earlier, _),
            ..
        }) => {
            prepare_pods(step, &function, &earlier, view, record, now);
            Some(Box::new(plan(&function, earlier)))
        }
        _ => None,
    };

    let Pooled {
        fit, assignment, ..
    } = &pooled;
    let revision = assignment.claim.revision.clone();
    let planned = view.planned.as_ref() == Some(&revision);
    let own = *fit != Fit::AsItIs || !assignment.env.is_empty();
    let decided = function
        .status
        .as_ref()
        .filter(|old| old.revision == revision)
        .and_then(|old| old.decisions.as_ref());
    let fits = match fit {
        Fit::Never(why) => Some(Err(why.clone())),
        _ => view.fits.clone().filter(|_| planned),
    };
    let pods = match (fits, decided.map(|decided| &decided.pods)) {
        _ if !own => String::new(),
        (Some(Err(why)), _) => format!("each is made for it, because {why}"),
        // An earlier leader may know better.
        (None, Some(decided)) if !decided.is_empty() => decided.clone(),
        _ if *fit == Fit::AsItIs => "from the pool, given its variables as the code loads".into(),
        _ => "from the pool, resized in place; the code waits for its memory limit".into(),
    };
    let plan = PoolPlan {
        verify: trial.verify,
        fallback,
        ..plan(function, pooled)
    };
    let mut outlook = Outlook::new(Executor::Poolmgr, Plan::Pool(plan), revision, supply);
    (outlook.awaited_pods, outlook.decisions.pods) = (function.spec.provisioned(), pods);
    outlook
}

/// A pool pod that is the function's from the start. Its name follows from what has been seen, so that a creation
/// whose answer was lost is not made twice.
fn tailored_pod(
    function: &Function,
    template: &PodTemplateSpec,
    record: &FunctionServiceRecord,
    revision: &str,
    view: &FunctionView,
    index: u32,
) -> Value {
    let mut pod = json!(template);
    let seen: Vec<_> = view.members.iter().map(|pod| pod.uid()).collect();
    let suffix = hash(&json!([
        uid(&record.metadata),
        record.metadata.resource_version,
        revision,
        seen,
        index
    ]));
    let name = format!(
        "poolmgr-{}-{}",
        labels::dns_label(&view.key.name, 40),
        &suffix[..10]
    );
    let identity = json!({"name": name, "namespace": view.key.namespace, "labels": {labels::TAILORED: "true"}});
    merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": identity}),
    );
    merge(&mut pod["metadata"], &claimed_metadata(record, revision));
    if let Some(runtime) = pod.pointer_mut("/spec/containers/0") {
        merge(runtime, &own_settings(function));
    }
    pod
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::testing::object;

    #[test]
    fn another_memory_limit_is_waited_for_and_only_cpu_and_memory_are_resized() {
        let runtime =
            from_value(json!({"name": "r", "resources": {"limits": {"memory": "128Mi"}}})).unwrap();
        let asks = |limits| {
            fit(
                &object("f", json!({"resources": {"limits": limits}})),
                &runtime,
                3,
                &[].into(),
            )
        };
        assert_eq!(
            asks(json!({"memory": "128Mi", "cpu": "0"})),
            (Fit::AsItIs, None)
        );
        assert_eq!(
            asks(json!({"memory": "0.1G"})),
            (Fit::Resized, Some(100_000_000))
        );
        assert_eq!(
            asks(json!({"memory": "0.5Gi"})),
            (Fit::Resized, Some(512 << 20))
        );
        assert!(matches!(
            asks(json!({"ephemeral-storage": "1Gi"})),
            (Fit::Never(_), None)
        ));
        let allows = |size| {
            check_resources(
                &object("f", json!({"resources": {"requests": {"memory": size}}})),
                &runtime,
            )
            .is_ok()
        };
        assert_eq!(["0.125Gi", "129Mi"].map(allows), [true, false]);
    }
}

//! Runs a function as a Deployment. The operator owns the step between zero and running, and the HPA all the rest: it
//! leaves a Deployment at zero alone, and the operator never changes one that runs except to zero. With
//! `TargetInFlight` there is no HPA, and the operator does it all.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler};
use kube::api::ObjectMeta;
use serde_json::Value;

use super::{Outlook, hybrid, replicas as in_flight, resolve::Dedicated, workload};
use crate::{
    api::{
        Function,
        common::Problem,
        function::{Executor, ROUTING},
        labels,
    },
    operator::{
        action::{Step, is_untouched},
        cache::Cache,
        conditions::Verdict,
        ledger::{Command, DeployedPlan, FunctionView, Member, Plan, Stage},
        pod::{limits, template::Template},
        record::is_idle,
        world::{World, owned_by},
    },
    support::kubernetes::{Key, Watched, annotation, label},
};

const RECHECK: Duration = Duration::from_secs(1);

/// If it does not run, it starts with at least `first` pods.
pub fn run(
    step: &mut Step,
    function: &Function,
    dedicated: Dedicated,
    first: u32,
    view: &FunctionView,
    world: &World,
    now: Timestamp,
) -> Result<Outlook, Problem> {
    let Dedicated {
        template,
        revision,
        code,
    } = dedicated;
    let (strategy, key) = (
        function.spec.strategy(),
        Key::of(&function.metadata).sibling(&workload::own_name(function)),
    );
    let via_service = match annotation(&function.metadata, ROUTING) {
        "" => world
            .platform()
            .is_some_and(|platform| platform.spec.route_via_service),
        "service" => true,
        "pods" => false,
        other => {
            return Err(Problem::new(
                "InvalidRouting",
                format!("annotation {ROUTING} is {other:?}; use service or pods"),
            ));
        }
    };
    let autoscaler = workload::autoscaler(function, &template)?;
    let (follows_load, live_autoscaler) =
        (strategy.target_in_flight > 0, world.autoscalers.get(&key));
    let scalable = scalable(function, &autoscaler, &template, live_autoscaler.as_deref());

    let live = world.deployments.get(&key);
    let succeeds_another = view
        .members
        .iter()
        .any(|pod| pod.stage == Stage::Serving && pod.facts.executor != function.spec.executor());
    // A Deployment that someone has deleted comes back running, if it was.
    let eager = live.is_none()
        && (strategy.eager_creation || view.members.iter().any(|pod| pod.stage == Stage::Serving));
    let least = strategy
        .min_scale
        .max(first)
        .max((view.in_demand || succeeds_another || eager).into());
    // The kubelet backs off if a pod comes before its ConfigMap.
    if code.is_none_or(|code| {
        step.ensure(
            &world.own_config_maps,
            workload::code(function, &revision, &code),
        )
    }) {
        // Within a revision the template is left as it is, so neither a label nor a new operator restarts a pod.
        let manifest = workload::deployment(function, &template, &revision, least);
        if !live
            .as_ref()
            .is_some_and(|live| is_untouched(&**live, &manifest))
        {
            step.ensure(&world.deployments, manifest);
        }
    }
    let mut complete = step.ensure(&world.services, workload::service(function, &template));
    if follows_load {
        live_autoscaler
            .iter()
            .for_each(|autoscaler| step.delete(&**autoscaler));
    } else {
        complete &= step.ensure(&world.autoscalers, autoscaler);
    }
    let mut count = live.as_deref().map_or(0, replicas);
    // One authority at a time: not until the HPA has gone.
    if let Some(live) = live
        .as_deref()
        .filter(|_| follows_load && count > 0 && live_autoscaler.is_none())
    {
        count = in_flight::wanted(step, count, strategy, view, now);
        if count != replicas(live) {
            step.scale(live, count);
        }
    }
    if function.spec.executor() == Executor::Container {
        step.ensure(
            &world.network_policies,
            workload::network_policy(function, world),
        );
    }

    let live = live.filter(|live| label(&live.metadata, labels::REVISION) == revision);
    let refused = live.as_deref().and_then(pods_refused);
    let supply = match (&live, refused) {
        (None, _) => {
            if world.refusal(&function.metadata).is_some() {
                wind_down(step, function, view, world);
            }
            Verdict::pending("Deploying", "waiting for its Deployment")
        }
        (Some(live), refused) => {
            let stuck = refused.is_some() || view.load_failure.is_some();
            scale(step, function, live, least, view, &revision, stuck);
            match refused {
                Some(problem) => Verdict::Bad(problem),
                None if complete => Verdict::Good,
                None => Verdict::pending("Deploying", "waiting for its Service and HPA"),
            }
        }
    };
    let running = live.is_some_and(|live| replicas(&live) > 0)
        && view.members.iter().all(|pod| pod.stage != Stage::Draining);
    let plan = Plan::Deployed(DeployedPlan {
        revision: revision.clone(),
        via_service,
        follows_load,
        has_fallback: false,
    });
    let mut outlook = Outlook::new(function.spec.executor(), plan, revision, supply);
    outlook.awaited_pods = strategy
        .min_scale
        .max((strategy.eager_creation && running).into());
    outlook.scalable = Some(scalable);
    if follows_load {
        outlook.decisions.replicas = in_flight::explain(count, strategy);
    }
    Ok(outlook)
}

/// A lazy function that no longer resolves, or whose update is refused, is not woken, but still goes to zero when idle.
pub fn wind_down(step: &mut Step, function: &Function, view: &FunctionView, world: &World) {
    if function.spec.is_hybrid() {
        return wind_down(step, &hybrid::as_deployed(function), view, world);
    }
    let live = world
        .deployments
        .get(&Key::of(&function.metadata).sibling(&workload::own_name(function)));
    if let Some(live) = live.filter(|_| function.spec.strategy().min_scale == 0) {
        scale(
            step,
            function,
            &live,
            0,
            view,
            label(&live.metadata, labels::REVISION),
            true,
        );
    }
}

pub fn replicas(deployment: &Deployment) -> u32 {
    deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .map_or(1, i32::unsigned_abs)
}

pub fn pods_refused(deployment: &Deployment) -> Option<Problem> {
    let mut conditions = deployment
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let refused = conditions
        .find(|it| it.type_ == "ReplicaFailure" && it.status == "True")
        .filter(|_| replicas(deployment) > 0)?;
    Some(Problem::new(
        "PodRefused",
        refused.message.clone().unwrap_or_default(),
    ))
}

/// Going to zero, pods are first unpublished and drained like any others.
fn scale(
    step: &mut Step,
    function: &Function,
    live: &Deployment,
    least: u32,
    view: &FunctionView,
    revision: &str,
    stuck: bool,
) {
    match (replicas(live), least) {
        (0, 1..) => return step.scale(live, least),
        (0, _) => return,
        // Demand can end with no word to this machine.
        (_, 1..) if function.spec.strategy().min_scale == 0 => return step.again_in(RECHECK),
        (_, 1..) => return,
        _ => {}
    }
    let pods: Vec<&Member> = view
        .members
        .iter()
        .filter(|pod| pod.facts.executor == function.spec.executor() && !pod.facts.terminating)
        .collect();
    let serving = |current: bool| {
        pods.iter()
            .any(|pod| pod.stage == Stage::Serving && (pod.revision == revision) == current)
    };
    let retired = !pods.is_empty() && pods.iter().all(|pod| pod.stage == Stage::Draining);
    // Its first pod is still starting; or old pods are all that keeps it alive.
    let needed = !serving(true) && (serving(false) || !(stuck || retired));
    if needed || !is_idle(step, view, view.last_active, function.spec.idle_seconds()) {
        return;
    }
    for pod in pods.iter().filter(|pod| pod.stage != Stage::Draining) {
        step.command(Command::Retire(pod.uid(), None));
    }
    if pods.iter().all(|pod| pod.drained) {
        step.scale(live, 0);
    } else {
        step.again_in(RECHECK);
    }
}

pub fn scalable(
    function: &Function,
    autoscaler: &Value,
    template: &Template,
    live: Option<&HorizontalPodAutoscaler>,
) -> Verdict {
    let (spec, main) = (&autoscaler["spec"], &template.spec["containers"][0]);
    let mut conditions = live.iter().flat_map(|live| {
        live.status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten())
    });
    let active = conditions
        .find(|it| it.type_ == "ScalingActive" && it.reason.as_deref() != Some("ScalingDisabled"));
    let fixed = spec["minReplicas"] == spec["maxReplicas"]
        && function.spec.strategy().target_cpu_percent == 0;
    // A LimitRange may supply the request, and then the HPA's own word counts.
    if fixed
        || function.spec.strategy().target_in_flight > 0
        || active.is_some_and(|it| it.status == "True")
    {
        return Verdict::Good;
    }
    for source in spec["metrics"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|metric| &metric["containerResource"])
    {
        let name = source["name"].as_str().unwrap_or_default();
        let unset = ["requests", "limits"]
            .iter()
            .all(|kind| main["resources"][kind][name].is_null())
            || main["resources"]["requests"][name] == limits::NO_REQUEST;
        if unset && source["target"]["type"] == "Utilization" && source["container"] == main["name"]
        {
            let message = format!(
                "the {name} target is a share of a request, and there is none; set resources.requests.{name}"
            );
            return Verdict::Bad(Problem::new(
                if name == "cpu" {
                    "NoCPURequest"
                } else {
                    "NoMemoryRequest"
                },
                message,
            ));
        }
    }
    active.map_or(Verdict::Good, |it| {
        Verdict::pending("NoMetrics", it.message.clone().unwrap_or_default())
    })
}

/// Deletes what an earlier executor or revision has left, once no call can need it.
pub fn prune(
    step: &mut Step,
    function: &Function,
    outlook: &Outlook,
    view: &FunctionView,
    world: &World,
) {
    let (executor, revision) = (
        outlook.deployment.unwrap_or(outlook.executor),
        &*outlook.revision,
    );
    let in_use = |pod: &&Member| {
        pod.facts.executor != Executor::Poolmgr
            && (pod.stage == Stage::Serving || (pod.published && !pod.drained))
    };
    let busy: Vec<_> = view
        .members
        .iter()
        .filter(in_use)
        .map(|pod| pod.facts.executor.as_str())
        .collect();
    let former = |meta: &ObjectMeta| {
        let made_for = label(meta, labels::EXECUTOR_TYPE);
        made_for != executor.as_str() && !busy.contains(&made_for)
    };
    let owner = owned_by(&function.metadata);
    delete_if(step, &world.deployments, &owner, &former);
    delete_if(step, &world.autoscalers, &owner, &former);
    delete_if(step, &world.services, &owner, &former);
    let gone = |meta: &ObjectMeta| {
        view.members
            .iter()
            .all(|pod| pod.facts.executor.as_str() != label(meta, labels::EXECUTOR_TYPE))
    };
    delete_if(step, &world.network_policies, &owner, &|meta| {
        former(meta) && gone(meta)
    });
    // Until a rollout gets going, the old ReplicaSet may have to replace a pod.
    let rolling = view
        .members
        .iter()
        .all(|pod| pod.stage != Stage::Serving || pod.revision != revision)
        && world
            .deployments
            .find(&owner)
            .iter()
            .any(|deployment| replicas(deployment) > 0);
    delete_if(step, &world.own_config_maps, &owner, &|meta| {
        let holds = label(meta, labels::REVISION);
        let held =
            |pod: &Member| !pod.is_pooled() && pod.revision == holds && !pod.facts.terminating;
        let is_code = label(meta, labels::LAST_GOOD).is_empty();
        is_code && !rolling && (holds != revision || former(meta)) && !view.members.iter().any(held)
    });
}

fn delete_if<K: Watched>(
    step: &mut Step,
    cache: &Cache<K>,
    owner: &str,
    unwanted: &dyn Fn(&ObjectMeta) -> bool,
) {
    cache
        .find(owner)
        .iter()
        .filter(|object| unwanted(object.meta()))
        .for_each(|object| step.delete(&**object));
}

//! Runs a function as a Deployment. The operator owns the step between zero and running, and the
//! HPA all the rest: it leaves a Deployment at zero alone, and the operator never changes one that
//! runs except to zero. With `TargetInFlight` there is no HPA, and the operator does it all.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v2::HorizontalPodAutoscaler};
use serde_json::{Value, json};

use super::{
    effect::Step, idle::is_idle, manifests::Manifests, observed::Observed, outlook::Outlook, prune,
    replicas as in_flight, resolution::Dedicated, scaling::Scaling,
};
use crate::{
    api::{
        common::Problem,
        function::{Executor, ROUTING},
        labels,
        reason::Reason,
    },
    engine::{Verdict, is_untouched},
    queries::{
        deployments::{pods_refused, replicas},
        watched,
    },
    scheduler::{Command, DeployedPlan, Member, Plan, Stage},
    support::kubernetes::{Key, annotation, label},
    workload::pod::{limits, template::Template},
};

/// What an HPA says of a Deployment that has no replicas.
const SCALING_DISABLED: &str = "ScalingDisabled";

const RECHECK: Duration = Duration::from_secs(1);

/// The executor of a newdeploy or container function, and of a hybrid one under load. Of the
/// function it reads nothing that differs between releases.
pub struct Deployed<'a> {
    observed: &'a Observed<'a>,
    pub scaling: Scaling,
}

impl<'a> Deployed<'a> {
    pub fn new(observed: &'a Observed<'a>) -> Self {
        Self {
            observed,
            scaling: Scaling::of(observed.function),
        }
    }

    fn manifests(&self) -> Manifests<'_> {
        let version = self.observed.version.map(|version| version.object);
        Manifests::new(self.observed.function, &self.scaling).of_version(version)
    }

    fn key(&self) -> Key {
        Key::of(&self.observed.function.metadata).sibling(&self.manifests().name())
    }

    pub fn live(&self) -> Option<Arc<Deployment>> {
        self.observed.view.deployments.get(&self.key())
    }

    /// If it does not run, it starts with at least `first` pods.
    pub fn run(
        &self,
        step: &mut Step,
        dedicated: &Dedicated,
        first: u32,
    ) -> Result<Outlook, Problem> {
        let Observed {
            state, view, now, ..
        } = *self.observed;
        let Dedicated {
            template, revision, ..
        } = dedicated;
        let strategy = &self.scaling.strategy;
        let follows_load = self.scaling.follows_load();
        let manifests = self.manifests();
        let via_service = self.via_service()?;
        let autoscaler = manifests.autoscaler(template)?;
        let live_autoscaler = view.autoscalers.get(&self.key());
        let scalable = self.scalable(&autoscaler, template, live_autoscaler.as_deref());

        let live = self.live();
        let least = self.least_replicas(live.is_some()).max(first);
        let plan = Plan::Deployed(DeployedPlan {
            revision: revision.clone(),
            via_service,
            follows_load,
            has_fallback: false,
        });
        let is_at_zero = least == 0 && live.as_deref().map_or(0, replicas) == 0;
        if self.observed.is_dormant() && is_at_zero && state.members.is_empty() {
            prune::all(step, self.observed);
            return Ok(Outlook::new(
                self.scaling.executor,
                plan,
                revision.clone(),
                Verdict::Good,
            ));
        }
        self.ensure_deployment(step, dedicated, live.as_deref(), least);
        let mut complete = step.ensure(&view.services, manifests.service(template));
        if !follows_load {
            complete &= step.ensure(&view.autoscalers, autoscaler);
        } else if let Some(unwanted) = &live_autoscaler {
            step.delete(&**unwanted);
        }
        let mut count = live.as_deref().map_or(0, replicas);
        // One authority at a time: not until the HPA has gone.
        if let Some(live) = live.as_deref()
            && follows_load
            && count > 0
            && live_autoscaler.is_none()
        {
            count = in_flight::wanted(step, count, strategy, state, now);
            if count != replicas(live) {
                step.scale(live, count);
            }
        }
        if self.scaling.executor == Executor::Container {
            let policy = manifests.network_policy(&view.settings.namespace);
            step.ensure(&view.network_policies, policy);
        }

        let current = live.filter(|live| label(&live.metadata, labels::REVISION) == revision);
        let supply = match &current {
            None => {
                if self.observed.refusal.is_some() {
                    self.wind_down(step);
                }
                Verdict::pending(Reason::Deploying, "waiting for its Deployment")
            }
            Some(current) => {
                let refused = pods_refused(current);
                let stuck = refused.is_some() || state.load_failure.is_some();
                self.scale(step, current, least, stuck);
                match refused {
                    Some(problem) => Verdict::Bad(problem),
                    None if complete => Verdict::Good,
                    None => Verdict::pending(Reason::Deploying, "waiting for its Service and HPA"),
                }
            }
        };
        let running = current.is_some_and(|current| replicas(&current) > 0)
            && state.members.iter().all(|pod| pod.stage != Stage::Draining);
        let mut outlook = Outlook::new(self.scaling.executor, plan, revision.clone(), supply);
        outlook.awaited_pods = strategy
            .min_scale
            .max((strategy.eager_creation && running).into());
        outlook.scalable = Some(scalable);
        if follows_load {
            outlook.decisions.replicas = in_flight::explain(count, strategy);
        }
        Ok(outlook)
    }

    fn via_service(&self) -> Result<bool, Problem> {
        match annotation(&self.observed.function.metadata, ROUTING) {
            "" => {
                let platform = watched::platform(&self.observed.view.platforms);
                Ok(platform.is_some_and(|platform| platform.spec.route_via_service))
            }
            "service" => Ok(true),
            "pods" => Ok(false),
            other => {
                let message = format!("annotation {ROUTING} is {other:?}; use service or pods");
                Err(Problem::new(Reason::InvalidRouting, message))
            }
        }
    }

    fn least_replicas(&self, exists: bool) -> u32 {
        let state = self.observed.state;
        let Scaling {
            executor, strategy, ..
        } = &self.scaling;
        let serving = || {
            state
                .members
                .iter()
                .filter(|pod| pod.stage == Stage::Serving)
        };
        let succeeds_another = serving().any(|pod| pod.facts.executor != *executor);
        // A Deployment that someone has deleted comes back running, if it was.
        let eager = !exists && (strategy.eager_creation || serving().next().is_some());
        // A hybrid function's ticks are the pool's to serve.
        let tick_is_near = self.observed.warming.warmth.keep > 0
            && state.load_failure.is_none()
            && !self.observed.function.spec.is_hybrid();
        strategy
            .min_scale
            .max((state.in_demand || tick_is_near || succeeds_another || eager).into())
    }

    fn ensure_deployment(
        &self,
        step: &mut Step,
        dedicated: &Dedicated,
        live: Option<&Deployment>,
        replicas: u32,
    ) {
        let Dedicated {
            template,
            revision,
            code,
        } = dedicated;
        let manifests = self.manifests();
        // The kubelet backs off if a pod comes before its ConfigMap.
        if let Some(code) = code {
            let name = manifests.code_name(revision);
            let manifest = || manifests.code(revision, code);
            if !self
                .observed
                .ensure_code(step, &name, &json!(revision), manifest)
            {
                return;
            }
        }
        // Within a revision the template is left as it is, so neither a label nor a new operator
        // restarts a pod.
        let manifest = manifests.deployment(template, revision, replicas);
        if !live.is_some_and(|live| is_untouched(live, &manifest)) {
            step.ensure(&self.observed.view.deployments, manifest);
        }
    }

    /// A lazy function that no longer resolves, or whose update is refused, is not woken, but still
    /// goes to zero when idle.
    pub fn wind_down(&self, step: &mut Step) {
        if self.scaling.strategy.min_scale == 0
            && let Some(live) = self.live()
        {
            self.scale(step, &live, 0, true);
        }
    }

    /// Takes the step between zero and running. `stuck` says that no pod is to be expected.
    fn scale(&self, step: &mut Step, live: &Deployment, least: u32, stuck: bool) {
        match (replicas(live), least) {
            (0, 0) => {}
            (0, _) => step.scale(live, least),
            (_, 0) => self.scale_to_zero(step, live, stuck),
            // Demand can end with no word to this controller.
            _ if self.scaling.strategy.min_scale == 0 => step.again_in(RECHECK),
            _ => {}
        }
    }

    /// Its pods are first unpublished and drained, like any others.
    fn scale_to_zero(&self, step: &mut Step, live: &Deployment, stuck: bool) {
        let state = self.observed.state;
        let revision = label(&live.metadata, labels::REVISION);
        let pods: Vec<&Member> = state
            .members
            .iter()
            .filter(|pod| pod.facts.executor == self.scaling.executor && !pod.facts.terminating)
            .collect();
        let serving = || pods.iter().filter(|pod| pod.stage == Stage::Serving);
        let current_serves = serving().any(|pod| pod.revision == revision);
        let old_serves = serving().any(|pod| pod.revision != revision);
        let retired = !pods.is_empty() && pods.iter().all(|pod| pod.stage == Stage::Draining);
        // Its first pod is still starting; or old pods are all that keeps it alive.
        let needed = !current_serves && (old_serves || !(stuck || retired));
        if needed || !is_idle(step, state, state.last_active, self.scaling.idle_seconds) {
            return;
        }
        for pod in pods.iter().filter(|pod| pod.stage != Stage::Draining) {
            step.effect(Command::Retire(pod.uid(), None));
        }
        if pods.iter().all(|pod| pod.drained) {
            step.scale(live, 0);
        } else {
            step.again_in(RECHECK);
        }
    }

    /// Whether it would be able to scale, before it has an HPA.
    pub fn foresee_scalable(&self, template: &Template) -> Verdict {
        match self.manifests().autoscaler(template) {
            Ok(autoscaler) => self.scalable(&autoscaler, template, None),
            Err(problem) => Verdict::Bad(problem),
        }
    }

    fn scalable(
        &self,
        autoscaler: &HorizontalPodAutoscaler,
        template: &Template,
        live: Option<&HorizontalPodAutoscaler>,
    ) -> Verdict {
        let spec = &json!(autoscaler.spec);
        let conditions = live.and_then(|live| live.status.as_ref()?.conditions.as_deref());
        let active = conditions.unwrap_or_default().iter().find(|it| {
            it.type_ == "ScalingActive" && it.reason.as_deref() != Some(SCALING_DISABLED)
        });
        let fixed = spec["minReplicas"] == spec["maxReplicas"]
            && self.scaling.strategy.target_cpu_percent == 0;
        // A LimitRange may supply the request, and then the HPA's own word counts.
        if fixed || self.scaling.follows_load() || active.is_some_and(|it| it.status == "True") {
            return Verdict::Good;
        }
        if let Some(problem) = missing_request(spec, &template.spec["containers"][0]) {
            return Verdict::Bad(problem);
        }
        active.map_or(Verdict::Good, |it| {
            Verdict::pending(Reason::NoMetrics, it.message.clone().unwrap_or_default())
        })
    }
}

/// The first target of the HPA's spec that is a share of a request which the container lacks.
fn missing_request(spec: &Value, container: &Value) -> Option<Problem> {
    let resources = &container["resources"];
    for metric in spec["metrics"].as_array()? {
        let source = &metric["containerResource"];
        let name = source["name"].as_str().unwrap_or_default();
        let request = &resources["requests"][name];
        let unset = (request.is_null() && resources["limits"][name].is_null())
            || *request == limits::NO_REQUEST;
        let is_share = source["target"]["type"] == "Utilization";
        if unset && is_share && source["container"] == container["name"] {
            let reason = if name == "cpu" {
                Reason::NoCPURequest
            } else {
                Reason::NoMemoryRequest
            };
            let message = format!(
                "the {name} target is a share of a request, and there is none; \
                 set resources.requests.{name}"
            );
            return Some(Problem::new(reason, message));
        }
    }
    None
}

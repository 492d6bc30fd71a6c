//! Keeps each stack up to date with plans, claims and what fetchers report.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        Uid,
        fetcher::{Assignment, PodState},
        layers::{Primed, Progress, stack_id},
    },
    scheduler::{
        effect::{Effect, Topic},
        facts::Origin,
        ledger::Ledger,
        member::Member,
        plan::{Fit, PoolPlan},
        stack::Stack,
    },
};

/// An Environment remembers this many stacks that no function uses now, for a function that is
/// blocked for a moment, or goes back to its earlier dependencies.
const UNUSED_STACKS: usize = 16;
/// A fetcher's figures are a tenant's word.
const LONGEST_START: Duration = Duration::from_secs(600);
/// Room for a function's own code, between what a primed pod holds and the function's limit.
const HEADROOM: u64 = 32 << 20;

impl Ledger {
    pub(in crate::scheduler) fn stack_of(&self, plan: &PoolPlan) -> Option<&Stack> {
        let stacks = self.stacks.get(&plan.environment)?;
        stacks.get(&stack_id(&plan.assignment.layers))
    }

    fn stack_mut(&mut self, environment: &Uid, id: &str) -> Option<&mut Stack> {
        self.stacks.get_mut(environment)?.get_mut(id)
    }

    /// The Environment and the stack of a claimed pool pod's revision.
    fn claimed_stack(&self, pod: &Member) -> Option<(Uid, String)> {
        let plan = self.function_of(pod)?.plan.pool_plan_of(&pod.revision)?;
        let layers = &plan.assignment.layers;
        (!layers.is_empty()).then(|| (plan.environment.clone(), stack_id(layers)))
    }

    /// The function has a new plan, or is about to be forgotten.
    pub(in crate::scheduler) fn follow_layers(&mut self, uid: &Uid, now: Timestamp) {
        let Some(function) = self.functions.get_mut(uid) else {
            return;
        };
        let before = std::mem::take(&mut function.starts.stacks);
        let plans: Vec<_> = function
            .plan
            .pool_plans()
            .filter(|plan| plan.wants_priming)
            .filter(|plan| !plan.assignment.layers.is_empty() && !matches!(plan.fit, Fit::Never(_)))
            .collect();
        for (environment, id) in &before {
            if let Some(stack) = self
                .stacks
                .get_mut(environment)
                .and_then(|it| it.get_mut(id))
            {
                stack.users.remove(uid);
            }
        }
        for plan in plans {
            let id = stack_id(&plan.assignment.layers);
            let stacks = self.stacks.entry(plan.environment.clone()).or_default();
            stacks
                .entry(id.clone())
                .or_insert_with(|| Stack::new(&plan.assignment, now))
                .deployed(uid, plan, now);
            function.starts.stacks.push((plan.environment.clone(), id));
        }
        let after = function.starts.stacks.clone();
        // A new leader may have heard from these pods before it had the plan.
        let mut witnesses: Vec<Uid> = function.members.iter().cloned().collect();
        for (environment, _) in &after {
            if let Some(environment) = self.environments.get(environment) {
                witnesses.extend(environment.pods.iter().cloned());
            }
        }
        for pod in &witnesses {
            self.learn_from(pod, now);
        }
        for (environment, _) in before.iter().chain(&after) {
            self.forget_unused_stacks(environment);
            self.wake_priming(environment);
        }
    }

    fn forget_unused_stacks(&mut self, environment: &Uid) {
        let Some(stacks) = self.stacks.get_mut(environment) else {
            return;
        };
        let mut unused: Vec<_> = stacks
            .iter()
            .filter(|(_, stack)| stack.users.is_empty())
            .map(|(id, stack)| (stack.last_event, id.clone()))
            .collect();
        unused.sort();
        unused.truncate(unused.len().saturating_sub(UNUSED_STACKS));
        for (_, id) in unused {
            stacks.remove(&id);
        }
        if !self.environments.contains_key(environment)
            && stacks.values().all(|stack| stack.users.is_empty())
        {
            self.stacks.remove(environment);
        }
    }

    fn wake_priming(&mut self, environment: &Uid) {
        if let Some(environment) = self.environments.get(environment) {
            let key = environment.key.clone();
            self.effects.push(Effect::WakeSoon(Topic::Environment, key));
        }
    }

    /// The function has gained or lost a pod, which changes what its layers are worth.
    pub(in crate::scheduler) fn reconsider_priming(&mut self, function: &Uid) {
        let Some(function) = self.functions.get(function) else {
            return;
        };
        for (environment, _) in function.starts.stacks.clone() {
            self.wake_priming(&environment);
        }
    }

    pub(in crate::scheduler) fn count_start(&mut self, plan: &PoolPlan, now: Timestamp) {
        let id = stack_id(&plan.assignment.layers);
        if let Some(stack) = self.stack_mut(&plan.environment, &id) {
            stack.started(now);
        }
    }

    /// Adds what earlier loads have shown to an assignment for this pod.
    pub(in crate::scheduler) fn with_hints(
        &self,
        pod: &Member,
        assignment: Arc<Assignment>,
    ) -> Arc<Assignment> {
        let stacks = self.stacks.get(&pod.facts.environment);
        match stacks.and_then(|stacks| stacks.get(&stack_id(&assignment.layers))) {
            Some(stack) if pod.primed().is_none() && !stack.folders.is_empty() => {
                Arc::new(Assignment {
                    first_folders: stack.folders.clone(),
                    ..(*assignment).clone()
                })
            }
            _ => assignment,
        }
    }

    /// Takes in what the pod's fetcher has last said of layers.
    pub(in crate::scheduler) fn learn_from(&mut self, uid: &Uid, now: Timestamp) {
        self.note_priming_pool(uid);
        self.learn_from_priming(uid, now);
        self.learn_from_function(uid);
    }

    fn note_priming_pool(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.get(uid).filter(|pod| pod.abilities().prime) else {
            return;
        };
        let environment = self.environments.get_mut(&pod.facts.environment);
        let (Origin::Pool { pool, .. }, Some(environment)) = (&pod.facts.origin, environment)
        else {
            return;
        };
        if !environment.pods.contains(uid) || environment.priming_pools.contains(pool) {
            return;
        }
        let pods = environment.pods.iter().filter_map(|pod| self.pods.get(pod));
        environment.priming_pools = pods
            .filter(|pod| pod.abilities().prime)
            .filter_map(|pod| match &pod.facts.origin {
                Origin::Pool { pool, .. } => Some(pool.clone()),
                Origin::Claimed { .. } => None,
            })
            .collect();
    }

    fn learn_from_priming(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let Some(primed) = pod.report.as_ref().and_then(|it| it.primed.clone()) else {
            return;
        };
        // A pod's labels are in a tenant's hands, and must not reach another tenant's stacks.
        let is_own = self
            .environments
            .get(&pod.facts.environment)
            .is_some_and(|environment| environment.key.namespace == pod.facts.key.namespace);
        let stacks = self.stacks.get_mut(&pod.facts.environment);
        let Some(stack) = stacks.and_then(|stacks| stacks.get_mut(&primed.stack)) else {
            return;
        };
        if !is_own {
            return;
        }
        match primed.progress {
            Progress::Working => {}
            Progress::Ready { .. } => {
                stack.placed();
                stack.learn_imports(&primed.imports);
            }
            // The runtime of a pod that is being deleted exits at once.
            Progress::Spoiled { .. } if pod.discarded || pod.is_leaving() => {}
            Progress::Spoiled {
                import,
                placed,
                cause,
            } => {
                pod.discarded = true;
                let cause = Problem::new(Reason::LoadFailed, &cause).message;
                if placed && !primed.imports.is_empty() {
                    stack.import_failed(import.as_deref(), &cause);
                } else {
                    stack.placing_failed(&cause, now);
                }
            }
        }
    }

    fn learn_from_function(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let (Some((environment, id)), Some(report)) = (self.claimed_stack(pod), &pod.report) else {
            return;
        };
        let stacks = self.stacks.get_mut(&environment);
        let Some(stack) = stacks.and_then(|stacks| stacks.get_mut(&id)) else {
            return;
        };
        let is_loaded = matches!(report.state, PodState::Loaded(_));
        if is_loaded && report.primed.is_some() {
            stack.served_primed();
        } else if is_loaded {
            let (placing, loading) = report.took;
            stack.plain_start = placing.saturating_add(loading).min(LONGEST_START);
        }
        let Some(usage) = &report.usage else {
            return;
        };
        stack.learn_folders(&usage.folders);
        if stack.learn_imports(&usage.imports) {
            self.wake_priming(&environment);
        }
    }

    /// Whether a pod that is primed so may be given to the function, by this plan.
    pub(in crate::scheduler) fn may_use_primed(&self, plan: &PoolPlan, primed: &Primed) -> bool {
        let assignment = &plan.assignment;
        let fits = match (&primed.progress, assignment.memory_limit) {
            (Progress::Spoiled { .. }, _) | (Progress::Working, Some(_)) => false,
            (Progress::Ready { memory }, Some(limit)) => memory.saturating_add(HEADROOM) <= limit,
            (_, None) => true,
        };
        let function = self.functions.get(&assignment.claim.function);
        fits && primed.stack == stack_id(&assignment.layers)
            && function.is_some_and(|it| it.starts.accepts(plan.revision(), primed))
    }
}

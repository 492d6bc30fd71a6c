//! Moves a route's calls to the new function, step by step, or back.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    judgement::{Judgement, judge},
    view::{View, new_function},
    weights::{self, split, weight},
};
use crate::{
    api::{
        CanaryConfig, HTTPTrigger,
        canary::{CanaryConfigSpec, CanaryPhase as Phase, CanaryStatus},
        common::{Problem, duration},
        function_reference::Weights,
        http_trigger::Shift,
        reason::Reason,
    },
    engine::{Step, Verdict},
    queries::canaries::{at_rest, live, route_of},
    support::{
        clock::stamp,
        kubernetes::{Key, uid},
    },
};

/// Counts come twice a second, and wake nothing.
pub const RECHECK: Duration = Duration::from_secs(1);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(120);
/// In percent.
const DEFAULT_INCREMENT: u32 = 20;

pub struct Rollout<'a> {
    pub canary: &'a CanaryConfig,
    pub status: &'a mut CanaryStatus,
    pub view: &'a View,
    pub now: Timestamp,
}

impl Rollout<'_> {
    pub fn advance(&mut self, step: &mut Step<Infallible>) -> Result<Verdict, Problem> {
        let spec = &self.canary.spec;
        let interval = interval(spec)?;
        let Some(route) = self.view.routes.get(&route_of(self.canary)) else {
            let message = format!("HTTPTrigger {:?} does not exist; create it", spec.trigger);
            return Err(Problem::new(Reason::TriggerNotFound, message));
        };
        let route_uid = uid(&route.metadata);
        let shift = match &self.status.live {
            Some(shift) if !shift.step.is_empty() && self.status.trigger_uid == route_uid => {
                shift.clone()
            }
            _ => return self.begin(&route),
        };
        if shift.base != route.spec.functionref.weights() {
            self.status.status = Phase::Aborted;
            self.status.live = None;
            let message = "the trigger's own weights were edited, and are in force";
            return Err(Problem::new(Reason::Aborted, message));
        }

        // A router that is not heard from may have the errors. This is asked before the counts are
        // read, so that they include what it last said.
        let time_is_up = self.has_lasted(interval, step)
            && self.view.scheduler.read().hears_every_router(self.now);
        let new = &spec.newfunction;
        let (calls, errors) = self.view.samples.of(route_uid, &shift.step, new);
        let judgement = judge(spec, calls, errors, time_is_up);
        if matches!(judgement, Judgement::Passed | Judgement::Failed) {
            self.status.calls = calls.try_into().unwrap_or(i64::MAX);
            self.status.errors = errors.try_into().unwrap_or(i64::MAX);
        }
        let percent = self.status.percent;
        match judgement {
            Judgement::TooSoon => Ok(self.progressing()),
            Judgement::TooFewCalls => {
                let message = format!("at {percent}%, {new:?} has had fewer calls than minsamples");
                Ok(Verdict::pending(Reason::WaitingForSamples, message))
            }
            Judgement::Failed => {
                self.shift(&route, &shift.origin, 0, Phase::Failed);
                let message = format!("at {percent}%, {errors} of {calls} calls to {new:?} failed");
                Err(Problem::new(Reason::RolledBack, message))
            }
            Judgement::Passed if percent >= 100 => {
                self.shift(&route, &shift.origin, 100, Phase::Succeeded);
                Ok(Verdict::Good)
            }
            Judgement::Passed => {
                let next = percent + self.increment();
                self.shift(&route, &shift.origin, next, Phase::Pending);
                Ok(self.progressing())
            }
        }
    }

    fn has_lasted(&self, interval: Duration, step: &mut Step<Infallible>) -> bool {
        match &self.status.since {
            Some(since) => step.elapsed(since.0, interval.max(RECHECK), self.now),
            None => true,
        }
    }

    /// It starts from the spec's weights, or from an earlier canary's outcome.
    fn begin(&mut self, route: &HTTPTrigger) -> Result<Verdict, Problem> {
        let spec = &self.canary.spec;
        let origin = match route.shift().as_ref().and_then(at_rest) {
            Some(outcome) => outcome.weights,
            None => route.spec.functionref.weights(),
        };
        check_functions(spec, &origin)?;
        self.check_turn(route)?;
        let function = self
            .view
            .readiness
            .function_ready(&new_function(self.canary));
        if function != Verdict::Good {
            return Ok(function);
        }
        let percent = match weights::percent(&origin, spec) {
            0 => self.increment(),
            percent => percent,
        };
        self.shift(route, &origin, percent, Phase::Pending);
        Ok(self.progressing())
    }

    /// Fails if another canary of the route comes first.
    fn check_turn(&self, route: &HTTPTrigger) -> Result<(), Problem> {
        for other in self.view.canaries.of_route(&Key::of(&route.metadata)) {
            if other.metadata.name != self.canary.metadata.name
                && is_open(&other, route)
                && rank(&other, route) < rank(self.canary, route)
            {
                let name = Key::of(&other.metadata).name;
                let message = format!("CanaryConfig {name:?} has this trigger until it ends");
                return Err(Problem::new(Reason::CanaryConflict, message));
            }
        }
        Ok(())
    }

    fn increment(&self) -> u32 {
        let increment = self.canary.spec.weightincrement;
        increment.unwrap_or(DEFAULT_INCREMENT).clamp(1, 100)
    }

    fn shift(&mut self, route: &HTTPTrigger, origin: &Weights, percent: u32, phase: Phase) {
        let meta = &self.canary.metadata;
        let percent = percent.min(100);
        let generation = meta.generation.unwrap_or_default();
        let step = match phase {
            Phase::Pending => format!("{} {generation} {percent}", uid(meta)),
            _ => String::new(),
        };
        self.status.live = Some(Shift {
            name: Key::of(meta).name,
            weights: split(origin, &self.canary.spec, percent),
            origin: origin.clone(),
            base: route.spec.functionref.weights(),
            step,
        });
        self.status.status = phase;
        self.status.percent = percent;
        self.status.since = Some(stamp(self.now));
        self.status.trigger_uid = uid(&route.metadata).to_owned();
    }

    fn progressing(&self) -> Verdict {
        let new = &self.canary.spec.newfunction;
        Verdict::pending(
            Reason::Progressing,
            format!("{new:?} has {}%", self.status.percent),
        )
    }
}

fn interval(spec: &CanaryConfigSpec) -> Result<Duration, Problem> {
    if spec.duration.is_empty() {
        return Ok(DEFAULT_INTERVAL);
    }
    duration(&spec.duration)
        .map_err(|cause| Problem::new(Reason::InvalidDuration, format!("duration: {cause}")))
}

fn check_functions(spec: &CanaryConfigSpec, weights: &Weights) -> Result<(), Problem> {
    let old = &spec.oldfunction;
    let new = &spec.newfunction;
    let has_calls = weight(weights, old) > 0 || weight(weights, new) > 0;
    if old != new && weights.contains_key(old) && has_calls {
        return Ok(());
    }
    let message = format!(
        "oldfunction must be another function than the new, and one that {:?} calls",
        spec.trigger
    );
    Err(Problem::new(Reason::InvalidFunctions, message))
}

/// Whether it has yet to end, or the route has yet to show that it has.
fn is_open(canary: &CanaryConfig, route: &HTTPTrigger) -> bool {
    let status = canary.status.as_ref();
    let name = Key::of(&canary.metadata).name;
    status.is_none_or(|status| status.status == Phase::Pending)
        || route
            .shift()
            .is_some_and(|shown| shown.name == name && !shown.step.is_empty())
}

/// Of a route's canaries the lowest goes first: one that has begun, and then the oldest.
fn rank(canary: &CanaryConfig, route: &HTTPTrigger) -> (bool, Option<Time>, Option<String>) {
    let meta = &canary.metadata;
    let has_begun = live(canary, route).is_some_and(|shift| !shift.step.is_empty());
    (
        !has_begun,
        meta.creation_timestamp.clone(),
        meta.name.clone(),
    )
}

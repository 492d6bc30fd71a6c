//! Moves the calls of a route or an alias to the new function, step by step, or back.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    scope::Scope,
    view::View,
    weights::{self, split, weight},
};
use crate::{
    api::{
        CanaryConfig,
        canary::{CanaryConfigSpec, CanaryPhase as Phase, CanaryStatus},
        common::Problem,
        function_reference::Weights,
        http_trigger::Shift,
        reason::Reason,
        steps::Judgement,
    },
    engine::{Step, Verdict},
    queries::canaries::{Subject, at_rest, live},
    support::{
        clock::stamp,
        kubernetes::{Key, uid},
    },
};

pub struct Rollout<'a> {
    pub canary: &'a CanaryConfig,
    pub status: &'a mut CanaryStatus,
    pub view: &'a View,
    pub now: Timestamp,
}

impl Rollout<'_> {
    pub fn advance(&mut self, step: &mut Step<Infallible>) -> Result<Verdict, Problem> {
        let steps = self.canary.spec.steps();
        let interval = steps.interval()?;
        let scope = Scope::of(self.canary, self.view)?;
        let subject = &scope.subject;
        let shift = match &self.status.live {
            Some(shift) if !shift.step.is_empty() && self.status.trigger_uid == subject.uid => {
                shift.clone()
            }
            _ => return self.begin(&scope),
        };
        if shift.base != subject.base {
            self.status.status = Phase::Aborted;
            self.status.live = None;
            let message = "the own weights of its trigger or alias were edited, and are in force";
            return Err(Problem::new(Reason::Aborted, message));
        }

        // A router that is not heard from may have the errors. This is asked before the counts are
        // read, so that they include what it last said.
        let time_is_up = self.has_lasted(interval, step)
            && self.view.scheduler.read().hears_every_router(self.now);
        let new = &self.canary.spec.newfunction;
        let (calls, errors) = self
            .view
            .samples
            .of(&subject.uid, &shift.step, &scope.counted);
        let judgement = steps.judge(calls, errors, time_is_up);
        if matches!(judgement, Judgement::Passed | Judgement::Failed) {
            self.status.calls = calls.try_into().unwrap_or(i64::MAX);
            self.status.errors = errors.try_into().unwrap_or(i64::MAX);
        }
        let percent = self.status.percent;
        match judgement {
            Judgement::TooSoon => Ok(self.progressing()),
            Judgement::TooFewCalls if let Some(problem) = &scope.failure => {
                self.shift(&scope, &shift.origin, 0, Phase::Failed);
                Err(Problem::new(Reason::RolledBack, &problem.message))
            }
            Judgement::TooFewCalls => {
                let message = format!("at {percent}%, {new:?} has had fewer calls than minsamples");
                Ok(Verdict::pending(Reason::WaitingForSamples, message))
            }
            Judgement::Failed => {
                self.shift(&scope, &shift.origin, 0, Phase::Failed);
                let message = format!("at {percent}%, {errors} of {calls} calls to {new:?} failed");
                Err(Problem::new(Reason::RolledBack, message))
            }
            Judgement::Passed if percent >= 100 => {
                self.shift(&scope, &shift.origin, 100, Phase::Succeeded);
                Ok(Verdict::Good)
            }
            Judgement::Passed => {
                let next = percent + steps.increment();
                self.shift(&scope, &shift.origin, next, Phase::Pending);
                Ok(self.progressing())
            }
        }
    }

    fn has_lasted(&self, interval: Duration, step: &mut Step<Infallible>) -> bool {
        match &self.status.since {
            Some(since) => step.elapsed(since.0, interval, self.now),
            None => true,
        }
    }

    /// It starts from the spec's weights, or from an earlier canary's outcome.
    fn begin(&mut self, scope: &Scope) -> Result<Verdict, Problem> {
        let Scope { spec, subject, .. } = scope;
        let origin = match subject.shown.as_ref().and_then(at_rest) {
            Some(outcome) => outcome.weights,
            None => subject.base.clone(),
        };
        check_functions(spec, &origin)?;
        self.check_turn(subject)?;
        let function = self.view.readiness.function_ready(&scope.new_target);
        if function != Verdict::Good {
            return Ok(function);
        }
        let percent = match weights::percent(&origin, spec) {
            0 => spec.steps().increment(),
            percent => percent,
        };
        self.shift(scope, &origin, percent, Phase::Pending);
        Ok(self.progressing())
    }

    /// Fails if another canary comes first.
    fn check_turn(&self, subject: &Subject) -> Result<(), Problem> {
        for other in self.view.canaries.of(subject) {
            if other.metadata.name != self.canary.metadata.name
                && is_open(&other, subject)
                && rank(&other, subject) < rank(self.canary, subject)
            {
                let name = Key::of(&other.metadata).name;
                let message = format!("CanaryConfig {name:?} has this trigger until it ends");
                return Err(Problem::new(Reason::CanaryConflict, message));
            }
        }
        Ok(())
    }

    fn shift(&mut self, scope: &Scope, origin: &Weights, percent: u32, phase: Phase) {
        let meta = &self.canary.metadata;
        let percent = percent.min(100);
        let generation = meta.generation.unwrap_or_default();
        let step = match phase {
            Phase::Pending => format!("{} {generation} {percent}", uid(meta)),
            _ => String::new(),
        };
        self.status.live = Some(Shift {
            name: Key::of(meta).name,
            weights: split(origin, &scope.spec, percent),
            origin: origin.clone(),
            base: scope.subject.base.clone(),
            step,
        });
        self.status.status = phase;
        self.status.percent = percent;
        self.status.since = Some(stamp(self.now));
        self.status.trigger_uid.clone_from(&scope.subject.uid);
    }

    fn progressing(&self) -> Verdict {
        let new = &self.canary.spec.newfunction;
        Verdict::pending(
            Reason::Progressing,
            format!("{new:?} has {}%", self.status.percent),
        )
    }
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

/// Whether it has yet to end, or its subject has yet to show that it has.
fn is_open(canary: &CanaryConfig, subject: &Subject) -> bool {
    let status = canary.status.as_ref();
    let name = Key::of(&canary.metadata).name;
    status.is_none_or(|status| status.status == Phase::Pending)
        || subject
            .shown
            .as_ref()
            .is_some_and(|shown| shown.name == name && !shown.step.is_empty())
}

/// Of a subject's canaries the lowest goes first: one that has begun, and then the oldest.
fn rank(canary: &CanaryConfig, subject: &Subject) -> (bool, Option<Time>, Option<String>) {
    let meta = &canary.metadata;
    let has_begun = live(canary, subject).is_some_and(|shift| !shift.step.is_empty());
    (
        !has_begun,
        meta.creation_timestamp.clone(),
        meta.name.clone(),
    )
}

//! The CanaryConfig state machine. It decides a route's live weights; the route's machine publishes them to the routers.
//!
//! Routers count calls under the name of the step that was in force, so a step is judged on its own calls only. A new
//! leader starts the count again.

mod outcome;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    action::{Machine, MachineId, Step},
    cache::Cache,
    conditions::{Conditions, Verdict, stamp},
    trigger::function_ready,
    world::{World, term},
};
use crate::{
    api::{
        CanaryConfig, HTTPTrigger,
        canary::{CanaryConfigSpec, CanaryPhase as Phase, CanaryStatus, OUTCOME},
        common::{Problem, READY, duration},
        function_reference::Weights,
        http_trigger::Shift,
    },
    support::kubernetes::{Key, uid},
};

/// Counts come twice a second, and wake nothing.
const RECHECK: Duration = Duration::from_secs(1);
/// A step is cut short only at this percentage of errors: looking often at few calls would fail good code by chance.
const PLAIN_FAILURE: u64 = 50;

pub struct CanaryMachine;

pub fn references(canary: &CanaryConfig) -> Vec<String> {
    let (key, spec) = (Key::of(&canary.metadata), &canary.spec);
    let named = [
        ("HTTPTrigger", &spec.trigger),
        ("Function", &spec.newfunction),
    ];
    named
        .map(|(kind, name)| term(kind, &key.sibling(name)))
        .into()
}

fn of_trigger(trigger: &HTTPTrigger, world: &World) -> Vec<Arc<CanaryConfig>> {
    world
        .canaries
        .find(&term("HTTPTrigger", &Key::of(&trigger.metadata)))
}

/// The canary's weights, if they are for this trigger as it now is.
fn live<'a>(canary: &'a CanaryConfig, trigger: &HTTPTrigger) -> Option<&'a Shift> {
    let status = canary
        .status
        .as_ref()
        .filter(|status| status.trigger_uid == uid(&trigger.metadata))?;
    status
        .live
        .as_ref()
        .filter(|shift| shift.base == trigger.spec.functionref.weights())
}

/// The weights that the trigger's status is to have. An outcome stays until the spec's weights are edited, so that
/// deleting a canary that has ended moves no call.
pub fn shift_of(trigger: &HTTPTrigger, world: &World) -> Option<Shift> {
    let (canaries, shown) = (of_trigger(trigger, world), trigger.shift());
    let shifts = || canaries.iter().filter_map(|canary| live(canary, trigger));
    let under_way = shifts().find(|shift| !shift.step.is_empty());
    let just_ended =
        shifts().find(|shift| shown.as_ref().is_some_and(|shown| shown.name == shift.name));
    let rebuilt = || {
        let since = |canary: &CanaryConfig| {
            canary
                .status
                .as_ref()
                .and_then(|status| status.since.clone())
        };
        let ended = canaries
            .iter()
            .filter_map(|canary| Some((since(canary), live(canary, trigger)?)));
        ended
            .max_by_key(|(since, _)| since.clone())
            .map(|(_, shift)| shift)
            .filter(|_| trigger.status.is_none())
    };
    let left = || shown.as_ref().and_then(at_rest);
    let inherited = || {
        canaries
            .iter()
            .find_map(|canary| rollback_of_predecessor(canary, trigger))
    };
    under_way
        .or(just_ended)
        .cloned()
        .or_else(left)
        .or_else(|| rebuilt().or_else(inherited).cloned())
}

/// A route that is made again from its manifest does not go back to a version that its canary has found to fail.
fn rollback_of_predecessor<'a>(
    canary: &'a CanaryConfig,
    trigger: &HTTPTrigger,
) -> Option<&'a Shift> {
    let status = canary
        .status
        .as_ref()
        .filter(|status| status.status == Phase::Failed)?;
    let is_successor = status.trigger_uid != uid(&trigger.metadata);
    status
        .live
        .as_ref()
        .filter(|shift| is_successor && shift.base == trigger.spec.functionref.weights())
}

/// Keeps the status of a canary that has ended. Once a route that was made again has taken a rollback over, the
/// rollback is that route's, and ends when its weights are edited.
fn rest(canary: &CanaryConfig, mut status: CanaryStatus, world: &World) -> Step {
    if let Some(trigger) = world
        .triggers
        .get(&Key::of(&canary.metadata).sibling(&canary.spec.trigger))
        && status.status == Phase::Failed
        && trigger
            .status
            .as_ref()
            .is_some_and(|seen| seen.canary.is_some())
    {
        status.trigger_uid = uid(&trigger.metadata).to_owned();
    }
    let mut step = Step::default();
    let note = outcome::note(canary, &status);
    step.status(canary, canary.status.as_ref(), status, Vec::new());
    step.annotate(canary, OUTCOME, note);
    step
}

/// What is left of a shift that no canary stands behind: its outcome, or what it found.
pub fn at_rest(shift: &Shift) -> Option<Shift> {
    if shift.step.is_empty() {
        return Some(shift.clone());
    }
    (shift.origin != shift.base).then(|| Shift {
        weights: shift.origin.clone(),
        step: String::new(),
        ..shift.clone()
    })
}

/// The two functions' joint share, split so. Other functions keep theirs.
fn split(weights: &Weights, spec: &CanaryConfigSpec, percent: u32) -> Weights {
    let weight = |name| weights.get(name).copied().unwrap_or_default();
    let (joint, percent) = (
        weight(&spec.oldfunction).saturating_add(weight(&spec.newfunction)),
        i64::from(percent),
    );
    let mut scaled: Weights = weights
        .iter()
        .map(|(name, weight)| (name.clone(), weight.saturating_mul(100)))
        .collect();
    scaled.insert(
        spec.oldfunction.clone(),
        joint.saturating_mul(100 - percent),
    );
    scaled.insert(spec.newfunction.clone(), joint.saturating_mul(percent));
    if scaled.values().all(|weight| weight % 100 == 0) {
        scaled.values_mut().for_each(|weight| *weight /= 100);
    }
    scaled
}

#[derive(Debug, PartialEq)]
enum Judgement {
    TooSoon,
    TooFewCalls,
    Passed,
    Failed,
}

/// Too few calls never pass, but they fail if they have more errors than enough calls may.
fn judge(spec: &CanaryConfigSpec, (calls, errors): (u64, u64), time_is_up: bool) -> Judgement {
    let (threshold, least) = (
        spec.failurethreshold.unwrap_or(10).into(),
        spec.minsamples.unwrap_or(20).into(),
    );
    let exceeds =
        |percent: u64| errors.saturating_mul(100) > percent.saturating_mul(calls.max(least));
    match () {
        () if exceeds(if time_is_up {
            threshold
        } else {
            PLAIN_FAILURE.max(threshold)
        }) =>
        {
            Judgement::Failed
        }
        () if !time_is_up => Judgement::TooSoon,
        () if calls < least => Judgement::TooFewCalls,
        () => Judgement::Passed,
    }
}

impl Machine for CanaryMachine {
    type Object = CanaryConfig;
    const ID: MachineId = MachineId::Canary;

    fn cache(world: &World) -> &Cache<CanaryConfig> {
        &world.canaries
    }

    fn step(canary: &CanaryConfig, world: &World, now: Timestamp) -> Step {
        if let Some(status) = outcome::restored(canary) {
            return rest(canary, status, world);
        }
        let (meta, old, mut step) = (&canary.metadata, canary.status.as_ref(), Step::default());
        let (mut status, observed_generation) = (
            old.cloned().unwrap_or_default(),
            meta.generation.unwrap_or_default(),
        );
        if status.observed_generation != observed_generation {
            // Weights that were never judged do not outlast the spec that chose them.
            let live = status.live.filter(|shift| shift.step.is_empty());
            status.percent = if live.is_some() { status.percent } else { 0 };
            status = CanaryStatus {
                observed_generation,
                status: Phase::Pending,
                live,
                calls: 0,
                errors: 0,
                ..status
            };
        } else if status.status != Phase::Pending {
            return rest(canary, status, world);
        }
        let ready = Rollout {
            canary,
            status: &mut status,
            world,
            now,
        }
        .advance(&mut step)
        .unwrap_or_else(Verdict::Bad);
        if status.status == Phase::Pending {
            step.again_in(RECHECK);
        }
        let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
        conditions.set(READY, ready);
        status.conditions = conditions.list;
        let note = outcome::note(canary, &status);
        step.status(canary, old, status, conditions.warnings);
        step.annotate(canary, OUTCOME, note);
        step
    }
}

struct Rollout<'a> {
    canary: &'a CanaryConfig,
    status: &'a mut CanaryStatus,
    world: &'a World,
    now: Timestamp,
}

impl Rollout<'_> {
    fn advance(&mut self, step: &mut Step) -> Result<Verdict, Problem> {
        let (spec, key) = (&self.canary.spec, Key::of(&self.canary.metadata));
        let interval = if spec.duration.is_empty() {
            Ok(Duration::from_secs(120))
        } else {
            duration(&spec.duration)
        };
        let interval = interval
            .map_err(|cause| Problem::new("InvalidDuration", format!("duration: {cause}")))?;
        let missing = || {
            Problem::new(
                "TriggerNotFound",
                format!("HTTPTrigger {:?} does not exist; create it", spec.trigger),
            )
        };
        let trigger = self
            .world
            .triggers
            .get(&key.sibling(&spec.trigger))
            .ok_or_else(missing)?;
        let under_way = self
            .status
            .live
            .clone()
            .filter(|shift| !shift.step.is_empty());
        let Some(shift) = under_way.filter(|_| self.status.trigger_uid == uid(&trigger.metadata))
        else {
            return self.begin(&trigger);
        };
        if shift.base != trigger.spec.functionref.weights() {
            (self.status.status, self.status.live) = (Phase::Aborted, None);
            return Err(Problem::new(
                "Aborted",
                "the trigger's own weights were edited, and are in force",
            ));
        }
        let ledger = self.world.ledger.lock();
        let (calls, errors) =
            ledger.samples(uid(&trigger.metadata), &shift.step, &spec.newfunction);
        // A router that is not heard from may have the errors.
        let time_is_up = self
            .status
            .since
            .as_ref()
            .is_none_or(|since| step.elapsed(since.0, interval.max(RECHECK), self.now))
            && ledger.hears_every_router(self.now);
        drop(ledger);
        let (judgement, percent) = (
            judge(spec, (calls, errors), time_is_up),
            self.status.percent,
        );
        if matches!(judgement, Judgement::Passed | Judgement::Failed) {
            [self.status.calls, self.status.errors] =
                [calls, errors].map(|count| count.try_into().unwrap_or(i64::MAX));
        }
        match judgement {
            Judgement::TooSoon => {}
            Judgement::TooFewCalls => {
                let message = format!(
                    "at {percent}%, {:?} has had fewer calls than minsamples",
                    spec.newfunction
                );
                return Ok(Verdict::pending("WaitingForSamples", message));
            }
            Judgement::Failed => {
                self.shift(&trigger, &shift.origin, 0, Phase::Failed);
                let message = format!(
                    "at {percent}%, {errors} of {calls} calls to {:?} failed",
                    spec.newfunction
                );
                return Err(Problem::new("RolledBack", message));
            }
            Judgement::Passed if percent >= 100 => {
                self.shift(&trigger, &shift.origin, 100, Phase::Succeeded);
                return Ok(Verdict::Good);
            }
            Judgement::Passed => self.shift(
                &trigger,
                &shift.origin,
                percent + self.increment(),
                Phase::Pending,
            ),
        }
        Ok(self.progressing())
    }

    /// It starts from the spec's weights, or from an earlier canary's outcome.
    fn begin(&mut self, trigger: &HTTPTrigger) -> Result<Verdict, Problem> {
        let (spec, key) = (&self.canary.spec, Key::of(&self.canary.metadata));
        let weights = trigger
            .shift()
            .as_ref()
            .and_then(at_rest)
            .map_or_else(|| trigger.spec.functionref.weights(), |it| it.weights);
        let [old, new] = [&spec.oldfunction, &spec.newfunction]
            .map(|name| weights.get(name).copied().unwrap_or_default());
        if spec.oldfunction == spec.newfunction
            || !weights.contains_key(&spec.oldfunction)
            || old.max(new) <= 0
        {
            let message = format!(
                "oldfunction must be another function than the new, and one that {:?} calls",
                spec.trigger
            );
            return Err(Problem::new("InvalidFunctions", message));
        }
        let rank = |canary: &CanaryConfig| {
            let begun = live(canary, trigger).is_some_and(|shift| !shift.step.is_empty());
            (
                !begun,
                canary.metadata.creation_timestamp.clone(),
                canary.metadata.name.clone(),
            )
        };
        let is_open = |it: &CanaryConfig| {
            it.status
                .as_ref()
                .is_none_or(|status| status.status == Phase::Pending)
                || trigger.shift().is_some_and(|shown| {
                    Some(&shown.name) == it.metadata.name.as_ref() && !shown.step.is_empty()
                })
        };
        let ahead = |it: &Arc<CanaryConfig>| {
            it.metadata.name != self.canary.metadata.name
                && is_open(it)
                && rank(it) < rank(self.canary)
        };
        if let Some(rival) = of_trigger(trigger, self.world).into_iter().find(ahead) {
            let message = format!(
                "CanaryConfig {:?} has this trigger until it ends",
                Key::of(&rival.metadata).name
            );
            return Err(Problem::new("CanaryConflict", message));
        }
        let function = function_ready(&key.sibling(&spec.newfunction), self.world);
        if function != Verdict::Good {
            return Ok(function);
        }
        let percent =
            u32::try_from(i128::from(new) * 100 / (i128::from(old) + i128::from(new)).max(1))
                .unwrap_or_default();
        self.shift(
            trigger,
            &weights,
            if percent == 0 {
                self.increment()
            } else {
                percent
            },
            Phase::Pending,
        );
        Ok(self.progressing())
    }

    fn increment(&self) -> u32 {
        self.canary.spec.weightincrement.unwrap_or(20).clamp(1, 100)
    }

    fn shift(&mut self, trigger: &HTTPTrigger, origin: &Weights, percent: u32, phase: Phase) {
        let (meta, percent) = (&self.canary.metadata, percent.min(100));
        let step = format!(
            "{} {} {percent}",
            uid(meta),
            meta.generation.unwrap_or_default()
        );
        self.status.live = Some(Shift {
            name: Key::of(meta).name,
            weights: split(origin, &self.canary.spec, percent),
            origin: origin.clone(),
            base: trigger.spec.functionref.weights(),
            step: if phase == Phase::Pending {
                step
            } else {
                String::new()
            },
        });
        (self.status.status, self.status.percent, self.status.since) =
            (phase, percent, Some(stamp(self.now)));
        self.status.trigger_uid = uid(&trigger.metadata).to_owned();
    }

    fn progressing(&self) -> Verdict {
        Verdict::pending(
            "Progressing",
            format!(
                "{:?} has {}%",
                self.canary.spec.newfunction, self.status.percent
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec() -> CanaryConfigSpec {
        CanaryConfigSpec {
            oldfunction: "old".into(),
            newfunction: "new".into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_step_passes_only_on_enough_calls_and_fails_early_only_when_that_is_plain() {
        use Judgement::*;
        for (counts, early, late) in [
            ((0, 0), TooSoon, TooFewCalls),
            ((19, 2), TooSoon, TooFewCalls),
            ((3, 3), TooSoon, Failed),
            ((20, 2), TooSoon, Passed),
            ((100, 11), TooSoon, Failed),
            ((11, 11), Failed, Failed),
        ] {
            assert_eq!(
                (judge(&spec(), counts, false), judge(&spec(), counts, true)),
                (early, late),
                "{counts:?}"
            );
        }
    }

    #[test]
    fn an_abandoned_rollout_gives_way_to_the_outcome_before_it() {
        let only = |name: &str| Weights::from([(name.to_owned(), 1)]);
        let abandoned = |origin| {
            let shift = Shift {
                name: "c".into(),
                weights: only("v3"),
                base: only("v1"),
                origin,
                step: "20".into(),
            };
            at_rest(&shift).map(|left| (left.weights, left.step))
        };
        assert_eq!(
            [abandoned(only("v1")), abandoned(only("v2"))],
            [None, Some((only("v2"), String::new()))]
        );
    }

    #[test]
    fn a_third_function_keeps_its_share() {
        let shares = |weights: &[(&str, i64)], percent| {
            let weights = weights
                .iter()
                .map(|(name, weight)| ((*name).to_owned(), *weight))
                .collect();
            split(&weights, &spec(), percent)
                .into_values()
                .collect::<Vec<_>>()
        };
        assert_eq!(shares(&[("old", 100)], 20), [20, 80]);
        assert_eq!(shares(&[("old", 1), ("third", 1)], 25), [25, 75, 100]);
        assert_eq!(
            shares(&[("new", 25), ("old", 75), ("third", 100)], 100),
            [100, 0, 100]
        );
    }
}

//! A timer's step: it claims the tick that is due, has it run, and records how that ended.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    effect::{Effect, Tick},
    view::{View, function_of},
};
use crate::{
    api::{
        TimeTrigger,
        common::Problem,
        reason::Reason,
        schedule::Schedule,
        time_trigger::{LATENESS, SCHEDULED, TimeTriggerStatus},
        trigger::{DELIVERING, Delivery, DeliveryResult},
    },
    engine::{Conditions, Step, Target, Verdict},
    queries::triggers::Health,
    support::clock::age,
};

/// The wall clock may be corrected while a step waits.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Of the ticks missed in one outage, no more are counted.
const MAX_COUNTED: usize = 10_000;

pub fn step(trigger: &TimeTrigger, view: &View, now: Timestamp) -> Step<Effect> {
    let meta = &trigger.metadata;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let mut status = old.cloned().unwrap_or_default();
    let schedule = schedule(trigger, now);
    match &schedule {
        Err(_) => {
            status.next_run = None;
            status.cron.clear();
        }
        Ok(schedule) if status.cron != trigger.spec.cron || status.next_run.is_none() => {
            // The last leader's clock may have been ahead of this one.
            let last = status.last_run.as_ref().and_then(|run| run.time.as_ref());
            let from = last.map_or(now, |last| last.0.max(now));
            status.next_run = schedule.after(from).map(Time);
            status.cron.clone_from(&trigger.spec.cron);
        }
        Ok(_) => {}
    }

    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let mut stall = follow_run(&mut step, trigger, &mut status, view, now);
    let mut last_ended = None;
    if status.last_run.as_ref().is_some_and(is_running) {
        // While a run goes on, the condition stays as the one before it left it.
        stall = stall.or(conditions.failure(DELIVERING));
    } else {
        last_ended = status.last_run.clone();
        if let Ok(schedule) = &schedule {
            claim(schedule, &mut status, &view.instance, now);
        }
        if let Some(next) = &status.next_run {
            step.again_in(age(now, next.0).min(LONGEST_SLEEP));
        }
    }

    let health = Health {
        source_type: SCHEDULED,
        source: schedule.map(|_| Verdict::Good),
        function: view.readiness.function_ready(&function_of(trigger)),
        stall: stall.as_ref(),
        last: last_ended.as_ref(),
    };
    status.phase = Some(health.record(&mut conditions));
    status.observed_generation = meta.generation.unwrap_or_default();
    status.conditions = conditions.list;
    step.status(trigger, old, status, conditions.warnings);
    step
}

fn is_running(run: &Delivery) -> bool {
    run.result == DeliveryResult::Running
}

fn schedule(trigger: &TimeTrigger, now: Timestamp) -> Result<Schedule, Problem> {
    trigger.spec.functionref.single()?;
    let cron = &trigger.spec.cron;
    let created = trigger.metadata.creation_timestamp.as_ref();
    let origin = created.map_or(now, |time| time.0);
    let invalid =
        |cause: String| Problem::new(Reason::InvalidCron, format!("cron {cron:?}: {cause}"));
    let schedule = Schedule::parse(cron, origin).map_err(invalid)?;
    if schedule.after(now).is_none() {
        return Err(invalid("that date never comes".into()));
    }
    Ok(schedule)
}

/// Starts the run that the status has claimed, or records its end. Returns why its call waits, if
/// it does.
fn follow_run(
    step: &mut Step<Effect>,
    trigger: &TimeTrigger,
    status: &mut TimeTriggerStatus,
    view: &View,
    now: Timestamp,
) -> Option<Problem> {
    let claimed = status.last_run.as_mut().filter(|run| is_running(run))?;
    if status.runner != view.instance {
        claimed.result = DeliveryResult::Interrupted;
        claimed.message =
            "the operator stopped meanwhile; the function may have run, and is not called again"
                .into();
        return None;
    }
    let time = claimed.time.as_ref().map(|time| time.0.to_string());
    let time = time.unwrap_or_default();
    let Some(run) = view.runs.get(&trigger.metadata, &time) else {
        let spec = &trigger.spec;
        let until_next = status.next_run.as_ref().map(|next| age(now, next.0));
        step.effect(Effect::Call(Tick {
            trigger: Target::of(trigger),
            time,
            function: spec.functionref.name.clone(),
            method: spec.method.parse().unwrap_or(http::Method::POST),
            target: target(&spec.subpath),
            patience: until_next.unwrap_or(LATENESS).min(LATENESS),
        }));
        return None;
    };
    if let Some(ended) = run.progress.last {
        claimed.result = ended.result;
        claimed.message = ended.message;
    }
    run.progress.stall
}

/// Takes up the newest tick that is due, and counts the others as missed.
fn claim(schedule: &Schedule, status: &mut TimeTriggerStatus, instance: &str, now: Timestamp) {
    let Some(Time(first)) = status.next_run else {
        return;
    };
    if first > now {
        return;
    }
    let too_late = now.checked_sub(LATENESS).unwrap_or(now);
    let first_in_time = if first > too_late {
        Some(first)
    } else {
        schedule.after(too_late)
    };
    let newest = due_ticks(schedule, first_in_time, now).last();
    let missed = due_ticks(schedule, Some(first), now)
        .take(MAX_COUNTED)
        .filter(|tick| Some(*tick) != newest)
        .count();
    status.missed_runs = status.missed_runs.saturating_add(missed as i64);
    status.next_run = schedule.after(now).map(Time);
    if let Some(tick) = newest {
        status.last_run = Some(Delivery {
            time: Some(Time(tick)),
            ..Default::default()
        });
        status.runner = instance.to_owned();
    }
}

fn due_ticks(
    schedule: &Schedule,
    first: Option<Timestamp>,
    now: Timestamp,
) -> impl Iterator<Item = Timestamp> {
    let ticks = std::iter::successors(first, |tick| schedule.after(*tick));
    ticks.take_while(move |tick| *tick <= now)
}

/// The subpath as a request's target. What is already encoded stays so.
pub fn target(subpath: &str) -> String {
    const UNSAFE: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'<')
        .add(b'>')
        .add(b'`');
    let relative = subpath.strip_prefix('/').unwrap_or(subpath);
    format!("/{}", utf8_percent_encode(relative, UNSAFE))
}

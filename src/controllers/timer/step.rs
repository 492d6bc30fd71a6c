//! A timer's step: it claims the attempt that is due, has it made, and records how that ended.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    effect::{Attempt, Effect},
    request::{self, Request},
    run::{self, Retries},
    ticks,
    view::{View, function_of},
};
use crate::{
    api::{
        TimeTrigger,
        common::Problem,
        reason::Reason,
        schedule::Schedule,
        time_trigger::{LATENESS, REQUEST_ACCEPTED, SCHEDULED, TimeTriggerStatus, TimerRun},
        trigger::{DELIVERING, DeliveryResult, TriggerPhase},
    },
    engine::{Conditions, Step, Target, Verdict},
    queries::triggers::Health,
    support::clock::age,
};

/// The wall clock may be corrected while a step waits.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// A run by hand goes before a tick that is due, and must still outlast a router's restart.
const LEAST_MANUAL_PATIENCE: Duration = Duration::from_secs(30);

/// What a valid spec comes to.
struct Plan {
    schedule: Schedule,
    retries: Retries,
}

pub fn step(trigger: &TimeTrigger, view: &View, now: Timestamp) -> Step<Effect> {
    let meta = &trigger.metadata;
    let old = trigger.status.as_ref();
    let mut step = Step::default();
    let mut status = old.cloned().unwrap_or_default();
    let plan = plan(trigger, &mut status, now);
    if plan.is_err() {
        status.next_run = None;
        status.cron.clear();
    }

    let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
    let retries = plan.as_ref().ok().map(|plan| &plan.retries);
    let mut stall = follow_attempt(&mut step, trigger, &mut status, retries, view, now);
    let mut request = request::read(trigger, now);
    let mut last_result = None;
    if status.last_run.as_ref().is_some_and(TimerRun::is_calling) {
        // While a call goes on, the condition stays as the one before it left it.
        stall = stall.or(conditions.failure(DELIVERING));
    } else {
        if let Some(run) = &mut status.last_run {
            stall = review_retry(run, retries, now);
            last_result = Some(run.result);
        }
        if let Ok(plan) = &plan
            && claim(&plan.schedule, &mut request, &mut status, now)
        {
            status.runner.clone_from(&view.instance);
        }
        let next_tick = status.next_run.as_ref().map(|tick| tick.0);
        let last_run = status.last_run.as_ref();
        let next_retry = last_run.and_then(|run| Some(run.retry_time.as_ref()?.0));
        for time in next_tick.into_iter().chain(next_retry) {
            step.again_in(age(now, time).min(LONGEST_SLEEP));
        }
    }

    let health = Health {
        source_type: SCHEDULED,
        source: plan.map(|_| Verdict::Good),
        function: view.readiness.function_ready(&function_of(trigger)),
        stall: stall.as_ref(),
        last: last_result,
    };
    status.phase = Some(match health.record(&mut conditions) {
        TriggerPhase::Invalid => TriggerPhase::Invalid,
        _ if trigger.spec.suspend => TriggerPhase::Suspended,
        phase => phase,
    });
    if let Some(request) = request {
        conditions.set(REQUEST_ACCEPTED, verdict(&mut step, request));
    }
    status.observed_generation = meta.generation.unwrap_or_default();
    status.conditions = conditions.list;
    step.status(trigger, old, status, conditions.warnings);
    step
}

/// Checks the spec, and brings the status's next tick in line with it.
fn plan(
    trigger: &TimeTrigger,
    status: &mut TimeTriggerStatus,
    now: Timestamp,
) -> Result<Plan, Problem> {
    let spec = &trigger.spec;
    spec.functionref.check_single()?;
    let schedule = schedule(trigger, now)?;
    let retry = spec.retry.clone().unwrap_or_default();
    let delays = retry.delays()?;
    if spec.suspend {
        status.next_run = None;
        status.cron.clone_from(&spec.cron);
    } else {
        ticks::plan(&schedule, &spec.cron, status, now);
    }
    let retries = Retries {
        max_attempts: retry.max_attempts,
        delays,
        next_tick: status.next_run.as_ref().map(|tick| tick.0),
        is_suspended: spec.suspend,
    };
    Ok(Plan { schedule, retries })
}

fn schedule(trigger: &TimeTrigger, now: Timestamp) -> Result<Schedule, Problem> {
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

/// Starts the attempt that the status has claimed, or records its end. Returns why its call waits,
/// if it does.
fn follow_attempt(
    step: &mut Step<Effect>,
    trigger: &TimeTrigger,
    status: &mut TimeTriggerStatus,
    retries: Option<&Retries>,
    view: &View,
    now: Timestamp,
) -> Option<Problem> {
    let claimed = status.last_run.as_mut().filter(|run| run.is_calling())?;
    if status.runner != view.instance {
        run::interrupt(claimed);
        return None;
    }
    let time = claimed.time.as_ref().map(|time| time.0.to_string());
    let time = time.unwrap_or_default();
    let id = format!("{time} {} {}", claimed.manual, claimed.attempts);
    let Some(task) = view.runs.get(&trigger.metadata, &id) else {
        let spec = &trigger.spec;
        let until_next = status.next_run.as_ref().map(|next| age(now, next.0));
        let mut patience = until_next.unwrap_or(LATENESS).min(LATENESS);
        if claimed.manual {
            patience = patience.max(LEAST_MANUAL_PATIENCE);
        }
        step.effect(Effect::Call(Attempt {
            trigger: Target::of(trigger),
            id,
            time,
            number: claimed.attempts,
            manual: claimed.manual,
            cloud_events: spec.cloud_events,
            function: spec.functionref.target(),
            method: spec.method.parse().unwrap_or(http::Method::POST),
            target: target(&spec.subpath),
            patience,
        }));
        return None;
    };
    let Some(ended) = task.progress.last else {
        return task.progress.stall;
    };
    claimed.message = ended.message;
    claimed.request_id = task.progress.request_id;
    run::note_duration(claimed, now);
    if ended.result == DeliveryResult::Failed {
        claimed.retry_time = retries.and_then(|retries| retries.next(claimed, now));
    }
    if claimed.retry_time.is_none() {
        claimed.result = ended.result;
    }
    None
}

/// Drops a planned retry that the spec or the time no longer allows. Says so if one is to come.
fn review_retry(run: &mut TimerRun, retries: Option<&Retries>, now: Timestamp) -> Option<Problem> {
    let at = run.retry_time.as_ref()?.0.max(now);
    if !retries.is_some_and(|retries| retries.allow(run, at)) {
        run::give_up(run);
        return None;
    }
    let message = "the last call failed, and is tried again; status.lastRun says when";
    Some(Problem::new(Reason::Retrying, message))
}

/// Puts the attempt that is due in the status, and says whether there is one. A request comes
/// before a tick, since a timer whose runs outlast its period always has a tick due.
fn claim(
    schedule: &Schedule,
    request: &mut Option<Request>,
    status: &mut TimeTriggerStatus,
    now: Timestamp,
) -> bool {
    if let Some(Request::Due(time)) = *request {
        *request = Some(Request::Accepted);
        status.last_request = Some(Time(time));
        run::begin(status, time, true, now);
        return true;
    }
    if let Some(tick) = ticks::take_due(schedule, status, now) {
        run::begin(status, tick, false, now);
        return true;
    }
    if let Some(run) = &mut status.last_run
        && run.retry_time.as_ref().is_some_and(|at| at.0 <= now)
    {
        run::retry(run);
        return true;
    }
    false
}

fn verdict(step: &mut Step<Effect>, request: Request) -> Verdict {
    match request {
        Request::Accepted => Verdict::Good,
        Request::Early(wait) => {
            step.again_in(wait.min(LONGEST_SLEEP));
            Verdict::pending(Reason::RequestWaiting, "its time has not come")
        }
        Request::Due(_) => Verdict::pending(
            Reason::RequestWaiting,
            "it starts once the spec is valid and no other run is calling the function",
        ),
        // As after any restore, so it is no cause for a warning.
        Request::Expired(problem) => Verdict::Pending(problem),
        Request::Invalid(problem) => Verdict::Bad(problem),
    }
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

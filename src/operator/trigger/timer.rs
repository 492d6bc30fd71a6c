//! The TimeTrigger state machine.
//!
//! A tick is claimed before it is run: the status is written, at the version that was read, with this process's name
//! on the run. Only a step that then finds its own name there makes the call, so no tick runs twice.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Health, Order, function_ready, run_of};
use crate::{
    api::{
        TimeTrigger,
        common::Problem,
        schedule::Schedule,
        time_trigger::{SCHEDULED, TimeTriggerStatus},
        trigger::{Delivery, DeliveryResult},
    },
    operator::{
        action::{Machine, MachineId, Step, age},
        cache::Cache,
        conditions::{Conditions, Verdict},
        world::World,
    },
    support::kubernetes::Key,
};

/// A tick that could not be run in time is still run until it is this late, unless a later one has come.
const LATENESS: Duration = Duration::from_secs(600);
/// The wall clock may be corrected while a step waits.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Of the ticks missed in one outage, no more are counted.
const MAX_COUNTED: usize = 10_000;

pub struct TimerMachine;

impl Machine for TimerMachine {
    type Object = TimeTrigger;
    const ID: MachineId = MachineId::Timer;
    const WALL_CLOCK: bool = true;

    fn cache(world: &World) -> &Cache<TimeTrigger> {
        &world.timers
    }

    fn step(trigger: &TimeTrigger, world: &World, now: Timestamp) -> Step {
        let (meta, old, mut step) = (&trigger.metadata, trigger.status.as_ref(), Step::default());
        let (mut status, schedule) = (old.cloned().unwrap_or_default(), schedule(trigger, now));
        match &schedule {
            Err(_) => (status.next_run, status.cron) = Default::default(),
            Ok(schedule) if status.cron != trigger.spec.cron || status.next_run.is_none() => {
                // The last leader's clock may have been ahead of this one.
                let last = status.last_run.as_ref().and_then(|run| run.time.as_ref());
                status.next_run = schedule
                    .after(last.map_or(now, |last| last.0.max(now)))
                    .map(Time);
                status.cron.clone_from(&trigger.spec.cron);
            }
            Ok(_) => {}
        }
        let stall = attend(&mut step, trigger, &mut status, world, now);
        let is_running = status
            .last_run
            .as_ref()
            .is_some_and(|run| run.result == DeliveryResult::Running);
        let last_ended = status.last_run.clone().filter(|_| !is_running);
        if let (Ok(schedule), false) = (&schedule, is_running) {
            claim(schedule, &mut status, world, now);
        }
        if let Some(next) = status.next_run.as_ref().filter(|_| !is_running) {
            step.again_in(age(now, next.0).min(LONGEST_SLEEP));
        }

        let mut conditions = Conditions::new(meta, old.map(|old| &*old.conditions), now);
        // While a run goes on, the one before it has the word.
        let before = conditions.failure(super::DELIVERING).filter(|_| is_running);
        let health = Health {
            source: (SCHEDULED, schedule.map(|_| Verdict::Good)),
            function: function_ready(
                &Key::of(meta).sibling(&trigger.spec.functionref.name),
                world,
            ),
            stall: stall.as_ref().or(before.as_ref()),
            last: last_ended.as_ref(),
        };
        status.phase = Some(health.record(&mut conditions));
        (status.observed_generation, status.conditions) =
            (meta.generation.unwrap_or_default(), conditions.list);
        step.status(trigger, old, status, conditions.warnings);
        step
    }
}

fn schedule(trigger: &TimeTrigger, now: Timestamp) -> Result<Schedule, Problem> {
    trigger.spec.functionref.single()?;
    let (cron, origin) = (
        &trigger.spec.cron,
        trigger
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(now, |time| time.0),
    );
    let comes = |schedule: Schedule| {
        schedule
            .after(now)
            .map(|_| schedule)
            .ok_or_else(|| "that date never comes".into())
    };
    let invalid = |cause: String| Problem::new("InvalidCron", format!("cron {cron:?}: {cause}"));
    Schedule::parse(cron, origin)
        .and_then(comes)
        .map_err(invalid)
}

/// Starts the run that the status has claimed, or records its end. Returns why its call waits, if it does.
fn attend(
    step: &mut Step,
    trigger: &TimeTrigger,
    status: &mut TimeTriggerStatus,
    world: &World,
    now: Timestamp,
) -> Option<Problem> {
    let claimed = status
        .last_run
        .as_mut()
        .filter(|run| run.result == DeliveryResult::Running)?;
    if status.runner != world.settings.instance {
        claimed.result = DeliveryResult::Interrupted;
        claimed.message =
            "the operator stopped meanwhile; the function may have run, and is not called again"
                .into();
        return None;
    }
    let id = claimed
        .time
        .as_ref()
        .map(|time| time.0.to_string())
        .unwrap_or_default();
    let Some(run) = run_of(&trigger.metadata, &id, world) else {
        let (spec, until_next) = (
            &trigger.spec,
            status.next_run.as_ref().map(|next| age(now, next.0)),
        );
        let order = Order::Tick {
            function: spec.functionref.name.clone(),
            method: spec.method.parse().unwrap_or(http::Method::POST),
            target: target(&spec.subpath),
            patience: until_next.map_or(LATENESS, |until_next| until_next.min(LATENESS)),
        };
        step.start(TimerMachine::ID, trigger, &id, order);
        return None;
    };
    if let Some(ended) = run.progress.last {
        (claimed.result, claimed.message) = (ended.result, ended.message);
    }
    run.progress.stall
}

/// Takes up the newest tick that is due, and counts the others as missed.
fn claim(schedule: &Schedule, status: &mut TimeTriggerStatus, world: &World, now: Timestamp) {
    let Some(first) = status
        .next_run
        .as_ref()
        .map(|next| next.0)
        .filter(|next| *next <= now)
    else {
        return;
    };
    let due_from = |from| {
        std::iter::successors(from, |tick| schedule.after(*tick)).take_while(|tick| *tick <= now)
    };
    let too_late = now.checked_sub(LATENESS).unwrap_or(now);
    let newest = due_from(if first > too_late {
        Some(first)
    } else {
        schedule.after(too_late)
    })
    .last();
    let missed = due_from(Some(first))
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
        status.runner.clone_from(&world.settings.instance);
    }
}

/// The subpath as a request's target. What is already encoded stays so.
fn target(subpath: &str) -> String {
    const UNSAFE: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'<')
        .add(b'>')
        .add(b'`');
    format!(
        "/{}",
        utf8_percent_encode(subpath.strip_prefix('/').unwrap_or(subpath), UNSAFE)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        operator::{action::Action, testing::world},
        support::testing::object,
    };

    /// Steps at this second and stores the status. Says whether it made a call.
    fn step(trigger: &mut TimeTrigger, world: &World, second: i64) -> bool {
        let actions =
            TimerMachine::step(trigger, world, Timestamp::from_second(second).unwrap()).actions;
        for action in &actions {
            if let Action::Status { status, .. } = action {
                trigger.status = serde_json::from_value(status.clone()).unwrap();
            }
        }
        actions
            .iter()
            .any(|action| matches!(action, Action::Start { .. }))
    }

    fn hourly(world: &World) -> TimeTrigger {
        let mut trigger = object(
            "t",
            json!({"cron": "@hourly", "functionref": {"name": "f"}}),
        );
        assert!(!step(&mut trigger, world, 10));
        trigger
    }

    fn last(trigger: &TimeTrigger) -> (Option<(i64, DeliveryResult)>, i64) {
        let status = trigger.status.as_ref().unwrap();
        (
            status
                .last_run
                .as_ref()
                .map(|run| (run.time.as_ref().unwrap().0.as_second(), run.result)),
            status.missed_runs,
        )
    }

    #[test]
    fn only_the_process_whose_claim_was_stored_makes_the_call() {
        let (first, mut second) = (world(), world());
        second.settings.instance = "second".into();
        let mut trigger = hourly(&first);
        assert!(!step(&mut trigger, &first, 3599) && !step(&mut trigger, &first, 3600));
        assert!(step(&mut trigger.clone(), &first, 3600));
        // Not even one whose clock is behind.
        assert!(
            [3590, 3600, 3601]
                .iter()
                .all(|now| !step(&mut trigger, &second, *now))
        );
        assert_eq!(
            last(&trigger),
            (Some((3600, DeliveryResult::Interrupted)), 0)
        );
    }

    #[test]
    fn after_an_outage_the_newest_tick_runs_unless_it_is_ten_minutes_late() {
        let world = world();
        for (back_at, expected) in [
            (
                3 * 3600 + 599,
                (Some((3 * 3600, DeliveryResult::Running)), 2),
            ),
            (3 * 3600 + 600, (None, 3)),
        ] {
            let mut trigger = hourly(&world);
            step(&mut trigger, &world, back_at);
            assert_eq!(last(&trigger), expected);
        }
    }

    #[test]
    fn a_subpath_stays_a_path() {
        assert_eq!(
            ["", "a b", "/é?x=%20#y\r\n"].map(target),
            ["/", "/a%20b", "/%C3%A9?x=%20%23y%0D%0A"]
        );
    }
}

//! Ticks, and the tasks that make their calls.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::{
    api::{TimeTrigger, trigger::DeliveryResult},
    controllers::timer::{
        effect::Effect,
        step::{self, target},
        view::View,
    },
    engine::{Action, Target, Waker, Write},
    queries::{
        testing::Scene,
        triggers::{Destinations, Tasks},
    },
    support::testing::object,
};

fn view() -> View {
    View::new(&Scene::new().shared, &Waker::of::<TimeTrigger>())
}

/// Steps at this second and stores the status. Says whether it made a call.
fn step(trigger: &mut TimeTrigger, view: &View, second: i64) -> bool {
    let now = Timestamp::from_second(second).unwrap();
    let mut has_called = false;
    for action in step::step(trigger, view, now).actions {
        match action {
            Action::Write(Write::Status { status, .. }) => {
                trigger.status = serde_json::from_value(status).unwrap();
            }
            Action::Effect(Effect::Call(_)) => has_called = true,
            _ => {}
        }
    }
    has_called
}

fn hourly(view: &View) -> TimeTrigger {
    let mut trigger = object(
        "t",
        json!({"cron": "@hourly", "functionref": {"name": "f"}}),
    );
    assert!(!step(&mut trigger, view, 10));
    trigger
}

fn last_run(trigger: &TimeTrigger) -> Option<(i64, DeliveryResult)> {
    let run = trigger.status.as_ref().unwrap().last_run.as_ref()?;
    Some((run.time.as_ref().unwrap().0.as_second(), run.result))
}

fn missed(trigger: &TimeTrigger) -> i64 {
    trigger.status.as_ref().unwrap().missed_runs
}

#[test]
fn only_the_process_whose_claim_was_stored_makes_the_call() {
    let first = view();
    let second = View {
        instance: "second".into(),
        ..view()
    };
    let mut trigger = hourly(&first);
    assert!(!step(&mut trigger, &first, 3599));
    assert!(!step(&mut trigger, &first, 3600));
    assert!(step(&mut trigger.clone(), &first, 3600));
    // Not even one whose clock is behind.
    for now in [3590, 3600, 3601] {
        assert!(!step(&mut trigger, &second, now));
    }
    assert_eq!(
        last_run(&trigger),
        Some((3600, DeliveryResult::Interrupted))
    );
    assert_eq!(missed(&trigger), 0);
}

#[test]
fn after_an_outage_the_newest_tick_runs_unless_it_is_ten_minutes_late() {
    let view = view();
    let third = 3 * 3600;
    for (back_at, expected_run, expected_missed) in [
        (third + 599, Some((third, DeliveryResult::Running)), 2),
        (third + 600, None, 3),
    ] {
        let mut trigger = hourly(&view);
        step(&mut trigger, &view, back_at);
        assert_eq!(last_run(&trigger), expected_run);
        assert_eq!(missed(&trigger), expected_missed);
    }
}

#[test]
fn a_subpath_stays_a_path() {
    assert_eq!(
        ["", "a b", "/é?x=%20#y\r\n"].map(target),
        ["/", "/a%20b", "/%C3%A9?x=%20%23y%0D%0A"]
    );
}

#[tokio::test]
async fn a_task_that_panics_is_a_failure_and_one_that_ends_or_is_replaced_is_not() {
    let shared = Scene::new().shared;
    let view = View::new(&shared, &Waker::of::<TimeTrigger>());
    let destinations = Destinations::new(&shared.caches, shared.settings.clone());
    let tasks = Tasks::new(view.runs.clone(), destinations, shared.clock, shared.term);
    let trigger = hourly(&view);
    let target = Target::of(&trigger);
    view.timers.put(trigger);

    tasks.start(&target, "1", "f", |_| std::future::pending());
    tasks.start(&target, "2", "f", |_| async {});
    let supervised = tokio::time::timeout(Duration::from_millis(20), tasks.supervise());
    assert!(supervised.await.is_err());

    tasks.start(&target, "3", "f", |_| async { panic!("on purpose") });
    let supervised = tokio::time::timeout(Duration::from_secs(10), tasks.supervise());
    let error = supervised.await.unwrap().unwrap_err();
    assert_eq!(
        error.to_string(),
        "the task of TimeTrigger ns/t has panicked"
    );
}

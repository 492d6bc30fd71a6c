//! The provisioned pods that a function has now, and those that it is about to need.

use jiff::Timestamp;

use super::alarm::{is_near, look_again_at};
use crate::{
    api::{Function, function::Executor, windows::Windows},
    controllers::function::effect::Step,
    engine::Verdict,
    scheduler::StartTimes,
};

/// One step looks past no more openings and closings. The next step is at the first of them.
const MOST_EDGES: usize = 16;

#[derive(Default)]
pub struct Provision {
    /// What the spec asks for at this time.
    pub asked: u32,
    /// What it gets: at most `concurrency`, and none off the pool.
    pub target: u32,
    /// A higher target that is so near that its pods must start; or 0.
    pub coming: u32,
    /// Whether its windows are valid, if it has any.
    pub scheduled: Option<Verdict>,
    /// For `status.decisions.provisioned`.
    pub explanation: String,
}

pub fn at(step: &mut Step, function: &Function, times: StartTimes, now: Timestamp) -> Provision {
    let spec = &function.spec;
    let Some(asked) = &spec.provisioned_concurrency else {
        return Provision::default();
    };
    if spec.executor() != Executor::Poolmgr {
        return Provision {
            asked: asked.target,
            ..Provision::default()
        };
    }
    let created = function.metadata.creation_timestamp.as_ref();
    let windows = Windows::parse(asked, created.map_or(Timestamp::UNIX_EPOCH, |time| time.0));
    let level = windows.at(now);
    let mut provision = Provision {
        asked: level.target,
        target: level.target.min(spec.max_pods()),
        ..Provision::default()
    };
    if asked.windows.as_ref().is_none_or(Vec::is_empty) {
        return provision;
    }

    if let Some(edge) = level.until {
        look_again_at(step, edge, now);
        let highest = highest_near(step, &windows, edge, spec.max_pods(), times, now);
        if highest > provision.target {
            provision.coming = highest;
        }
    }
    provision.explanation = match level.window {
        Some(name) => format!("{}, while window {name:?} is open", provision.target),
        None => format!("{}, while no window is open", provision.target),
    };
    provision.scheduled = Some(windows.problem.map_or(Verdict::Good, Verdict::Bad));
    provision
}

/// The highest of the targets from `edge` on whose pods must be starting by now.
fn highest_near(
    step: &mut Step,
    windows: &Windows,
    mut edge: Timestamp,
    max_pods: u32,
    times: StartTimes,
    now: Timestamp,
) -> u32 {
    let longest_lead = times.lead(windows.largest().min(max_pods));
    let mut highest = 0;
    for _ in 0..MOST_EDGES {
        if !is_near(step, edge, longest_lead, now) {
            break;
        }
        let level = windows.at(edge);
        let target = level.target.min(max_pods);
        if is_near(step, edge, times.lead(target), now) {
            highest = highest.max(target);
        }
        match level.until {
            Some(next) => edge = next,
            None => break,
        }
    }
    highest
}

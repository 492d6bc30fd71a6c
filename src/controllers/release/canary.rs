//! Moves a release's calls to its next versions, step by step.

use jiff::Timestamp;

use super::view::View;
use crate::{
    api::{
        FunctionRelease,
        common::Problem,
        reason::Reason,
        release::ReleaseStatus,
        steps::{Judgement, RECHECK, Steps},
        target::record_name,
    },
    engine::{Step, Verdict},
    queries::publication::Effect,
    support::{clock::stamp, kubernetes::uid},
};

/// Good once the last step has passed, and bad if one has failed.
pub fn advance(
    step: &mut Step<Effect>,
    release: &FunctionRelease,
    steps: &Steps,
    status: &mut ReleaseStatus,
    view: &View,
    now: Timestamp,
) -> Verdict {
    let interval = match steps.interval() {
        Ok(interval) => interval,
        Err(problem) => return Verdict::Bad(problem),
    };
    step.again_in(RECHECK);
    let percent = status.routing.percent;
    if let Some(since) = &status.since {
        // A router that is not heard from may have the errors.
        let time_is_up =
            step.elapsed(since.0, interval, now) && view.scheduler.read().hears_every_router(now);
        match judge(release, steps, status, time_is_up, view) {
            Err(problem) => return Verdict::Bad(problem),
            Ok(Judgement::Passed) if percent >= 100 => return Verdict::Good,
            Ok(Judgement::Passed) => {}
            Ok(Judgement::TooFewCalls) => {
                let message = format!("at {percent}%, it has had fewer calls than minsamples");
                return Verdict::pending(Reason::WaitingForSamples, message);
            }
            Ok(_) => return progressing(percent),
        }
    }
    let percent = (percent + steps.increment()).min(100);
    status.routing.percent = percent;
    status.routing.step = format!("{} {percent}", status.observed_generation);
    status.since = Some(stamp(now));
    progressing(percent)
}

/// Each version can fail by itself, so that a busy one does not hide a quiet one's errors. They
/// pass together.
fn judge(
    release: &FunctionRelease,
    steps: &Steps,
    status: &ReleaseStatus,
    time_is_up: bool,
    view: &View,
) -> Result<Judgement, Problem> {
    let routing = &status.routing;
    let mut all_calls = 0;
    for version in &routing.loading {
        let record = record_name(version);
        let (calls, errors) = view
            .samples
            .of(uid(&release.metadata), &routing.step, &record);
        if steps.judge(calls, errors, time_is_up) == Judgement::Failed {
            let percent = routing.percent;
            let message = format!("at {percent}%, {errors} of {calls} calls to {version:?} failed");
            return Err(Problem::new(Reason::RolledBack, message));
        }
        all_calls += calls;
    }
    Ok(steps.judge(all_calls, 0, time_is_up))
}

fn progressing(percent: u32) -> Verdict {
    Verdict::pending(
        Reason::Progressing,
        format!("the new versions have {percent}%"),
    )
}

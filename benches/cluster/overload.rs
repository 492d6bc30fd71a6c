//! One pod of a function that computes for 5 ms, at its best load and at ten times that.

use crate::{
    harness::*,
    load::{paced, wrk},
    measure::wait_for_quiet,
    report::Report,
    subject::Subject,
};

const CODE: &str = "import time
def main():
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    return 'busy'
";
/// The router's queue holds this many callers, who then offer no more. The others bring the excess.
const QUEUED: usize = 1000;
const REFUSED: usize = 1000;
const SECONDS: u32 = 20;

pub fn run(subjects: &[Subject]) -> Report {
    let Subject { ns, router, .. } = &subjects[0];
    ns.install(&[
        python(1),
        function("busy", json!({"code": CODE, "concurrency": 1})),
    ]);
    ns.install(&[object(
        "HTTPTrigger",
        "busy",
        json!({"relativeurl": "/busy", "functionref": {"name": "busy"}}),
    )]);
    subjects[0].call("busy");
    wait_for_quiet();
    let peak = wrk(*router, "busy", 4, 5).per_second;
    // A caller's cycle is its pause and its answer, so this aims above the ten times that must be
    // offered.
    let pause = seconds(REFUSED as u64).div_f64(11.0 * peak);
    let counts = paced(*router, "busy", QUEUED + REFUSED, pause, SECONDS);
    let rate = |status| counts.get(&status).copied().unwrap_or_default() / f64::from(SECONDS);
    let failed = counts
        .iter()
        .filter(|(status, _)| ![200, 429].contains(status))
        .map(|(_, count)| count)
        .sum();

    let mut report = Report::default();
    report.note("peak, calls a second", peak);
    report.note("goodput, calls a second", rate(200));
    report.at_least("load offered / peak", (rate(200) + rate(429)) / peak, 10.0);
    report.at_least("goodput / peak", rate(200) / peak, 0.9);
    report.at_most("errors other than 429", failed, 0.0);
    report
}

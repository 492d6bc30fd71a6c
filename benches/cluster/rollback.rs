//! `fissile rollback` of the pandas function, while it is being called.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    examples::PANDAS, harness::*, measure::Series, report::Report, scope::Scope, starts::*,
    subject::Subject,
};

const POOL: usize = 3;
const ROUNDS: usize = 8;
const NAME: &str = "rolled";
const SETTLING: Duration = Duration::from_secs(3);
const LIMIT_MS: f64 = 1000.0;

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let fissile = &subjects[0];
    let ns = &fissile.ns;
    let workspace = PANDAS.deploy(fissile, NAME, POOL, json!({}));
    PANDAS.call(fissile, NAME);
    let_the_pool_learn();
    let rounds = scope.samples_or(ROUNDS);
    for edition in 1..=rounds {
        let code = PANDAS
            .code()
            .replace("EDITION = 0", &format!("EDITION = {edition}"));
        workspace.write(&format!("{NAME}/main.py"), code);
        workspace.fissile(&format!("deploy {NAME}")).ok();
    }

    let mut command = Series::new("until `fissile rollback` exits, ms");
    let mut starts = Starts::new("the old code's start", "primed");
    let mut replies = Vec::new();
    for edition in (0..rounds).rev() {
        replies.extend(ns.under_load(&format!("/{NAME}"), || {
            // The callers may want a second pod, and would take the primed one.
            sleep(SETTLING);
            fissile.wait_for_pool(NAME, POOL);
            wait_until_primed(ns, NAME);
            let former = last_start(ns, NAME);
            let start = Instant::now();
            workspace.fissile(&format!("rollback {NAME}")).ok();
            command.push(start.elapsed());
            assert_eq!(fissile.get(NAME).text(), format!("42 {edition}"));
            starts.push(&start_after(ns, NAME, &former));
        }));
    }

    let mut report = Report::default();
    report.note(
        "starts that were not primed",
        f64::from(starts.of_another_kind),
    );
    report.note("calls meanwhile", replies.len() as f64);
    let failed = replies.iter().filter(|reply| reply.status != 200).count();
    report.at_most("calls that failed", failed as f64, 0.0);
    report.at_most("the slowest rollback, ms", command.quantile(1.0), LIMIT_MS);
    report.series = vec![command];
    report.series.extend(starts.stages);
    report
}

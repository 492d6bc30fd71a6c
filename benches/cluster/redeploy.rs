//! From an edit of one line of the pandas function to its new answer.

use std::{collections::BTreeSet, time::Instant};

use crate::{
    bare,
    examples::PANDAS,
    harness::*,
    measure::Series,
    report::Report,
    scope::Scope,
    starts::*,
    subject::{Subject, prepare_client},
};

const POOL: usize = 3;
const ROUNDS: usize = 9;
const NAME: &str = "edited";

/// The UIDs of the Jobs that have run lately. A build's Job is deleted, but its Events stay.
fn jobs(ns: &Namespace) -> BTreeSet<String> {
    let events = ns.list("events", "").into_iter();
    events
        .filter(|event| event["involvedObject"]["kind"] == "Job")
        .map(|event| event.text("/involvedObject/uid").to_owned())
        .collect()
}

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let fissile = &subjects[0];
    let ns = &fissile.ns;
    let earlier_jobs = jobs(ns);
    let workspace = PANDAS.deploy(fissile, NAME, POOL, json!({}));
    PANDAS.call(fissile, NAME);
    let_the_pool_learn();
    let first_jobs = jobs(ns);
    assert!(
        !first_jobs.is_subset(&earlier_jobs),
        "the first build left no Event, so a later one would go unseen"
    );

    let mut import = Series::new("bare import, ms");
    let mut command = Series::new("until `fissile deploy` exits, ms");
    let mut answer = Series::new("until the new answer, ms");
    let mut starts = Starts::new("the new code's start", "primed");
    for edition in 1..=scope.samples_or(ROUNDS) {
        let code = PANDAS
            .code()
            .replace("EDITION = 0", &format!("EDITION = {edition}"));
        workspace.write(&format!("{NAME}/main.py"), code);
        fissile.wait_for_pool(NAME, POOL);
        let former = last_start(ns, NAME);
        prepare_client();

        let start = Instant::now();
        workspace.fissile(&format!("deploy {NAME}")).ok();
        command.push(start.elapsed());
        while fissile.get(NAME).text() != format!("42 {edition}") {
            assert!(start.elapsed() < seconds(120), "the old code still answers");
        }
        answer.push(start.elapsed());

        starts.push(&start_after(ns, NAME, &former));
        // Waits until the old code's pod has gone.
        let pod = ns.part_of(NAME, "pods");
        import.push(bare::time(ns, &pod, &PANDAS).import);
    }

    let mut report = Report::default();
    report.note(
        "starts that were not primed",
        f64::from(starts.of_another_kind),
    );
    report.at_most(
        "until the new answer / import",
        answer.median() / import.median(),
        5.0,
    );
    let builds = jobs(ns).difference(&first_jobs).count();
    report.at_most("builds after the first", builds as f64, 0.0);
    report.series = vec![import, command, answer];
    report.series.extend(starts.stages);
    report
}

//! Twenty pods that fetch the pandas layer together.
//!
//! A queue at the store would show as a store that uses much of a processor, or as an idle machine
//! with fetches that end far apart. Otherwise the pods wait only for the node's processors.

use std::time::Instant;

use crate::{
    examples::PANDAS,
    harness::*,
    measure::{Idleness, Series},
    process::Process,
    report::Report,
    starts::*,
    subject::{Subject, names, prepare_client},
};

const PODS: usize = 20;
const NAME: &str = "together";

/// A record keeps only its last start, so each pod gets a copy of the deployed function.
fn add_copies(subject: &Subject) -> Vec<String> {
    let spec = subject.ns.get(&format!("function/{NAME}"))["spec"].take();
    let copies = names("copy", PODS);
    let mut objects = Vec::new();
    for name in &copies {
        let route = json!({"relativeurl": format!("/{name}"), "functionref": {"name": name}});
        objects.push(object("Function", name, spec.clone()));
        objects.push(object("HTTPTrigger", name, route));
    }
    subject.ns.install(&objects);
    for name in &copies {
        subject.wait_for_route(name);
    }
    copies
}

pub fn run(subject: &Subject, rounds: usize) -> Report {
    let ns = &subject.ns;
    PANDAS.deploy(subject, NAME, PODS, json!({"pods": 0}));
    PANDAS.call(subject, NAME);
    let_the_pool_learn();
    let copies = add_copies(subject);
    let store = Process::of(&role_pods("store")[0]);

    let series = |what| Series::new(format!("{PODS} pods together: {what}"));
    let mut last = series("last answer, ms");
    let mut spread = series("slowest fetch / quickest");
    let mut store_share = series("the store's share of a processor");
    let mut idle_share = series("the machine's idle share");
    let mut starts = Starts::new(&format!("{PODS} pods together"), "generic");
    for _ in 0..rounds {
        subject.wait_for_pool(NAME, PODS);
        let former: Vec<_> = copies.iter().map(|name| last_start(ns, name)).collect();
        prepare_client();

        let store_before = store.cpu_seconds();
        let idleness = Idleness::from_now();
        let start = Instant::now();
        in_parallel(PODS, |index| PANDAS.call(subject, &copies[index]));
        let took = start.elapsed();
        last.push(took);
        idle_share.samples.push(idleness.share());
        let store_seconds = store.cpu_seconds() - store_before;
        store_share.samples.push(store_seconds / took.as_secs_f64());

        let mut fetches = Vec::new();
        for (name, former) in copies.iter().zip(&former) {
            let start = start_after(ns, name, former);
            starts.push(&start);
            fetches.push(stage(&start, "fetch"));
        }
        fetches.sort();
        spread
            .samples
            .push(fetches[PODS - 1].div_duration_f64(fetches[0]));
        make_cold(ns, &copies);
    }

    let mut report = Report::default();
    report.at_most(
        format!("{PODS} pods together: starts of the wrong kind"),
        starts.of_another_kind.into(),
        0.0,
    );
    report.series = vec![last, spread, store_share, idle_share];
    report.series.extend(starts.stages);
    report
}

//! First calls to Python functions on a full pool: one at a time, twenty at once, and with a large
//! archive.

use std::time::Instant;

use kube::api::{Patch, PatchParams};

use crate::{
    api_server::ApiServer,
    floor,
    harness::{replicas::*, *},
    measure::{Series, in_turn},
    process::Process,
    report::Report,
    subject::{Subject, code, names, prepare_client},
};

const POOL: usize = 3;
const ROUNDS: usize = 100;
/// The floor and the PATCH need only a median.
const FLOOR_EVERY: usize = 5;
const BURST: usize = 20;
const BURSTS: usize = 5;
const ARCHIVES: usize = 9;
const STAGES: [&str; 3] = ["pod", "fetch", "load"];

fn series(subjects: &[Subject], what: &str) -> Vec<Series> {
    subjects
        .iter()
        .map(|subject| Series::new(format!("{what}, ms: {}", subject.name)))
        .collect()
}

fn at_most_half_the_peers(series: Vec<Series>) -> Report {
    let mut report = Report::default();
    if let [own, peer] = &series[..] {
        report.at_most("median / the peer's", own.median() / peer.median(), 0.5);
    }
    report.series = series;
    report
}

/// The seconds and the count of each stage since the leader began.
fn stage_totals() -> [[f64; 2]; 3] {
    let leader = Replicas::settled().leader;
    let total = |stage, part| {
        metric(
            &leader,
            &format!("fissile_cold_start_seconds_{part}"),
            stage,
        )
        .unwrap_or_default()
    };
    STAGES.map(|stage| ["sum", "count"].map(|part| total(stage, part)))
}

pub fn single(subjects: &[Subject]) -> Report {
    let names = names("f", ROUNDS);
    let ns = &subjects[0].ns;
    let api = ApiServer::connect();
    ns.install(&[environment(
        "floor",
        json!({"poolsize": POOL, "terminationGracePeriod": 2}),
    )]);
    for subject in subjects {
        subject.fill(POOL, json!({}));
        subject.add(&names, &json!({}));
    }
    let mut cold = series(subjects, "first call");
    let mut report = Report::default();
    let [mut floor, mut patch] = [
        "floor: specialize and call directly, ms",
        "one pod PATCH, ms",
    ]
    .map(Series::new);
    // It has idled for as long as the pods that get claimed.
    let oldest = || {
        let pods = ns.list("pods", "environmentName=floor").into_iter();
        pods.min_by_key(|pod| pod.text("/metadata/creationTimestamp").to_owned())
            .unwrap()
    };
    let stages_before = stage_totals();
    for (round, name) in names.iter().enumerate() {
        for turn in in_turn(round, subjects.len()) {
            cold[turn].push(subjects[turn].cold_call(name, POOL));
        }
        if round % FLOOR_EVERY == 0 {
            let pod = oldest();
            let label = Patch::Merge(json!({"metadata": {"labels": {"bench": "patched"}}}));
            floor.push(floor::time(ns, &pod));
            let request = ApiServer::pods(ns)
                .patch(pod.name(), &PatchParams::default(), &label)
                .unwrap();
            patch.push(api.send_when_quiet(request).elapsed());
            ns.kubectl(&["delete", "pod", pod.name()]);
        }
    }
    let median = cold[0].median();
    let least = floor.median();
    for (it, cold) in subjects.iter().zip(&cold) {
        report.note(format!("p99, ms: {}", it.name), cold.quantile(0.99));
    }
    report.at_most("median / the floor", median / least, 1.5);
    report.at_most(
        "median / the floor plus one PATCH",
        median / (least + patch.median()),
        1.0,
    );
    if let [own, peer] = &cold[..] {
        report.at_most(
            "median above the floor / the peer's",
            (median - least) / (peer.median() - least),
            0.1,
        );
        report.at_most(
            "p99 / the peer's",
            own.quantile(0.99) / peer.quantile(0.99),
            1.0 / 3.0,
        );
    }
    for ((stage, before), after) in STAGES.iter().zip(stages_before).zip(stage_totals()) {
        report.note(
            format!("mean of stage {stage}, ms"),
            1000.0 * (after[0] - before[0]) / (after[1] - before[1]),
        );
    }
    report.at_most(
        "an idle fetcher's private memory, MB",
        Process::fetcher(&oldest()).megabytes("Private_"),
        3.0,
    );
    report.series = cold.into_iter().chain([floor, patch]).collect();
    report
}

pub fn burst(subjects: &[Subject]) -> Report {
    let mut last = series(subjects, "last answer");
    for subject in subjects {
        subject.fill(BURST, json!({}));
    }
    for round in 0..BURSTS {
        let names = names(&format!("r{round}f"), BURST);
        for turn in in_turn(round, subjects.len()) {
            let subject = &subjects[turn];
            subject.add(&names, &json!({}));
            prepare_client();
            let spans = in_parallel(BURST, |index| {
                (Instant::now(), subject.call(&names[index]), Instant::now())
            });
            let first = spans.iter().map(|(start, ..)| *start).min().unwrap();
            last[turn].push(spans.iter().map(|(.., end)| *end - first).max().unwrap());
            subject.remove(&names);
            subject.wait_until_full(BURST);
        }
    }
    at_most_half_the_peers(last)
}

/// 20 MB as downloaded, from a server on the node: 200 files of random letters, which deflate by a
/// quarter.
pub fn archive(subjects: &[Subject]) -> Report {
    let letters = |_| {
        std::iter::repeat_with(fastrand::alphanumeric)
            .take(133_000)
            .collect::<String>()
    };
    let data: Vec<_> = names("data/", 200)
        .into_iter()
        .zip((0..).map(letters))
        .collect();
    let main = code("large");
    let files: Vec<_> = data
        .iter()
        .map(|(name, text)| (&**name, &**text))
        .chain([("main.py", &*main)])
        .collect();
    let bytes = zip(&files);
    let megabytes = bytes.len() as f64 / 1e6;
    let server = FileServer::new(bytes);
    let mut cold = series(subjects, "first call");
    for subject in subjects {
        subject.fill(POOL, json!({}));
        subject
            .ns
            .apply(&[subject.package("zip", server.archive())]);
    }
    for round in 0..ARCHIVES {
        for turn in in_turn(round, subjects.len()) {
            let subject = &subjects[turn];
            subject.ns.apply(&subject.function(
                "large",
                "zip",
                json!({"package": {"functionName": "main.main"}}),
            ));
            subject.wait_for_route("large");
            cold[turn].push(subject.cold_call("large", POOL));
        }
    }
    let mut report = at_most_half_the_peers(cold);
    report.note("the zip, MB", megabytes);
    report
}

//! A hundred calls at once on a function that has one warm pod.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use crate::{
    examples::Language,
    harness::*,
    measure::{Series, in_turn},
    report::Report,
    scope::Scope,
    subject::{Subject, prepare_client},
    together,
};

/// It is given the number of rounds.
type Case = fn(&Subject, usize) -> Report;

pub const CASES: [(&str, Case); 5] = [
    ("shared-python", |subject, rounds| {
        shared(subject, rounds, "Python", Language::Python, WAITS)
    }),
    ("shared-node", |subject, rounds| {
        shared(subject, rounds, "Node", Language::Node, WAITS_IN_NODE)
    }),
    ("strict", strict),
    ("cpu", cpu_bound),
    ("together", together::run),
];

const ROUNDS: usize = 5;
const CALLS: usize = 100;
const POOL: usize = 3;
const ENVIRONMENT: &str = "crowd";

/// What the strict burst took on the machine of docs/performance.md when all pods started at once.
const UNPACED_MILLIS: f64 = 11_400.0;
const UNPACED_PODS: f64 = 24.0;

/// The warm pod and the whole pool.
const CPU_PODS: usize = 1 + POOL;
/// The noise allowed for in reaching them is the length of one call, and in ending a tenth.
const REACH_NOISE_MILLIS: f64 = 100.0;
const END_NOISE: f64 = 0.1;

// Each handler answers with its pod, and with when it began by the machine's clock.

const WAITS: &str = "import socket, time
def main():
    began = time.time()
    time.sleep(1)
    return {'pod': socket.gethostname(), 'began': began}
";

const WAITS_IN_NODE: &str = "const { hostname } = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');
module.exports = async () => {
  const began = Date.now() / 1000;
  await sleep(1000);
  return { status: 200, body: { pod: hostname(), began } };
};
";

const COMPUTES: &str = "import socket, time
def main():
    began = time.time()
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        sum(range(1000))
    return {'pod': socket.gethostname(), 'began': began}
";

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let mut report = Report::default();
    for (_, case) in CASES.iter().filter(|(name, _)| scope.includes(name)) {
        report.append(case(&subjects[0], scope.samples_or(ROUNDS)));
        subjects[0].clear();
    }
    report
}

/// The bursts on one kind of function.
struct Bursts {
    label: String,
    spec: Value,
    last: Series,
    /// Those that answered, and those that were claimed and got no call.
    pods: Series,
    /// Until a call had begun on each of [`CPU_PODS`] pods, or else until the burst's end.
    reach: Series,
    failed: u32,
}

impl Bursts {
    fn new(label: &str, spec: Value) -> Self {
        Self {
            label: label.into(),
            spec: merged(json!({"environment": {"name": ENVIRONMENT}}), spec),
            last: Series::new(format!("{label}: last answer, ms")),
            pods: Series::new(format!("{label}: pods")),
            reach: Series::new(format!("{label}: calls on {CPU_PODS} pods, ms")),
            failed: 0,
        }
    }

    /// On a new function, so that nothing is left of what an earlier burst has taught.
    fn take(&mut self, subject: &Subject, name: &str) {
        let route = json!({"relativeurl": format!("/{name}"), "functionref": {"name": name}});
        subject.ns.install(&[
            function(name, self.spec.clone()),
            object("HTTPTrigger", name, route),
        ]);
        subject.wait_for_route(name);
        subject.get(name).text();
        subject.ns.wait_serving(name, 1);
        subject.wait_for_pool(ENVIRONMENT, POOL);
        prepare_client();

        let calls = in_parallel(CALLS, |_| {
            let start = (SystemTime::now(), Instant::now());
            (start, subject.get(name), Instant::now())
        });
        let (clock, start) = calls.iter().map(|(start, ..)| *start).min().unwrap();
        let last = calls.iter().map(|(.., end)| *end - start).max().unwrap();
        let mut answers = Vec::new();
        for (_, reply, _) in &calls {
            if reply.status == 200 {
                answers.push(reply.json());
            } else {
                eprintln!("a call failed: {reply:?}");
                self.failed += 1;
            }
        }
        let first_calls = first_call_by_pod(&answers, clock);
        let mut pods = subject.ns.pods_of(name);
        pods.extend(first_calls.keys().cloned());
        let mut times: Vec<_> = first_calls.into_values().collect();
        times.sort();

        self.last.push(last);
        self.pods.samples.push(pods.len() as f64);
        self.reach
            .push(times.get(CPU_PODS - 1).copied().unwrap_or(last));
        subject.remove(&[name.to_owned()]);
    }

    fn add_to(self, report: &mut Report) {
        let label = self.label;
        report.at_most(format!("{label}: failed calls"), self.failed.into(), 0.0);
        report.series.extend([self.last, self.pods]);
    }
}

fn first_call_by_pod(answers: &[Value], start: SystemTime) -> BTreeMap<String, Duration> {
    let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    let mut first_calls = BTreeMap::new();
    for answer in answers {
        let began = Duration::from_secs_f64(answer["began"].as_f64().unwrap());
        let began = began.saturating_sub(start);
        let first = first_calls
            .entry(answer.text("/pod").to_owned())
            .or_insert(began);
        *first = began.min(*first);
    }
    first_calls
}

fn make_pool(subject: &Subject, language: Language) {
    let environment = language.environment(ENVIRONMENT, POOL, json!({}));
    subject.ns.install(&[environment]);
}

fn shared(subject: &Subject, rounds: usize, name: &str, language: Language, code: &str) -> Report {
    make_pool(subject, language);
    let label = format!("{name}, shared");
    let mut bursts = Bursts::new(&label, json!({"code": code, "maxRequestsPerPod": CALLS}));
    for round in 0..rounds {
        bursts.take(subject, &format!("shared{round}"));
    }
    let mut report = Report::default();
    report.at_most(
        format!("{label}: last answer, ms"),
        bursts.last.median(),
        1500.0,
    );
    bursts.add_to(&mut report);
    report
}

fn strict(subject: &Subject, rounds: usize) -> Report {
    make_pool(subject, Language::Python);
    let mut bursts = Bursts::new("one call a pod", json!({"code": WAITS}));
    for round in 0..rounds {
        bursts.take(subject, &format!("strict{round}"));
    }
    let mut report = Report::default();
    report.below(
        "one call a pod: last answer, ms",
        bursts.last.median(),
        UNPACED_MILLIS,
    );
    report.below("one call a pod: pods", bursts.pods.median(), UNPACED_PODS);
    bursts.add_to(&mut report);
    report
}

fn cpu_bound(subject: &Subject, rounds: usize) -> Report {
    make_pool(subject, Language::Python);
    let spec = json!({"code": COMPUTES, "concurrency": CPU_PODS});
    let sharing = merged(spec.clone(), json!({"maxRequestsPerPod": CALLS}));
    let mut both = [
        Bursts::new("CPU-bound, strict", spec),
        Bursts::new("CPU-bound, shared", sharing),
    ];
    for round in 0..rounds {
        for turn in in_turn(round, both.len()) {
            both[turn].take(subject, &format!("cpu{round}-{turn}"));
        }
    }
    let [strict, shared] = &both;
    let mut report = Report::default();
    report.at_most(
        "CPU-bound, shared: reaches its pods, ms",
        shared.reach.median(),
        strict.reach.median() + REACH_NOISE_MILLIS,
    );
    report.at_most(
        "CPU-bound: last answer, shared / strict",
        shared.last.median() / strict.last.median(),
        1.0 + END_NOISE,
    );
    for bursts in both {
        report.series.push(bursts.reach.clone());
        bursts.add_to(&mut report);
    }
    report
}

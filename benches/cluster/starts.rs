//! Making Fissile's functions cold again, and reading from their records how they then started.

use std::{thread, time::Duration};

use crate::{harness::*, measure::Series};

/// A pod tells the operator what it has imported soon after a call, and nothing shows when it has.
const TIME_TO_LEARN: Duration = Duration::from_secs(3);
const STAGES: [&str; 3] = ["pod", "fetch", "load"];

/// Lets functions that have just had their first call keep their pods for a moment, as in real use.
pub fn let_the_pool_learn() {
    thread::sleep(TIME_TO_LEARN);
}

/// Deletes the functions' pods, and waits until they have gone.
pub fn make_cold(ns: &Namespace, functions: &[String]) {
    let selector = format!("functionName in ({})", functions.join(","));
    ns.kubectl(&["delete", "--wait=false", "pods", "--selector", &selector]);
    within(
        seconds(120),
        "their pods have gone",
        || ns.list("pods", &selector).len(),
        |count| *count == 0,
    );
    for function in functions {
        ns.wait_serving(function, 0);
    }
}

/// Returns the entry of the Environment's `status.primed`.
pub fn wait_until_primed(ns: &Namespace, environment: &str) -> Value {
    let is_ready = |entry: &&Value| {
        entry["pods"].as_u64().unwrap_or_default() > 0
            && entry["imports"].as_u64().unwrap_or_default() > 0
    };
    let find = |found: &Value| found.list("/status/primed").iter().find(is_ready).cloned();
    let object = format!("environment/{environment}");
    let found = ns.wait(&object, "has a primed pod", |found| find(found).is_some());
    find(&found).unwrap()
}

/// The function's one pod.
pub fn serving_pod(ns: &Namespace, function: &str) -> Value {
    let name = ns.wait_serving(function, 1).pop_first().unwrap();
    ns.get(&format!("pod/{name}"))
}

/// Its record's `status.lastStart`, null before the first.
pub fn last_start(ns: &Namespace, function: &str) -> Value {
    ns.get(&format!("fsr/{function}"))["status"]["lastStart"].take()
}

/// The record is written after the call has been answered.
pub fn start_after(ns: &Namespace, function: &str, former: &Value) -> Value {
    until(
        &format!("{function}'s record shows a new start"),
        || last_start(ns, function),
        |start| start != former,
    )
}

pub fn stage(start: &Value, name: &str) -> Duration {
    let micros = start[format!("{name}Micros")].as_u64();
    Duration::from_micros(micros.expect("the start lacks a stage"))
}

/// Starts that should all be of one kind.
pub struct Starts {
    kind: &'static str,
    pub of_another_kind: u32,
    pub stages: [Series; 3],
}

impl Starts {
    pub fn new(label: &str, kind: &'static str) -> Self {
        Self {
            kind,
            of_another_kind: 0,
            stages: STAGES.map(|name| Series::new(format!("{label}, stage {name}, ms"))),
        }
    }

    pub fn push(&mut self, start: &Value) {
        if start["kind"] != self.kind {
            eprintln!("a start was not {}: {start}", self.kind);
            self.of_another_kind += 1;
        }
        for (series, name) in self.stages.iter_mut().zip(STAGES) {
            series.push(stage(start, name));
        }
    }
}

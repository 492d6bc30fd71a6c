//! Judges what callers and functions saw against the faults that happened.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    faults::{Fault, Incident},
    harness::*,
    workload::{Attempt, Execution, Kind, Outcome, WORKLOADS, Workload},
};

const EXAMPLES: usize = 8;

pub struct History {
    pub start: f64,
    pub attempts: Vec<Attempt>,
    pub executions: Vec<Execution>,
    pub incidents: Vec<Incident>,
}

/// One line of the report, with a description of each case that it counts.
pub struct Finding {
    what: &'static str,
    allowed: bool,
    cases: Vec<String>,
}

impl Finding {
    pub fn forbidden(what: &'static str, cases: impl IntoIterator<Item = String>) -> Self {
        Self {
            what,
            allowed: false,
            cases: cases.into_iter().collect(),
        }
    }

    fn allowed(what: &'static str, cases: impl IntoIterator<Item = String>) -> Self {
        Self {
            allowed: true,
            ..Self::forbidden(what, cases)
        }
    }

    pub fn passes(&self) -> bool {
        self.allowed || self.cases.is_empty()
    }

    pub fn print(&self) {
        println!(
            "{:>7}  {}{}",
            self.cases.len(),
            if self.allowed { "allowed: " } else { "" },
            self.what
        );
        if !self.allowed {
            for case in self.cases.iter().take(EXAMPLES) {
                println!("           {case}");
            }
        }
    }
}

fn grouped<'a, K: Ord>(
    executions: impl IntoIterator<Item = &'a Execution>,
    key: impl Fn(&'a Execution) -> K,
) -> BTreeMap<K, Vec<&'a Execution>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for execution in executions {
        groups.entry(key(execution)).or_default().push(execution);
    }
    groups
}

fn workload(function: &str) -> &'static Workload {
    WORKLOADS
        .iter()
        .find(|workload| workload.name == function)
        .expect("no such function")
}

fn kind(function: &str) -> Kind {
    workload(function).kind
}

impl History {
    pub fn findings(&self) -> Vec<Finding> {
        let [failed, killed] = self.failures();
        let [refused, redialled] = self.refusals();
        let runs = grouped(&self.executions, |run| run.id.as_str());
        let twice = runs.values().filter(|runs| runs.len() > 1);
        // Without this, a collector that heard nothing would pass every other check.
        let unheard = self
            .attempts
            .iter()
            .filter(|call| matches!(call.outcome, Outcome::Answered(_)));
        let unheard = unheard.filter(|call| !runs.contains_key(call.id.as_str()));
        vec![
            failed,
            refused,
            Finding::forbidden(
                "calls run twice",
                twice.map(|runs| self.describe_run(runs[1])),
            ),
            self.misdirected(),
            self.misfitted(),
            Finding::forbidden(
                "calls answered with no execution",
                unheard.map(|call| self.describe_call(call)),
            ),
            self.over_requests_per_pod(),
            self.over_concurrency(),
            self.over_once_only(),
            killed,
            redialled,
        ]
    }

    /// The time, and the last fault to begin before it.
    fn when(&self, at: f64) -> String {
        let last = self
            .incidents
            .iter()
            .rfind(|incident| incident.during.start <= at);
        format!(
            "{:.1} s (after {:?})",
            at - self.start,
            last.map(|incident| incident.fault)
        )
    }

    fn describe_call(&self, call: &Attempt) -> String {
        let outcome = match &call.outcome {
            Outcome::Answered(body) => body.to_string(),
            Outcome::Error(status, body) => format!("{status} {}", body.trim()),
            Outcome::Disconnected(error) => error.clone(),
        };
        format!(
            "{} from {} to {}: {outcome}",
            call.id,
            self.when(call.began),
            self.when(call.ended)
        )
    }

    fn describe_run(&self, run: &Execution) -> String {
        format!(
            "{} at {} on {} of {}, overlap {}",
            run.id,
            self.when(run.began),
            run.pod,
            run.function,
            run.overlap
        )
    }

    fn failures(&self) -> [Finding; 2] {
        let failed = self
            .attempts
            .iter()
            .filter(|call| !matches!(call.outcome, Outcome::Answered(_)));
        let (excused, rest): (Vec<_>, Vec<_>) = failed.partition(|call| {
            self.incidents
                .iter()
                .any(|incident| self.was_killed_by(call, incident))
        });
        let describe = |call| self.describe_call(call);
        [
            Finding::forbidden("calls failed", rest.into_iter().map(describe)),
            Finding::allowed(
                "calls failed in flight on a killed process",
                excused.into_iter().map(describe),
            ),
        ]
    }

    fn was_killed_by(&self, call: &Attempt, incident: &Incident) -> bool {
        let in_flight = call.began <= incident.during.end && call.ended >= incident.during.start;
        let on_victim = || match self.executions.iter().find(|run| run.id == call.id) {
            Some(run) => run.pod == incident.victim,
            // The handler died before it could say where it was.
            None => self
                .executions
                .iter()
                .any(|run| run.pod == incident.victim && run.function == call.function),
        };
        in_flight
            && match (incident.fault, &call.outcome) {
                (Fault::KillRouter, Outcome::Disconnected(_)) => true,
                (Fault::KillRouter, Outcome::Error(502, body)) => body.contains("router_lost"),
                (Fault::KillFunction, Outcome::Error(502, body)) => {
                    body.contains("function_error") && on_victim()
                }
                _ => false,
            }
    }

    /// The Service sends connections to a killed router until Kubernetes notices. A deleted one
    /// must refuse none.
    fn refusals(&self) -> [Finding; 2] {
        let kills = || {
            self.incidents
                .iter()
                .filter(|incident| incident.fault == Fault::KillRouter)
        };
        let refusals = self
            .attempts
            .iter()
            .flat_map(|call| call.refusals.iter().copied());
        let (excused, rest): (Vec<_>, Vec<_>) = refusals
            .partition(|at| kills().any(|kill| (kill.during.start..kill.recovered).contains(at)));
        let when = |at| self.when(at);
        [
            Finding::forbidden("connections refused", rest.into_iter().map(when)),
            Finding::allowed(
                "connections refused by a killed router, and redialled",
                excused.into_iter().map(when),
            ),
        ]
    }

    fn misdirected(&self) -> Finding {
        let answers = self.attempts.iter().filter(|call| match &call.outcome {
            Outcome::Answered(it) => it["function"] != call.function || it.text("/id") != call.id,
            _ => false,
        });
        let runs = self
            .executions
            .iter()
            .filter(|run| !run.id.starts_with(&format!("{}-", run.function)));
        let answers: BTreeMap<_, _> = answers
            .map(|call| (&call.id, self.describe_call(call)))
            .collect();
        let cases: BTreeMap<_, _> = runs
            .map(|run| (&run.id, self.describe_run(run)))
            .chain(answers)
            .collect();
        Finding::forbidden(
            "calls run or answered by the wrong function",
            cases.into_values(),
        )
    }

    fn misfitted(&self) -> Finding {
        let wrong = self.attempts.iter().filter(|call| match &call.outcome {
            Outcome::Answered(answer) => !workload(call.function).was_fitted(answer),
            _ => false,
        });
        Finding::forbidden(
            "calls loaded with the wrong variables or memory",
            wrong.map(|call| self.describe_call(call)),
        )
    }

    fn over_requests_per_pod(&self) -> Finding {
        let is_over = |run: &&Execution| match kind(&run.function) {
            Kind::Pool {
                requests_per_pod, ..
            } => run.overlap > requests_per_pod,
            _ => false,
        };
        let crowded = self.executions.iter().filter(is_over);
        Finding::forbidden(
            "calls over requestsPerPod",
            crowded.map(|run| self.describe_run(run)),
        )
    }

    /// A pod counts against its revision at least from its first call to the end of its last.
    fn over_concurrency(&self) -> Finding {
        let mut cases = Vec::new();
        for ((function, _), runs) in grouped(&self.executions, |run| (&run.function, &run.revision))
        {
            let (Kind::Pool { concurrency, .. } | Kind::OnceOnly { concurrency }) = kind(function)
            else {
                continue;
            };
            let life = |runs: Vec<&Execution>| {
                runs.iter().map(|run| run.began).fold(f64::MAX, f64::min)
                    ..=runs.iter().map(|run| run.ended).fold(f64::MIN, f64::max)
            };
            let lives: Vec<_> = grouped(runs, |run| &run.pod)
                .into_iter()
                .map(|(pod, it)| (pod, life(it)))
                .collect();
            for (_, life) in &lives {
                let alive = lives
                    .iter()
                    .filter(|(_, other)| other.contains(life.start()));
                let alive: BTreeSet<_> = alive.map(|(pod, _)| pod).collect();
                if alive.len() > concurrency {
                    cases.push(format!(
                        "{function} at {} had {alive:?}",
                        self.when(*life.start())
                    ));
                }
            }
        }
        Finding::forbidden("pods over concurrency", cases)
    }

    fn over_once_only(&self) -> Finding {
        let runs = self
            .executions
            .iter()
            .filter(|run| matches!(kind(&run.function), Kind::OnceOnly { .. }));
        let later = grouped(runs, |run| &run.pod)
            .into_values()
            .flat_map(|runs| runs.into_iter().skip(1));
        Finding::forbidden(
            "calls on a used onceOnly pod",
            later.map(|run| self.describe_run(run)),
        )
    }

    pub fn print_totals(&self) {
        for workload in &WORKLOADS {
            let calls = || {
                self.attempts
                    .iter()
                    .filter(|call| call.function == workload.name)
            };
            let slowest = calls()
                .map(|call| call.ended - call.began)
                .fold(0.0, f64::max);
            let pods = grouped(
                self.executions
                    .iter()
                    .filter(|run| run.function == workload.name),
                |run| &run.pod,
            )
            .len();
            println!(
                "{:>7}  calls to {} on {pods} pods, the slowest {slowest:.1} s",
                calls().count(),
                workload.name
            );
        }
    }
}

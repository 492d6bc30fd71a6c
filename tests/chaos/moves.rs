//! Moves an alias and a release from version to version while the faults go on.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Instant,
};

use crate::{
    harness::*,
    report::Finding,
    workload::{ALIASED, Attempt, Collector, Outcome, RELEASED, WORKLOADS, now},
};

/// Versions are numbered from 0, and the last does not load.
const BROKEN: u32 = 3;
const PAUSE_SECONDS: u64 = 5;
/// Longer than any fault, and the change of leader after it.
const MOVE_SECONDS: u64 = 90;
const FEWEST_MOVES: usize = 4;

#[derive(Debug)]
pub struct Move {
    function: &'static str,
    version: u32,
    asked: f64,
    /// When the status was seen to say that it is in force.
    done: Option<f64>,
}

/// The alias or the release of this function.
fn pointer(function: &str, version: u32) -> Value {
    let version = format!("{function}-v{version}");
    if function == ALIASED {
        object(
            "FunctionAlias",
            function,
            json!({"functionName": function, "version": version}),
        )
    } else {
        object(
            "FunctionRelease",
            function,
            json!({"versions": {function: version}}),
        )
    }
}

pub fn install(ns: &Namespace, collector: &Collector) {
    let mut objects = Vec::new();
    for workload in WORKLOADS
        .iter()
        .filter(|it| [ALIASED, RELEASED].contains(&it.name))
    {
        let name = workload.name;
        for version in 0..=BROKEN {
            let mut snapshot = workload.manifest(collector, version)["spec"].take();
            if version == BROKEN {
                snapshot["code"] = "raise RuntimeError".into();
            }
            let spec = json!({"functionName": name, "snapshot": snapshot});
            objects.push(object(
                "FunctionVersion",
                &format!("{name}-v{version}"),
                spec,
            ));
        }
        objects.push(pointer(name, 0));
    }
    let to_alias = json!({"spec": {"functionref": {"alias": ALIASED}}});
    objects.push(merged(ns.route(ALIASED), to_alias));
    ns.install(&objects);
}

/// It ends with both at version 0.
pub fn drive(ns: &Namespace, mut random: fastrand::Rng, done: &AtomicBool) -> Vec<Move> {
    let mut moves = Vec::new();
    for function in [ALIASED, RELEASED].into_iter().cycle() {
        if done.load(Ordering::Relaxed) {
            break;
        }
        moves.push(make(ns, function, random.u32(..=BROKEN)));
        thread::sleep(seconds(PAUSE_SECONDS));
    }
    moves.extend([ALIASED, RELEASED].map(|function| make(ns, function, 0)));
    moves
}

/// The API server may be down at any point.
fn make(ns: &Namespace, function: &'static str, version: u32) -> Move {
    let object = pointer(function, version);
    let mut made = Move {
        function,
        version,
        asked: now(),
        done: None,
    };
    let began = Instant::now();
    while began.elapsed() < seconds(MOVE_SECONDS) {
        let apply = ["apply", "--filename=-", "--output=json"];
        let stored = try_kubectl(&ns.name, &apply, &object.to_string()).unwrap_or_default();
        let stored: Value = serde_json::from_str(&stored).unwrap_or_default();
        let ready = stored.condition("Ready");
        let is_current = ready["observedGeneration"] == stored["metadata"]["generation"];
        if stored.is_ready() {
            made.done = Some(now());
            break;
        }
        if version == BROKEN && is_current && ready["reason"] == "VersionFailed" {
            break;
        }
        thread::sleep(seconds(1) / 2);
    }
    made
}

/// A version is named from when a spec asks for it, until a later spec is in force.
fn was_named(moves: &[Move], call: &Attempt, version: u64) -> bool {
    let own = Vec::from_iter(moves.iter().filter(|it| it.function == call.function));
    let last_before = own
        .iter()
        .rposition(|it| it.done.is_some_and(|done| done < call.began));
    let since = own[last_before.unwrap_or(0)..].iter();
    let mut named = since.filter(|it| it.asked < call.ended);
    named.any(|it| u64::from(it.version) == version) || (last_before.is_none() && version == 0)
}

pub fn findings(moves: &[Move], attempts: &[Attempt]) -> [Finding; 2] {
    let moved = attempts
        .iter()
        .filter(|it| [ALIASED, RELEASED].contains(&it.function));
    let strays = moved.filter(|call| match &call.outcome {
        Outcome::Answered(answer) => {
            let version = answer["version"].as_u64();
            !version.is_some_and(|version| was_named(moves, call, version))
        }
        _ => false,
    });
    let wrong = moves
        .iter()
        .filter(|it| it.done.is_some() == (it.version == BROKEN));
    let mut wrong = Vec::from_iter(wrong.map(|it| format!("{it:?}")));
    if moves.len() < FEWEST_MOVES {
        wrong.push(format!("there were only {} moves", moves.len()));
    }
    println!("{} moves of an alias or a release", moves.len());
    [
        Finding::forbidden(
            "calls that reached a version which their route did not name meanwhile",
            strays.map(|call| format!("{call:?}")),
        ),
        Finding::forbidden(
            "moves that never ended, or that ended on broken code",
            wrong,
        ),
    ]
}

//! A chain of 100 steps, on Fissile and on two other engines. Every step calls the same warm function
//! through the router.

use std::{net::SocketAddr, process::Command};

use super::fixtures::deploy_workflow;
use crate::{
    harness::{replicas::run, *},
    measure::{Series, wait_for_quiet},
};

const STEPS: u32 = 100;
/// The first is not counted.
const RUNS: usize = 11;
const TEMPORAL_RUNS: usize = 4;

pub fn deploy(ns: &Namespace) {
    let state = |index: u32| {
        let after = if index + 1 == STEPS {
            json!({"end": true})
        } else {
            json!({"next": format!("s{}", index + 1)})
        };
        (
            format!("s{index}"),
            merged(
                json!({"type": "Task", "function": {"name": "trivial"}}),
                after,
            ),
        )
    };
    deploy_workflow(ns, "chain", (0..STEPS).map(state).collect());
}

fn per_step(name: &str, runs: impl Iterator<Item = f64>) -> Series {
    let mut series = Series::new(format!("a step with its call, ms: {name}"));
    series.samples.extend(
        runs.skip(1)
            .map(|seconds| seconds * 1000.0 / f64::from(STEPS)),
    );
    series
}

pub fn on_fissile(ns: &Namespace, database: &str) -> Series {
    wait_for_quiet();
    let time = |_| {
        let reply = ns
            .request("POST", "/chain")
            .header("prefer", "wait=60")
            .send();
        reply.text();
        reply.elapsed.as_secs_f64()
    };
    per_step(&format!("Fissile, {database}"), (0..RUNS).map(time))
}

fn on_peer(ns: &Namespace, name: &str, engine: &str, address: &str, runs: usize) -> Series {
    wait_for_quiet();
    let cache = std::env::var("FISSILE_CACHE_DIR").unwrap();
    let output = run(&[
        &format!("{cache}/bench-packages/peers/bin/python"),
        &format!("{ROOT}/benches/cluster/durable/peers.py"),
        engine,
        address,
        &ROUTER.to_string(),
        &ns.name,
        &STEPS.to_string(),
        &runs.to_string(),
    ]);
    per_step(name, output.lines().map(|line| line.parse().unwrap()))
}

pub fn on_peers(ns: &Namespace, postgres: &Postgres) -> [Series; 3] {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    let on_sqlite = on_peer(
        ns,
        "DBOS, SQLite",
        "dbos",
        &format!("sqlite:///{}", file("dbos")),
        RUNS,
    );
    let on_postgres = on_peer(ns, "DBOS, PostgreSQL", "dbos", &postgres.uri(), RUNS);

    let address = SocketAddr::from(([127, 0, 0, 1], unused_address().port()));
    let mut server = Command::new("temporal");
    server.args([
        "server",
        "start-dev",
        "--headless",
        "--db-filename",
        &file("temporal"),
    ]);
    server.args(["--ip", "127.0.0.1", "--port", &address.port().to_string()]);
    let _server = Daemon::start(&mut server, address);
    let describe = || {
        Command::new("temporal")
            .args([
                "operator",
                "namespace",
                "describe",
                "-n",
                "default",
                "--address",
                &address.to_string(),
            ])
            .output()
            .unwrap()
    };
    until("Temporal has its namespace", describe, |it| {
        it.status.success()
    });
    [
        on_sqlite,
        on_postgres,
        on_peer(
            ns,
            "Temporal, SQLite",
            "temporal",
            &address.to_string(),
            TEMPORAL_RUNS,
        ),
    ]
}

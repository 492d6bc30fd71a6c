use std::{collections::BTreeSet, panic::AssertUnwindSafe};

use futures::FutureExt;
use serde_json::json;

use super::{
    api_server::uid,
    cluster::Cluster,
    specs::{FUNCTIONS, STYLES, environment},
};

/// The message of its panic, if it has one.
async fn failure(run: impl Future<Output = ()>) -> Option<String> {
    let panic = AssertUnwindSafe(run).catch_unwind().await.err()?;
    Some(panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

/// A cluster that has been through random edits and faults.
async fn worn(seed: u64, first_style: &str, ticks: u32) -> Cluster {
    let mut cluster = Cluster::with_every_kind(seed);
    cluster.install([first_style, "hybrid flight"]).await;
    cluster.faults = [0.0, 0.01, 0.05][seed as usize / 3 % 3];
    for _ in 0..ticks {
        cluster.meddle();
        cluster.advance().await;
    }
    cluster
}

async fn converges(seed: u64) {
    let styles = [0, 5].map(|offset| STYLES[(seed as usize + offset) % STYLES.len()]);
    let mut fresh = Cluster::with_every_kind(seed);
    fresh.install(styles).await;
    let mut worn = worn(seed, styles[1], 300).await;
    worn.install(styles).await;
    for (worn, fresh) in worn.summary().iter().zip(fresh.summary()) {
        assert_eq!(*worn, fresh, "any history and then B must equal a fresh B");
    }
    assert_eq!(worn.summary().len(), fresh.summary().len());
    assert_eq!(worn.answers().await, ["final"; 2]);

    // A new leader of a settled cluster finds nothing to write. A running canary is not settled:
    // its count would begin anew.
    worn.delete_canary();
    worn.settle().await;
    let settled = worn.api.version;
    worn.replicas.clear();
    worn.elect();
    worn.settle().await;
    let written = worn.api.written_since(settled);
    assert!(written.is_empty(), "a settled cluster got {written:?}");
}

#[tokio::test(start_paused = true)]
async fn any_history_of_edits_and_faults_converges_to_a_fresh_install() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|it| it.parse::<u64>().unwrap())
    };
    let seeds = match setting("SIMULATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SIMULATION_SEEDS").unwrap_or(9),
    };
    let mut failed = Vec::new();
    for seed in seeds {
        if failure(converges(seed)).await.is_some() {
            eprintln!("that was seed {seed}");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?}");
}

#[tokio::test(start_paused = true)]
async fn after_any_history_idle_functions_with_layers_have_a_primed_pod_that_a_new_leader_keeps() {
    for seed in 0..3 {
        let mut cluster = Cluster::with_every_kind(seed);
        cluster.has_layers = true;
        cluster.install(["poolmgr"; 2]).await;
        cluster.faults = [0.0, 0.01, 0.05][seed as usize];
        for _ in 0..300 {
            cluster.meddle();
            cluster.advance().await;
        }
        cluster.install(["poolmgr"; 2]).await;
        assert_eq!(cluster.answers().await, ["final"; 2], "seed {seed}");

        cluster.replicas.clear();
        cluster.elect();
        cluster.settle().await;
        let status = &cluster.api.get("Environment", "env").unwrap()["status"];
        assert_eq!(status["readyPods"], 1, "seed {seed}: {status}");
        assert_eq!(status["primed"][0]["pods"], 1, "seed {seed}: {status}");
        cluster.router.call("f");
        cluster.settle().await;
        let record = cluster.api.get("FunctionServiceRecord", "f").unwrap();
        let start = &record["status"]["lastStart"];
        assert_eq!(start["kind"], "primed", "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_gives_the_same_run_every_time() {
    let first = worn(7, "poolmgr", 150).await;
    let second = worn(7, "poolmgr", 150).await;
    for (kind, log) in &first.api.log {
        let pairs = log.iter().zip(&second.api.log[kind]);
        for (one, other) in pairs {
            assert_eq!(one.object, other.object);
        }
    }
    assert!(first.api.log == second.api.log);
}

#[tokio::test(start_paused = true)]
async fn every_controller_takes_part() {
    let mut cluster = Cluster::with_every_kind(0);
    cluster.install(["poolmgr"; 2]).await;
    for object in cluster.api.objects.values() {
        if object["apiVersion"] == "fission.io/v1" {
            assert!(object["status"]["conditions"].is_array(), "{object}");
        }
    }
    for driver in &cluster.replicas[0].operator.controllers.drivers {
        assert!(!driver.keys().is_empty(), "{} has no object", driver.name());
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_an_old_pool_without_waiting_for_its_claims_is_caught() {
    let careless = async {
        let mut cluster = Cluster::new(0);
        for image in ["a", "b", "c", "d", "e", "f", "g", "h"] {
            cluster.install(["poolmgr"; 2]).await;
            let pool = cluster.api.list("ReplicaSet").next().unwrap().clone();
            cluster
                .api
                .apply("Environment", "env", environment(image, 1));
            cluster.router.call("f");
            cluster.advance().await;
            cluster.delete(&pool);
            cluster.advance().await;
        }
    };
    let message = failure(careless).await.unwrap();
    assert!(message.starts_with("claimed pods went with"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_function_or_environment_that_cannot_be_read_keeps_its_pods() {
    for (kind, name) in [("Function", "f"), ("Environment", "env")] {
        let mut cluster = Cluster::new(0);
        cluster.install(["poolmgr"; 2]).await;
        let mut spec = cluster.api.get("Function", "f").unwrap()["spec"].take();
        spec["idletimeout"] = 1_000_000.into();
        cluster.api.apply("Function", "f", spec);
        cluster.answers().await;
        let serving = |cluster: &Cluster| {
            let mut record = cluster.api.get("FunctionServiceRecord", "f").unwrap();
            record["status"]["endpoints"].take()
        };
        let before = serving(&cluster);
        assert_eq!(before[0]["state"], "Serving");

        cluster.api.apply(kind, name, json!("nonsense"));
        for leader in 0..2 {
            cluster.settle().await;
            assert_eq!(serving(&cluster), before, "{kind}, leader {leader}");
            cluster.replicas.clear();
            cluster.elect();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hybrid_function_moves_to_its_deployment_once_loses_no_call_and_ends_at_zero() {
    for seed in 0..9 {
        let mut cluster = Cluster::new(seed);
        let style = ["hybrid", "hybrid flight", "hybrid x 2Gi"][seed as usize % 3];
        cluster.install([style, "poolmgr"]).await;
        let at_rest = cluster.summary();
        cluster.faults = [0.0, 0.01, 0.02][seed as usize / 3];
        let mut deployments = BTreeSet::new();
        let mut calls = 0;
        // Twenty seconds of calls, ten without, three times.
        for tick in 0..360 {
            if tick % 120 < 80 && tick % 3 == 0 && cluster.router.waiting() < 5 {
                cluster.router.call("f");
                calls += 1;
            }
            cluster.advance().await;
            deployments.extend(cluster.api.list("Deployment").map(|it| uid(it).to_owned()));
        }
        let function = cluster.api.get("Function", "f").unwrap();
        assert_eq!(function["status"]["executor"], "newdeploy", "seed {seed}");
        cluster.settle().await;
        assert_eq!(deployments.len(), 1, "seed {seed}");
        assert_eq!(cluster.router.answers.len(), calls, "seed {seed}");
        assert_eq!(cluster.summary(), at_rest, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_good_code_answers_from_new_pods_under_every_executor_and_leader() {
    for (seed, style) in (0..).zip(STYLES) {
        let mut cluster = Cluster::new(seed);
        cluster.install([style; 2]).await;
        // One has loaded before, and the other has never been called.
        cluster.router.call(FUNCTIONS[0]);
        cluster.settle().await;
        cluster.apply_functions("bad", [style; 2]);
        for leader in 0..2 {
            cluster.settle().await;
            let answers = cluster.answers().await;
            assert_eq!(answers, ["final"; 2], "{style}, leader {leader}");
            for name in FUNCTIONS {
                let function = cluster.api.get("Function", name).unwrap();
                assert_eq!(function["status"]["phase"], "Failed", "{style}");
            }
            cluster.replicas.clear();
            cluster.elect();
        }
        cluster.apply_functions("mended", [style; 2]);
        cluster.settle().await;
        assert_eq!(cluster.answers().await, ["mended"; 2], "{style}");
    }
}

/// Each run crashes the operator after one more of its writes than the last, until one ends with no
/// crash.
#[tokio::test(start_paused = true)]
async fn good_then_bad_then_good_recovers_whichever_write_a_crash_follows() {
    let styles = ["poolmgr", "newdeploy"];
    for fatal_write in 1.. {
        let mut cluster = Cluster::new(fatal_write.into());
        cluster.replicas[0].writes_left = Some(fatal_write);
        cluster.install(styles).await;
        let healthy = cluster.summary();
        for code in ["bad", "final"] {
            cluster.call_each();
            cluster.advance_by(8).await;
            cluster.apply_functions(code, styles);
            cluster.advance_by(20).await;
        }
        cluster.settle().await;
        assert_eq!(cluster.summary(), healthy, "write {fatal_write}");
        assert_eq!(cluster.answers().await, ["final"; 2], "write {fatal_write}");
        if cluster.replicas[0].writes_left.is_some() {
            assert!(fatal_write > 30);
            return;
        }
    }
}

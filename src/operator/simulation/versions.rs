//! Versions, aliases and releases, under faults.

use serde_json::{Value, json};

use super::{
    api_server::{key, text},
    cluster::Cluster,
    named::Ticket,
    specs::{FUNCTIONS, function},
};

/// The code of versions 1 to 4 of each function.
const CODES: [&str; 4] = ["one", "two", "three", "bad"];
const EXECUTORS: [&str; 3] = ["poolmgr", "newdeploy", "hybrid"];

impl Cluster {
    async fn with_versions(seed: u64) -> Self {
        let mut cluster = Self::new(seed);
        cluster.install(["poolmgr"; 2]).await;
        for name in FUNCTIONS {
            for (index, code) in CODES.into_iter().enumerate() {
                let snapshot = function(code, EXECUTORS[(seed as usize + index) % EXECUTORS.len()]);
                let spec = json!({"functionName": name, "snapshot": snapshot});
                cluster
                    .api
                    .apply("FunctionVersion", &format!("{name}-v{}", index + 1), spec);
            }
        }
        cluster.point_alias(1);
        cluster.release(1, 1);
        cluster.settle().await;
        cluster
    }

    fn point_alias(&mut self, version: usize) {
        let spec = json!({"functionName": "f", "version": format!("f-v{version}")});
        self.api.apply("FunctionAlias", "prod", spec);
    }

    fn release(&mut self, f: usize, g: usize) {
        let versions = json!({"f": format!("f-v{f}"), "g": format!("g-v{g}")});
        self.api
            .apply("FunctionRelease", "shop", json!({"versions": versions}));
    }

    fn call_by_name(&mut self, target: &str) -> bool {
        let ticket = Ticket {
            target: target.into(),
            began: self.tick + 1,
        };
        self.router.call_by_name(ticket, self.rng.u64(..))
    }

    async fn answer_of(&mut self, target: &str) -> String {
        self.router.answers.clear();
        assert!(self.call_by_name(target));
        self.settle().await;
        self.router.answers.concat()
    }

    fn status_of(&self, kind: &str, name: &str) -> Value {
        self.api.get(kind, name).unwrap()["status"].take()
    }

    fn version_names(&self) -> Vec<String> {
        self.api
            .list("FunctionVersion")
            .map(|it| key(it).name)
            .collect()
    }

    async fn edit_automatic(&mut self, code: &str) {
        let mut spec = function(code, "poolmgr");
        spec["versioning"] = json!({"retain": 2});
        self.api.apply("Function", "f", spec);
        self.settle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_reaches_only_a_version_that_was_named_while_it_was_under_way() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(6, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let mut cluster = Cluster::with_versions(seed).await;
        cluster.faults = [0.0, 0.02, 0.05][seed as usize / 2 % 3];
        for _ in 0..400 {
            let version = cluster.rng.usize(1..=CODES.len());
            match cluster.rng.u32(..60) {
                0..2 => cluster.point_alias(version),
                2 => cluster.release(version, version),
                3 => cluster.release(version, CODES.len()),
                4 if cluster.faults > 0.0 => {
                    cluster.node.kill_one(&mut cluster.api, &mut cluster.rng)
                }
                5..30 => {
                    let target = cluster.rng.choice(["f", "g", "f:prod"]).unwrap();
                    cluster.call_by_name(target);
                }
                _ => {}
            }
            cluster.advance().await;
            let versions = &cluster.status_of("FunctionRelease", "shop")["versions"];
            let [f, g] = ["/f", "/g"].map(|it| &text(versions, it)[1..]);
            assert_eq!(f, g, "seed {seed}: a mix of releases");
            assert_ne!(f, "-v4", "seed {seed}: code that does not load took over");
            let alias = cluster.status_of("FunctionAlias", "prod");
            assert_ne!(alias["resolvedVersion"], "f-v4", "seed {seed}");
        }
        assert!(cluster.router.answers.len() > 30, "seed {seed}");

        cluster.point_alias(2);
        cluster.release(3, 3);
        cluster.settle().await;
        for (target, code) in [("f:prod", "two"), ("f", "three"), ("g", "three")] {
            assert_eq!(cluster.answer_of(target).await, code, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn idle_versions_have_no_pod_and_one_that_nothing_names_has_no_deployment() {
    let mut cluster = Cluster::with_versions(0).await;
    cluster.router.call("f-v2.version");
    cluster.settle().await;
    assert_eq!(cluster.router.answers, ["two"]);
    for kind in ["Deployment", "Service", "HorizontalPodAutoscaler"] {
        assert_eq!(cluster.api.list(kind).count(), 0, "{kind}");
    }
    let mut pods = cluster.api.list("Pod");
    assert!(pods.all(|pod| pod["metadata"]["labels"]["functionName"].is_null()));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_does_not_load_leaves_the_old_one_serving_and_says_why() {
    for seed in 0..3 {
        let mut cluster = Cluster::with_versions(seed).await;
        cluster.point_alias(4);
        cluster.release(2, 4);
        cluster.advance_by(600).await;
        for (kind, name) in [("FunctionAlias", "prod"), ("FunctionRelease", "shop")] {
            let ready = &cluster.status_of(kind, name)["conditions"][0];
            assert_eq!(ready["reason"], "VersionFailed", "seed {seed}: {ready}");
        }
        for target in ["f:prod", "f", "g"] {
            assert!(cluster.call_by_name(target));
        }
        cluster.advance_by(60).await;
        assert_eq!(cluster.router.answers, ["one"; 3], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_edit_is_published_once_and_retention_spares_what_is_named() {
    let mut cluster = Cluster::new(0);
    cluster.install(["poolmgr"; 2]).await;
    cluster.edit_automatic("one").await;
    cluster.point_alias(1);
    cluster.edit_automatic("two").await;
    let timer = json!({"cron": "0 0 1 1 *", "functionref": {"name": "f", "version": "f-v2"}});
    cluster.api.apply("TimeTrigger", "timer", timer);
    for code in ["three", "one", "two"] {
        cluster.edit_automatic(code).await;
        cluster.replicas.clear();
        cluster.elect();
    }
    cluster.settle().await;
    assert_eq!(cluster.version_names(), ["f-v1", "f-v2", "f-v4", "f-v5"]);
    assert_eq!(cluster.status_of("Function", "f")["version"], "f-v5");

    let timer = cluster.api.get("TimeTrigger", "timer").unwrap();
    cluster.api.delete(&timer);
    cluster.settle().await;
    assert_eq!(cluster.version_names(), ["f-v1", "f-v4", "f-v5"]);
    assert_eq!(cluster.answer_of("f:prod").await, "one");
}

#[tokio::test(start_paused = true)]
async fn a_version_keeps_what_its_package_first_held() {
    let mut cluster = Cluster::new(0);
    cluster.install(["poolmgr"; 2]).await;
    let snapshot =
        json!({"environment": {"name": "env"}, "package": {"packageref": {"name": "p"}}});
    let unmatched = format!("sha256:{}", "0".repeat(64));
    for (name, digest) in [("f-v1", ""), ("f-v2", &unmatched)] {
        let spec = json!({"functionName": "f", "snapshot": snapshot, "packageDigest": digest});
        cluster.api.apply("FunctionVersion", name, spec);
    }
    // "one" and "two", in base64.
    for literal in ["b25l", "dHdv"] {
        cluster
            .api
            .apply("Package", "p", json!({"deployment": {"literal": literal}}));
        cluster.settle().await;
    }
    cluster.router.call("f-v1.version");
    cluster.settle().await;
    assert_eq!(cluster.router.answers, ["one"]);
    let ready = &cluster.status_of("FunctionVersion", "f-v2")["conditions"][0];
    assert_eq!(ready["reason"], "DigestUnmatched");
}

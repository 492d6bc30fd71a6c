//! Nodes that exist only in the API server. kwok says that they and their pods are Ready, and the
//! pods' addresses lead to the real node.

use std::{env, fs, process::Command};

use super::sources;
use crate::harness::{replicas::run, *};

const LABEL: &str = "fissile.io/simulated";
/// The half of the cluster's range that no real node has.
const POD_RANGE: &str = "10.244.128.0/17";
/// kwok renews a Lease after a quarter of this, which is within a node's grace period.
const LEASE_SECONDS: u32 = 120;

/// With more workers, kwok can give its first two pods the same address.
const OPTIONS: &str = "
apiVersion: config.kwok.x-k8s.io/v1alpha1
kind: KwokConfiguration
options:
  podPlayStageParallelism: 1
  podsOnNodeSyncParallelism: 1
  nodePlayStageParallelism: 4
  nodeLeaseParallelism: 4
";

/// They go when this is dropped.
pub struct Nodes {
    _kwok: Daemon,
}

fn node(index: usize) -> Value {
    let name = format!("simulated{index}");
    let room = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "1Ti", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {LABEL: "true", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
        },
        "spec": {"taints": [{"key": LABEL, "effect": "NoSchedule"}]},
        "status": {"capacity": room, "allocatable": room},
    })
}

impl Nodes {
    pub fn add(count: usize) -> Self {
        run(&["ip", "route", "replace", "local", POD_RANGE, "dev", "lo"]);
        sources::spread();
        let stages = format!(
            "{}/kwok-stages.yaml",
            env::var("FISSILE_CACHE_DIR").unwrap()
        );
        let home = tempfile::tempdir().unwrap();
        let options = home.path().join("options.yaml");
        fs::write(&options, OPTIONS).unwrap();
        let address = unused_address();
        let mut command = Command::new("kwok");
        command
            .env("KWOK_WORKDIR", home.path())
            .arg(format!("--kubeconfig={}", env::var("KUBECONFIG").unwrap()))
            .arg(format!("--config={stages},{}", options.display()))
            .arg(format!("--manage-nodes-with-label-selector={LABEL}"))
            .arg(format!("--node-lease-duration-seconds={LEASE_SECONDS}"))
            .arg(format!("--cidr={}", POD_RANGE.replace(".0/", ".1/")))
            .arg(format!("--server-address={address}"));
        let nodes = Self {
            _kwok: Daemon::start(&mut command, address),
        };
        let manifests = String::from_iter((0..count).map(|index| node(index).to_string()));
        try_kubectl(SYSTEM, &["create", "--filename=-"], &manifests).unwrap();
        let ready = || {
            kubectl(SYSTEM, &["get", "nodes", "--selector", LABEL])
                .matches(" Ready ")
                .count()
        };
        until("the nodes are Ready", ready, |ready| *ready == count);
        nodes
    }

    /// What puts a pod on one of them.
    pub fn podspec() -> Value {
        json!({
            "nodeSelector": {LABEL: "true"},
            "tolerations": [{"key": LABEL, "operator": "Exists"}],
        })
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        remove_nodes();
    }
}

/// Also those of a run that was interrupted, whose pods cannot end while they are there.
pub fn remove_nodes() {
    sources::undo();
    let nodes = format!("/api/v1/nodes?labelSelector={LABEL}");
    let _ = try_kubectl(SYSTEM, &["delete", "--raw", &nodes], "");
    let _ = Command::new("ip")
        .args(["route", "delete", "local", POD_RANGE, "dev", "lo"])
        .output();
}

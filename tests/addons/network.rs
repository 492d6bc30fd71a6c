//! Fissile's NetworkPolicies under a real enforcer: kube-router's firewall, run for the length of
//! the test.

use std::process::{Child, Command, Stdio};

use crate::harness::*;

/// Says whether the address in the request's body accepts a connection.
const KNOCKER: &str = r#"
import socket
from flask import request

def main():
    host, port = request.get_data(as_text=True).split()
    try:
        socket.create_connection((host, int(port)), 2).close()
        return "open"
    except OSError:
        return "closed"
"#;

struct Enforcer(Child);

impl Enforcer {
    fn start() -> Self {
        let only_firewall = [
            "--run-router=false",
            "--run-service-proxy=false",
            "--health-port=0",
        ];
        let mut command = Command::new("kube-router");
        command.args(only_firewall).args([
            "--hostname-override=node1",
            "--service-cluster-ip-range=10.96.0.0/16",
        ]);
        command
            .arg("--kubeconfig")
            .arg(std::env::var("KUBECONFIG").unwrap())
            .stdout(Stdio::null());
        Self(command.spawn().expect("run hack/addons"))
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
        // Its own clean-up also takes kube-proxy's rules.
        let script = "iptables-save -t filter | grep -vE 'KUBE-(ROUTER|POD-FW|NWPLCY)|0x20000' | iptables-restore -w";
        if !Command::new("sh")
            .args(["-c", script])
            .status()
            .is_ok_and(|status| status.success())
        {
            eprintln!("kube-router's rules were left behind: run `make down`");
        }
    }
}

#[test]
fn only_routers_reach_function_pods_and_calls_still_work() {
    let ns = Namespace::exclusive("enforced");
    let eager = || json!({"MinScale": 1});
    ns.deploy(&[
        python(2),
        function("knocker", json!({"code": KNOCKER})),
        function("pooled", json!({})),
        newdeploy("deployed", eager(), json!({})),
        container_function("own-image", eager(), json!({})),
    ]);
    let address = |pod: &Value, port| format!("{} {port}", pod.text("/status/podIP"));
    let serving = |name: &str, port| {
        let pod = format!("pod/{}", ns.call(&format!("/{name}")).pod());
        // A pod can serve before its status has its address.
        let pod = ns.wait(&pod, "has an address", |it| {
            it["status"]["podIP"].is_string()
        });
        address(&pod, port)
    };
    let knock = |address: &str| ns.request("POST", "/knocker").body(address).send().text();
    let router = address(&replicas::Replicas::settled().routers[0], 8888);
    assert_eq!(knock(&router), "open");
    let mut guarded = vec![
        serving("pooled", 8888),
        serving("pooled", 8000),
        serving("own-image", 8080),
    ];
    guarded.push(serving("deployed", 8888));
    guarded.push(format!(
        "{} 80",
        ns.part_of("deployed", "service").text("/spec/clusterIP")
    ));
    let full =
        |pods: &Vec<Value>| pods.len() == 2 && pods.iter().all(|pod| pod.phase() == "Running");
    let generic = until(
        "the pool is full again",
        || ns.list("pods", "managed=true"),
        full,
    );
    guarded.push(address(&generic[0], 8888));
    for address in &guarded {
        until(
            &format!("{address} is open with no enforcer"),
            || knock(address),
            |found| found == "open",
        );
    }

    let _enforcer = Enforcer::start();
    for address in &guarded {
        until(
            &format!("{address} is closed"),
            || knock(address),
            |found| found == "closed",
        );
    }
    assert_eq!(knock(&router), "open");
    // A pod made under the enforcer reaches the operator, and routers reach it.
    ns.deploy(&[
        environment("later", json!({})),
        function("cold", json!({"environment": {"name": "later"}})),
        newdeploy("asleep", json!({}), json!({})),
    ]);
    for name in ["pooled", "deployed", "own-image", "cold", "asleep"] {
        assert_eq!(ns.call(&format!("/{name}")).status, 200, "{name}");
    }
}

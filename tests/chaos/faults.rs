//! The faults. One runs at a time, and the next waits until both roles are whole again.

use std::{ops::Range, thread};

use crate::{
    harness::*,
    node::{Node, Undo, replace_pods_in_back_off},
    replicas::*,
    workload::{Collector, WORKLOADS, now},
};

/// Longer than a dial's timeout, and short enough for the leader to keep its Lease.
const BRIEF_SECONDS: u64 = 3;
/// Long enough for the standby to take over, so that the leader wakes up deposed.
const DEPOSING_SECONDS: u64 = 15;
/// A signal is only queued when `kill` returns.
const DYING_SECONDS: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillLeader,
    PauseLeader,
    DeleteLeader,
    KillRouter,
    PauseRouter,
    DeleteRouter,
    KillFunction,
    PauseFunction,
    DeleteFunction,
    KillApiServer,
    PauseApiServer,
    CutRouterFromRouter,
    CutRouterFromLeader,
    CutRoutersFromFunction,
    CutLeaderFromApiServer,
    EditCode,
    EditEnvironment,
}

use Fault::*;

impl Fault {
    /// These end, or may end, an operator's or a router's process.
    pub const FATAL: [Self; 6] = [
        KillLeader,
        PauseLeader,
        DeleteLeader,
        KillRouter,
        DeleteRouter,
        KillApiServer,
    ];
    pub const SURVIVABLE: [Self; 11] = [
        PauseRouter,
        KillFunction,
        PauseFunction,
        DeleteFunction,
        PauseApiServer,
        CutRouterFromRouter,
        CutRouterFromLeader,
        CutRoutersFromFunction,
        CutLeaderFromApiServer,
        EditCode,
        EditEnvironment,
    ];
}

/// A fault that has happened.
#[derive(Debug)]
pub struct Incident {
    pub fault: Fault,
    /// The name of a pod, or of what was edited.
    pub victim: String,
    /// The fault itself.
    pub during: Range<f64>,
    pub recovered: f64,
}

pub struct Injector<'a> {
    pub ns: &'a Namespace,
    pub node: Node,
    pub collector: &'a Collector,
    pub random: fastrand::Rng,
    pub replicas: Replicas,
    /// The current version of each of [`WORKLOADS`].
    pub versions: [u32; WORKLOADS.len()],
    pub environment_edits: u32,
}

fn hold<T>(count: u64, _undo: T) {
    thread::sleep(seconds(count));
}

fn pause(pod: &Value) -> Undo {
    Undo::after(
        &signal_command(pod, "SIGSTOP"),
        &signal_command(pod, "SIGCONT"),
    )
}

impl Injector<'_> {
    pub fn inflict(&mut self, fault: Fault) -> Incident {
        let victim = self.choose_victim(fault);
        let began = now();
        self.strike(fault, &victim);
        let during = began..now() + DYING_SECONDS;
        thread::sleep(seconds(1) / 2);
        let observe = || {
            let observed = Replicas::observe();
            if observed.is_err() {
                replace_pods_in_back_off();
            }
            observed
        };
        self.replicas = until(
            &format!("the roles recover from {fault:?}"),
            observe,
            Result::is_ok,
        )
        .unwrap();
        Incident {
            fault,
            victim: victim.name().into(),
            during,
            recovered: now(),
        }
    }

    fn choose_victim(&mut self, fault: Fault) -> Value {
        // Drawn for every fault, so that a seed gives the same sequence whatever the cluster does.
        let draw = self.random.usize(..12);
        match fault {
            KillLeader | PauseLeader | DeleteLeader | CutLeaderFromApiServer => {
                self.replicas.leader.clone()
            }
            KillRouter | PauseRouter | DeleteRouter | CutRouterFromRouter | CutRouterFromLeader => {
                self.replicas.routers[draw % 2].clone()
            }
            // A Deployment's container comes back only after the kubelet's back-off, which grows to
            // minutes.
            KillFunction => self.busy_pod(WORKLOADS[draw % 2].name),
            PauseFunction | DeleteFunction | CutRoutersFromFunction => {
                self.busy_pod(WORKLOADS[draw % 4].name)
            }
            KillApiServer | PauseApiServer => json!({"metadata": {"name": "kube-apiserver"}}),
            EditCode => {
                let index = draw % 4;
                self.versions[index] += 1;
                WORKLOADS[index].manifest(self.collector, self.versions[index])
            }
            EditEnvironment => {
                self.environment_edits += 1;
                let variables =
                    json!([{"name": "EDIT", "value": self.environment_edits.to_string()}]);
                let runtime = json!({"container": {"name": "python", "env": variables}});
                merged(
                    crate::workload::pool(),
                    json!({"spec": {"runtime": runtime}}),
                )
            }
        }
    }

    /// A pod that serves the function, once no rollout is about to take it away.
    fn busy_pod(&self, function: &str) -> Value {
        self.ns.wait_ready(&format!("function/{function}"));
        let find = || {
            let record = self.ns.get(&format!("fsr/{function}"));
            let serving = record
                .list("/status/endpoints")
                .iter()
                .rfind(|endpoint| endpoint["state"] == "Serving")?;
            let pod = self.ns.get(&format!("pod/{}", serving.text("/pod")));
            (!pod.is_terminating() && !container(&pod).is_empty()).then_some(pod)
        };
        until(&format!("a pod serves {function}"), find, Option::is_some).unwrap()
    }

    fn strike(&self, fault: Fault, victim: &Value) {
        let node = &self.node;
        let ip = |pod: &Value| address(pod, 0).ip();
        let routers = self.replicas.routers.each_ref().map(ip);
        match fault {
            KillLeader | KillRouter | KillFunction => {
                run(&signal_command(victim, "SIGKILL"));
            }
            PauseLeader => hold(DEPOSING_SECONDS, pause(victim)),
            PauseRouter | PauseFunction => hold(BRIEF_SECONDS, pause(victim)),
            DeleteLeader | DeleteRouter | DeleteFunction => {
                kubectl(
                    victim.text("/metadata/namespace"),
                    &["delete", "pod", victim.name(), "--wait=false"],
                );
            }
            KillApiServer => {
                run(&["kill", "-KILL", &node.api_server()]);
            }
            PauseApiServer => {
                let pid = node.api_server();
                hold(
                    BRIEF_SECONDS,
                    Undo::after(&["kill", "-STOP", &pid], &["kill", "-CONT", &pid]),
                );
            }
            CutRouterFromRouter => hold(BRIEF_SECONDS, node.cut(routers[0], routers[1])),
            CutRouterFromLeader => hold(
                BRIEF_SECONDS,
                node.cut(ip(victim), ip(&self.replicas.leader)),
            ),
            CutRoutersFromFunction => hold(
                BRIEF_SECONDS,
                routers.map(|router| node.cut(router, ip(victim))),
            ),
            CutLeaderFromApiServer => hold(BRIEF_SECONDS, node.cut_from_api_server(ip(victim))),
            EditCode | EditEnvironment => self.ns.apply(std::slice::from_ref(victim)),
        }
    }
}

//! Kubernetes' own controllers, the kubelet, and each pod's fetcher. An image or code called `bad` does not work, and
//! the runtime in image `a` takes no variables.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, from_value, json};
use tokio::sync::mpsc;

use super::{
    INFEASIBLE_SIZE, Simulation,
    api_server::{ApiServer, merge_patch, text},
};
use crate::{
    api::common::Problem,
    operator::testing::IP,
    protocol::{
        Uid,
        fetcher::{Abilities, Assignment, Blob, Code, FetcherReport, PodState, ToFetcher},
    },
};

#[derive(Default)]
pub struct Node {
    pub fetchers: BTreeMap<Uid, Fetcher>,
}

#[derive(Default)]
pub struct Fetcher {
    pub pooled: bool,
    pub state: PodState,
    pub code: String,
    /// The variable `V` and the memory limit that the runtime has.
    variable: String,
    memory: String,
    abilities: Abilities,
    /// The replica that it is connected to, its messages, and what it last told it.
    link: Option<(u64, mpsc::Receiver<ToFetcher>, Option<PodState>)>,
}

fn string(blob: &Blob) -> String {
    String::from_utf8(blob.0.to_vec()).unwrap()
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True"
}

impl Node {
    pub fn run(&mut self, api: &mut ApiServer, rng: &mut Rng) {
        let owner = |object: &Value| text(object, "/metadata/ownerReferences/0/uid").to_owned();
        let garbage = api
            .objects
            .values()
            .filter(|it| !owner(it).is_empty() && !api.has_uid(&owner(it)));
        garbage
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .filter(|_| rng.bool())
            .for_each(|object| api.delete(object));
        for set in api
            .list("ReplicaSet")
            .chain(api.list("Deployment"))
            .cloned()
            .collect::<Vec<_>>()
        {
            let pods: Vec<_> = api
                .list("Pod")
                .filter(|pod| set["metadata"]["uid"] == owner(pod))
                .cloned()
                .collect();
            replicate(api, rng, set, pods);
        }
        self.fetchers.retain(|uid, _| api.has_uid(uid));
        for pod in api.list("Pod").cloned().collect::<Vec<_>>() {
            self.start(api, rng, pod);
        }
    }

    fn start(&mut self, api: &mut ApiServer, rng: &mut Rng, mut pod: Value) {
        let (uid, pooled) = (
            Uid::from(text(&pod, "/metadata/uid")),
            pod["metadata"]["labels"]["executorType"] == "poolmgr",
        );
        let fetcher = self.fetchers.entry(uid).or_insert(Fetcher {
            pooled,
            ..Default::default()
        });
        if pod["spec"]["containers"][0]["image"] == "bad" {
            let state = json!({"waiting": {"reason": "ErrImagePull"}});
            pod["status"] = json!({"containerStatuses": [{"name": "env", "image": "bad", "imageID": "", "ready": false, "restartCount": 0, "state": state}]});
            return drop(api.put(pod));
        }
        if pooled && fetcher.state == PodState::Starting {
            fetcher.state = PodState::Generic;
        } else if !pooled && matches!(fetcher.state, PodState::Starting | PodState::Lost(_)) {
            let payload = text(&pod, "/spec/containers/1/args/2")
                .strip_prefix("--specialize=")
                .unwrap();
            let name =
                pod["spec"]["volumes"].as_array().unwrap().last().unwrap()["configMap"]["name"]
                    .as_str()
                    .unwrap();
            if let Some(map) = api.get("ConfigMap", name) {
                fetcher.code = string(&from_value(map["binaryData"]["code"].clone()).unwrap());
                fetcher.state =
                    PodState::Loading(serde_json::from_str::<Assignment>(payload).unwrap().claim);
            }
        }
        let runtime = &pod["spec"]["containers"][0];
        let (asked, able) = (
            text(runtime, "/resources/limits/memory"),
            runtime["image"] != "a",
        );
        // A new limit takes a while, and one of them never fits a pod that already runs.
        if fetcher.memory.is_empty() || (asked != INFEASIBLE_SIZE && rng.u32(..4) == 0) {
            fetcher.memory = asked.into();
        }
        fetcher.abilities = Abilities {
            env: able,
            ..Default::default()
        };
        runtime["env"][0]["value"]
            .as_str()
            .into_iter()
            .for_each(|value| fetcher.variable = value.into());
        let resources = json!({"limits": {"memory": fetcher.memory}});
        let containers = json!([{"name": "env", "image": "", "imageID": "", "ready": true, "restartCount": 0, "resources": resources}]);
        let stuck = if asked == INFEASIBLE_SIZE && fetcher.memory != asked {
            "True"
        } else {
            "False"
        };
        let ready = if pooled || matches!(fetcher.state, PodState::Loaded(_)) {
            "True"
        } else {
            "False"
        };
        pod["status"] = json!({"podIP": IP, "containerStatuses": containers, "conditions": [
            {"type": "Ready", "status": ready}, {"type": "PodResizePending", "status": stuck, "reason": "Infeasible"},
        ]});
        api.put(pod);
    }

    /// Deletes a pod, or ends its runtime.
    pub fn kill_one(&mut self, api: &mut ApiServer, rng: &mut Rng) {
        let Some(pod) = rng.choice(api.list("Pod").cloned().collect::<Vec<_>>()) else {
            return;
        };
        match self.fetchers.get_mut(text(&pod, "/metadata/uid")) {
            Some(Fetcher {
                state: state @ PodState::Loaded(_),
                ..
            }) if rng.bool() => *state = PodState::Lost(state.claim().unwrap().clone()),
            _ => api.delete(&pod),
        }
    }
}

/// One pod at a time, toward the replica count. A Deployment's old pods go only as new ones are Ready.
fn replicate(api: &mut ApiServer, rng: &mut Rng, mut set: Value, pods: Vec<Value>) {
    let (template, wanted) = (
        set["spec"]["template"].clone(),
        set["spec"]["replicas"].as_u64().unwrap() as usize,
    );
    let (new, old): (Vec<_>, Vec<_>) = pods
        .into_iter()
        .partition(|pod| pod["spec"] == template["spec"]);
    if new.len() < wanted {
        let owner = json!({"apiVersion": "apps/v1", "kind": set["kind"], "name": set["metadata"]["name"], "uid": set["metadata"]["uid"]});
        let mut pod = template;
        merge_patch(
            &mut pod,
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("pod-{}", api.version), "ownerReferences": [owner]}}),
        );
        api.put(pod);
    } else if new.len() > wanted {
        api.delete(rng.choice(&new).unwrap());
    } else {
        old.iter()
            .filter(|pod| !is_ready(pod) || new.iter().all(is_ready))
            .for_each(|pod| api.delete(pod));
    }
    set["status"] =
        json!({"replicas": new.len(), "observedGeneration": set["metadata"]["generation"]});
    api.put(set);
}

impl Simulation {
    pub fn run_fetchers(&mut self) {
        for uid in self.node.fetchers.keys().cloned().collect::<Vec<_>>() {
            let cut = self.chance(0.5);
            let fetcher = self.node.fetchers.get_mut(&uid).unwrap();
            let peer = fetcher
                .link
                .as_ref()
                .and_then(|(id, ..)| self.replicas.iter().find(|replica| replica.id == *id));
            let Some(hub) = peer.filter(|_| !cut).map(|replica| &replica.hub) else {
                peer.inspect(|replica| {
                    replica
                        .hub
                        .apply(|ledger, now| ledger.fetcher_left(&uid, now))
                });
                let replica = self.rng.choice(&self.replicas).unwrap();
                fetcher.link = replica.hub.world.ledger.lock().has_pod(&uid).then(|| {
                    let (sender, receiver) = mpsc::channel(2);
                    replica.hub.fetchers.lock().insert(uid.clone(), sender);
                    (replica.id, receiver, None)
                });
                continue;
            };
            let (_, inbox, told) = fetcher.link.as_mut().unwrap();
            match (fetcher.state.clone(), inbox.try_recv()) {
                (PodState::Generic, Ok(ToFetcher::Assign(assignment))) => {
                    let Code::Inline(code) = &assignment.code else {
                        panic!("the code is not inline")
                    };
                    (fetcher.code, fetcher.state) =
                        (string(code), PodState::Loading(assignment.claim.clone()));
                    let given = assignment.env.get("V").filter(|_| fetcher.abilities.env);
                    let has = [
                        given.map_or(fetcher.variable.clone(), string),
                        fetcher.memory.clone(),
                    ];
                    let needs = fetcher.code.split(' ').skip(1);
                    assert!(
                        needs.clone().all(|need| has.contains(&need.into())),
                        "{} loads with {has:?}",
                        fetcher.code
                    );
                }
                (PodState::Loading(claim), _) if fetcher.code == "bad" => {
                    fetcher.state = PodState::Failed(claim, Problem::new("LoadFailed", "bad"))
                }
                (PodState::Loading(claim), _) if self.rng.bool() => {
                    fetcher.state = PodState::Loaded(claim)
                }
                _ => {}
            }
            if told.replace(fetcher.state.clone()).as_ref() != Some(&fetcher.state) {
                let report = FetcherReport {
                    state: fetcher.state.clone(),
                    abilities: fetcher.abilities,
                    ..Default::default()
                };
                hub.apply(|ledger, now| ledger.fetcher_said(&uid, report, IP, now));
            }
        }
    }
}

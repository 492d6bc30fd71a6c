//! One operator: its watches, which lag and break, and its driver, which steps only what has been woken.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use super::{
    FORBIDDEN_SIZE, Simulation, TICK,
    api_server::{ApiServer, merge_patch, text},
};
use crate::{
    operator::{
        action::{Action, Machine, MachineId, Step, Target},
        environment::EnvironmentMachine,
        function::FunctionMachine,
        hub::Hub,
        ledger::Command,
        perform::overlay,
        record::RecordMachine,
        testing::{IP, world},
        wiring,
    },
    support::kubernetes::{Change, Key},
};

const KINDS: [&str; 10] = [
    "Environment",
    "Function",
    "FunctionServiceRecord",
    "ReplicaSet",
    "Deployment",
    "Service",
    "HorizontalPodAutoscaler",
    "ConfigMap",
    "NetworkPolicy",
    "Pod",
];

type Stepper = fn(&Hub, &Key) -> Option<Step>;

fn stepper<M: Machine>() -> (MachineId, &'static str, Stepper) {
    let kind = KINDS
        .into_iter()
        .find(|kind| *kind == <M::Object as kube::Resource>::kind(&()))
        .unwrap();
    (M::ID, kind, |hub, key| {
        Some(M::step(
            &*M::cache(&hub.world).get(key)?,
            &hub.world,
            hub.now(),
        ))
    })
}

pub struct Replica {
    pub id: u64,
    pub hub: Hub,
    /// It crashes right after this many more writes.
    pub writes_left: Option<u32>,
    /// Per kind, how much of the API server's log it has seen.
    cursors: [usize; KINDS.len()],
    machines: Vec<(Stepper, BoxStream<'static, Key>)>,
    /// When each machine is to look at each object again.
    due: BTreeMap<(usize, Key), Timestamp>,
}

impl Replica {
    pub fn start(api: &ApiServer, clock: &Arc<Mutex<Timestamp>>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let clock = clock.clone();
        let hub = Hub::with_clock(world(), move || *clock.lock()).unwrap();
        let (machines, due) = Default::default();
        let mut replica = Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            hub,
            writes_left: None,
            cursors: Default::default(),
            machines,
            due,
        };
        (0..KINDS.len()).for_each(|kind| replica.relist(kind, api));
        replica
            .hub
            .lead_until(tokio::time::Instant::now() + Duration::from_secs(86_400));
        wiring::activate(&replica.hub);
        replica.hub.apply(|ledger, _| {
            ledger.expect_routers(
                vec![("router".into(), (IP, 8888).into())],
                Default::default(),
            )
        });
        for (id, kind, step) in [
            stepper::<EnvironmentMachine>(),
            stepper::<FunctionMachine>(),
            stepper::<RecordMachine>(),
        ] {
            replica.machines.push((step, replica.hub.wakes(id).boxed()));
            api.list(kind).for_each(|object| {
                replica
                    .hub
                    .wake(id, Key::new("ns", text(object, "/metadata/name")))
            });
        }
        replica
    }

    /// All events since the cursor are lost.
    fn relist(&mut self, kind: usize, api: &ApiServer) {
        let objects = || api.list(KINDS[kind]);
        objects().for_each(|object| {
            wiring::feed(&self.hub, KINDS[kind], Change::Applied(object.clone()))
        });
        let present = objects().map(|object| Key::new("ns", text(object, "/metadata/name")));
        wiring::feed(&self.hub, KINDS[kind], Change::Listed(present.collect()));
        self.cursors[kind] = api.log.len();
    }

    fn catch_up(&mut self, kind: usize, api: &ApiServer) {
        for (object, deleted) in api.log[self.cursors[kind]..]
            .iter()
            .filter(|(object, _)| object["kind"] == KINDS[kind])
        {
            let change = if *deleted {
                Change::Deleted(from_value(object["metadata"].clone()).unwrap())
            } else {
                Change::Applied(object.clone())
            };
            wiring::feed(&self.hub, KINDS[kind], change);
        }
        self.cursors[kind] = api.log.len();
    }
}

impl Simulation {
    /// Returns whether it is still alive.
    pub fn run_replica(&mut self, index: usize) -> bool {
        for kind in 0..KINDS.len() {
            if self.chance(0.5) {
                self.replicas[index].relist(kind, &self.api);
            } else if !self.chance(8.0) {
                self.replicas[index].catch_up(kind, &self.api);
            }
        }
        let (now, replica) = (*self.clock.lock(), &mut self.replicas[index]);
        for (machine, (_, wakes)) in replica.machines.iter_mut().enumerate() {
            replica.due.extend(
                std::iter::from_fn(|| wakes.next().now_or_never()?)
                    .map(|key| ((machine, key), now)),
            );
        }
        let mut due: Vec<_> = replica
            .due
            .extract_if(.., |_, at| *at <= now)
            .map(|(turn, _)| turn)
            .collect();
        self.rng.shuffle(&mut due);
        for (machine, key) in due {
            let replica = &self.replicas[index];
            let Some(Step { actions, mut again }) = replica.machines[machine].0(&replica.hub, &key)
            else {
                continue;
            };
            for action in actions {
                let before = self.api.version;
                let written = self.perform(index, action);
                let crash = self.chance(0.2);
                let replica = &mut self.replicas[index];
                if self.api.version != before {
                    replica.writes_left = replica.writes_left.map(|left| left - 1);
                    if crash || replica.writes_left == Some(0) {
                        return false;
                    }
                }
                match written {
                    Ok(Some(object)) => {
                        _ = wiring::absorb(&replica.hub, &from_value(object).unwrap()).unwrap()
                    }
                    Ok(None) => {}
                    Err(Conflict) => again = Some(TICK),
                }
            }
            self.replicas[index]
                .due
                .extend(again.map(|delay| ((machine, key), now + delay)));
        }
        true
    }

    fn perform(&mut self, index: usize, action: Action) -> Result<Option<Value>, Conflict> {
        let obey = |command| {
            self.replicas[index]
                .hub
                .apply(|ledger, now| ledger.obey(command, now));
            Ok(None)
        };
        let action = match action {
            Action::Ledger(command) => return obey(command),
            Action::ReadLog { pod, .. } => {
                return obey(Command::Log(pod.uid.into(), String::new()));
            }
            Action::Optional(write) => *write,
            write => write,
        };
        if self.chance(1.0) {
            return Err(Conflict);
        }
        let live = |it: &Target| {
            self.api
                .get(&it.resource.kind, &it.key.name)
                .filter(|live| live["metadata"]["uid"] == it.uid)
                .ok_or(Conflict)
        };
        let object = match action {
            Action::Ensure {
                resource, manifest, ..
            } => {
                assert!(
                    manifest["metadata"]["ownerReferences"][0]["uid"].is_string(),
                    "it has no owner: {manifest}"
                );
                self.api
                    .get(&resource.kind, text(&manifest, "/metadata/name"))
                    .map_or(manifest.clone(), |live| overlay(live, &manifest))
            }
            Action::Create(pod) if self.api.get("Pod", text(&pod, "/metadata/name")).is_some() => {
                return Err(Conflict);
            }
            Action::Create(pod) => pod,
            Action::Resize(target, patch) => {
                let mut pod = live(&target)?;
                assert_eq!(
                    pod["metadata"]["labels"]["managed"], "false",
                    "a pod is resized while in its pool"
                );
                pod["spec"]["containers"][0]["resources"] =
                    patch["spec"]["containers"][0]["resources"].clone();
                let refused = json!(pod["spec"])
                    .to_string()
                    .contains(FORBIDDEN_SIZE)
                    .then(|| "it is forbidden".into());
                if refused.is_none() {
                    self.api.put(pod);
                }
                self.replicas[index].hub.apply(|ledger, now| {
                    ledger.obey(Command::Resized(target.uid.into(), refused), now)
                });
                return Ok(None);
            }
            Action::Patch(target, patch) => {
                let scales = target.resource.kind == "Deployment"
                    && patch["spec"]["replicas"].as_u64() > Some(0);
                let running = scales && live(&target)?["spec"]["replicas"] != 0;
                let rival = self
                    .api
                    .get("HorizontalPodAutoscaler", &target.key.name)
                    .is_some();
                assert!(
                    !(running && rival) || self.faults > 0.0,
                    "the operator scales beside an HPA"
                );
                assert!(
                    target.resource.group != "fission.io",
                    "a user's object is patched"
                );
                let mut object = live(&target)?;
                merge_patch(&mut object, &patch);
                object
            }
            Action::Status {
                target,
                version,
                status,
                ..
            } => {
                let mut object = Some(live(&target)?)
                    .filter(|live| live["metadata"]["resourceVersion"] == json!(version))
                    .ok_or(Conflict)?;
                object["status"] = status;
                object
            }
            Action::Delete(target) | Action::Kill(target) => {
                let object = live(&target)?;
                let function = self
                    .node
                    .fetchers
                    .get(&*target.uid)
                    .and_then(|fetcher| fetcher.state.claim());
                let wanted = function.is_some_and(|claim| self.api.has_uid(&claim.function));
                assert!(
                    !(wanted && self.router.has_call_on(&target.uid)),
                    "pod {} is deleted with a call in flight",
                    target.key
                );
                self.api.delete(&object);
                return Ok(None);
            }
            other => panic!("{other:?} is not modelled"),
        };
        Ok(Some(self.api.put(object)))
    }
}

struct Conflict;

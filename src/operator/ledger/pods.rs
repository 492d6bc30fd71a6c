//! Each pod's stage, from what Kubernetes and its fetcher say of it.
//!
//! `Unclaimed -> Loading -> Serving -> Draining`, where any stage can go straight to `Draining`, and a pool pod never
//! comes back.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Awaits, Effect, FunctionEntry, Ledger};
use crate::{
    api::{
        FunctionServiceRecord,
        common::Problem,
        function::Executor,
        record::{EndpointState, Failure},
    },
    operator::{
        action::{MachineId, age},
        conditions::stamp,
        pod::facts::{Origin, PodFacts},
    },
    protocol::{
        Uid,
        fetcher::{Abilities, FetcherReport, PodState, RUNTIME_EXITED},
        router::{Stages, ToRouter, function_id},
    },
};

pub(super) const UNRESPONSIVE: &str = "Unresponsive";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Unclaimed,
    Loading,
    Serving,
    Draining,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub facts: Arc<PodFacts>,
    pub stage: Stage,
    /// When it entered this stage.
    pub since: Timestamp,
    pub last_used: Timestamp,
    /// Empty while it is unclaimed.
    pub function: Uid,
    pub revision: String,
    /// Why it is draining, if because of a fault.
    pub problem: Option<Problem>,
    /// The end of its log, once that has been read.
    pub log_tail: Option<String>,
    /// Whether routers may have been given its address.
    pub published: bool,
    /// In a view: no router has a call on it, or will.
    pub drained: bool,
    pub awaits: Awaits,
    /// A generic pod whose time to become claimable is being measured.
    pub(super) timed: bool,
    pub(super) drained_by: HashSet<Uid>,
    /// The fetcher's last word, while it is connected.
    pub(super) report: Option<FetcherReport>,
    pub(super) proven_ip: Option<IpAddr>,
}

impl Member {
    pub fn uid(&self) -> Uid {
        self.facts.uid.clone()
    }

    pub fn address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(
            self.facts.ip.or(self.proven_ip)?,
            self.facts.port,
        ))
    }

    /// Its function, as routers know it.
    pub(super) fn function_id(&self) -> Uid {
        function_id(&self.facts.key.namespace, &self.function)
    }

    pub fn is_pooled(&self) -> bool {
        self.facts.executor == Executor::Poolmgr
    }

    /// Whether its fetcher is at work on the code.
    pub fn is_fetching(&self) -> bool {
        matches!(self.state(), Some(PodState::Loading(_)))
    }

    pub fn is_linked(&self) -> bool {
        self.report.is_some()
    }

    pub fn is_leaving(&self) -> bool {
        self.facts.terminating || self.report.as_ref().is_some_and(|report| report.leaving)
    }

    pub(super) fn state(&self) -> Option<&PodState> {
        self.report.as_ref().map(|report| &report.state)
    }

    pub(super) fn abilities(&self) -> Abilities {
        self.report
            .as_ref()
            .map(|report| report.abilities)
            .unwrap_or_default()
    }

    /// Whether a pool plan can count on it. A Deployment's pod may never start.
    pub(super) fn is_here_or_coming(&self) -> bool {
        self.stage == Stage::Serving || (self.stage == Stage::Loading && self.is_pooled())
    }

    /// Whether a call could be sent to it once it held code.
    pub(super) fn is_reachable(&self) -> bool {
        !self.is_leaving()
            && !self.facts.finished
            && self.address().is_some()
            && (self.facts.ready || !self.facts.probed)
    }

    pub fn is_claimable(&self) -> bool {
        self.stage == Stage::Unclaimed
            && self.state() == Some(&PodState::Generic)
            && self.is_reachable()
    }

    /// Whether it holds a place under `concurrency`: it does until nothing can run on it.
    pub(super) fn occupies(&self, drained: bool) -> bool {
        !(self.stage == Stage::Draining
            && ((self.facts.terminating && drained) || self.has_exited()))
    }

    pub fn has_exited(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.reason == RUNTIME_EXITED)
    }

    /// Whether a handler on it has run past its deadline.
    pub fn is_unresponsive(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.reason == UNRESPONSIVE)
    }

    pub(super) fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since) = (stage, now);
    }
}

/// What the newest news of a claimed pod calls for.
enum Turn {
    Stay,
    Serve,
    Retire(Option<Problem>),
}

fn turn(pod: &Member) -> Turn {
    let exited = || Turn::Retire(Some(Problem::new(RUNTIME_EXITED, "the runtime exited")));
    match pod.state() {
        _ if pod.is_leaving() => Turn::Retire(None),
        _ if pod.facts.finished => exited(),
        Some(PodState::Failed(_, problem)) => {
            Turn::Retire(Some(Problem::new(&problem.reason, &problem.message)))
        }
        Some(PodState::Lost(_)) => exited(),
        Some(PodState::Loaded(_)) if pod.stage == Stage::Loading && pod.is_reachable() => {
            Turn::Serve
        }
        _ => Turn::Stay,
    }
}

impl Ledger {
    pub fn has_pod(&self, uid: &Uid) -> bool {
        self.pods.contains_key(uid)
    }

    /// Labels and fetchers are in a tenant's hands, so a pod belongs only to a function of its own namespace.
    pub(super) fn function_of(&self, pod: &Member) -> Option<&FunctionEntry> {
        self.functions
            .get(&pod.function)
            .filter(|function| function.key.namespace == pod.facts.key.namespace)
    }

    pub fn pod_seen(&mut self, facts: PodFacts, now: Timestamp) {
        let (uid, facts) = (facts.uid.clone(), Arc::new(facts));
        if self.pods.get(&uid).is_some_and(|pod| pod.facts == facts) {
            return;
        }
        self.note_cut(&facts, now);
        self.leave_pool(
            &uid,
            matches!(facts.origin, Origin::Claimed { .. }).then_some(now),
        );
        let timed = self.active_since != Some(now);
        let pod = self.pods.entry(uid.clone()).or_insert_with(|| {
            let (function, revision, problem, published, drained, drained_by, report, proven_ip) =
                Default::default();
            let (facts, stage, since, last_used) = (facts.clone(), Stage::Unclaimed, now, now);
            Member {
                facts,
                stage,
                since,
                last_used,
                function,
                revision,
                problem,
                log_tail: None,
                published,
                drained,
                awaits: Awaits::Nothing,
                timed,
                drained_by,
                report,
                proven_ip,
            }
        });
        pod.facts = facts.clone();
        match &facts.origin {
            Origin::Pool { .. } => {
                let own = self
                    .environments
                    .get_mut(&facts.environment)
                    .filter(|it| it.key.namespace == facts.key.namespace);
                own.map(|environment| environment.pods.insert(uid.clone()));
            }
            Origin::Claimed { function, revision } if pod.stage == Stage::Unclaimed => {
                self.inherit(&uid, function, revision, now);
                let tailored = self.pods.get_mut(&uid).filter(|_| facts.tailored);
                tailored
                    .into_iter()
                    .for_each(|pod| pod.awaits = Awaits::Readiness);
            }
            Origin::Claimed { .. } => {}
        }
        self.settle(&uid, now);
    }

    /// Counts a pod whose runtime has just said, by its exit code, that it cut work short.
    fn note_cut(&mut self, facts: &PodFacts, now: Timestamp) {
        let Some(pod) = self
            .pods
            .get(&facts.uid)
            .filter(|pod| pod.facts.cut_work().is_none())
        else {
            return;
        };
        let (Some(exit), Some(function)) =
            (facts.cut_work(), self.functions.get_mut(&pod.function))
        else {
            return;
        };
        if !function.members.contains(&facts.uid) {
            return;
        }
        function.cut = Some(Failure {
            time: Some(stamp(now)),
            pod: facts.key.name.clone(),
            revision: pod.revision.clone(),
            reason: "BackgroundWorkCut".into(),
            message:
                "work that a call left running did not end in time; raise terminationGracePeriod"
                    .into(),
            exit_code: exit.code,
            log_tail: exit.log_tail.clone(),
        });
        self.effects
            .push(Effect::BackgroundWorkCut(function.key.clone()));
    }

    pub fn pod_gone(&mut self, uid: &Uid, now: Timestamp) {
        self.retire(uid, None, now);
        self.leave_pool(uid, None);
        let Some(pod) = self.pods.remove(uid) else {
            return;
        };
        if let Some(function) = self.functions.get_mut(&pod.function) {
            function.members.remove(uid);
            self.effects
                .push(Effect::Wake(MachineId::Record, function.key.clone()));
            let made_for_it = !pod.is_pooled() || pod.facts.tailored;
            self.effects.extend(
                made_for_it.then(|| Effect::Wake(MachineId::Function, function.key.clone())),
            );
            self.supply(&pod.function, now);
        }
    }

    fn leave_pool(&mut self, uid: &Uid, relabelled: Option<Timestamp>) {
        let environment = self
            .pods
            .get(uid)
            .and_then(|pod| self.environments.get_mut(&pod.facts.environment));
        if let Some(environment) = environment
            && environment.pods.remove(uid)
        {
            environment.last_left = relabelled.or(environment.last_left);
            self.effects.push(Effect::Wake(
                MachineId::Environment,
                environment.key.clone(),
            ));
        }
    }

    /// Takes on a pod that this operator did not assign. Another may have given routers its address, so it must drain.
    fn inherit(&mut self, uid: &Uid, function: &Uid, revision: &str, now: Timestamp) {
        self.bind(uid, function, revision, now);
        let own = self
            .functions
            .get(function)
            .is_some_and(|entry| entry.members.contains(uid));
        self.pods
            .get_mut(uid)
            .into_iter()
            .for_each(|pod| pod.published |= own && pod.is_pooled());
    }

    pub(super) fn bind(&mut self, uid: &Uid, function: &Uid, revision: &str, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let before = std::mem::replace(&mut pod.function, function.clone());
        (pod.revision, pod.awaits) = (revision.to_owned(), Awaits::Nothing);
        pod.enter(Stage::Loading, now);
        self.functions
            .get_mut(&before)
            .map(|entry| entry.members.remove(uid));
        let own = self
            .functions
            .get_mut(function)
            .filter(|entry| entry.key.namespace == pod.facts.key.namespace);
        own.map(|entry| entry.members.insert(uid.clone()));
    }

    pub fn fetcher_said(&mut self, uid: &Uid, report: FetcherReport, peer: IpAddr, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let (first, claim) = (pod.report.is_none(), report.state.claim().cloned());
        // The pod's status gives its address up to a second later than this.
        pod.proven_ip = pod.proven_ip.or(report.ip.filter(|ip| *ip == peer));
        pod.report = Some(report);
        let (stage, expected) = (pod.stage, pod.function.clone());
        match claim {
            // The fetcher is the arbiter: an operator before this one got to it first.
            Some(claim) if (&claim.function, &claim.revision) != (&pod.function, &pod.revision) => {
                if matches!(pod.facts.origin, Origin::Pool { .. })
                    && matches!(stage, Stage::Unclaimed | Stage::Loading)
                {
                    self.inherit(uid, &claim.function, &claim.revision, now);
                    self.supply(&expected, now);
                } else {
                    self.retire(uid, None, now);
                }
            }
            // The assignment was lost with the last connection.
            None if first
                && stage != Stage::Unclaimed
                && pod.is_pooled()
                && pod.awaits == Awaits::Nothing =>
            {
                self.retire(uid, None, now)
            }
            None => {}
            Some(_) => pod.awaits = Awaits::Nothing,
        }
        self.note_runtime(uid);
        self.settle(uid, now);
    }

    pub fn fetcher_left(&mut self, uid: &Uid, now: Timestamp) {
        if self
            .pods
            .get_mut(uid)
            .is_some_and(|pod| pod.report.take().is_some())
        {
            self.settle(uid, now);
        }
    }

    /// Takes the last leader's word for its pods until their fetchers reconnect, so that a handover unpublishes none.
    pub fn adopt(&mut self, record: &FunctionServiceRecord, now: Timestamp) {
        let (function, Some(status)) =
            (Uid::from(record.spec.function_uid.as_str()), &record.status)
        else {
            return;
        };
        for endpoint in &status.endpoints {
            let uid = Uid::from(endpoint.uid.as_str());
            let own = |pod: &&mut Member| {
                Some(&pod.facts.key.namespace) == record.metadata.namespace.as_ref()
            };
            let Some(pod) = self.pods.get_mut(&uid).filter(own) else {
                continue;
            };
            pod.published = true;
            if pod.stage == Stage::Unclaimed {
                self.bind(&uid, &function, &endpoint.revision, now);
            }
            match (endpoint.state, self.pods.get_mut(&uid)) {
                (EndpointState::Serving, Some(pod))
                    if pod.stage == Stage::Loading && pod.is_pooled() =>
                {
                    pod.enter(Stage::Serving, now)
                }
                (EndpointState::Serving, _) => {}
                (EndpointState::Draining, _) => self.retire(&uid, None, now),
            }
        }
        if let Some(problem) = status
            .load_failure
            .clone()
            .filter(|_| Some(status.observed_generation) == record.metadata.generation)
        {
            self.set_back(&function, &record.spec.revision, problem, now);
        }
    }

    /// Whether it is still loading a revision that has since been replaced, and so must never serve.
    fn loads_the_past(&self, pod: &Member) -> bool {
        pod.stage == Stage::Loading
            && self
                .function_of(pod)
                .is_some_and(|it| !it.may_run(&pod.revision))
    }

    /// Moves the pod on if its news calls for it, and wakes whoever cares.
    pub(super) fn settle(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let (facts, function) = (
            pod.facts.clone(),
            self.function_of(pod).map(|function| function.key.clone()),
        );
        let environment = self
            .environments
            .get(&facts.environment)
            .map(|environment| environment.key.clone());
        if pod.stage == Stage::Unclaimed {
            self.time_replacement(uid, now);
            self.dispatch(&facts.environment, now);
        } else if function.is_some() && !pod.is_pooled() {
            self.settle_deployed(uid, now);
            self.effects.extend(
                function
                    .clone()
                    .map(|key| Effect::WakeSoon(MachineId::Function, key)),
            );
        } else if function.is_none() || self.loads_the_past(pod) {
            self.retire(uid, None, now);
        } else {
            match turn(pod) {
                Turn::Stay => self.prepare(uid, now),
                Turn::Serve => self.serve(uid, now),
                Turn::Retire(problem) => self.retire(uid, problem, now),
            }
        }
        self.effects
            .extend(function.map(|key| Effect::WakeSoon(MachineId::Record, key)));
        if matches!(facts.origin, Origin::Pool { .. }) {
            self.effects
                .extend(environment.map(|key| Effect::WakeSoon(MachineId::Environment, key)));
        }
    }

    fn time_replacement(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.timed && pod.is_claimable())
        else {
            return;
        };
        pod.timed = false;
        let environment = self
            .environments
            .get_mut(&pod.facts.environment)
            .filter(|it| it.pods.contains(uid));
        environment
            .into_iter()
            .for_each(|it| it.forecast.replaced(age(pod.since, now).as_secs_f64()));
    }

    pub(super) fn serve(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let first = self
            .function_of(pod)
            .is_some_and(|it| self.members(it).all(|other| other.stage != Stage::Serving));
        // A pod that a new leader finds running has had no cold start.
        let (direct, found) = (
            !self.routes_via_service(pod),
            self.active_since == Some(now),
        );
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let (Some(address), Some(function)) =
            (pod.address(), self.functions.get_mut(&pod.function))
        else {
            return;
        };
        let (id, (fetch, load)) = (
            pod.function.clone(),
            pod.report
                .as_ref()
                .map(|report| report.took)
                .unwrap_or_default(),
        );
        // The fetcher's figures are a tenant's word, so they only divide up the time that was seen here.
        let began = if function.demand.is_empty() {
            pod.since
        } else {
            function.waiting_since.min(pod.since)
        };
        let (load, rest) = (
            load.min(age(began, now)),
            age(began, now).saturating_sub(load),
        );
        let stages = Stages {
            pod: rest.saturating_sub(fetch),
            fetch: fetch.min(rest),
            load,
        };
        function.waiting_since = now;
        pod.enter(Stage::Serving, now);
        (pod.last_used, pod.published, pod.problem) = (now, true, None);
        if first {
            function.last_active = now;
        }
        if function.proven != pod.revision {
            function.proven.clone_from(&pod.revision);
            function.answers = None;
            self.effects
                .push(Effect::WakeSoon(MachineId::Function, function.key.clone()));
        }
        function.setbacks.remove(&pod.revision);
        let grant = ToRouter::Grant {
            function: pod.function_id(),
            pod: uid.clone(),
            address,
            executor: pod.facts.executor,
            stages,
        };
        self.effects
            .extend(direct.then_some(Effect::Tell(None, grant)));
        self.effects.extend((!found).then(|| Effect::Loaded {
            function: function.key.clone(),
            stages: Some(stages),
        }));
        self.supply(&id, now);
    }

    /// Unpublishes a claimed pod. Its record's step deletes it once it has drained.
    pub(super) fn retire(&mut self, uid: &Uid, problem: Option<Problem>, now: Timestamp) {
        let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.stage != Stage::Unclaimed)
        else {
            return;
        };
        let (was, id, revision) = (pod.stage, pod.function.clone(), pod.revision.clone());
        let (lived, deployed) = (age(pod.since, now), !pod.is_pooled());
        // A router can notice a dead runtime before its fetcher does, and then the exit is the better explanation. A
        // pod that drains can still overrun a deadline.
        let explains_more =
            |problem: &Problem| [RUNTIME_EXITED, UNRESPONSIVE].contains(&&*problem.reason);
        if was != Stage::Draining
            || (problem.as_ref().is_some_and(explains_more) && !pod.has_exited())
        {
            pod.problem.clone_from(&problem);
        }
        if was != Stage::Draining {
            pod.enter(Stage::Draining, now);
            if pod.published {
                self.effects.push(Effect::Tell(
                    None,
                    ToRouter::Retire {
                        function: pod.function_id(),
                        pod: uid.clone(),
                    },
                ));
            }
        }
        let Some(key) = self
            .functions
            .get(&id)
            .filter(|it| it.members.contains(uid))
            .map(|it| it.key.clone())
        else {
            return;
        };
        if was == Stage::Serving
            && problem
                .as_ref()
                .is_some_and(|problem| problem.reason == RUNTIME_EXITED)
        {
            self.crashed(&id, lived, now);
        }
        if let (Stage::Loading, Some(problem)) = (was, problem) {
            self.effects.push(Effect::Loaded {
                function: key.clone(),
                stages: None,
            });
            self.set_back(&id, &revision, problem, now);
        }
        if was != Stage::Draining {
            self.effects
                .extend(deployed.then(|| Effect::Wake(MachineId::Function, key.clone())));
            self.effects.push(Effect::Wake(MachineId::Record, key));
        }
        self.supply(&id, now);
    }
}

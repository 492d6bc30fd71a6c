//! What Kubernetes, fetchers and records say of pods, turned into the events of a pod's life.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;

use super::{
    effect::{Effect, Topic},
    facts::{Origin, PodFacts},
    ledger::Ledger,
    life::{Event, Stage},
    member::{Awaits, Member},
};
use crate::{
    api::{
        FunctionServiceRecord,
        common::Problem,
        reason::Reason,
        record::{EndpointState, Failure},
    },
    protocol::{
        Uid,
        fetcher::{FetcherReport, PodState},
        layers::{Primed, Progress},
    },
    support::{
        clock::{age, stamp},
        count,
    },
};

/// What the newest news of a claimed pool pod amounts to.
fn pooled_event(pod: &Member) -> Option<Event> {
    let exited = || {
        Event::Retired(Some(Problem::new(
            Reason::RuntimeExited,
            "the runtime exited",
        )))
    };
    if pod.is_leaving() {
        return Some(Event::Retired(None));
    }
    if pod.facts.finished {
        return Some(exited());
    }
    match pod.state()? {
        PodState::Failed(_, problem) => {
            let problem = Problem::new(problem.reason.clone(), &problem.message);
            Some(Event::Retired(Some(problem)))
        }
        // Only a primed pod may decline, and that has been dealt with.
        PodState::Declined(_, why) if pod.stage == Stage::Loading => {
            Some(Event::Retired(Some(Problem::new(Reason::LoadFailed, why))))
        }
        PodState::Lost(_) => Some(exited()),
        PodState::Loaded(_) if pod.stage == Stage::Loading && pod.is_reachable() => {
            Some(Event::Loaded)
        }
        _ => None,
    }
}

impl Ledger {
    pub fn pod_seen(&mut self, facts: PodFacts, now: Timestamp) {
        let uid = facts.uid.clone();
        let facts = Arc::new(facts);
        if self.pods.get(&uid).is_some_and(|pod| pod.facts == facts) {
            return;
        }
        self.note_cut(&facts, now);
        let relabelled = matches!(facts.origin, Origin::Claimed { .. }).then_some(now);
        self.leave_pool(&uid, relabelled);
        // A new leader cannot tell how long the pods that it finds have taken to start.
        let timed = self.active_since != Some(now);
        let pod = self
            .pods
            .entry(uid.clone())
            .or_insert_with(|| Member::unclaimed(facts.clone(), timed, now));
        pod.facts = facts.clone();
        match &facts.origin {
            Origin::Pool { .. } => {
                if let Some(environment) = self.environments.get_mut(&facts.environment)
                    && environment.key.namespace == facts.key.namespace
                {
                    environment.pods.insert(uid.clone());
                    environment.idle = None;
                }
            }
            Origin::Claimed { function, revision } if pod.stage == Stage::Unclaimed => {
                self.inherit(&uid, function, revision, now);
                if facts.tailored
                    && let Some(pod) = self.pods.get_mut(&uid)
                {
                    pod.awaits = Awaits::Readiness;
                }
            }
            Origin::Claimed { .. } => {}
        }
        self.settle(&uid, now);
    }

    /// Counts a pod whose runtime has just said, by its exit code, that it cut work short.
    fn note_cut(&mut self, facts: &PodFacts, now: Timestamp) {
        let Some(exit) = facts.cut_work() else {
            return;
        };
        let Some((pod, function)) = self.membership(&facts.uid) else {
            return;
        };
        if pod.facts.cut_work().is_some() {
            return;
        }
        let message = "work that a call left running did not end in time; \
                       raise terminationGracePeriod";
        function.cut = Some(Box::new(Failure {
            time: Some(stamp(now)),
            pod: facts.key.name.clone(),
            revision: pod.revision.clone(),
            reason: Reason::BackgroundWorkCut,
            message: message.into(),
            exit_code: exit.code,
            log_tail: exit.log_tail.clone(),
        }));
        let key = function.key.clone();
        self.effects.push(Effect::BackgroundWorkCut(key));
    }

    pub fn pod_gone(&mut self, uid: &Uid, now: Timestamp) {
        self.retire(uid, None, now);
        self.leave_pool(uid, None);
        let Some(pod) = self.pods.remove(uid) else {
            return;
        };
        let Some(function) = self.functions.get_mut(&pod.function) else {
            return;
        };
        function.members.remove(uid);
        self.effects
            .push(Effect::Wake(Topic::Record, function.key.clone()));
        let was_made_for_it = !pod.is_pooled() || pod.facts.tailored;
        if was_made_for_it {
            self.effects
                .push(Effect::Wake(Topic::Function, function.key.clone()));
        }
        self.supply(&pod.function, now);
    }

    fn leave_pool(&mut self, uid: &Uid, relabelled: Option<Timestamp>) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let Some(environment) = self.environments.get_mut(&pod.facts.environment) else {
            return;
        };
        if environment.pods.remove(uid) {
            environment.last_left = relabelled.or(environment.last_left);
            environment.idle = None;
            self.effects
                .push(Effect::Wake(Topic::Environment, environment.key.clone()));
        }
    }

    /// Takes on a pod that this operator did not assign. Another may have given routers its
    /// address, so it must drain.
    fn inherit(&mut self, uid: &Uid, function: &Uid, revision: &str, now: Timestamp) {
        self.give(uid, function, revision, now);
        if let Some((pod, _)) = self.membership(uid)
            && pod.is_pooled()
        {
            pod.published = true;
        }
    }

    pub fn fetcher_said(&mut self, uid: &Uid, report: FetcherReport, peer: IpAddr, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let has_just_connected = pod.report.is_none();
        let claim = report.state.claim().cloned();
        // The pod's status gives its address up to a second later than this.
        pod.proven_ip = pod.proven_ip.or(report.ip.filter(|ip| *ip == peer));
        let is_confirmed = |primed: &Primed| {
            pod.ordered
                .as_ref()
                .is_some_and(|it| it.imports == primed.imports)
                || matches!(primed.progress, Progress::Spoiled { .. })
        };
        // An order may have been lost with the last connection.
        if has_just_connected || report.primed.as_ref().is_some_and(is_confirmed) {
            pod.ordered = None;
        }
        pod.report = Some(report);
        match claim {
            Some(claim) if claim.function == pod.function && claim.revision == pod.revision => {
                pod.awaits = Awaits::Nothing;
            }
            // The fetcher is the arbiter: an operator before this one got to it first.
            Some(claim) => {
                let can_change_hands = matches!(pod.facts.origin, Origin::Pool { .. })
                    && matches!(pod.stage, Stage::Unclaimed | Stage::Loading);
                if can_change_hands {
                    let expected = pod.function.clone();
                    self.inherit(uid, &claim.function, &claim.revision, now);
                    self.supply(&expected, now);
                } else {
                    self.retire(uid, None, now);
                }
            }
            None => {
                let was_assigned = pod.stage != Stage::Unclaimed
                    && pod.is_pooled()
                    && pod.awaits == Awaits::Nothing;
                // The assignment was lost with the last connection.
                if has_just_connected && was_assigned {
                    self.retire(uid, None, now);
                }
            }
        }
        self.note_runtime(uid);
        self.learn_from(uid, now);
        self.settle(uid, now);
    }

    pub fn fetcher_left(&mut self, uid: &Uid, now: Timestamp) {
        if let Some(pod) = self.pods.get_mut(uid)
            && pod.is_linked()
        {
            pod.report = None;
            // It may go on to another leader, which would give routers its address.
            pod.published |= pod.stage == Stage::Loading && pod.is_pooled();
            self.settle(uid, now);
        }
    }

    /// Its connection was not closed, but went silent, so its node may be gone. A call that waits
    /// for it to load needs another pod.
    pub fn fetcher_vanished(&mut self, uid: &Uid, now: Timestamp) {
        let is_awaited = |pod: &Member| pod.is_pooled() && pod.stage == Stage::Loading;
        if self.pods.get(uid).is_some_and(is_awaited) {
            self.retire(uid, None, now);
        }
    }

    /// Takes the last leader's word for its pods until their fetchers reconnect, so that a handover
    /// unpublishes none.
    pub fn adopt(&mut self, record: &FunctionServiceRecord, now: Timestamp) {
        let Some(status) = &record.status else {
            return;
        };
        let function = Uid::from(record.spec.function_uid.as_str());
        for endpoint in &status.endpoints {
            let uid = Uid::from(endpoint.uid.as_str());
            let Some(pod) = self.pods.get_mut(&uid) else {
                continue;
            };
            if record.metadata.namespace.as_ref() != Some(&pod.facts.key.namespace) {
                continue;
            }
            pod.published = true;
            let is_pooled = pod.is_pooled();
            if pod.stage == Stage::Unclaimed {
                self.give(&uid, &function, &endpoint.revision, now);
            }
            match endpoint.state {
                EndpointState::Serving if is_pooled => self.advance(&uid, Event::Adopted, now),
                // A Deployment's pod shows by its own status whether it serves.
                EndpointState::Serving => {}
                EndpointState::Draining => self.retire(&uid, None, now),
            }
        }
        if let Some(problem) = &status.load_failure
            && record.metadata.generation == Some(status.observed_generation)
        {
            self.set_back(&function, &record.spec.revision, problem.clone(), now);
        }
    }

    /// Whether it is still loading a revision that has been replaced, and so must never serve.
    fn loads_replaced_revision(&self, pod: &Member) -> bool {
        pod.stage == Stage::Loading
            && self
                .function_of(pod)
                .is_some_and(|function| !function.may_run(&pod.revision))
    }

    /// Moves the pod on if its news calls for it, and wakes whoever cares.
    pub(super) fn settle(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get(uid) else {
            return;
        };
        let facts = pod.facts.clone();
        let function = self.function_of(pod).map(|function| function.key.clone());
        if pod.stage == Stage::Unclaimed {
            self.time_replacement(uid, now);
            self.dispatch(&facts.environment, now);
        } else if let Some(function) = &function
            && !pod.is_pooled()
        {
            self.settle_deployed(uid, now);
            self.effects
                .push(Effect::WakeSoon(Topic::Function, function.clone()));
        } else if function.is_none() || self.loads_replaced_revision(pod) || self.note_decline(uid)
        {
            self.retire(uid, None, now);
        } else if let Some(event) = self.pods.get(uid).and_then(pooled_event) {
            self.advance(uid, event, now);
        } else {
            self.prepare(uid, now);
        }
        if let Some(function) = function {
            self.effects.push(Effect::WakeSoon(Topic::Record, function));
        }
        if matches!(facts.origin, Origin::Pool { .. })
            && let Some(environment) = self.environments.get(&facts.environment)
        {
            self.effects.push(Effect::WakeSoon(
                Topic::Environment,
                environment.key.clone(),
            ));
        }
    }

    /// Notes how long a new generic pod has taken to become claimable.
    fn time_replacement(&mut self, uid: &Uid, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        if pod.claimable_at.is_some() || !pod.is_claimable() {
            return;
        }
        pod.claimable_at = Some(now);
        let took = age(pod.since, now);
        let is_timed = pod.timed;
        let facts = pod.facts.clone();
        let Some(environment) = self.environments.get_mut(&facts.environment) else {
            return;
        };
        if !is_timed || !environment.pods.contains(uid) {
            return;
        }
        let others = environment.pods.iter().filter_map(|pod| self.pods.get(pod));
        let starting =
            others.filter(|pod| pod.claimable_at.is_none() && pod.facts.node == facts.node);
        environment.pace.started(took, count(starting.count()) + 1);
        environment.forecast.replaced(took.as_secs_f64());
    }
}

//! Each fetcher's turn. Code called `bad` does not load.

use fastrand::Rng;
use tokio::sync::mpsc;

use super::{
    cluster::Cluster,
    node::{Fetcher, FetcherLink, string},
};
use crate::{
    api::{common::Problem, reason::Reason},
    operator::control::{FetcherPeer, Peer},
    protocol::{
        Uid,
        fetcher::{Assignment, Code, FetcherReport, PodState, ToFetcher},
    },
    scheduler::testing::IP,
};

const PEER: FetcherPeer = FetcherPeer { address: IP };

impl Cluster {
    pub fn run_fetchers(&mut self) {
        let pods: Vec<_> = self.node.fetchers.keys().cloned().collect();
        for pod in pods {
            let is_cut = self.chance(0.5);
            let link = self.node.fetchers[&pod].link.as_ref();
            let Some(index) = link.and_then(|link| self.replica_index(link.replica)) else {
                self.connect_fetcher(&pod);
                continue;
            };
            let scheduler = &self.replicas[index].operator.shared.scheduler;
            if is_cut {
                scheduler.apply(|ledger, now| PEER.left(ledger, &pod, now));
                self.connect_fetcher(&pod);
                continue;
            }
            let fetcher = self.node.fetchers.get_mut(&pod).unwrap();
            fetcher.work(&mut self.rng);
            if let Some(report) = fetcher.news() {
                scheduler.apply(|ledger, now| PEER.said(ledger, &pod, report, now));
            }
        }
    }

    fn connect_fetcher(&mut self, pod: &Uid) {
        let replica = self.rng.choice(&self.replicas).unwrap();
        let scheduler = &replica.operator.shared.scheduler;
        let fetcher = self.node.fetchers.get_mut(pod).unwrap();
        fetcher.link = None;
        if !scheduler.read().has_pod(pod) {
            return;
        }
        let (sender, inbox) = mpsc::channel(FetcherPeer::QUEUE);
        scheduler.fetchers().insert(pod.clone(), sender);
        scheduler.apply(|ledger, now| PEER.joined(ledger, pod, now));
        fetcher.link = Some(FetcherLink {
            replica: replica.id,
            inbox,
            reported: None,
        });
    }
}

impl Fetcher {
    fn work(&mut self, rng: &mut Rng) {
        let message = self.link.as_mut().unwrap().inbox.try_recv();
        match (self.state.clone(), message) {
            (PodState::Generic, Ok(ToFetcher::Assign(assignment))) => self.accept(&assignment),
            (PodState::Loading(claim), _) if self.code == "bad" => {
                self.state = PodState::Failed(claim, Problem::new(Reason::LoadFailed, "bad"));
            }
            (PodState::Loading(claim), _) if rng.bool() => self.state = PodState::Loaded(claim),
            _ => {}
        }
    }

    fn accept(&mut self, assignment: &Assignment) {
        let Code::Inline(code) = &assignment.code else {
            panic!("the code is not inline")
        };
        self.code = string(code);
        self.state = PodState::Loading(assignment.claim.clone());
        let variable = match assignment.env.get("V") {
            Some(given) if self.abilities.env => string(given),
            _ => self.variable.clone(),
        };
        let has = [variable.as_str(), &self.memory];
        for need in self.code.split(' ').skip(1) {
            assert!(has.contains(&need), "{} loads with {has:?}", self.code);
        }
    }

    fn news(&mut self) -> Option<FetcherReport> {
        let link = self.link.as_mut().unwrap();
        if link.reported.as_ref() == Some(&self.state) {
            return None;
        }
        link.reported = Some(self.state.clone());
        Some(FetcherReport {
            state: self.state.clone(),
            abilities: self.abilities,
            ..Default::default()
        })
    }
}

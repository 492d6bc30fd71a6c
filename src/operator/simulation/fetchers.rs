//! Each fetcher's turn. Code called `bad` does not load. With layers, code imports a module of its
//! own name; `one` cannot be imported ahead, and code called `two` declines a pod with imports.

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
        layers::{Primed, Priming, Progress, Usage, stack_id},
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
            (PodState::Generic, Ok(ToFetcher::Prime(priming))) => self.prime(&priming),
            (PodState::Generic, _) if rng.bool() => self.finish_priming(),
            (PodState::Loading(claim), _) if self.code == "bad" => {
                self.state = PodState::Failed(claim, Problem::new(Reason::LoadFailed, "bad"));
            }
            (PodState::Loading(claim), _) if rng.bool() => self.state = PodState::Loaded(claim),
            _ => {}
        }
    }

    fn prime(&mut self, priming: &Priming) {
        assert!(self.abilities.prime);
        let stack = stack_id(&priming.layers);
        let is_usable = |it: &Primed| it.stack == stack && !is_spoiled(it);
        if self.primed.as_ref().is_none_or(is_usable) {
            self.primed = Some(Primed {
                stack,
                imports: priming.imports.clone(),
                progress: Progress::Working,
            });
        }
    }

    fn finish_priming(&mut self) {
        let Some(primed) = &mut self.primed else {
            return;
        };
        primed.progress = match primed.imports.iter().find(|it| *it == "one") {
            None => Progress::Ready { memory: 1 << 20 },
            Some(import) => Progress::Spoiled {
                import: Some(import.clone()),
                placed: true,
                cause: "it starts a thread".into(),
            },
        };
    }

    fn declines(&self, assignment: &Assignment) -> bool {
        self.primed.as_ref().is_some_and(|primed| {
            primed.stack != stack_id(&assignment.layers)
                || is_spoiled(primed)
                || (self.code.starts_with("two") && !primed.imports.is_empty())
        })
    }

    fn accept(&mut self, assignment: &Assignment) {
        let Code::Inline(code) = &assignment.code else {
            panic!("the code is not inline")
        };
        self.code = string(code);
        self.finish_priming();
        if self.declines(assignment) {
            self.state = PodState::Declined(assignment.claim.clone(), "no".into());
            return;
        }
        self.state = PodState::Loading(assignment.claim.clone());
        if !assignment.layers.is_empty() && self.code != "bad" {
            self.usage = Some(Usage {
                imports: self.code.split(' ').take(1).map(String::from).collect(),
                folders: Vec::new(),
            });
        }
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
        let report = FetcherReport {
            state: self.state.clone(),
            abilities: self.abilities,
            reads_store: true,
            primed: self.primed.clone(),
            usage: self.usage.clone(),
            ..Default::default()
        };
        let reported = &mut self.link.as_mut().unwrap().reported;
        (reported.replace(report.clone()).as_ref() != Some(&report)).then_some(report)
    }
}

fn is_spoiled(primed: &Primed) -> bool {
    matches!(primed.progress, Progress::Spoiled { .. })
}

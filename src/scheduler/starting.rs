//! Notes how a claimed pod's load has ended: as a start of some kind, or declined.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    ledger::Ledger,
    life::Stage,
    member::Member,
    starts::{Blame, Declined, Tolerance},
};
use crate::{
    api::{
        common::Problem,
        reason::Reason,
        record::{Start, StartKind},
    },
    protocol::{Uid, fetcher::PodState, layers::Progress, router::Stages},
    support::clock::age,
};

/// Why a pod that was primed did not take its function, and whose fault that is. A
/// failure counts too, so that only a plain load ever blames the code.
fn decline(pod: &Member) -> Option<(String, Blame)> {
    let primed = pod.primed()?;
    match pod.state()? {
        PodState::Declined(_, why) => match primed.progress {
            Progress::Spoiled { .. } => Some((why.clone(), Blame::Pod)),
            _ => Some((why.clone(), Blame::Function)),
        },
        PodState::Failed(_, problem)
            if !primed.imports.is_empty() && problem.reason != Reason::FetchFailed =>
        {
            Some(("it did not load on a primed pod".into(), Blame::Unknown))
        }
        _ => None,
    }
}

impl Ledger {
    /// Whether this loading pod has turned its function down, which then needs a plainer one.
    pub(super) fn note_decline(&mut self, uid: &Uid) -> bool {
        let Some((pod, function)) = self.membership(uid) else {
            return false;
        };
        let Some((why, mut blame)) = decline(pod).filter(|_| pod.stage == Stage::Loading) else {
            return false;
        };
        if blame == Blame::Unknown && function.starts.suspect.as_ref() == Some(&pod.revision) {
            blame = Blame::Function;
        }
        let had_imports = pod.primed().is_some_and(|it| !it.imports.is_empty());
        function.starts.declined = Some(Declined {
            revision: pod.revision.clone(),
            tolerance: if had_imports {
                Tolerance::Layers
            } else {
                Tolerance::Nothing
            },
            why: Problem::new(Reason::LoadFailed, why).message,
            blame,
        });
        true
    }

    /// Records the start of a pod that has just loaded. Its first call has waited since `began`.
    pub(super) fn note_start(&mut self, uid: &Uid, began: Timestamp, now: Timestamp) -> Stages {
        let Some(pod) = self.pods.get(uid) else {
            return Stages::default();
        };
        let stages = stages(pod, kind(pod, began), age(began, now));
        let stack = self
            .function_of(pod)
            .and_then(|function| self.stack_of(function.plan.pool_plan_of(&pod.revision)?));
        let stack_problem = stack.map(|stack| stack.problem.clone());
        // A pod that a new leader finds running has had no cold start.
        let is_witnessed = self.active_since != Some(now);
        let Some((pod, function)) = self.membership(uid) else {
            return stages;
        };
        let starts = &mut function.starts;
        let declined = starts.declined(&pod.revision).map(|it| it.why.clone());
        if is_witnessed {
            starts.last = Some(Start {
                kind: stages.kind,
                pod_micros: micros(stages.pod),
                fetch_micros: micros(stages.fetch),
                load_micros: micros(stages.load),
                not_primed: declined.or(stack_problem).unwrap_or_default(),
            });
        }
        match starts.declined(&pod.revision).map(|it| it.blame) {
            Some(Blame::Unknown) => {
                starts.suspect = Some(pod.revision.clone());
                starts.declined = None;
            }
            Some(Blame::Pod) => starts.declined = None,
            Some(Blame::Function) | None => {}
        }
        stages
    }
}

fn kind(pod: &Member, began: Timestamp) -> StartKind {
    match pod.primed() {
        Some(primed) if primed.imports.is_empty() => StartKind::Layers,
        Some(_) => StartKind::Primed,
        None if pod.claimable_at.is_some_and(|at| at <= began) => StartKind::Generic,
        None => StartKind::New,
    }
}

/// The fetcher's figures are a tenant's word, so they only divide up the time that was seen here.
fn stages(pod: &Member, kind: StartKind, total: Duration) -> Stages {
    let (fetch, load) = pod
        .report
        .as_ref()
        .map(|report| report.took)
        .unwrap_or_default();
    let before_load = total.saturating_sub(load);
    Stages {
        kind,
        pod: before_load.saturating_sub(fetch),
        fetch: fetch.min(before_load),
        load: load.min(total),
    }
}

fn micros(time: Duration) -> u32 {
    // The API's integers are signed.
    time.as_micros().min(i32::MAX as u128) as u32
}

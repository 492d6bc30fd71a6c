//! A pod's life, as one pure function. `transitions.rs` carries out what it decides.

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::Uid,
};

/// Where a pod is in its life. It starts `Unclaimed`, and is forgotten when Kubernetes deletes it.
///
/// | From | Event | To | When |
/// |---|---|---|---|
/// | `Unclaimed` | `Claimed` | `Loading` | It is given to a function, or found to have one. |
/// | `Loading` | `Claimed` | `Loading` | Its fetcher says that another claim came first. |
/// | `Loading` | `Loaded` | `Serving` | It holds the code, and can be reached. |
/// | `Loading` | `Adopted` | `Serving` | The last leader's record says that it serves. |
/// | `Serving` | `Unloaded` | `Loading` | A Deployment's pod is down, and will load again. |
/// | `Loading` | `Retired` | `Draining` | It did not load, or is no longer wanted. |
/// | `Serving` | `Retired` | `Draining` | It failed, is being deleted, or is no longer wanted. |
/// | `Draining` | `Retired` | `Draining` | There may be a better explanation of its end. |
///
/// Any other event changes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// A generic pod in its pool.
    Unclaimed,
    /// It belongs to a function, but cannot take calls.
    Loading,
    Serving,
    /// It gets no new call, ever. Its record's step deletes it when its calls have ended.
    Draining,
}

/// What happens to a pod.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Event {
    Claimed {
        function: Uid,
        revision: String,
    },
    Loaded,
    Adopted,
    Unloaded,
    /// With a problem, because of that.
    Retired(Option<Problem>),
}

impl Event {
    /// For logs, which must not hold a problem's message: it can quote a function's code.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Claimed { .. } => "Claimed",
            Self::Loaded => "Loaded",
            Self::Adopted => "Adopted",
            Self::Unloaded => "Unloaded",
            Self::Retired(_) => "Retired",
        }
    }
}

/// What follows from a transition, in order.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    /// Make it a member of this function, and of no other.
    Bind {
        function: Uid,
        revision: String,
    },
    /// Give routers its address, and note that its revision loads.
    Publish,
    /// Tell routers to send it no new call, if they may have its address.
    Unpublish,
    SetProblem(Option<Problem>),
    /// Replace its problem, unless that is already an exit.
    RefineProblem(Problem),
    /// Its runtime exited while it served.
    CountCrash,
    /// Its revision did not load, and must rest.
    CountLoadFailure(Problem),
    /// Wake the controllers that delete and replace it.
    WakeControllers,
    /// See whether its function needs another pod now.
    Supply,
}

pub(super) fn transition(stage: Stage, event: Event) -> (Stage, Vec<Effect>) {
    match (stage, event) {
        (Stage::Unclaimed | Stage::Loading, Event::Claimed { function, revision }) => {
            (Stage::Loading, vec![Effect::Bind { function, revision }])
        }
        (Stage::Loading, Event::Loaded) => (Stage::Serving, vec![Effect::Publish, Effect::Supply]),
        // Routers have had its address from the record.
        (Stage::Loading, Event::Adopted) => (Stage::Serving, Vec::new()),
        (Stage::Serving, Event::Unloaded) => (Stage::Loading, Vec::new()),
        (Stage::Loading, Event::Retired(problem)) => {
            let failure = problem.clone().map(Effect::CountLoadFailure);
            (Stage::Draining, retirement(problem, failure))
        }
        (Stage::Serving, Event::Retired(problem)) => {
            let crash = problem
                .as_ref()
                .is_some_and(is_exit)
                .then_some(Effect::CountCrash);
            (Stage::Draining, retirement(problem, crash))
        }
        // A router can notice a dead runtime before its fetcher does, and then the exit is the
        // better explanation. A pod that drains can still overrun a deadline.
        (Stage::Draining, Event::Retired(Some(problem)))
            if is_exit(&problem) || problem.reason == Reason::Unresponsive =>
        {
            (
                Stage::Draining,
                vec![Effect::RefineProblem(problem), Effect::Supply],
            )
        }
        (Stage::Draining, Event::Retired(_)) => (Stage::Draining, vec![Effect::Supply]),
        _ => (stage, Vec::new()),
    }
}

fn is_exit(problem: &Problem) -> bool {
    problem.reason == Reason::RuntimeExited
}

/// The fault is counted before supply, which would otherwise spend a pod on a revision that rests.
fn retirement(problem: Option<Problem>, fault: Option<Effect>) -> Vec<Effect> {
    let mut effects = vec![Effect::SetProblem(problem), Effect::Unpublish];
    effects.extend(fault);
    effects.extend([Effect::WakeControllers, Effect::Supply]);
    effects
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const SEEDS: u64 = 2000;
    const EVENTS_IN_A_LIFE: usize = 20;

    fn any_event(random: &mut fastrand::Rng) -> Event {
        let reason = random
            .choice([
                Reason::RuntimeExited,
                Reason::Unresponsive,
                Reason::LoadFailed,
            ])
            .unwrap();
        let events = [
            Event::Claimed {
                function: "f".into(),
                revision: "1".into(),
            },
            Event::Loaded,
            Event::Adopted,
            Event::Unloaded,
            Event::Retired(None),
            Event::Retired(Some(Problem::new(reason, ""))),
        ];
        random.choice(events).unwrap()
    }

    /// One call of `transition`.
    #[derive(Debug)]
    struct Move {
        from: Stage,
        event: Event,
        to: Stage,
        effects: Vec<Effect>,
    }

    fn random_life(seed: u64) -> Vec<Move> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut life = Vec::new();
        let mut from = Stage::Unclaimed;
        for _ in 0..EVENTS_IN_A_LIFE {
            let event = any_event(&mut random);
            let (to, effects) = transition(from, event.clone());
            life.push(Move {
                from,
                event,
                to,
                effects,
            });
            from = to;
        }
        life
    }

    fn is_fault(effect: &Effect) -> bool {
        matches!(effect, Effect::CountCrash | Effect::CountLoadFailure(_))
    }

    #[test]
    fn in_any_life_a_pod_is_bound_before_it_serves_and_is_unpublished_once_and_for_good() {
        for seed in 0..SEEDS {
            let mut is_bound = false;
            let mut is_unpublished = false;
            let mut faults = 0;
            for step in random_life(seed) {
                let context = format!("seed {seed}: {step:?}");
                for effect in &step.effects {
                    match effect {
                        Effect::Bind { .. } => {
                            assert!(!is_unpublished && step.from != Stage::Serving, "{context}");
                            is_bound = true;
                        }
                        Effect::Publish => assert!(is_bound && !is_unpublished, "{context}"),
                        Effect::Unpublish => {
                            assert!(is_bound && !is_unpublished, "{context}");
                            is_unpublished = true;
                        }
                        _ => {}
                    }
                    faults += u32::from(is_fault(effect));
                }
                assert_eq!(is_bound, step.to != Stage::Unclaimed, "{context}");
                assert_eq!(is_unpublished, step.to == Stage::Draining, "{context}");
                assert!(faults <= 1, "{context}");
                if step.effects.iter().any(is_fault) {
                    assert_eq!(step.effects.last(), Some(&Effect::Supply), "{context}");
                }
            }
        }
    }

    #[test]
    fn the_table_in_the_docs_has_every_transition_and_no_other() {
        let mut documented = BTreeSet::new();
        for line in include_str!("life.rs").lines() {
            if line.starts_with("/// | `") {
                let names: Vec<_> = line.split('`').skip(1).step_by(2).collect();
                documented.insert(names.join(" "));
            }
        }
        let mut seen = BTreeSet::new();
        for step in (0..SEEDS).flat_map(random_life) {
            if step.from != step.to || !step.effects.is_empty() {
                seen.insert(format!(
                    "{:?} {} {:?}",
                    step.from,
                    step.event.name(),
                    step.to
                ));
            }
        }
        assert_eq!(seen, documented);
    }
}

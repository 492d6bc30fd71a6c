//! Compares an Environment's primed pods with those that its budget should buy.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::budget::{self, Candidate};
use crate::{
    api::environment::PrimedPods,
    protocol::{
        Uid,
        layers::{Primed, Priming, Progress, stack_id},
    },
    scheduler::{
        effect::{Effect, Topic},
        environment::EnvironmentEntry,
        facts::Origin,
        ledger::Ledger,
        life::Stage,
        member::Member,
        stack::{Stack, Stacks},
        starts::Tolerance,
    },
    support::count,
};

/// How long a new leader leaves primed pods alone, until it has every function's plan.
const TAKEOVER: Duration = Duration::from_secs(30);
/// A primed pod is not given up for better layers before this, so that a close race wastes few.
const TENURE: Duration = Duration::from_secs(10);
/// Placing alone saves about this share of an unprimed start.
const PLACING_SHARE: f64 = 0.5;

/// What an Environment's step is to do about primed pods.
#[derive(Default)]
pub struct PrimingView {
    /// How many the pool should have, beside its generic pods.
    pub pods: u32,
    pub orders: Vec<(Uid, Arc<Priming>)>,
    /// Primed pods that are no longer wanted.
    pub surplus: Vec<Uid>,
    pub look_again: Option<Timestamp>,
    pub status: Vec<PrimedPods>,
}

impl PrimingView {
    fn look_again_at(&mut self, time: Timestamp) {
        self.look_again = Some(self.look_again.map_or(time, |other| other.min(time)));
    }
}

/// A stack, with or without its imports.
#[derive(Clone, Copy)]
struct Recipe<'a> {
    id: &'a str,
    stack: &'a Stack,
    imports: &'a [String],
}

impl Recipe<'_> {
    fn priming(&self) -> Arc<Priming> {
        Arc::new(Priming {
            imports: self.imports.to_vec(),
            ..(*self.stack.bare).clone()
        })
    }

    /// Whether the pod is primed so, or can be by importing more.
    fn covers(&self, primed: &Primed) -> bool {
        primed.stack == self.id && primed.imports.iter().all(|it| self.imports.contains(it))
    }
}

type Holder<'a> = (&'a Member, &'a Primed);

impl Ledger {
    /// `pool` is the active one, and `generic` the number of generic pods that it is to have.
    pub fn priming(
        &self,
        environment: &str,
        pool: &str,
        budget: u32,
        generic: u32,
        now: Timestamp,
    ) -> PrimingView {
        let mut view = PrimingView::default();
        let Some(entry) = self.environments.get(environment) else {
            return view;
        };
        let (mut holders, mut spare) = self.pods_for_priming(entry, pool);
        let no_stacks = Stacks::new();
        let stacks = self.stacks.get(environment).unwrap_or(&no_stacks);
        let can_prime = entry.priming_pools.contains(pool);
        let chosen = self.choose(stacks, &holders, if can_prime { budget } else { 0 });
        view.pods = chosen.iter().map(|(_, pods)| pods).sum();

        let mut unfilled: Vec<&Recipe> = Vec::new();
        for (recipe, pods) in &chosen {
            let kept = take_holders(&mut holders, recipe, *pods);
            for (pod, primed) in &kept {
                if primed.imports.len() < recipe.imports.len() && pod.is_claimable() {
                    view.orders.push((pod.uid(), recipe.priming()));
                }
            }
            unfilled.extend((count(kept.len())..*pods).map(|_| recipe));
            view.status.push(describe(recipe.stack, &kept));
        }
        let lingering = self.give_up(budget == 0, &holders, stacks, &mut view, now);
        let filled = view.pods.saturating_sub(count(unfilled.len()));
        unfilled.truncate(budget.saturating_sub(filled + lingering) as usize);
        view.pods = view.pods.max((filled + lingering).min(budget));

        for recipe in unfilled {
            // The last generic pod stays for whichever function is called next.
            let can_spare = entry.waiting.is_empty() && count(spare.len()) > generic.min(1);
            if now < recipe.stack.rest_until {
                view.look_again_at(recipe.stack.rest_until);
            } else if can_spare && let Some(pod) = spare.pop() {
                view.orders.push((pod.uid(), recipe.priming()));
            }
        }
        view
    }

    /// The pool's primed pods, and its generic ones that could be. Both have the oldest last.
    fn pods_for_priming(
        &self,
        entry: &EnvironmentEntry,
        pool: &str,
    ) -> (Vec<Holder<'_>>, Vec<&Member>) {
        let mut pods: Vec<_> = entry
            .pods
            .iter()
            .filter_map(|pod| self.pods.get(pod))
            .collect();
        pods.retain(|pod| {
            let is_in_pool =
                matches!(&pod.facts.origin, Origin::Pool { pool: own, .. } if own == pool);
            is_in_pool && pod.stage == Stage::Unclaimed && !pod.discarded && !pod.is_leaving()
        });
        pods.sort_by_key(|pod| Reverse(pod.since));
        let holders = pods
            .iter()
            .filter_map(|pod| Some((*pod, pod.primed()?)))
            .collect();
        let is_open = !entry.paused.contains_key(pool);
        pods.retain(|pod| is_open && pod.is_generic() && pod.abilities().prime);
        (holders, pods)
    }

    /// The recipes that get pods, and how many. A stack's recipe with imports is before its bare one.
    fn choose<'a>(
        &self,
        stacks: &'a Stacks,
        holders: &[Holder],
        budget: u32,
    ) -> Vec<(Recipe<'a>, u32)> {
        // Only events change the ranking, so that a quiet Environment needs no step.
        let Some(latest) = stacks.values().map(|stack| stack.last_event).max() else {
            return Vec::new();
        };
        let mut recipes = Vec::new();
        let mut candidates = Vec::new();
        for (id, stack) in stacks {
            for (imports, has_cold_user) in self.wishes(stack) {
                let recipe = Recipe { id, stack, imports };
                let share = if imports.len() < stack.imports().len() {
                    PLACING_SHARE
                } else {
                    1.0
                };
                candidates.push(Candidate {
                    saving: stack.plain_start.mul_f64(share),
                    recent: stack.recent_at(latest),
                    peak: stack.peak,
                    has_cold_user,
                    held: count(holders.iter().filter(|(_, it)| recipe.covers(it)).count()),
                });
                recipes.push(recipe);
            }
        }
        let mut chosen: Vec<_> = recipes
            .into_iter()
            .zip(budget::spend(budget, &candidates))
            .collect();
        chosen.retain(|(_, pods)| *pods > 0);
        chosen
    }

    /// Each list of imports that some user of the stack can start from, and whether one such user
    /// has no pod.
    fn wishes<'a>(&self, stack: &'a Stack) -> Vec<(&'a [String], bool)> {
        let mut full = None;
        let mut bare = None;
        for function in stack.users.iter().filter_map(|it| self.functions.get(it)) {
            let wish = match function
                .starts
                .tolerance(function.plan.revision().unwrap_or_default())
            {
                Tolerance::Nothing => continue,
                Tolerance::Layers if !stack.imports().is_empty() => &mut bare,
                Tolerance::Layers | Tolerance::Imports => &mut full,
            };
            if *wish != Some(true) {
                *wish = Some(!self.members(function).any(Member::is_here_or_coming));
            }
        }
        let full = full.map(|is_cold| (stack.imports(), is_cold));
        let bare = bare.map(|is_cold| (&[][..], is_cold));
        full.into_iter().chain(bare).collect()
    }

    /// Gives up the pods that no recipe wants. Returns how many have to stay for now.
    fn give_up(
        &self,
        is_urgent: bool,
        pods: &[Holder],
        stacks: &Stacks,
        view: &mut PrimingView,
        now: Timestamp,
    ) -> u32 {
        let settled = self
            .active_since
            .and_then(|since| since.checked_add(TAKEOVER).ok());
        let mut lingering = 0;
        for (pod, primed) in pods {
            let stays_until = match (pod.primed_at, stacks.get(&primed.stack)) {
                _ if is_urgent => None,
                (None, _) => settled,
                (Some(_), None) => None,
                (Some(_), Some(stack)) if stack.users.is_empty() => None,
                (Some(at), Some(_)) => at.checked_add(TENURE).ok(),
            };
            match stays_until.filter(|until| now < *until) {
                Some(until) => {
                    lingering += 1;
                    view.look_again_at(until);
                }
                None => view.surplus.push(pod.uid()),
            }
        }
        lingering
    }

    /// Sends the order, unless the pod has been claimed or primed otherwise since the step looked.
    pub(in crate::scheduler) fn prime(&mut self, uid: &Uid, priming: Arc<Priming>, now: Timestamp) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        let stack = stack_id(&priming.layers);
        if pod.is_claimable() && pod.primed().is_none_or(|primed| primed.stack == stack) {
            pod.primed_at = pod.primed_at.or(Some(now));
            pod.ordered = Some(Primed {
                stack,
                imports: priming.imports.clone(),
                progress: Progress::Working,
            });
            self.effects.push(Effect::Prime(uid.clone(), priming));
        }
        self.wake_pool_of(uid);
    }

    /// Keeps an unclaimed pod from being claimed, so that it can be deleted.
    pub(in crate::scheduler) fn discard(&mut self, uid: &Uid) {
        if let Some(pod) = self.pods.get_mut(uid)
            && pod.stage == Stage::Unclaimed
        {
            pod.discarded = true;
        }
        self.wake_pool_of(uid);
    }

    fn wake_pool_of(&mut self, pod: &Uid) {
        let pod = self.pods.get(pod);
        if let Some(environment) = pod.and_then(|pod| self.environments.get(&pod.facts.environment))
        {
            self.effects
                .push(Effect::Wake(Topic::Environment, environment.key.clone()));
        }
    }
}

/// Takes up to `pods` that the recipe covers, those with the most imports first.
fn take_holders<'a>(holders: &mut Vec<Holder<'a>>, recipe: &Recipe, pods: u32) -> Vec<Holder<'a>> {
    let mut taken = Vec::new();
    while count(taken.len()) < pods {
        let best = (0..holders.len())
            .filter(|index| recipe.covers(holders[*index].1))
            .max_by_key(|index| holders[*index].1.imports.len());
        let Some(best) = best else {
            break;
        };
        taken.push(holders.remove(best));
    }
    taken
}

fn describe(stack: &Stack, holders: &[Holder]) -> PrimedPods {
    let mut status = PrimedPods {
        layers: stack
            .bare
            .layers
            .iter()
            .map(|it| it.package.clone())
            .collect(),
        problem: stack.problem.clone(),
        ..PrimedPods::default()
    };
    let mut imports = Vec::new();
    for (_, primed) in holders {
        if let Progress::Ready { memory } = primed.progress {
            let mebibytes = u32::try_from(memory >> 20).unwrap_or(u32::MAX);
            status.pods += 1;
            status.memory_mebibytes = status.memory_mebibytes.saturating_add(mebibytes);
            imports.push(count(primed.imports.len()));
        }
    }
    status.imports = imports.into_iter().min().unwrap_or(0);
    status
}

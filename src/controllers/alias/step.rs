//! An alias's step: it finds the versions that the spec asks for, and moves the calls once they have
//! loaded.

use jiff::Timestamp;
use serde_json::json;

use super::view::View;
use crate::{
    api::{
        FunctionAlias,
        alias::{AliasStatus, FormerTarget, RESOLVED},
        canary::OUTCOME,
        common::{Problem, READY, condition},
        function_extras::Sticky,
        function_reference::Weights,
        http_trigger::Shift,
        reason::Reason,
        version::{CONFIG_DRIFT, ENV_DRIFT},
    },
    engine::{Conditions, Step, Verdict},
    queries::{
        canaries::{annotate, at_rest},
        publication::{Effect, remember},
        readiness::function_not_found,
        versions::{self, label_under, worst},
    },
    support::{clock::stamp, kubernetes::Key},
};

/// Where the calls are to go.
struct Goal {
    primary: String,
    /// None is 0.
    weights: Weights,
}

pub fn step(alias: &FunctionAlias, view: &View, now: Timestamp) -> Step<Effect> {
    let mut step = Step::default();
    let meta = &alias.metadata;
    let old = alias.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(meta, Some(&old.conditions), now);
    let mut status = AliasStatus {
        observed_generation: meta.generation.unwrap_or_default(),
        canary: view.canaries.shift_of(&alias.into()),
        loading: Vec::new(),
        ..old.clone()
    };
    status.routing.step.clear();
    status.routing.sticky = sticky(alias, view);
    let mut resolved = match goal(alias, status.canary.as_ref(), view) {
        Ok(goal) => approach(alias, goal, &mut status, view, now),
        Err(problem) => Verdict::Bad(problem),
    };
    let has_moved = status.routing != old.routing;
    status.epoch += i64::from(has_moved);
    view.publication
        .count(&mut step, meta, &status.routing.step);
    if resolved == Verdict::Good
        && (has_moved || !conditions.held(RESOLVED))
        && !view.publication.is_known(&mut step, meta, status.epoch)
    {
        resolved = Verdict::routers_pending();
    }

    let function = alias.function();
    let serving = status.routing.weights.keys();
    let serving = serving.filter_map(|name| view.versions.find(&function, name).ok());
    let health = serving.map(|version| versions::readiness(&version));
    conditions.set(READY, worst([resolved.clone()].into_iter().chain(health)));
    conditions.set(RESOLVED, resolved);
    conditions.set_unsupported(&Vec::from_iter(
        alias.spec.unknown.keys().map(String::as_str),
    ));
    if let Ok(version) = view.versions.find(&function, &status.resolved_version)
        && let Some(its) = &version.status
    {
        for type_ in [ENV_DRIFT, CONFIG_DRIFT] {
            if let Some(drift) = condition(&its.running.conditions, type_) {
                conditions.state(type_, drift.status == "True", Problem::of(drift));
            }
        }
    }

    let outcome = status.canary.as_ref().and_then(at_rest);
    status.conditions = conditions.list;
    step.status(alias, alias.status.as_ref(), status, conditions.warnings);
    annotate(
        &mut step,
        alias,
        OUTCOME,
        outcome.map(|it| json!(it).to_string()),
    );
    if let Some(function) = view.functions.get(&function) {
        label_under(&mut step, alias, &function);
    }
    step
}

fn sticky(alias: &FunctionAlias, view: &View) -> Option<Sticky> {
    let of_function = || {
        let function = view.functions.get(&alias.function())?;
        function.spec.state.as_ref()?.sticky.clone()
    };
    alias.spec.sticky.clone().or_else(of_function)
}

fn goal(alias: &FunctionAlias, shift: Option<&Shift>, view: &View) -> Result<Goal, Problem> {
    let function = alias.function();
    if view.functions.uid_of(&function).is_none() {
        return Err(function_not_found(&function));
    }
    let own_name = Key::of(&alias.metadata).name;
    if view.versions.find(&function, &own_name).is_ok() {
        let message = format!("a version has the name {own_name:?} too, and gets its calls");
        return Err(Problem::new(Reason::NameConflict, message));
    }
    let mut primary = primary(alias, view)?;
    let mut weights = match shift {
        Some(shift) => shift.weights.clone(),
        None => alias.spec.weights(&primary),
    };
    weights.retain(|_, weight| *weight > 0);
    let has_ended = shift.is_some_and(|shift| shift.step.is_empty());
    if has_ended && let Some((heaviest, _)) = weights.iter().max_by_key(|(_, weight)| **weight) {
        primary.clone_from(heaviest);
    }
    Ok(Goal { primary, weights })
}

fn primary(alias: &FunctionAlias, view: &View) -> Result<String, Problem> {
    let spec = &alias.spec;
    if !spec.version.is_empty() {
        return Ok(spec.version.clone());
    }
    let digest = &spec.package_digest;
    let versions = view.versions.of(&alias.function());
    let function = view.functions.get(&alias.function());
    let serving = alias.status.as_ref().map_or("", |it| &it.resolved_version);
    let mut eligible = versions.iter().filter(|version| {
        version.name() == serving || function.as_ref().is_some_and(|it| version.is_released(it))
    });
    match eligible.rfind(|version| version.digest() == digest) {
        Some(newest) => Ok(newest.name().to_owned()),
        None => {
            let message = format!("no version of {:?} has {digest} yet", spec.function_name);
            Err(Problem::new(Reason::DigestUnmatched, message))
        }
    }
}

/// Moves the calls if it can, and otherwise asks for what it waits for.
fn approach(
    alias: &FunctionAlias,
    goal: Goal,
    status: &mut AliasStatus,
    view: &View,
    now: Timestamp,
) -> Verdict {
    let function = alias.function();
    let routing = &mut status.routing;
    // With nothing that serves, there is nothing to wait with, and no pod is spent.
    let is_first = routing.weights.is_empty();
    let mut needs = Vec::new();
    for name in goal.weights.keys() {
        match view.versions.find(&function, name) {
            Err(problem) => needs.push(Verdict::Bad(problem)),
            Ok(_) if is_first || routing.weights.contains_key(name) => {}
            Ok(version) => {
                status.loading.push(name.clone());
                needs.push(view.versions.has_loaded(&version));
            }
        }
    }
    let verdict = worst(needs);
    if verdict != Verdict::Good {
        return verdict;
    }

    status.loading.clear();
    routing.function_name.clone_from(&function.name);
    routing.weights = goal.weights;
    if let Some(shift) = &status.canary {
        routing.step.clone_from(&shift.step);
    }
    let left = std::mem::replace(&mut status.resolved_version, goal.primary);
    if !left.is_empty() && left != status.resolved_version {
        let digest = view
            .versions
            .find(&function, &left)
            .map(|it| it.digest().to_owned());
        let former = FormerTarget {
            version: left,
            package_digest: digest.unwrap_or_default(),
            switched_at: Some(stamp(now)),
        };
        remember(&mut status.history, former);
    }
    Verdict::Good
}

//! A release's step: it announces the next versions, has them loaded, and moves the calls.

use jiff::Timestamp;

use super::{canary, view::View};
use crate::{
    api::{
        FunctionRelease,
        common::{Problem, READY, condition, holds},
        reason::Reason,
        release::{FormerRelease, ReleaseRouting, ReleaseStatus},
        steps::Steps,
    },
    engine::{Conditions, Step, Verdict, term},
    queries::{
        publication::{Effect, remember},
        readiness::function_not_found,
        versions::worst,
    },
    support::{
        clock::{age, stamp},
        kubernetes::Key,
    },
};

pub fn step(release: &FunctionRelease, view: &View, now: Timestamp) -> Step<Effect> {
    let mut step = Step::default();
    if let Some(until) = &release.spec.preview_until {
        if until.0 <= now {
            step.delete(release);
            return step;
        }
        step.again_in(age(now, until.0));
    }
    let meta = &release.metadata;
    let old = release.status.clone().unwrap_or_default();
    let mut status = ReleaseStatus {
        observed_generation: meta.generation.unwrap_or_default(),
        ..old.clone()
    };
    if status.observed_generation != old.observed_generation {
        abandon(&mut status);
    }
    let mut ready = match rolled_back(release) {
        Some(problem) => Verdict::Bad(problem),
        None => advance(&mut step, release, &mut status, view, now),
    };
    let has_moved = status.routing != old.routing;
    status.epoch += i64::from(has_moved);
    view.publication
        .count(&mut step, meta, &status.routing.step);
    let mut conditions = Conditions::new(meta, Some(&old.conditions), now);
    if ready == Verdict::Good
        && (has_moved || !conditions.held(READY))
        && !view.publication.is_known(&mut step, meta, status.epoch)
    {
        ready = Verdict::routers_pending();
    }
    conditions.set(READY, ready);
    status.conditions = conditions.list;
    step.status(
        release,
        release.status.as_ref(),
        status,
        conditions.warnings,
    );
    step
}

/// Leaves only the release in force.
fn abandon(status: &mut ReleaseStatus) {
    let routing = &mut status.routing;
    routing.next.clear();
    routing.loading.clear();
    routing.percent = 0;
    routing.step.clear();
    status.since = None;
}

/// A canary that has failed is not tried again until the spec is edited.
fn rolled_back(release: &FunctionRelease) -> Option<Problem> {
    let ready = condition(&release.status.as_ref()?.conditions, READY)?;
    let is_of_this_spec = ready.observed_generation == release.metadata.generation;
    (is_of_this_spec && Reason::of(ready) == Reason::RolledBack).then(|| Problem::of(ready))
}

fn advance(
    step: &mut Step<Effect>,
    release: &FunctionRelease,
    status: &mut ReleaseStatus,
    view: &View,
    now: Timestamp,
) -> Verdict {
    let spec = &release.spec;
    // Found only after the announcement, it would be announced and taken back for ever.
    if let Some(Err(problem)) = spec.canary.as_ref().map(Steps::interval) {
        return Verdict::Bad(problem);
    }
    let key = Key::of(&release.metadata);
    let mut loading = Vec::new();
    let mut needs = Vec::new();
    for (name, version) in &spec.versions {
        let function = key.sibling(name);
        let gets_calls = if spec.is_preview() {
            status.routing.versions.get(name) != Some(version)
        } else {
            spec.pins(name) && status.routing.pin(name) != Some(version)
        };
        let need = if gets_calls {
            loading.push(version.clone());
            has_loaded(release, &function, version, view)
        } else if spec.pins(name) {
            view.versions
                .find(&function, version)
                .map(|_| Verdict::Good)
        } else if status.routing.pin(name).is_some() && !spec.is_preview() {
            has_caught_up(&function, version, view)
        } else {
            continue;
        };
        needs.push(need.unwrap_or_else(Verdict::Bad));
    }

    // Routers must know which versions belong together before any of them gets a call.
    let mut is_announced = true;
    if !loading.is_empty() {
        let routing = &mut status.routing;
        is_announced = routing.next == spec.versions && routing.loading == loading;
        routing.next.clone_from(&spec.versions);
        routing.loading = loading;
        routing.preview = spec.is_preview() && routing.pinned.is_empty();
    }
    // Once a canary has begun, its calls say how it does.
    if status.routing.percent == 0 {
        let verdict = worst(needs);
        if verdict != Verdict::Good {
            return verdict;
        }
        let is_moving = !status.routing.loading.is_empty();
        let meta = &release.metadata;
        if is_moving && !(is_announced && view.publication.is_known(step, meta, status.epoch)) {
            return Verdict::routers_pending();
        }
    }
    if let Some(steps) = &spec.canary
        && !status.routing.loading.is_empty()
    {
        match canary::advance(step, release, steps, status, view, now) {
            Verdict::Good => {}
            Verdict::Bad(problem) => {
                abandon(status);
                return Verdict::Bad(problem);
            }
            under_way => return under_way,
        }
    }
    abandon(status);
    put_in_force(release, &mut status.routing, now);
    Verdict::Good
}

fn put_in_force(release: &FunctionRelease, routing: &mut ReleaseRouting, now: Timestamp) {
    let spec = &release.spec;
    let left = std::mem::replace(&mut routing.versions, spec.versions.clone());
    if !left.is_empty() && left != spec.versions {
        let former = FormerRelease {
            versions: left,
            switched_at: Some(stamp(now)),
        };
        remember(&mut routing.history, former);
    }
    let pinned = spec.versions.keys().filter(|function| spec.pins(function));
    routing.pinned = pinned.cloned().collect();
    routing.preview = spec.is_preview();
}

fn has_loaded(
    release: &FunctionRelease,
    function: &Key,
    version: &str,
    view: &View,
) -> Result<Verdict, Problem> {
    if view.functions.uid_of(function).is_none() {
        return Err(function_not_found(function));
    }
    if !release.spec.is_preview() {
        check_turn(release, function, view)?;
    }
    let version = view.versions.find(function, version)?;
    Ok(view.versions.has_loaded(&version))
}

/// Of two releases that want a function's calls, the one that has them keeps them. If neither has,
/// the older gets them.
fn check_turn(release: &FunctionRelease, function: &Key, view: &View) -> Result<(), Problem> {
    let rank = |it: &FunctionRelease| {
        let meta = &it.metadata;
        let lacks_them = it.pin(&function.name).is_none();
        (
            lacks_them,
            meta.creation_timestamp.clone(),
            meta.name.clone(),
        )
    };
    for other in view.releases.find(&term("Function", function)) {
        let is_rival = other.spec.pins(&function.name) || other.pin(&function.name).is_some();
        if is_rival && other.metadata.name != release.metadata.name && rank(&other) < rank(release)
        {
            let name = Key::of(&other.metadata).name;
            let message = format!(
                "FunctionRelease {name:?} has the calls of {:?}",
                function.name
            );
            return Err(Problem::new(Reason::ReleaseConflict, message));
        }
    }
    Ok(())
}

/// Whether the Function's own pods run what the version does, and so may have its calls back.
fn has_caught_up(key: &Key, version: &str, view: &View) -> Result<Verdict, Problem> {
    let version = view.versions.find(key, version)?;
    if let Some(function) = view.functions.get(key)
        && let Some(status) = &function.status
        && holds(&status.conditions, READY, function.metadata.generation)
        && (status.version == version.name() || status.revision == version.revision())
    {
        return Ok(Verdict::Good);
    }
    let message = format!(
        "waiting for Function {:?} to be Ready with the spec of {:?}",
        key.name,
        version.name()
    );
    Ok(Verdict::pending(Reason::Loading, message))
}

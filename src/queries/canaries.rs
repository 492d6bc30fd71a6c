//! What the controllers of routes, aliases and canaries share. A canary decides the live weights of
//! a route or an alias, whose own status publishes them to the routers.

use std::sync::Arc;

use serde_json::json;

use super::{shared::Shared, watched};
use crate::{
    api::{
        CanaryConfig, FunctionAlias, HTTPTrigger, canary::CanaryPhase, function_reference::Weights,
        http_trigger::Shift,
    },
    engine::{Cache, Step, Target, Write, term},
    support::kubernetes::{Key, Watched, annotation, uid},
};

/// What a canary moves: a route, or an alias.
pub struct Subject {
    pub uid: String,
    /// The weights of its spec.
    pub base: Weights,
    /// What its status has in their place.
    pub shown: Option<Shift>,
    has_status: bool,
    /// The index term of its canaries.
    term: String,
}

impl From<&HTTPTrigger> for Subject {
    fn from(route: &HTTPTrigger) -> Self {
        Self {
            uid: uid(&route.metadata).to_owned(),
            base: route.spec.functionref.weights(),
            shown: route.shift(),
            has_status: route.status.is_some(),
            term: term("HTTPTrigger", &Key::of(&route.metadata)),
        }
    }
}

impl From<&FunctionAlias> for Subject {
    fn from(alias: &FunctionAlias) -> Self {
        let uid = uid(&alias.metadata);
        Self {
            uid: uid.to_owned(),
            base: alias.spec.own_weights(),
            shown: alias.shift(),
            has_status: alias.status.is_some(),
            term: term("moves", &Key::of(&alias.metadata).sibling(uid)),
        }
    }
}

#[derive(Clone)]
pub struct Canaries {
    canaries: Cache<CanaryConfig>,
}

impl Canaries {
    pub fn new(shared: &Shared) -> Self {
        Self {
            canaries: watched::canaries(&shared.caches).indexed(by_route),
        }
    }

    pub fn of_route(&self, route: &Key) -> Vec<Arc<CanaryConfig>> {
        self.canaries.find(&term("HTTPTrigger", route))
    }

    /// For an alias, only those that have begun.
    pub fn of(&self, subject: &Subject) -> Vec<Arc<CanaryConfig>> {
        self.canaries.find(&subject.term)
    }

    /// The weights that its status is to have. An outcome stays until the spec's weights
    /// are edited, so that deleting a canary that has ended moves no call.
    pub fn shift_of(&self, subject: &Subject) -> Option<Shift> {
        let canaries = self.of(subject);
        let shifts: Vec<_> = canaries.iter().filter_map(|it| live(it, subject)).collect();
        if let Some(under_way) = shifts.iter().find(|shift| !shift.step.is_empty()) {
            return Some((*under_way).clone());
        }
        if let Some(shown) = &subject.shown {
            if let Some(just_ended) = shifts.iter().find(|shift| shift.name == shown.name) {
                return Some((*just_ended).clone());
            }
            if let Some(left) = at_rest(shown) {
                return Some(left);
            }
        }
        if !subject.has_status
            && let Some(rebuilt) = latest_outcome(&canaries, subject)
        {
            return Some(rebuilt.clone());
        }
        let inherited = canaries
            .iter()
            .find_map(|it| rollback_of_predecessor(it, subject));
        inherited.cloned()
    }

    /// The listener is given the route of each canary that changes.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        self.canaries.on_change(move |delta| {
            for canary in delta.both() {
                listener(&route_of(canary));
            }
        });
    }
}

pub fn route_of(canary: &CanaryConfig) -> Key {
    Key::of(&canary.metadata).sibling(&canary.spec.trigger)
}

fn by_route(canary: &CanaryConfig) -> Vec<String> {
    let route = route_of(canary);
    let moved = canary
        .status
        .iter()
        .map(|it| route.sibling(&it.trigger_uid));
    let mut terms = Vec::from_iter(moved.map(|uid| term("moves", &uid)));
    terms.push(term("HTTPTrigger", &route));
    terms
}

/// The canary's weights, if they are for this subject as it now is.
pub fn live<'a>(canary: &'a CanaryConfig, subject: &Subject) -> Option<&'a Shift> {
    let status = canary.status.as_ref()?;
    let shift = status.live.as_ref()?;
    let applies = status.trigger_uid == subject.uid && shift.base == subject.base;
    applies.then_some(shift)
}

fn latest_outcome<'a>(canaries: &'a [Arc<CanaryConfig>], subject: &Subject) -> Option<&'a Shift> {
    let ended = canaries.iter().filter(|it| live(it, subject).is_some());
    let latest = ended.max_by_key(|it| it.status.as_ref().map(|status| &status.since))?;
    live(latest, subject)
}

/// A route that is made again from its manifest does not go back to a version that its canary has
/// found to fail.
fn rollback_of_predecessor<'a>(canary: &'a CanaryConfig, subject: &Subject) -> Option<&'a Shift> {
    let status = canary.status.as_ref()?;
    let shift = status.live.as_ref()?;
    let applies = status.status == CanaryPhase::Failed
        && status.trigger_uid != subject.uid
        && shift.base == subject.base;
    applies.then_some(shift)
}

/// What is left of a shift that no canary stands behind: its outcome, or what it found.
pub fn at_rest(shift: &Shift) -> Option<Shift> {
    if shift.step.is_empty() {
        return Some(shift.clone());
    }
    (shift.origin != shift.base).then(|| Shift {
        weights: shift.origin.clone(),
        step: String::new(),
        ..shift.clone()
    })
}

/// Sets or removes an annotation on a user's object, for what must outlast a restore that drops the
/// status. It goes after the status, whose version it would outdate.
pub fn annotate<E>(step: &mut Step<E>, object: &impl Watched, name: &str, value: Option<String>) {
    if annotation(object.meta(), name) != value.as_deref().unwrap_or_default() {
        let patch = json!({"metadata": {"annotations": {name: value}}});
        step.write(Write::Patch(Target::of(object), patch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::function_reference::Weights;

    #[test]
    fn an_abandoned_rollout_gives_way_to_the_outcome_before_it() {
        let only = |name: &str| Weights::from([(name.to_owned(), 1)]);
        let abandoned = |origin| {
            let shift = Shift {
                name: "c".into(),
                weights: only("v3"),
                base: only("v1"),
                origin,
                step: "20".into(),
            };
            at_rest(&shift).map(|left| (left.weights, left.step))
        };
        assert_eq!(abandoned(only("v1")), None);
        assert_eq!(abandoned(only("v2")), Some((only("v2"), String::new())));
    }
}

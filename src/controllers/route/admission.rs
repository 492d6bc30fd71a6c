//! Decides which calls a route holds.
//!
//! A route is granted each method of its spec unless another namespace came first to all of its
//! paths on that host. It keeps what it was granted through edits, so that undoing one finds its
//! place unchanged. A refusal stands until the route's owner lifts it: a copy that waits in another
//! namespace must not start to answer because the holder was edited or made again.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    api::{
        HTTPTrigger,
        common::{Problem, condition},
        http_trigger::{Claim, REFUSED, RELEASE_FORMER, ROUTE_ADMITTED, Reservations, host_name},
        path_pattern::{Overlap, PathPattern},
        reason::Reason,
    },
    support::{
        clock::stamp,
        kubernetes::{Key, annotation},
    },
};

/// How many claims a route keeps besides those of its spec. Each may cost every router a compiled
/// template.
const MAX_FORMER_CLAIMS: usize = 8;

pub struct Decision {
    pub claims: Vec<Claim>,
    pub admitted: Result<(), Problem>,
    /// Whether any call reaches it. One that is refused may still have some of its methods, or what
    /// it held before.
    pub is_served: bool,
    /// Set if another namespace has a part of its paths.
    pub shadow: Option<Problem>,
    /// The value of the annotation [`REFUSED`].
    pub refusal: Option<String>,
}

/// A claim that matches some of the paths that the route asks for.
struct Prior {
    namespace: String,
    claim: Claim,
    /// Whether it matches all of them.
    covers: bool,
}

impl Prior {
    fn rank(&self) -> (i64, &str) {
        (self.claim.order, &self.namespace)
    }
}

enum Standing {
    Granted { order: i64, is_shadowed: bool },
    Held,
}

pub fn host_reserved(host: &str) -> Problem {
    let message = format!(
        "host {host} is reserved for other namespaces by the Platform's reservedHosts; choose \
         another"
    );
    Problem::new(Reason::HostReserved, message)
}

pub fn decide(
    trigger: &HTTPTrigger,
    neighbours: &[Arc<HTTPTrigger>],
    reservations: &Reservations,
    now: Timestamp,
) -> Decision {
    let key = Key::of(&trigger.metadata);
    let wanted = trigger.wanted();
    let mut granted = trigger.granted();
    granted.retain(|claim| reservations.allow(&claim.host, &key.namespace));
    let pattern = match allowed_pattern(trigger, reservations) {
        Ok(pattern) => pattern,
        Err(problem) => {
            let refusal = annotation(&trigger.metadata, REFUSED);
            return Decision {
                claims: granted,
                admitted: Err(problem),
                is_served: false,
                shadow: None,
                refusal: (!refusal.is_empty()).then(|| refusal.to_owned()),
            };
        }
    };
    let priors = priors(trigger, &pattern, neighbours, reservations);
    let since = Some(trigger.since().cloned().unwrap_or_else(|| stamp(now)));

    let mut claims = Vec::<Claim>::new();
    let mut refused = Vec::new();
    let mut is_held = false;
    let mut shadow = None;
    for method in trigger.spec.all_methods() {
        match standing(trigger, method, &priors) {
            Standing::Granted { order, is_shadowed } if !trigger.was_refused(method) => {
                match claims.iter_mut().find(|claim| claim.order == order) {
                    Some(claim) => claim.methods.push(method.into()),
                    None => claims.push(Claim {
                        methods: vec![method.into()],
                        order,
                        since: since.clone(),
                        ..wanted.clone()
                    }),
                }
                if is_shadowed {
                    shadow.get_or_insert_with(|| shadowed(method));
                }
            }
            standing => {
                is_held |= matches!(standing, Standing::Held);
                refused.push(method);
            }
        }
    }
    claims.extend(former(trigger, granted));

    let admitted = if refused.is_empty() {
        no_twin(trigger, neighbours)
    } else {
        Err(conflict(&key, &refused, is_held))
    };
    let still_matches = |claim: &Claim| {
        (wanted.host.is_empty() || wanted.host == claim.host)
            && wanted.methods.iter().any(|method| claim.takes(method))
            && overlap(&pattern, claim) != Overlap::None
    };
    let is_served = if refused.is_empty() {
        admitted.is_ok()
    } else {
        claims.iter().any(still_matches)
    };
    let refusal =
        (!refused.is_empty()).then(|| format!("{} {}", refused.join(","), trigger.spec.place()));
    Decision {
        claims,
        admitted,
        is_served,
        shadow,
        refusal,
    }
}

/// The route's path, if that is valid and its namespace may use its host.
fn allowed_pattern(
    trigger: &HTTPTrigger,
    reservations: &Reservations,
) -> Result<PathPattern, Problem> {
    let pattern = trigger.spec.pattern()?;
    let host = trigger.wanted().host;
    if !reservations.allow(&host, &Key::of(&trigger.metadata).namespace) {
        return Err(host_reserved(&host));
    }
    Ok(pattern)
}

fn overlap(pattern: &PathPattern, claim: &Claim) -> Overlap {
    claim
        .pattern()
        .map_or(Overlap::None, |other| pattern.shared_with(&other))
}

/// The claims on the route's host that overlap its path, its own among them.
fn priors(
    trigger: &HTTPTrigger,
    pattern: &PathPattern,
    neighbours: &[Arc<HTTPTrigger>],
    reservations: &Reservations,
) -> Vec<Prior> {
    let wanted = trigger.wanted();
    let namespace = Key::of(&trigger.metadata).namespace;
    let yields_to_any_host = was_refused_without_claims(trigger);
    let mut own = trigger.granted();
    let mut priors = Vec::new();
    let prior = |namespace: &str, claim: Claim| {
        let has_every_port = claim.host == wanted.host
            || (claim.host == host_name(&wanted.host) && !claim.host.is_empty())
            || (yields_to_any_host && claim.host.is_empty());
        let has_one_port = !wanted.host.is_empty() && host_name(&claim.host) == wanted.host;
        if !(has_every_port || has_one_port) || !reservations.allow(&wanted.host, namespace) {
            return None;
        }
        let shared = if claim.has_path_of(&wanted) {
            Overlap::Whole
        } else {
            overlap(pattern, &claim)
        };
        (shared != Overlap::None).then(|| Prior {
            namespace: namespace.into(),
            claim,
            covers: has_every_port && shared == Overlap::Whole,
        })
    };
    for other in neighbours {
        let theirs = Key::of(&other.metadata).namespace;
        if theirs == namespace {
            own.extend(other.claims());
        } else {
            let claims = other.claims().into_iter();
            priors.extend(claims.filter_map(|claim| prior(&theirs, claim)));
        }
    }
    // Comparing templates is slow, and a namespace may have hundreds side by side. They matter only
    // against a rival.
    if priors.is_empty() {
        own.retain(|claim| claim.has_place_of(&wanted));
    }
    priors.extend(own.into_iter().filter_map(|claim| prior(&namespace, claim)));
    priors
}

/// In a status of format version 1, a conflict may be with a route that has no host. That refusal
/// stands like any other, so that an upgrade hands no call to a route that was not serving.
fn was_refused_without_claims(trigger: &HTTPTrigger) -> bool {
    let status = trigger
        .status
        .as_ref()
        .filter(|status| status.claims.is_none() && !trigger.is_undecided());
    let admitted = status.and_then(|status| condition(&status.conditions, ROUTE_ADMITTED));
    admitted.is_some_and(|it| {
        Reason::of(it) == Reason::RouteConflict && it.message.contains("another namespace")
    })
}

fn standing(trigger: &HTTPTrigger, method: &str, priors: &[Prior]) -> Standing {
    let namespace = Key::of(&trigger.metadata).namespace;
    let (own, foreign): (Vec<_>, Vec<_>) = priors
        .iter()
        .filter(|prior| prior.claim.takes(method))
        .partition(|prior| prior.namespace == namespace);
    // A new spec stands where it came in. One that is tried again goes behind all that have come
    // since.
    let mut order = trigger.wanted().order;
    if !trigger.is_undecided() {
        for prior in &foreign {
            order = order.max(prior.claim.order.saturating_add(1));
        }
    }
    // What its namespace holds already, it holds as early.
    for prior in &own {
        if prior.covers {
            order = order.min(prior.claim.order);
        }
    }

    let ahead: Vec<_> = foreign
        .into_iter()
        .filter(|prior| prior.rank() < (order, &namespace))
        .collect();
    let leaves_nothing =
        |theirs: &&Prior| theirs.covers && own.iter().all(|ours| theirs.rank() < ours.rank());
    if ahead.iter().any(leaves_nothing) {
        Standing::Held
    } else {
        Standing::Granted {
            order,
            is_shadowed: !ahead.is_empty(),
        }
    }
}

/// What it was granted that its spec no longer asks for, the most recently left first.
fn former(trigger: &HTTPTrigger, mut granted: Vec<Claim>) -> Vec<Claim> {
    if annotation(&trigger.metadata, RELEASE_FORMER) == "true" {
        return Vec::new();
    }
    let wanted = trigger.wanted();
    for claim in &mut granted {
        if claim.has_place_of(&wanted) {
            claim.methods.retain(|method| !wanted.lists(method));
        }
    }
    granted.retain(|claim| !claim.methods.is_empty());
    granted.truncate(MAX_FORMER_CLAIMS);
    granted
}

/// Within a namespace the more specific route wins, so only a route with the same host and path is
/// a rival. When that goes this one takes over, which lets a route be renamed with no failed call.
fn no_twin(trigger: &HTTPTrigger, neighbours: &[Arc<HTTPTrigger>]) -> Result<(), Problem> {
    let wanted = trigger.wanted();
    for other in neighbours {
        if other.metadata.namespace != trigger.metadata.namespace {
            continue;
        }
        let theirs = other.wanted();
        if let Some(method) = theirs.methods.iter().find(|method| wanted.lists(method))
            && theirs.has_place_of(&wanted)
            && other.seniority() < trigger.seniority()
            && other.spec.pattern().is_ok()
        {
            let name = Key::of(&other.metadata).name;
            let message = format!(
                "the older HTTPTrigger {name:?} takes {method} on this host and path; choose \
                 another"
            );
            return Err(Problem::new(Reason::RouteConflict, message));
        }
    }
    Ok(())
}

/// Another tenant's names are not this one's to read, so no message has them.
fn conflict(Key { namespace, name }: &Key, methods: &[&str], is_held: bool) -> Problem {
    let methods = methods.join(", ");
    let message = if is_held {
        format!(
            "a route in another namespace holds {methods} on this host and path, or did \
             before it was edited; choose another host or path"
        )
    } else {
        let retry = format!("kubectl annotate -n {namespace} httptrigger {name} {REFUSED}-");
        format!(
            "{methods} on this host and path was refused for a route in another namespace; to \
             try again: {retry}"
        )
    };
    Problem::new(Reason::RouteConflict, message)
}

fn shadowed(method: &str) -> Problem {
    let message = format!(
        "an earlier route in another namespace holds {method} on some of this route's paths, and \
         gets those calls; give this one a host of its own"
    );
    Problem::new(Reason::RouteShadowed, message)
}

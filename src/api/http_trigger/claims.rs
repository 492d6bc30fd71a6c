//! The calls that a route holds for its namespace. The operator grants claims and keeps them in the
//! status; routers read them there, so they need no operator to agree on who gets a call.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{
    claim::Claim,
    route::{HTTPTrigger, ROUTE_ADMITTED},
};
use crate::{
    api::{common::condition, labels::CHECK_ROUTE, reason::Reason},
    support::kubernetes::{annotation, version},
};

/// An annotation that the operator writes: the methods, host and path that the route was refused.
/// While it is there they are not tried again. It is no part of the status, so that a backup keeps
/// it and the route's owner can remove it.
pub const REFUSED: &str = "fissile.io/refused";
/// An annotation: with `true`, the route holds only what its spec has now.
pub const RELEASE_FORMER: &str = "fissile.io/release-former-paths";

/// Added to a Unix time, it gives an order below every resource version.
const BEFORE_ALL_VERSIONS: i64 = -10_000_000_000;

/// Among a namespace's routes that match equally well, the lowest wins: the oldest, then by
/// namespace and name.
pub type Seniority = (i64, String, String);

impl HTTPTrigger {
    /// The route that this one only asks about. Such a trigger is never served.
    pub fn checks(&self) -> Option<&str> {
        let name = annotation(&self.metadata, CHECK_ROUTE);
        (!name.is_empty()).then_some(name)
    }

    /// What the spec asks for. Its order is the resource version, which says who asked first
    /// without any clock.
    pub fn wanted(&self) -> Claim {
        let (path, prefix) = self.spec.path();
        Claim {
            host: self.spec.host.to_ascii_lowercase(),
            path: path.to_owned(),
            prefix,
            methods: self
                .spec
                .all_methods()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            order: version(&self.metadata).try_into().unwrap_or(i64::MAX),
            since: None,
        }
    }

    /// Whether the operator has yet to see this spec.
    pub fn is_undecided(&self) -> bool {
        self.status
            .as_ref()
            .is_none_or(|status| Some(status.observed_generation) != self.metadata.generation)
    }

    /// Whether it has been refused this method at its present host and path, and is not to try
    /// again.
    pub fn was_refused(&self, method: &str) -> bool {
        let refusal = annotation(&self.metadata, REFUSED).split_once(' ');
        refusal.is_some_and(|(methods, place)| {
            place == self.spec.place() && methods.split(',').any(|it| it == method)
        })
    }

    /// The claims that the status records.
    pub fn granted(&self) -> Vec<Claim> {
        let Some(status) = &self.status else {
            return Vec::new();
        };
        let Some(claims) = &status.claims else {
            return self.claim_by_date().into_iter().collect();
        };
        // A status that was copied from another cluster must not rank behind routes that are yet to
        // come.
        let latest = self.wanted().order;
        claims
            .iter()
            .map(|claim| Claim {
                order: claim.order.min(latest),
                ..claim.clone()
            })
            .collect()
    }

    /// A status of format version 1 has no claims, but the route and its date.
    fn claim_by_date(&self) -> Option<Claim> {
        let status = self.status.as_ref()?;
        let (methods, place) = status.route.split_once(' ')?;
        let reason = Reason::of(condition(&status.conditions, ROUTE_ADMITTED)?);
        let is_valid = reason.as_str() == ROUTE_ADMITTED
            || matches!(reason, Reason::RoutersPending | Reason::RouteConflict);
        if !is_valid {
            return None;
        }
        let since = status.since.clone()?;
        let mut claim = self.wanted();
        if place != self.spec.place() {
            let (host, path) = place.split_at(place.find('/')?);
            claim.host = host.to_ascii_lowercase();
            claim.prefix = path.ends_with('*');
            claim.path = path.strip_suffix('*').unwrap_or(path).to_owned();
        }
        claim.methods = methods.split(',').map(str::to_owned).collect();
        claim.order = BEFORE_ALL_VERSIONS + since.0.as_second();
        claim.since = Some(since);
        Some(claim)
    }

    /// The claims in force: those granted and, until the operator has decided, the spec's, behind
    /// all that came before.
    pub fn claims(&self) -> Vec<Claim> {
        if self.checks().is_some() {
            return Vec::new();
        }
        let mut claims = self.granted();
        if self.is_undecided() && self.spec.pattern().is_ok() {
            let mut wanted = self.wanted();
            wanted.methods.retain(|method| !self.was_refused(method));
            claims.push(wanted);
        }
        claims
    }

    /// When it first came to its host and path. `None` until the operator has dated an edit of
    /// them.
    pub fn since(&self) -> Option<&Time> {
        let created = self.metadata.creation_timestamp.as_ref();
        if let Some(status) = &self.status {
            let wanted = self.wanted();
            let claims = status.claims.iter().flatten();
            let here = claims.filter(|claim| claim.has_place_of(&wanted));
            if let Some(since) = here.filter_map(|claim| claim.since.as_ref()).min() {
                return Some(since);
            }
            if let Some((_, place)) = status.route.split_once(' ')
                && place == self.spec.place()
            {
                return status.since.as_ref().or(created);
            }
        }
        let is_edited = self
            .metadata
            .generation
            .is_some_and(|generation| generation > 1);
        if is_edited { None } else { created }
    }

    pub fn seniority(&self) -> Seniority {
        let since = self.since().map_or(i64::MAX, |time| time.0.as_second());
        (since, self.namespace().unwrap_or_default(), self.name_any())
    }
}

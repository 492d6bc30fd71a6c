//! The route table. A call is matched in two steps. The claims say which namespace has it: those
//! that name its host before those that do not, and then the earliest, so that no tenant takes
//! calls from another by a port or a longer path. Among that namespace's routes Fission's
//! precedence holds: hosted before hostless; exact (templates included) before prefix; longer
//! prefix first; then the oldest.

mod index;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use tokio::time::Instant;

use self::index::{Entry, Index};
use super::{auth::Guard, cors::Cors, split::Split};
use crate::{
    api::{
        HTTPTrigger,
        http_trigger::{
            Claim, METHODS, Reservations, Seniority, Shift, host_name, is_routers_address, takes,
        },
        path_pattern::{PathPattern, RequestPath},
    },
    protocol::{Uid, router::Sample},
    support::kubernetes::{Key, uid},
};

#[derive(Debug)]
pub struct Route {
    /// In lower case; empty for any host.
    pub host: String,
    /// As written in the trigger.
    pub path: String,
    pub pattern: PathPattern,
    pub keep_prefix: bool,
    pub is_async: bool,
    pub methods: Vec<&'static str>,
    pub seniority: Seniority,
    pub split: Split,
    /// The canary's weights that the split was made from.
    pub shift: Option<Box<Shift>>,
    pub cors: Option<Box<Cors>>,
    pub guard: Option<Box<Guard>>,
    /// Until then the route is new, and a call waits for a function that has no record yet.
    pub record_deadline: Option<Instant>,
}

impl Route {
    /// `None` if it cannot be served. The operator says why in the trigger's status.
    pub fn of(trigger: &HTTPTrigger) -> Option<Self> {
        let spec = &trigger.spec;
        let id = Uid::from(uid(&trigger.metadata));
        let shift = trigger.shift();
        let sampled = match &shift {
            Some(shift) if !shift.step.is_empty() => Some((id.clone(), shift.step.clone())),
            _ => None,
        };
        Some(Self {
            host: spec.host.to_ascii_lowercase(),
            path: spec.path().0.to_owned(),
            pattern: spec.pattern().ok()?,
            keep_prefix: spec.keep_prefix,
            is_async: spec.is_async(),
            methods: spec.all_methods(),
            seniority: trigger.seniority(),
            split: Split::new(
                &Key::of(&trigger.metadata).namespace,
                &trigger.live_weights(),
                sampled,
            )?,
            shift: shift.map(Box::new),
            cors: spec
                .cors_config
                .as_ref()
                .map(|cors| Cors::new(cors, &spec.all_methods()).into()),
            guard: spec
                .auth
                .as_ref()
                .filter(|it| it.is_closed() || it.rate_limit.is_some())
                .map(|auth| Guard::new(id, &Key::of(&trigger.metadata).namespace, auth).into()),
            record_deadline: None,
        })
    }

    pub fn has_rate_limit(&self) -> bool {
        self.guard
            .as_ref()
            .is_some_and(|it| it.auth.rate_limit.is_some())
    }

    fn is_prefix(&self) -> bool {
        match &self.pattern {
            PathPattern::Exact(_) => false,
            PathPattern::Prefix(_) => true,
            PathPattern::Template(template) => template.prefix,
        }
    }

    /// Lower wins, among the routes of one namespace and host.
    fn rank(&self, method: &str) -> (Option<Reverse<usize>>, bool, &Seniority) {
        (
            self.is_prefix().then_some(Reverse(self.path.len())),
            !self.methods.contains(&method),
            &self.seniority,
        )
    }

    /// The path that the function sees. `raw` is as the caller sent it, and its encoding is kept.
    pub fn rewrite(&self, raw: &str) -> String {
        let rest = match &self.pattern {
            _ if !self.is_prefix() => "",
            PathPattern::Prefix(prefix) if !self.keep_prefix && prefix != "/" => {
                skip_decoded(raw, prefix.len())
            }
            _ => raw,
        };
        if rest.starts_with('/') {
            rest.to_owned()
        } else {
            format!("/{rest}")
        }
    }
}

/// What is left of `raw` after the first `bytes` bytes of its decoded form.
fn skip_decoded(raw: &str, bytes: usize) -> &str {
    let mut end = 0;
    for _ in 0..bytes {
        end += match raw.as_bytes().get(end..) {
            Some([b'%', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                "%00".len()
            }
            _ => 1,
        };
    }
    raw.get(end..).unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub enum Miss {
    Path,
    /// The path has routes, for these methods only.
    Method(Vec<&'static str>),
}

impl Entry for Route {
    fn host(&self) -> &str {
        &self.host
    }

    fn pattern(&self) -> &PathPattern {
        &self.pattern
    }
}

/// A claim, ready to be matched.
struct Holding {
    namespace: String,
    claim: Claim,
    pattern: PathPattern,
}

impl Holding {
    /// Lower wins.
    fn rank(&self) -> (i64, &str) {
        (self.claim.order, &self.namespace)
    }
}

impl Entry for Holding {
    fn host(&self) -> &str {
        &self.claim.host
    }

    fn pattern(&self) -> &PathPattern {
        &self.pattern
    }
}

#[derive(Default)]
pub struct Table {
    by_trigger: HashMap<Key, Arc<Route>>,
    routes: Index<Route>,
    holdings_by_trigger: HashMap<Key, Vec<Arc<Holding>>>,
    holdings: Index<Holding>,
    /// The routes that a canary is moving.
    sampled: HashMap<Key, Arc<Route>>,
    pub reservations: Reservations,
}

impl Table {
    /// A trigger that cannot be served has no route, and may still have claims.
    pub fn set(&mut self, trigger: &Key, route: Option<Route>, claims: Vec<Claim>) {
        self.set_claims(trigger, route.as_ref(), claims);
        self.sampled.remove(trigger);
        if let Some(old) = self.by_trigger.remove(trigger) {
            self.routes.remove(&old);
        }
        if let Some(route) = route.map(Arc::new) {
            self.routes.insert(route.clone());
            if route.split.is_sampled() {
                self.sampled.insert(trigger.clone(), route.clone());
            }
            self.by_trigger.insert(trigger.clone(), route);
        }
    }

    fn set_claims(&mut self, trigger: &Key, route: Option<&Route>, claims: Vec<Claim>) {
        let old = self.holdings_by_trigger.remove(trigger).unwrap_or_default();
        for holding in &old {
            self.holdings.remove(holding);
        }
        for claim in claims {
            // Calls wait while the table is written, so a template is compiled again only if it
            // must be.
            let served =
                route.filter(|route| route.path == claim.path && route.is_prefix() == claim.prefix);
            let held = old.iter().find(|old| old.claim.has_place_of(&claim));
            let compiled = served
                .map(|route| &route.pattern)
                .or(held.map(|old| &old.pattern));
            let Some(pattern) = compiled.cloned().or_else(|| claim.pattern()) else {
                continue;
            };
            let holding = Arc::new(Holding {
                namespace: trigger.namespace.clone(),
                claim,
                pattern,
            });
            self.holdings.insert(holding.clone());
            self.holdings_by_trigger
                .entry(trigger.clone())
                .or_default()
                .push(holding);
        }
    }

    pub fn get(&self, trigger: &Key) -> Option<&Route> {
        self.by_trigger.get(trigger).map(Arc::as_ref)
    }

    pub fn claims(&self, trigger: &Key) -> impl Iterator<Item = &Claim> {
        let holdings = self.holdings_by_trigger.get(trigger);
        let holdings = holdings.map(Vec::as_slice).unwrap_or_default();
        holdings.iter().map(|holding| &holding.claim)
    }

    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Arc<Route>> {
        self.by_trigger.values()
    }

    pub fn take_samples(&self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for route in self.sampled.values() {
            samples.extend(route.split.take_samples());
        }
        samples
    }

    /// `host` is in lower case.
    pub fn find(&self, host: &str, method: &str, path: &RequestPath) -> Result<&Arc<Route>, Miss> {
        let Some(route) = self.route_for(host, method, path.segmented()) else {
            return Err(self.miss(host, path.segmented()));
        };
        // Below a prefix the function sees the path, and most servers then read `%2F` as a slash.
        // That must be no way round the token of the route that has the path with a slash.
        if path.has_encoded_slash()
            && route.is_prefix()
            && self
                .route_for(host, method, path)
                .is_some_and(|it| it.guard.is_some() && !Arc::ptr_eq(it, route))
        {
            return Err(Miss::Path);
        }
        Ok(route)
    }

    /// Whether a route for `/` has this call. Its app owns the host, and so also the paths that the
    /// router answers on any other.
    pub fn has_root_route(&self, host: &str, method: &str, path: &str) -> bool {
        self.route_for(host, method, path)
            .is_some_and(|route| route.path == "/")
    }

    fn route_for(&self, host: &str, method: &str, path: &str) -> Option<&Arc<Route>> {
        let earliest = |named: bool| {
            let hosts = spellings(host).filter(|spelling| spelling.is_empty() != named);
            let matching = hosts.flat_map(|spelling| self.holdings.matching(spelling, path));
            let valid = matching.filter(|it| {
                it.claim.takes(method) && self.reservations.allow(host, &it.namespace)
            });
            valid.min_by_key(|it| it.rank())
        };
        let holding = match earliest(true) {
            // Routes with no host are called at the routers' own address, so naming that must take
            // nothing from them.
            Some(named) if is_routers_address(host) => earliest(false)
                .filter(|any| any.rank() < named.rank())
                .unwrap_or(named),
            Some(named) => named,
            None => earliest(false)?,
        };
        spellings(host).find_map(|spelling| {
            let own = self
                .routes
                .matching(spelling, path)
                .filter(|route| route.seniority.1 == holding.namespace);
            own.filter(|route| takes(&route.methods, method))
                .min_by_key(|route| route.rank(method))
        })
    }

    fn miss(&self, host: &str, path: &str) -> Miss {
        if spellings(host).all(|spelling| self.routes.matching(spelling, path).next().is_none()) {
            return Miss::Path;
        }
        let mut allowed: Vec<_> = METHODS
            .into_iter()
            .filter(|it| self.route_for(host, it, path).is_some())
            .collect();
        allowed.sort_unstable();
        if allowed.is_empty() {
            Miss::Path
        } else {
            Miss::Method(allowed)
        }
    }
}

/// The hosts of the routes that may take a call to this one, closest first: itself, its name alone,
/// and any.
fn spellings(host: &str) -> impl Iterator<Item = &str> {
    let name = host_name(host);
    [
        (host != name).then_some(host),
        (!name.is_empty()).then_some(name),
        Some(""),
    ]
    .into_iter()
    .flatten()
}

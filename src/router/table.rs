//! The route table, with Fission's precedence: hosted before hostless; exact (templates included) before prefix;
//! longer prefix first; then the oldest. That holds within a namespace. Between namespaces a request belongs to the one
//! with the oldest route that matches it, so no tenant can take calls from another by being more specific.

use std::{collections::HashMap, sync::Arc};

use super::{auth::Guard, cors::Cors, split::Split};
use crate::{
    api::{
        http_trigger::{Seniority, Shift},
        path_pattern::PathPattern,
    },
    protocol::router::Sample,
    support::kubernetes::Key,
};

#[derive(Debug)]
pub struct Route {
    /// In lower case; empty for any host.
    pub host: String,
    /// As written in the trigger.
    pub path: String,
    pub pattern: PathPattern,
    pub keep_prefix: bool,
    pub methods: Vec<&'static str>,
    pub seniority: Seniority,
    pub split: Split,
    /// The canary's weights that the split was made from.
    pub shift: Option<Box<Shift>>,
    pub cors: Option<Box<Cors>>,
    pub guard: Option<Box<Guard>>,
}

impl Route {
    fn is_prefix(&self) -> bool {
        match &self.pattern {
            PathPattern::Exact(_) => false,
            PathPattern::Prefix(_) => true,
            PathPattern::Template(template) => template.prefix,
        }
    }

    /// The text that every path it matches starts with, cut back to a segment's edge.
    fn anchor(&self) -> &str {
        match &self.pattern {
            PathPattern::Exact(path) | PathPattern::Prefix(path) => path,
            PathPattern::Template(template) => template.stem.rfind('/').map_or("", |slash| &template.stem[..=slash]),
        }
    }

    /// Lower wins.
    fn rank(&self) -> (bool, Option<std::cmp::Reverse<usize>>, &Seniority) {
        (self.host.is_empty(), self.is_prefix().then_some(std::cmp::Reverse(self.path.len())), &self.seniority)
    }

    /// The path that the function sees. `raw` is as the caller sent it, and its encoding is kept.
    pub fn rewrite(&self, raw: &str) -> String {
        let rest = match &self.pattern {
            _ if !self.is_prefix() => "",
            PathPattern::Prefix(prefix) if !self.keep_prefix => skip_decoded(raw, prefix.len()),
            _ => raw,
        };
        if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") }
    }
}

/// What is left of `raw` after the first `bytes` bytes of its decoded form.
fn skip_decoded(raw: &str, bytes: usize) -> &str {
    let escaped = |at: usize| matches!(raw.as_bytes().get(at..at + 3), Some([b'%', a, b]) if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    let end = (0..bytes).fold(0, |at, _| at + if escaped(at) { 3 } else { 1 });
    raw.get(end..).unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub enum Miss {
    Path,
    /// The path has routes, for these methods only.
    Method(Vec<&'static str>),
}

/// A lookup costs a few hash probes per path segment, however many routes there are.
#[derive(Default)]
pub struct Table {
    by_trigger: HashMap<Key, Arc<Route>>,
    /// By host, then by anchor.
    index: HashMap<String, HashMap<String, Vec<Arc<Route>>>>,
    /// The number of anchors of each length. Hashing every prefix of a long path would take quadratic time.
    lengths: Vec<usize>,
    /// The routes that a canary is moving.
    sampled: HashMap<Key, Arc<Route>>,
}

impl Table {
    pub fn set(&mut self, trigger: &Key, route: Option<Route>) {
        self.sampled.remove(trigger);
        if let Some(old) = self.by_trigger.remove(trigger)
            && let Some(anchors) = self.index.get_mut(&old.host)
            && let Some(routes) = anchors.get_mut(old.anchor())
        {
            routes.retain(|route| !Arc::ptr_eq(route, &old));
            self.lengths[old.anchor().len()] -= 1;
            if routes.is_empty() {
                anchors.remove(old.anchor());
            }
            if anchors.is_empty() {
                self.index.remove(&old.host);
            }
        }
        if let Some(route) = route.map(Arc::new) {
            self.lengths.resize(self.lengths.len().max(route.anchor().len() + 1), 0);
            self.lengths[route.anchor().len()] += 1;
            let anchors = self.index.entry(route.host.clone()).or_default();
            anchors.entry(route.anchor().to_owned()).or_default().push(route.clone());
            self.sampled.extend(route.split.is_sampled().then(|| (trigger.clone(), route.clone())));
            self.by_trigger.insert(trigger.clone(), route);
        }
    }

    pub fn get(&self, trigger: &Key) -> Option<&Route> {
        self.by_trigger.get(trigger).map(Arc::as_ref)
    }

    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Arc<Route>> {
        self.by_trigger.values()
    }

    pub fn take_samples(&self) -> Vec<Sample> {
        self.sampled.values().flat_map(|route| route.split.take_samples()).collect()
    }

    /// `host` is in lower case and `path` is decoded.
    pub fn find(&self, host: &str, method: &str, path: &str) -> Result<&Arc<Route>, Miss> {
        let edges =
            path.match_indices('/').flat_map(|(at, _)| [at, at + 1]).take_while(|end| *end < self.lengths.len());
        let ends = edges.filter(|end| (1..path.len()).contains(end)).chain([path.len()]);
        let ends = ends.filter(|end| self.lengths.get(*end).is_some_and(|anchors| *anchors > 0));
        let hosts = [Some(host).filter(|host| !host.is_empty()), Some("")].map(|host| self.index.get(host?));
        let matching = ends
            .flat_map(|end| hosts.into_iter().flatten().filter_map(move |anchors| anchors.get(&path[..end])))
            .flatten()
            .filter(|route| match &route.pattern {
                PathPattern::Exact(exact) => exact == path,
                PathPattern::Prefix(prefix) => {
                    prefix.ends_with('/') || matches!(path.as_bytes().get(prefix.len()), None | Some(b'/'))
                }
                PathPattern::Template(template) => template.matches(path),
            });
        let candidates = matching.clone().filter(|route| route.methods.contains(&method));
        let owner = candidates.clone().map(|route| &route.seniority).min().map(|(_, namespace, _)| namespace);
        if let Some(best) =
            candidates.filter(|route| Some(&route.seniority.1) == owner).min_by_key(|route| route.rank())
        {
            return Ok(best);
        }
        let mut allowed: Vec<_> = matching.flat_map(|route| route.methods.iter().copied()).collect();
        allowed.sort_unstable();
        allowed.dedup();
        Err(if allowed.is_empty() { Miss::Path } else { Miss::Method(allowed) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `spec` is "METHOD HOST/PATH", with `*` after a prefix. The function is named after the route's age.
    fn route(age: i64, spec: &'static str) -> Route {
        let (method, address) = spec.split_once(' ').unwrap();
        let (host, path) = address.split_at(address.find('/').unwrap());
        let (path, prefix) = path.strip_suffix('*').map_or((path, false), |path| (path, true));
        Route {
            host: host.into(),
            path: path.into(),
            pattern: PathPattern::parse(path, prefix).unwrap(),
            keep_prefix: false,
            methods: vec![method],
            seniority: (age, String::new(), String::new()),
            split: Split::all_to(Key::new("", &age.to_string())),
            shift: None,
            cors: None,
            guard: None,
        }
    }

    fn table(specs: &[&'static str]) -> Table {
        let mut table = Table::default();
        for (age, spec) in (0..).zip(specs) {
            table.set(&Key::new("", spec), Some(route(age, spec)));
        }
        table
    }

    fn winner(table: &Table, host: &str, path: &str) -> Option<i64> {
        table.find(host, "GET", path).ok().map(|route| route.seniority.0)
    }

    #[test]
    fn precedence_is_host_then_exactness_then_length_then_age() {
        let table = table(&["GET /a*", "GET /a/b*", "GET /a/{x}/c", "GET /a/b/c", "GET h/a*", "GET /{x}.txt"]);
        let hostless = ["/a", "/a/x", "/a/b/x", "/a/b/c", "/ab", "/n.txt"].map(|path| winner(&table, "other", path));
        assert_eq!(hostless, [Some(0), Some(0), Some(1), Some(2), None, Some(5)]);
        assert_eq!((winner(&table, "h", "/a/b/c"), winner(&table, "h:80", "/a/b/c")), (Some(4), Some(2)));
    }

    #[test]
    fn a_newer_route_takes_no_call_from_another_namespace() {
        let mut table = table(&["GET /a*"]);
        for spec in ["GET h/a/b", "GET /a/b*", "GET /{any:.*}"] {
            table.set(
                &Key::new("other", spec),
                Some(Route { seniority: (9, "other".into(), spec.into()), ..route(9, spec) }),
            );
        }
        assert_eq!((winner(&table, "h", "/a/b"), winner(&table, "h", "/c")), (Some(0), Some(9)));
    }

    proptest::proptest! {
        #[test]
        fn the_index_finds_what_a_scan_of_every_route_would(
            specs in proptest::collection::btree_set(r"GET h?(/(a|b|ab|\{x\})){1,3}/?\*?", 1..8),
            host in "h?",
            path in "(/(a|b|ab|)){1,4}",
        ) {
            let specs = specs.into_iter().filter(|spec| spec.matches('{').count() < 2);
            let specs: Vec<&'static str> = specs.map(|spec| &*spec.leak()).collect();
            let matches = |route: &Route| {
                let end = match (route.is_prefix(), route.path.ends_with('/')) {
                    (false, _) => "$",
                    (true, false) => "(/|$)",
                    (true, true) => "",
                };
                let regex = regex::Regex::new(&format!("^{}{end}", route.path.replace("{x}", "[^/]+"))).unwrap();
                (route.host.is_empty() || route.host == host) && regex.is_match(&path)
            };
            let routes: Vec<_> = (0..).zip(&specs).map(|(age, spec)| route(age, spec)).filter(matches).collect();
            assert_eq!(winner(&table(&specs), &host, &path), routes.iter().min_by_key(|route| route.rank()).map(|it| it.seniority.0));
        }
    }

    #[test]
    fn a_prefix_with_a_slash_needs_the_slash() {
        let table = table(&["GET /a/*"]);
        assert_eq!(["/a", "/a/", "/a/b"].map(|path| winner(&table, "", path)), [None, Some(0), Some(0)]);
    }

    #[test]
    fn a_wrong_method_falls_through_and_then_names_the_right_ones() {
        let mut table = table(&["POST /a", "GET /a*"]);
        assert_eq!(winner(&table, "", "/a"), Some(1));
        assert_eq!(table.find("", "PUT", "/a").unwrap_err(), Miss::Method(vec!["GET", "POST"]));
        table.set(&Key::new("", "GET /a*"), None);
        table.set(&Key::new("", "POST /a"), None);
        assert!(table.index.is_empty());
    }

    #[test]
    fn rewriting_strips_the_prefix_however_it_was_encoded_and_keeps_the_rest() {
        assert_eq!(route(0, "GET /a/{x}").rewrite("/a/b"), "/");
        assert_eq!(
            ["/api", "/api/x%2Fy", "/%61pi/x"].map(|raw| route(0, "GET /api*").rewrite(raw)),
            ["/", "/x%2Fy", "/x"]
        );
        assert_eq!(route(0, "GET /api/*").rewrite("/api/x"), "/x");
        assert_eq!(Route { keep_prefix: true, ..route(0, "GET /api*") }.rewrite("/api/x"), "/api/x");
    }
}

//! What names a version, and to what end.

use crate::{
    api::{
        CanaryConfig, Function, FunctionAlias, FunctionRelease, FunctionVersion, HTTPTrigger,
        KubernetesWatchTrigger, MessageQueueTrigger, TimeTrigger, Workflow,
        function::FunctionSpec,
        function_reference::FunctionReference,
        target,
        version::{USED_BY_RUNS, history, retained},
    },
    engine::{Cache, Caches, Selection, Waker, term},
    queries::watched,
    support::kubernetes::{Key, Watched, annotation},
};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Use {
    /// It must not be deleted.
    Keeps,
    /// Calls lead to it.
    Calls,
    /// Calls will, once a pod has loaded it.
    Awaits,
}

/// With the name of a version.
type Named = Vec<(Use, String)>;

/// One kind's objects.
trait Users: Send + Sync {
    fn any(&self, term: &str) -> bool;
    fn has_unreadable(&self, namespace: &str) -> bool;
}

impl<K: Watched> Users for Cache<K> {
    fn any(&self, term: &str) -> bool {
        Cache::any(self, term)
    }

    fn has_unreadable(&self, namespace: &str) -> bool {
        Cache::has_unreadable(self, namespace)
    }
}

#[derive(Default)]
pub struct Uses {
    kinds: Vec<Box<dyn Users>>,
}

impl Uses {
    /// A version is woken whenever its uses change.
    pub fn new(caches: &Caches, wake: &Waker) -> Self {
        let mut uses = Self::default();
        uses.follow(watched::routes(caches), of_route, wake);
        uses.follow(watched::aliases(caches), of_alias, wake);
        uses.follow(watched::releases(caches), of_release, wake);
        uses.follow(watched::canaries(caches), of_canary, wake);
        uses.follow(watched::functions(caches), of_function, wake);
        uses.follow(watched::versions(caches), of_version, wake);
        uses.follow(watched::workflows(caches), of_workflow, wake);
        let of_timer = |it: &TimeTrigger| called(&it.spec.functionref);
        uses.follow(watched::timers(caches), of_timer, wake);
        let of_watch = |it: &KubernetesWatchTrigger| called(&it.spec.functionref);
        uses.follow(caches.of(Selection::served()), of_watch, wake);
        let of_queue = |it: &MessageQueueTrigger| called(&it.spec.functionref);
        uses.follow(caches.of(Selection::served()), of_queue, wake);
        uses
    }

    fn follow<K: Watched>(&mut self, cache: Cache<K>, named: fn(&K) -> Named, wake: &Waker) {
        let cache = cache.indexed(move |object: &K| {
            let key = Key::of(object.meta());
            let terms = named(object).into_iter();
            terms
                .map(|(end, name)| use_term(end, &key.sibling(&name)))
                .collect()
        });
        wake.on(&cache, move |delta| {
            let mut versions = Vec::new();
            if delta.changes(named) {
                let all = delta.both().flat_map(named);
                versions.extend(all.map(|(_, name)| delta.key.sibling(&name)));
            }
            versions
        });
        self.kinds.push(Box::new(cache));
    }

    pub fn has(&self, least: Use, version: &Key) -> bool {
        let ends = [Use::Keeps, Use::Calls, Use::Awaits].into_iter();
        let mut terms = ends
            .filter(|end| *end >= least)
            .map(|end| use_term(end, version));
        terms.any(|term| self.kinds.iter().any(|kind| kind.any(&term)))
    }

    /// Whether an object there cannot be read, and so may name any version.
    pub fn may_be_hidden(&self, namespace: &str) -> bool {
        self.kinds.iter().any(|kind| kind.has_unreadable(namespace))
    }
}

fn use_term(end: Use, version: &Key) -> String {
    term(&format!("{end:?} version"), version)
}

fn all<'a>(end: Use, names: impl IntoIterator<Item = &'a String>) -> Named {
    let names = names.into_iter().filter(|name| !name.is_empty());
    names.map(|name| (end, name.clone())).collect()
}

fn called(reference: &FunctionReference) -> Named {
    all(Use::Calls, [&reference.version, &reference.alias])
}

fn of_route(route: &HTTPTrigger) -> Named {
    let mut named = all(Use::Keeps, [&route.spec.functionref.version]);
    for (name, weight) in route.live_weights() {
        if let (_, Some(qualifier)) = target::parts(&name) {
            let end = if weight > 0 { Use::Calls } else { Use::Keeps };
            named.push((end, qualifier.to_owned()));
        }
    }
    named
}

/// The version that it has last left is the one to roll back to.
fn of_alias(alias: &FunctionAlias) -> Named {
    let mut named = all(
        Use::Keeps,
        [&alias.spec.version, &alias.spec.secondary_version],
    );
    if let Some(status) = &alias.status {
        named.extend(all(Use::Keeps, status.history.last().map(|it| &it.version)));
        named.extend(all(Use::Calls, status.routing.weights.keys()));
        named.extend(all(Use::Awaits, &status.loading));
    }
    named
}

fn of_release(release: &FunctionRelease) -> Named {
    let mut named = all(Use::Keeps, release.spec.versions.values());
    if let Some(status) = &release.status {
        let routing = &status.routing;
        let left = routing.history.last().into_iter();
        named.extend(all(Use::Keeps, left.flat_map(|it| it.versions.values())));
        named.extend(all(Use::Keeps, routing.versions.values()));
        named.extend(all(
            Use::Calls,
            routing.pinned.iter().filter_map(|it| routing.pin(it)),
        ));
        named.extend(all(Use::Awaits, &routing.loading));
    }
    named
}

fn of_canary(canary: &CanaryConfig) -> Named {
    all(
        Use::Keeps,
        [&canary.spec.oldfunction, &canary.spec.newfunction],
    )
}

fn of_function(function: &Function) -> Named {
    let mut named = of_destinations(&function.spec);
    named.extend(all(
        Use::Keeps,
        function.status.iter().map(|it| &it.version),
    ));
    let deployed = history(&function.metadata).into_iter().rev();
    let deployed = deployed.take(retained(function).unwrap_or_default());
    named.extend(deployed.map(|name| (Use::Keeps, name.to_owned())));
    named
}

fn of_version(version: &FunctionVersion) -> Named {
    let mut named = of_destinations(&version.spec.snapshot);
    if !annotation(&version.metadata, USED_BY_RUNS).is_empty() {
        named.push((Use::Keeps, version.name().to_owned()));
    }
    named
}

fn of_workflow(workflow: &Workflow) -> Named {
    let functions = workflow
        .spec
        .all_states()
        .filter_map(|it| it.function.as_ref());
    functions.flat_map(called).collect()
}

fn of_destinations(spec: &FunctionSpec) -> Named {
    let invocation = spec.invocation.iter();
    let destinations = invocation.flat_map(|it| it.on_success.iter().chain(&it.on_failure));
    let functions = destinations.filter_map(|it| it.function.as_ref());
    all(Use::Keeps, functions.map(|it| &it.version))
}

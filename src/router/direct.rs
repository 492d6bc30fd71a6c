//! Calls to a function by its name, with no route. They come from a trigger that has a grant for
//! it, through the access port, or through a port-forward: see [`DIRECT_PORT`].
//!
//! [`DIRECT_PORT`]: crate::protocol::router::DIRECT_PORT

use std::sync::Arc;

use http::{HeaderValue, Response};

use super::{split::Split, table::Route, traces::ColdStart};
use crate::{
    api::path_pattern::PathPattern,
    protocol::router::{COLD_START_HEADER, DIRECT_PATH, START_KIND_HEADER},
    support::kubernetes::Key,
};

/// `/fission-function/NAMESPACE/NAME/...`, where Fission's CLI leaves out the namespace `default`.
pub fn route(path: &str, exists: impl Fn(&Key) -> bool) -> Option<Arc<Route>> {
    let mut segments = path.strip_prefix(DIRECT_PATH)?.split('/');
    let first = segments.next()?;
    if let Some(name) = segments.next() {
        let function = Key::new(first, name);
        if exists(&function) {
            return Some(route_to(function, format!("{DIRECT_PATH}{first}/{name}")));
        }
    }
    let function = Key::new("default", first);
    if !exists(&function) {
        return None;
    }
    Some(route_to(function, format!("{DIRECT_PATH}{first}")))
}

/// Sends every path to the function as it is.
pub fn whole(function: &Key) -> Arc<Route> {
    route_to(function.clone(), String::new())
}

pub fn route_to(function: Key, prefix: String) -> Arc<Route> {
    Arc::new(Route {
        host: String::new(),
        path: DIRECT_PATH.into(),
        pattern: PathPattern::Prefix(prefix),
        keep_prefix: false,
        is_async: false,
        methods: Vec::new(),
        seniority: Default::default(),
        split: Split::all_to(function),
        shift: None,
        cors: None,
        guard: None,
        record_deadline: None,
    })
}

/// Says whether the call waited for a cold start, whatever the function claims.
pub fn mark<B>(response: &mut Response<B>) {
    let cold_start = response.extensions().get().copied();
    let headers = response.headers_mut();
    headers.remove(COLD_START_HEADER);
    headers.remove(START_KIND_HEADER);
    let Some(ColdStart(stages, _)) = cold_start else {
        return;
    };
    let times = stages
        .named()
        .map(|(name, took)| format!("{name}={:.1}", took.as_secs_f64() * 1000.0));
    if let Ok(times) = HeaderValue::try_from(times.join(", ")) {
        headers.insert(COLD_START_HEADER, times);
    }
    let kind = HeaderValue::from_static(stages.kind.as_str());
    headers.insert(START_KIND_HEADER, kind);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::record::StartKind, protocol::router::Stages};

    #[test]
    fn the_kind_of_start_is_the_routers_word_and_not_the_functions() {
        let claiming = || Response::builder().header(START_KIND_HEADER, "new");
        let mut warm = claiming().body(()).unwrap();
        mark(&mut warm);
        assert!(warm.headers().is_empty());

        let stages = Stages {
            kind: StartKind::Primed,
            ..Default::default()
        };
        let start = ColdStart(stages, std::time::UNIX_EPOCH);
        let mut cold = claiming().extension(start).body(()).unwrap();
        mark(&mut cold);
        assert_eq!(cold.headers()[START_KIND_HEADER], "primed");
        assert!(cold.headers().contains_key(COLD_START_HEADER));
    }

    #[test]
    fn a_path_names_a_function_and_what_it_sees() {
        let called = |path| {
            let route = route(path, |key| {
                ["default/f", "team/g"].contains(&&*key.to_string())
            })?;
            Some(format!(
                "{} {}",
                route.split.functions().next()?,
                route.rewrite(path)
            ))
        };
        assert_eq!(called("/fission-function/f").unwrap(), "default/f /");
        assert_eq!(called("/fission-function/f/a/b").unwrap(), "default/f /a/b");
        assert_eq!(
            called("/fission-function/default/f/a").unwrap(),
            "default/f /a"
        );
        assert_eq!(called("/fission-function/team/g").unwrap(), "team/g /");
        assert_eq!(
            [
                called("/fission-function/g"),
                called("/fission-function/"),
                called("/f")
            ],
            [None, None, None]
        );
    }
}

//! Calls to a function by its name, with no route. They come from a trigger that has a grant for
//! it, or through a port-forward: see [`DIRECT_PORT`].
//!
//! [`DIRECT_PORT`]: crate::protocol::router::DIRECT_PORT

use std::sync::Arc;

use http::{HeaderValue, Response};

use super::{split::Split, table::Route, traces::ColdStart};
use crate::{
    api::path_pattern::PathPattern,
    protocol::router::{COLD_START_HEADER, DIRECT_PATH},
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

fn route_to(function: Key, prefix: String) -> Arc<Route> {
    Arc::new(Route {
        host: String::new(),
        path: DIRECT_PATH.into(),
        pattern: PathPattern::Prefix(prefix),
        keep_prefix: false,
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
    let stages = response.extensions().get().map(|ColdStart(stages, _)| {
        stages
            .named()
            .map(|(name, took)| format!("{name}={:.1}", took.as_secs_f64() * 1000.0))
            .join(", ")
    });
    match stages.and_then(|stages| HeaderValue::try_from(stages).ok()) {
        Some(stages) => response.headers_mut().insert(COLD_START_HEADER, stages),
        None => response.headers_mut().remove(COLD_START_HEADER),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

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

//! Which functions a route calls.

use crate::{api::HTTPTrigger, engine::term, support::kubernetes::Key};

/// The targets that get any of its calls.
pub fn functions(route: &HTTPTrigger) -> Vec<Key> {
    let key = Key::of(&route.metadata);
    let mut functions = Vec::new();
    for (name, weight) in route.live_weights() {
        if weight > 0 {
            functions.push(key.sibling(&name));
        }
    }
    functions
}

/// Indexes routes by `term("Function", key)`. A route that is only a check calls nothing.
pub fn calling(route: &HTTPTrigger) -> Vec<String> {
    if route.checks().is_some() {
        return Vec::new();
    }
    let functions = functions(route);
    functions.iter().map(|key| term("Function", key)).collect()
}

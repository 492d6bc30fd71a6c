//! Looks up an object that a Function names.

use std::sync::Arc;

use super::resolution::Unresolved;
use crate::{
    api::{common::Problem, reason::Reason},
    engine::Cache,
    queries::sources::not_found,
    support::kubernetes::{Key, Watched},
};

/// An object that cannot be read has not been deleted, so it is no reason to stop the function.
pub fn referent<K: Watched>(
    cache: &Cache<K>,
    key: &Key,
    if_missing: Reason,
    if_unreadable: Reason,
) -> Result<Arc<K>, Unresolved> {
    if let Some(found) = cache.get(key) {
        return Ok(found);
    }
    let kind = K::kind(&());
    if cache.uid_of(key).is_none() {
        return Err(not_found(if_missing, &kind, key).into());
    }
    let message = format!(
        "{kind} {:?} has a field that Fissile cannot read; the operator's log names it",
        key.name
    );
    Err(Unresolved::Pending(Problem::new(if_unreadable, message)))
}

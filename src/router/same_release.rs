//! Keeps a call from one function to another within the release that the calling pod runs.

use std::sync::Arc;

use super::{directory::Directory, settings::Settings};
use crate::{
    api::{
        release::{Members, ReleaseRouting},
        target::{own_spec, qualified, record_name},
    },
    support::kubernetes::Key,
};

/// The target for a call to `callee` from a pod of the record `caller` that has this revision.
pub fn target(directory: &Directory, caller: &Settings, revision: &str, callee: &Key) -> Key {
    let releases = directory.names.read().releases_with(&caller.function);
    let members = of_pod(directory, &releases, caller, revision);
    let Some(version) = members.and_then(|members| members.get(&callee.name)) else {
        return callee.clone();
    };
    of_version_target(directory, callee, version).unwrap_or_else(|| callee.clone())
}

/// The function's own pods if they run this version, so that it needs none of its own. `None` if
/// there is no such version.
pub fn of_version_target(directory: &Directory, callee: &Key, version: &str) -> Option<Key> {
    let releases = directory.names.read().releases_with(callee);
    let settings_of = |record: &str| Some(directory.by_name(&callee.sibling(record))?.settings());
    // While a release has its calls, the callee's own pods may be about to change.
    let is_pinned = releases.iter().any(|it| it.pin(&callee.name).is_some());
    if !is_pinned && settings_of(&callee.name).is_some_and(|it| it.version == *version) {
        return Some(callee.sibling(&own_spec(&callee.name)));
    }
    settings_of(&record_name(version)).map(|_| callee.sibling(&qualified(&callee.name, version)))
}

/// The release that the calling pod runs.
fn of_pod<'a>(
    directory: &Directory,
    releases: &'a [Arc<ReleaseRouting>],
    caller: &Settings,
    revision: &str,
) -> Option<&'a Members> {
    let function = &caller.function;
    if caller.is_of_version {
        return of_version(releases, &function.name, &caller.version);
    }
    let is_moving = directory.names.read().binding(function).is_some();
    if !is_moving && caller.is_current(revision) {
        // Such a pod calls what everyone else does, so that an edit to the callee takes effect.
        return None;
    }
    let has_revision = |version: &String| {
        let backend = directory.by_name(&function.sibling(&record_name(version)));
        backend.is_some_and(|it| it.settings().revision == revision)
    };
    let deployed = releases.iter().filter(|it| !it.preview);
    deployed
        .flat_map(|it| it.all())
        .find(|it| it.get(&function.name).is_some_and(has_revision))
}

/// A version may be in several releases. It goes by one that sends it calls, if there is one.
fn of_version<'a>(
    releases: &'a [Arc<ReleaseRouting>],
    function: &str,
    version: &str,
) -> Option<&'a Members> {
    let pinning = releases.iter().filter(|it| it.pin(function).is_some());
    let coming = releases.iter().map(|it| &it.next);
    let previews = releases.iter().filter(|it| it.preview);
    let mut candidates = pinning
        .map(|it| &it.versions)
        .chain(coming)
        .chain(previews.map(|it| &it.versions))
        .chain(releases.iter().flat_map(|it| it.all()));
    candidates.find(|members| members.get(function).is_some_and(|it| it == version))
}

//! The release that a version runs. One that names Packages takes their content once, and keeps it.

use crate::{
    api::{
        Function, FunctionVersion,
        common::Problem,
        pinned::digest,
        reason::Reason,
        version::{VersionStatus, own_digest},
    },
    controllers::function::{
        layers, release::Release, resolution::Unresolved, resolve, view::View,
    },
    support::kubernetes::Key,
};

/// Puts what it finds in `status`. Nothing runs until that has been stored.
pub fn release(
    version: &FunctionVersion,
    function: &Function,
    status: &mut VersionStatus,
    view: &View,
) -> Result<Release, Unresolved> {
    resolve::check_namespaces(function)?;
    if let Some(pinned) = version.pinned() {
        let release = Release::of_pinned(function, pinned)?;
        layers::check_size(&release.layers)?;
        if version.digest().is_empty() {
            status.package_digest = digest_of(function, &release);
        }
        return Ok(release);
    }

    let newest = resolve::newest_release(function, view)?;
    if let Some(caveat) = newest.caveat {
        return Err(Unresolved::lacking(caveat));
    }
    let pinned = newest.release.pinned()?;
    let key = Key::of(&function.metadata).sibling(newest.release.package());
    let package = view.packages.get(&key);
    let as_run = digest_of(function, &newest.release);
    let as_written = package.and_then(|package| package.spec.digest(&key.namespace));
    let asked = &version.spec.package_digest;
    match as_written {
        as_written if asked.is_empty() => status.package_digest = as_written.unwrap_or(as_run),
        Some(found) if found != *asked && as_run != *asked => {
            let message = format!("Package {:?} has {found}, and not {asked}", key.name);
            return Err(Problem::new(Reason::DigestUnmatched, message).into());
        }
        _ => {}
    }
    status.pinned = Some(pinned);
    Err(Unresolved::Pending(Problem::new(
        Reason::Pinning,
        "noting its code",
    )))
}

fn digest_of(function: &Function, release: &Release) -> String {
    let of_code = release.payload.as_ref().and_then(digest);
    of_code.unwrap_or_else(|| own_digest(&function.spec))
}

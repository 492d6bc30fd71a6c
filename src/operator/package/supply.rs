//! What a Package gives its functions to run.

use super::{content, not_uploaded, outcome::Outcome};
use crate::{
    api::{
        Package,
        archive::Payload,
        common::{Problem, READY, condition, is_transient},
        package::{Content, PackageStatus},
    },
    operator::{
        archives::{self, Presence},
        conditions::Verdict,
        world::World,
    },
    protocol::{
        fetcher::{Blob, Code},
        store::Right,
    },
    support::kubernetes::Key,
};

pub struct Supply {
    /// While a build runs or after it has failed, the last good one.
    pub payload: Option<Payload>,
    /// Whether that is what the Package's spec asks for.
    pub current: Verdict,
}

/// `None` for the moment until the store has been asked.
pub fn supply(package: &Package, world: &World) -> Option<Supply> {
    let (payload, current) = match content(package) {
        Err(problem) => (None, Verdict::Bad(problem)),
        Ok(Content::Deployment(Payload::Stored(id)))
            if world.archives.get(&id)? == Presence::Missing =>
        {
            (None, Verdict::Bad(not_uploaded()))
        }
        Ok(Content::Deployment(payload)) => (Some(payload), Verdict::Good),
        Ok(Content::Source(_)) => {
            let good = Outcome::all(package, world)
                .into_iter()
                .find_map(|outcome| outcome.report.result.ok());
            let good = good.filter(|id| world.archives.get(id) != Some(Presence::Missing));
            let current = match build_verdict(package) {
                Verdict::Good if good.is_none() => awaited(),
                verdict => verdict,
            };
            (good.map(Payload::Stored), current)
        }
    };
    let about = |reason: &str, problem| {
        Problem::new(
            reason,
            format!("Package {:?}: {problem}", Key::of(&package.metadata).name),
        )
    };
    let current = match current {
        Verdict::Good => Verdict::Good,
        Verdict::Pending(problem) => Verdict::Pending(about(&problem.reason.clone(), problem)),
        Verdict::Bad(problem) if package.status.as_ref().is_some_and(is_failed_build) => {
            Verdict::Bad(about("BuildFailed", problem))
        }
        Verdict::Bad(problem) => Verdict::Bad(about("PackageNotReady", problem)),
    };
    Some(Supply { payload, current })
}

fn is_failed_build(status: &PackageStatus) -> bool {
    status.buildstatus == "failed" && status.content_hash.is_some()
}

fn awaited() -> Verdict {
    Verdict::pending("Building", "waiting for its build")
}

fn build_verdict(package: &Package) -> Verdict {
    let ready = package
        .status
        .as_ref()
        .and_then(|status| condition(&status.conditions, READY));
    match ready.filter(|ready| ready.observed_generation == package.metadata.generation) {
        None => awaited(),
        Some(ready) if ready.status == "True" => Verdict::Good,
        Some(ready) if is_transient(&ready.reason) => {
            Verdict::pending(&ready.reason, &ready.message)
        }
        Some(ready) => Verdict::Bad(Problem::new(&ready.reason, &ready.message)),
    }
}

pub fn code(payload: &Payload, world: &World) -> Code {
    match payload.clone() {
        Payload::Literal(bytes) => Code::Inline(Blob(bytes.into())),
        Payload::Url { url, sha256 } => Code::Url { url, sha256 },
        Payload::Stored(id) => Code::Stored {
            url: archives::url(Right::Read(&id), world),
            sha256: id.sha256,
        },
        Payload::Oci {
            image, sub_path, ..
        } => {
            let listed = world
                .platform()
                .and_then(|platform| platform.spec.insecure_registries.clone())
                .unwrap_or_default();
            let plain_http = listed
                .iter()
                .any(|registry| registry.trim().eq_ignore_ascii_case(&image.registry));
            Code::Oci {
                image,
                sub_path,
                plain_http,
            }
        }
    }
}

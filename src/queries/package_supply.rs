//! What a Package gives its functions to run.

use std::sync::Arc;

use super::{
    archives::{Archives, Presence},
    build_outcome::Outcomes,
    literals::Literals,
    shared::Shared,
    sources::{Source, Sources},
    watched,
};
use crate::{
    api::{
        Package, Platform,
        archive::{ArchiveId, Payload},
        common::{Problem, READY, condition, same_namespace},
        package::{Content, PackageStatus},
        reason::Reason,
    },
    engine::{Cache, Verdict},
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

#[derive(Clone)]
pub struct Packages {
    packages: Cache<Package>,
    platforms: Cache<Platform>,
    outcomes: Outcomes,
    archives: Archives,
    sources: Sources,
    literals: Literals,
}

impl Packages {
    pub fn new(shared: &Shared) -> Self {
        let packages = watched::packages(&shared.caches).indexed(by_archive);
        shared.sources.used_by(&packages, pull_secrets);
        Self {
            sources: shared.sources.clone(),
            literals: Literals::new(&packages),
            packages,
            platforms: watched::platforms(&shared.caches),
            outcomes: Outcomes::new(shared),
            archives: shared.archives.clone(),
        }
    }

    /// `None` for the moment until the store has been asked.
    pub fn supply(&self, package: &Package) -> Option<Supply> {
        let Supply { payload, current } = match content(package) {
            Err(problem) => Supply::none(problem),
            Ok(Content::Deployment(Payload::Stored(id)))
                if self.archives.get(&id)? == Presence::Missing =>
            {
                Supply::none(not_uploaded())
            }
            Ok(Content::Deployment(payload)) => Supply {
                payload: Some(self.literals.shared(package, payload)),
                current: Verdict::Good,
            },
            Ok(Content::Source(_)) => self.built(package),
        };
        Some(Supply {
            payload,
            current: for_functions(package, current),
        })
    }

    fn built(&self, package: &Package) -> Supply {
        let outcomes = self.outcomes.of(package);
        let good = outcomes.iter().find_map(|outcome| outcome.archive());
        let good = good.filter(|id| self.archives.get(id) != Some(Presence::Missing));
        let current = match build_verdict(package) {
            Verdict::Good if good.is_none() => awaited(),
            verdict => verdict,
        };
        Supply {
            payload: good.cloned().map(Payload::Stored),
            current,
        }
    }

    /// How a fetcher or a builder gets the payload.
    pub fn code(&self, payload: &Payload) -> Code {
        match payload.clone() {
            Payload::Literal(bytes) => Code::Inline(Blob(bytes)),
            Payload::Url { url, sha256 } => Code::Url { url, sha256 },
            Payload::Stored(id) => Code::Stored {
                url: self.archives.url(Right::Read(&id)),
                sha256: id.sha256,
            },
            Payload::Oci {
                image, sub_path, ..
            } => Code::Oci {
                plain_http: self.is_insecure(&image.registry),
                image,
                sub_path,
            },
        }
    }

    fn is_insecure(&self, registry: &str) -> bool {
        let Some(platform) = watched::platform(&self.platforms) else {
            return false;
        };
        let mut listed = platform.spec.insecure_registries.iter().flatten();
        listed.any(|it| it.trim().eq_ignore_ascii_case(registry))
    }

    /// Tells of each Package whose [`Self::supply`], [`Self::code`] or pull secrets may have changed.
    pub fn on_change(&self, listener: impl Fn(&Key) + Send + Sync + 'static) {
        let listener = Arc::new(listener);

        let tell = listener.clone();
        self.packages.on_change(move |delta| tell(&delta.key));

        let tell = listener.clone();
        self.outcomes.on_change(move |package| tell(package));

        let tell = listener.clone();
        let packages = self.packages.clone();
        let outcomes = self.outcomes.clone();
        self.archives.on_change(move |archive| {
            let naming = packages.keys(&archive.to_string());
            for package in naming.iter().chain(&outcomes.packages_with(archive)) {
                tell(package);
            }
        });

        let tell = listener.clone();
        let packages = self.packages.clone();
        self.sources.on_change(move |source| {
            for package in packages.keys(&source.term()) {
                tell(&package);
            }
        });

        let packages = self.packages.clone();
        self.platforms.on_change(move |delta| {
            if delta.changes(|platform| &platform.spec.insecure_registries) {
                for package in packages
                    .all()
                    .iter()
                    .filter(|it| it.spec.deployment.oci.is_some())
                {
                    listener(&Key::of(&package.metadata));
                }
            }
        });
    }
}

impl Supply {
    fn none(problem: Problem) -> Self {
        Self {
            payload: None,
            current: Verdict::Bad(problem),
        }
    }
}

/// What the spec holds, checked.
pub fn content(package: &Package) -> Result<Content, Problem> {
    let namespace = Key::of(&package.metadata).namespace;
    same_namespace(
        "environment",
        &package.spec.environment.namespace,
        &namespace,
    )?;
    package.spec.content(&namespace)
}

/// The stored archives that the spec names.
pub fn named_archives(package: &Package) -> Vec<ArchiveId> {
    let namespace = Key::of(&package.metadata).namespace;
    let archives = [&package.spec.source, &package.spec.deployment];
    archives
        .iter()
        .filter_map(|archive| archive.stored(&namespace))
        .collect()
}

pub fn not_uploaded() -> Problem {
    let message = "its archive is not in the store: it is being uploaded, or was lost or \
                   collected; if so, deploy it again";
    Problem::new(Reason::ArchiveMissing, message)
}

fn pull_secrets(package: &Package) -> Vec<Source> {
    let image = package.spec.deployment.oci.iter();
    let secrets = image.flat_map(|image| image.image_pull_secrets.iter().flatten());
    secrets
        .filter_map(|secret| Source::secret(&package.metadata, &secret.name))
        .collect()
}

fn by_archive(package: &Package) -> Vec<String> {
    named_archives(package)
        .into_iter()
        .map(String::from)
        .collect()
}

/// The Package's verdict, as the status of one of its functions gives it.
fn for_functions(package: &Package, verdict: Verdict) -> Verdict {
    let name = Key::of(&package.metadata).name;
    let about = |reason: Reason, problem: &Problem| {
        Problem::new(reason, format!("Package {name:?}: {problem}"))
    };
    match verdict {
        Verdict::Good => Verdict::Good,
        Verdict::Pending(problem) => Verdict::Pending(about(problem.reason.clone(), &problem)),
        Verdict::Bad(problem) if package.status.as_ref().is_some_and(is_failed_build) => {
            Verdict::Bad(about(Reason::BuildFailed, &problem))
        }
        Verdict::Bad(problem) => Verdict::Bad(about(Reason::PackageNotReady, &problem)),
    }
}

fn is_failed_build(status: &PackageStatus) -> bool {
    status.buildstatus == "failed" && status.content_hash.is_some()
}

fn awaited() -> Verdict {
    Verdict::pending(Reason::Building, "waiting for its build")
}

fn build_verdict(package: &Package) -> Verdict {
    let ready = package
        .status
        .as_ref()
        .and_then(|status| condition(&status.conditions, READY));
    match ready.filter(|ready| ready.observed_generation == package.metadata.generation) {
        None => awaited(),
        Some(ready) if ready.status == "True" => Verdict::Good,
        Some(ready) if Reason::of(ready).is_transient() => Verdict::Pending(Problem::of(ready)),
        Some(ready) => Verdict::Bad(Problem::of(ready)),
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::{queries::testing::Scene, support::testing::object};

    #[test]
    fn a_change_to_a_pull_secret_is_a_change_to_its_package() {
        let scene = Scene::new();
        let packages = Packages::new(&scene.shared);
        let image = json!({"image": "example/code:1", "imagePullSecrets": [{"name": "login"}]});
        let package: Package = object("p", json!({"deployment": {"oci": image}}));
        packages.packages.put(package.clone());
        let told = Arc::new(Mutex::new(Vec::new()));
        let log = told.clone();
        packages.on_change(move |package| log.lock().push(package.name.clone()));

        for name in ["other", "login"] {
            let secret = Source::secret(&package.metadata, name).unwrap();
            scene.shared.sources.put(secret, 1, Default::default());
        }
        assert_eq!(*told.lock(), ["p"]);
    }
}

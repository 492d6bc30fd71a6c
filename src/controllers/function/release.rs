//! A release: the part of a Function's spec that decides what its pods run.

use k8s_openapi::api::core::v1::EnvFromSource;
use serde::{Deserialize, Serialize};

use super::{layer_content, references};
use crate::{
    api::{
        Function,
        archive::Payload,
        common::{Opaque, Problem, Reference, Resources},
        function::{Executor, FunctionPackage, LayerReference, Mount, Variable},
        pinned::Pinned,
        reason::Reason,
    },
    queries::sources::Source,
    support::kubernetes::Key,
};

/// What a user has said of a function's pods. It names Secrets and ConfigMaps, and holds none of
/// their content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// `None` for a container function.
    pub payload: Option<Payload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<layer_content::Content>,
    environment: Reference,
    package: FunctionPackage,
    secrets: Option<Vec<Mount>>,
    configmaps: Option<Vec<Mount>>,
    env: Option<Vec<Variable>>,
    env_from: Option<Vec<EnvFromSource>>,
    resources: Resources,
    podspec: Option<Opaque>,
}

impl Release {
    /// It has no layers yet.
    pub fn of(Function { spec, .. }: &Function, payload: Option<Payload>) -> Self {
        let mut package = spec.package.clone();
        package.packageref.resourceversion.clear();
        Self {
            payload,
            layers: Vec::new(),
            environment: spec.environment.clone(),
            package,
            secrets: spec.secrets.clone(),
            configmaps: spec.configmaps.clone(),
            env: spec.env.clone(),
            env_from: spec.env_from.clone(),
            resources: spec.resources.clone(),
            podspec: spec.podspec.clone(),
        }
    }

    /// The release of a version, which `function` stands for.
    pub fn of_pinned(function: &Function, pinned: &Pinned) -> Result<Self, Problem> {
        let namespace = Key::of(&function.metadata).namespace;
        let spec = &function.spec;
        let payload = match &pinned.code {
            _ if spec.executor() == Executor::Container => None,
            _ if !spec.code.is_empty() => Some(Payload::Literal(spec.code.clone().into())),
            Some(archive) => Some(archive.payload("pinned.code", &namespace)?),
            None => return Err(Problem::new(Reason::InvalidArchive, "pinned has no code")),
        };
        let mut release = Self::of(function, payload);
        for layer in &pinned.layers {
            let payload = layer.archive.payload("pinned.layers.archive", &namespace)?;
            release.layers.push(layer_content::Content {
                package: layer.name.clone(),
                id: layer_content::id(&payload),
                payload,
            });
        }
        release.pinned()?;
        Ok(release)
    }

    /// Its code and layers, as a version keeps them.
    pub fn pinned(&self) -> Result<Pinned, Problem> {
        let package = self.package();
        let code = self.payload.as_ref().filter(|_| !package.is_empty());
        let layers = Vec::from_iter(self.layers.iter().map(|it| (&*it.package, &it.payload)));
        Pinned::of(code.map(|payload| (package, payload)), &layers)
    }

    /// The function as it would be with this release, if its executor can run that. Its scale
    /// stays.
    pub fn laid_over(&self, function: &Function) -> Option<Function> {
        if self.payload.is_none() != (function.spec.executor() == Executor::Container) {
            return None;
        }
        let mut earlier = function.clone();
        earlier.spec.environment = self.environment.clone();
        earlier.spec.package = self.package.clone();
        let layers = self.layers.iter().map(|layer| LayerReference {
            name: layer.package.clone(),
        });
        earlier.spec.layers = (!self.layers.is_empty()).then(|| layers.collect());
        earlier.spec.secrets.clone_from(&self.secrets);
        earlier.spec.configmaps.clone_from(&self.configmaps);
        earlier.spec.env.clone_from(&self.env);
        earlier.spec.env_from.clone_from(&self.env_from);
        earlier.spec.resources = self.resources.clone();
        earlier.spec.podspec.clone_from(&self.podspec);
        Some(earlier)
    }

    /// Without the Secrets that `function` no longer names.
    pub fn less_withdrawn_secrets(&self, function: &Function) -> Self {
        let named = references::sources(function);
        let stays = |name: &str| {
            Source::secret(&function.metadata, name).is_some_and(|secret| named.contains(&secret))
        };
        let mut release = self.clone();
        if let Some(mounts) = &mut release.secrets {
            mounts.retain(|mount| stays(&mount.name));
        }
        if let Some(variables) = &mut release.env {
            variables.retain(|variable| {
                let from = variable.value_from.as_ref();
                let secret = from.and_then(|from| from.secret_key_ref.as_ref());
                secret.is_none_or(|secret| stays(&secret.name))
            });
        }
        if let Some(sources) = &mut release.env_from {
            sources.retain(|from| from.secret_ref.as_ref().is_none_or(|it| stays(&it.name)));
        }
        release
    }

    fn payloads(&self) -> impl Iterator<Item = &Payload> {
        let layers = self.layers.iter().map(|layer| &layer.payload);
        self.payload.iter().chain(layers)
    }

    /// The value of the annotation [`crate::api::labels::ARCHIVE`], if it needs the store.
    pub fn archives(&self) -> Option<String> {
        let stored = self.payloads().filter_map(Payload::stored);
        let ids: Vec<_> = stored.map(ToString::to_string).collect();
        (!ids.is_empty()).then(|| ids.join(","))
    }

    pub fn pull_secrets(&self) -> Vec<String> {
        let mut names = Vec::new();
        for payload in self.payloads() {
            if let Payload::Oci { pull_secrets, .. } = payload {
                names.extend_from_slice(pull_secrets);
            }
        }
        names
    }

    pub fn package(&self) -> &str {
        &self.package.packageref.name
    }
}

/// The release of a function that has never loaded.
#[derive(Debug, PartialEq)]
pub struct Untried {
    pub release: Release,
    /// Names the version of the object that its code came from.
    pub code_version: String,
}

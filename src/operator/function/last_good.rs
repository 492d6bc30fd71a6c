//! A function's last good release, kept in a ConfigMap that the Function owns, since its spec and Package are
//! overwritten by the next.
//!
//! Format 1: the key `release` holds a [`LastGood`] in JSON, and `code` the bytes of inline code.

use std::sync::Arc;

use k8s_openapi::{ByteString, api::core::v1::EnvFromSource};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::resolve;
use crate::{
    api::{
        Function,
        archive::Payload,
        common::{Opaque, Reference, Resources},
        function::{Executor, FunctionPackage, Mount, Variable},
        labels,
    },
    operator::{
        action::{Action, Step, owned_metadata},
        ledger::{Command, FunctionView},
        sources::Source,
        world::World,
    },
    support::{
        kubernetes::{Key, annotation, uid},
        sha256,
    },
};

const RELEASE: &str = "release";
const CODE: &str = "code";
/// An annotation. A tenant can write the ConfigMap, and would get past the Function's validation.
const SIGNATURE: &str = "fissile.io/signature";

/// What a user has said of a function's pods. It names Secrets and ConfigMaps, and holds none of their content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    /// `None` for a container function.
    pub payload: Option<Payload>,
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
    pub fn of(Function { spec, .. }: &Function, payload: Option<Payload>) -> Self {
        let mut package = spec.package.clone();
        package.packageref.resourceversion.clear();
        Self {
            payload,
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

    /// The function as it would be with this release, if its executor can run that. Its scale stays.
    pub fn laid_over(&self, function: &Function) -> Option<Function> {
        if self.payload.is_none() != (function.spec.executor() == Executor::Container) {
            return None;
        }
        let mut earlier = function.clone();
        earlier.spec.environment = self.environment.clone();
        earlier.spec.package = self.package.clone();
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
        let named = resolve::sources(function);
        let stays = |name: &str| {
            Source::secret(&function.metadata, name).is_some_and(|secret| named.contains(&secret))
        };
        let mut release = self.clone();
        if let Some(mounts) = &mut release.secrets {
            mounts.retain(|mount| stays(&mount.name));
        }
        if let Some(variables) = &mut release.env {
            variables.retain(|it| {
                it.value_from
                    .iter()
                    .flat_map(|from| &from.secret_key_ref)
                    .all(|it| stays(&it.name))
            });
        }
        if let Some(sources) = &mut release.env_from {
            sources.retain(|from| from.secret_ref.iter().all(|it| stays(&it.name)));
        }
        release
    }

    pub fn package(&self) -> &str {
        &self.package.packageref.name
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastGood {
    pub release: Release,
    /// The revision as which it last loaded. Empty if it was replaced before any call had tried it.
    pub revision: String,
    /// A hash of the content of its Secrets at that time.
    pub secrets: String,
}

fn name(function: &Function) -> String {
    let suffix = labels::short_hash(uid(&function.metadata).as_bytes());
    format!(
        "last-good-{}-{}",
        labels::dns_label(&Key::of(&function.metadata).name, 40),
        &suffix[..6]
    )
}

fn signature(function: &Function, release: &str, code: &[u8], world: &World) -> String {
    world.settings.sign(&json!([
        RELEASE,
        uid(&function.metadata),
        release,
        sha256(code)
    ]))
}

impl LastGood {
    fn stored(function: &Function, world: &World) -> Option<Self> {
        let found = world
            .own_config_maps
            .get(&Key::of(&function.metadata).sibling(&name(function)))?;
        let (text, code) = (
            found.data.as_ref()?.get(RELEASE)?,
            &found.binary_data.as_ref()?.get(CODE)?.0,
        );
        if annotation(&found.metadata, SIGNATURE) != signature(function, text, code, world) {
            return None;
        }
        let mut stored: Self = serde_json::from_str(text).ok()?;
        if let Some(Payload::Literal(bytes)) = &mut stored.release.payload {
            bytes.clone_from(code);
        }
        Some(stored)
    }

    /// The stored one; or, for a function that has never loaded, the release that this operator last saw.
    pub fn find(function: &Function, view: &FunctionView, world: &World) -> Option<Self> {
        let remembered = || {
            Some(Self {
                release: Release::clone(view.release.as_ref()?),
                ..Self::default()
            })
        };
        Self::stored(function, world).or_else(remembered)
    }

    pub fn store(
        mut self,
        step: &mut Step,
        function: &Function,
        view: &FunctionView,
        world: &World,
    ) {
        let mut metadata = owned_metadata(
            function,
            &name(function),
            json!({labels::LAST_GOOD: "true"}),
        );
        let mut code = Vec::new();
        match &mut self.release.payload {
            Some(Payload::Literal(bytes)) => code = std::mem::take(bytes),
            Some(Payload::Stored(id)) => metadata["annotations"][labels::ARCHIVE] = json!(id),
            _ => {}
        }
        let text = json!(self).to_string();
        metadata["annotations"][SIGNATURE] = signature(function, &text, &code, world).into();
        let manifest = json!({"metadata": metadata, "data": {RELEASE: text}, "binaryData": {CODE: ByteString(code)}});
        let mut write = Step::default();
        if write.ensure(&world.own_config_maps, manifest) {
            remember(step, function, None, view);
        }
        // A quota on ConfigMaps must not stop the function.
        step.actions.extend(
            write
                .actions
                .into_iter()
                .map(|action| Action::Optional(action.into())),
        );
    }
}

/// Keeps a release in memory only, so that a function that is never called costs no object.
pub fn remember(
    step: &mut Step,
    function: &Function,
    release: Option<&Release>,
    view: &FunctionView,
) {
    if view.release.as_deref() != release {
        step.command(Command::Remember(
            uid(&function.metadata).into(),
            release.cloned().map(Arc::new),
        ));
    }
}

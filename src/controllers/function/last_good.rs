//! A function's last good release, kept in a ConfigMap that the Function owns, since its spec and
//! Package are overwritten by the next.
//!
//! Format 1: the key `release` holds a [`LastGood`] in JSON, and `code` the bytes of inline code.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    effect::{Effect, Step},
    memo::{Inputs, object_version},
    observed::Observed,
    release::{Release, Untried},
    resolution::Resolution,
};
use crate::{
    api::{
        Function,
        archive::Payload,
        labels,
        owned::{owned_meta, string_map},
    },
    engine::Target,
    support::{
        kubernetes::{Key, annotation, uid},
        sha256,
    },
};

const RELEASE: &str = "release";
const CODE: &str = "code";
/// An annotation. A tenant can write the ConfigMap, and would get past the Function's validation.
const SIGNATURE: &str = "fissile.io/signature";
/// The ConfigMap's name has this much of the function's.
const MAX_FUNCTION_NAME: usize = 40;
/// Enough to tell a function from an earlier one of its name.
const UID_DIGITS: usize = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastGood {
    pub release: Release,
    /// The revision as which it last loaded. Empty if it was replaced before any call had tried it.
    pub revision: String,
    /// A hash of the content of its Secrets at that time.
    pub secrets: String,
    /// Names the version of the object that its code came from.
    #[serde(skip)]
    pub code_version: String,
}

fn name(function: &Function) -> String {
    let suffix = labels::short_hash(uid(&function.metadata).as_bytes());
    format!(
        "last-good-{}-{}",
        labels::dns_label(&Key::of(&function.metadata).name, MAX_FUNCTION_NAME),
        &suffix[..UID_DIGITS]
    )
}

fn signature(observed: &Observed, release: &str, code: &[u8]) -> String {
    let function = uid(&observed.function.metadata);
    observed
        .view
        .settings
        .sign(&json!([RELEASE, function, release, sha256(code)]))
}

impl LastGood {
    /// The stored one; or, for a function that has never loaded, the release that this operator
    /// last saw.
    pub fn find(observed: &Observed) -> Option<Self> {
        if let Some(stored) = Self::stored(observed) {
            return Some(stored);
        }
        let untried = observed.untried.as_ref()?;
        Some(Self {
            release: untried.release.clone(),
            code_version: untried.code_version.clone(),
            ..Self::default()
        })
    }

    fn stored(observed: &Observed) -> Option<Self> {
        let Observed { function, view, .. } = *observed;
        let found = view
            .config_maps
            .get(&Key::of(&function.metadata).sibling(&name(function)))?;
        let text = found.data.as_ref()?.get(RELEASE)?;
        let code = &found.binary_data.as_ref()?.get(CODE)?.0;
        let version = object_version(&found.metadata);
        let inputs = Inputs::new("signature", function, &json!(version));
        let expected = view
            .hashes
            .get_or(function, inputs, || signature(observed, text, code));
        if annotation(&found.metadata, SIGNATURE) != expected {
            return None;
        }
        let mut stored: Self = serde_json::from_str(text).ok()?;
        if let Some(Payload::Literal(bytes)) = &mut stored.release.payload {
            bytes.clone_from(code);
        }
        stored.code_version = version;
        Some(stored)
    }

    pub fn store(mut self, step: &mut Step, observed: &Observed) {
        let name = name(observed.function);
        let mut annotations = BTreeMap::new();
        let mut code = Vec::new();
        match &mut self.release.payload {
            Some(Payload::Literal(bytes)) => code = std::mem::take(bytes),
            Some(Payload::Stored(id)) => {
                annotations.insert(labels::ARCHIVE.into(), id.to_string());
            }
            _ => {}
        }
        let text = json!(self).to_string();
        let identity = json!([text, self.code_version]);
        let manifest = || {
            annotations.insert(SIGNATURE.into(), signature(observed, &text, &code));
            let labels = string_map(&[(labels::LAST_GOOD, "true")]);
            let mut metadata = owned_meta(observed.function, &name, labels);
            metadata.annotations = Some(annotations);
            ConfigMap {
                metadata,
                data: Some([(RELEASE.into(), text)].into()),
                binary_data: Some([(CODE.into(), ByteString(code))].into()),
                ..Default::default()
            }
        };
        // A quota on ConfigMaps must not stop the function.
        if step.optionally(|step| observed.ensure_code(step, &name, &identity, manifest)) {
            remember(step, observed, None);
        }
    }
}

/// Keeps a release in memory only, so that a function that is never called costs no object.
pub fn remember(step: &mut Step, observed: &Observed, newest: Option<&Resolution>) {
    let held = observed.untried.as_ref().map(|untried| &untried.release);
    if held == newest.map(|newest| &newest.release) {
        return;
    }
    let untried = newest.map(|newest| Untried {
        release: newest.release.clone(),
        code_version: newest.code_version.clone(),
    });
    step.effect(Effect::Remember(
        Target::of(observed.function),
        untried.map(Arc::new),
    ));
}

//! A function's last good release, kept in a ConfigMap that the Function owns, since its spec and
//! Package are overwritten by the next.
//!
//! Format 1: the key `release` holds a [`LastGood`] in JSON, and `code` the bytes of inline code.
//! Those of an inline layer are under `layer-N`.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    effect::{Effect, Step},
    layers,
    memo::{Inputs, object_version},
    observed::{Observed, Versioned},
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

fn signature(observed: &Observed, release: &str, files: &BTreeMap<String, ByteString>) -> String {
    let function = uid(&observed.function.metadata);
    let mut signed = vec![json!(RELEASE), json!(function), json!(release)];
    for (key, content) in files {
        signed.push(match key.as_str() {
            CODE => json!(sha256(&content.0)),
            _ => json!([key, sha256(&content.0)]),
        });
    }
    observed.view.settings.sign(&json!(signed))
}

/// The bytes that stand beside the JSON, each with its key.
fn inline_parts(release: &mut Release) -> Vec<(String, &mut Bytes)> {
    let mut parts = Vec::new();
    if let Some(Payload::Literal(bytes)) = &mut release.payload {
        parts.push((CODE.to_owned(), bytes));
    }
    for (index, layer) in release.layers.iter_mut().enumerate() {
        if let Payload::Literal(bytes) = &mut layer.payload {
            parts.push((layers::key(index), bytes));
        }
    }
    parts
}

impl LastGood {
    /// The stored one; or, for a function that has never loaded, the release that this operator
    /// last saw.
    pub fn find(observed: &Observed) -> Option<Self> {
        if let Some(version) = observed.version {
            return Self::of_version(version);
        }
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

    /// A version's one release, as it last loaded.
    fn of_version(version: &Versioned) -> Option<Self> {
        let status = version.object.status.as_ref()?;
        Some(Self {
            release: version.release.clone().ok()?,
            revision: status.running.loaded_revision.clone(),
            secrets: status.loaded_secrets.clone(),
            code_version: String::new(),
        })
    }

    fn stored(observed: &Observed) -> Option<Self> {
        let Observed { function, view, .. } = *observed;
        let found = view
            .config_maps
            .get(&Key::of(&function.metadata).sibling(&name(function)))?;
        let text = found.data.as_ref()?.get(RELEASE)?;
        let files = found.binary_data.as_ref()?;
        let version = object_version(&found.metadata);
        let inputs = Inputs::new("signature", function, &json!(version));
        let expected = view
            .hashes
            .get_or(function, inputs, || signature(observed, text, files));
        if annotation(&found.metadata, SIGNATURE) != expected {
            return None;
        }
        let mut stored: Self = serde_json::from_str(text).ok()?;
        for (key, bytes) in inline_parts(&mut stored.release) {
            *bytes = files.get(&key)?.0.clone().into();
        }
        stored.code_version = version;
        Some(stored)
    }

    pub fn store(mut self, step: &mut Step, observed: &Observed) {
        let name = name(observed.function);
        let mut annotations = BTreeMap::new();
        if let Some(archives) = self.release.archives() {
            annotations.insert(labels::ARCHIVE.into(), archives);
        }
        let layers: Vec<_> = self.release.layers.iter().map(|it| &*it.package).collect();
        if !layers.is_empty() {
            annotations.insert(labels::LAYERS.into(), layers.join(","));
        }
        let mut files = BTreeMap::from([(CODE.to_owned(), ByteString::default())]);
        for (key, bytes) in inline_parts(&mut self.release) {
            files.insert(key, ByteString(std::mem::take(bytes).into()));
        }
        let text = json!(self).to_string();
        let identity = json!([text, self.code_version]);
        let manifest = || {
            annotations.insert(SIGNATURE.into(), signature(observed, &text, &files));
            let labels = string_map(&[(labels::LAST_GOOD, "true")]);
            let mut metadata = owned_meta(observed.function, &name, labels);
            metadata.annotations = Some(annotations);
            ConfigMap {
                metadata,
                data: Some([(RELEASE.into(), text)].into()),
                binary_data: Some(files),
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

//! The objects that a Function names.

use std::collections::BTreeSet;

use crate::{
    api::{Function, function::Mount},
    engine::term,
    queries::sources::{Source, SourceKind},
    support::kubernetes::Key,
};

pub fn mounts(function: &Function) -> Vec<(Source, &Mount)> {
    let key = Key::of(&function.metadata);
    let mut all = Vec::new();
    for (kind, mounts) in [
        (SourceKind::Secret, &function.spec.secrets),
        (SourceKind::ConfigMap, &function.spec.configmaps),
    ] {
        for mount in mounts.iter().flatten() {
            all.push((
                Source {
                    kind,
                    key: key.sibling(&mount.name),
                },
                mount,
            ));
        }
    }
    all
}

/// Each mention of a Secret or ConfigMap, and whether the function can do without it there.
pub fn named_sources(function: &Function) -> Vec<(Source, bool)> {
    let key = Key::of(&function.metadata);
    let spec = &function.spec;
    let mut named: Vec<_> = mounts(function)
        .into_iter()
        .map(|(source, _)| (source, false))
        .collect();
    let mut add = |kind, name: &str, optional: Option<bool>| {
        let key = key.sibling(name);
        named.push((Source { kind, key }, optional == Some(true)));
    };
    for from in spec
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.value_from.as_ref())
    {
        if let Some(secret) = &from.secret_key_ref {
            add(SourceKind::Secret, &secret.name, secret.optional);
        }
        if let Some(map) = &from.config_map_key_ref {
            add(SourceKind::ConfigMap, &map.name, map.optional);
        }
    }
    for from in spec.env_from.iter().flatten() {
        if let Some(secret) = &from.secret_ref {
            add(SourceKind::Secret, &secret.name, secret.optional);
        }
        if let Some(map) = &from.config_map_ref {
            add(SourceKind::ConfigMap, &map.name, map.optional);
        }
    }
    named
}

/// The Secrets and ConfigMaps whose content is part of the revision, each once.
pub fn sources(function: &Function) -> Vec<Source> {
    let named = named_sources(function)
        .into_iter()
        .map(|(source, _)| source);
    named.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The index terms of the Function's Environment and Packages.
pub fn terms(function: &Function) -> Vec<String> {
    let key = Key::of(&function.metadata);
    let named = [
        ("Environment", &function.spec.environment.name),
        ("Package", &function.spec.package.packageref.name),
    ];
    let layers = function.spec.layers.iter().flatten();
    named
        .into_iter()
        .chain(layers.map(|layer| ("Package", &layer.name)))
        .filter(|(_, name)| !name.is_empty())
        .map(|(kind, name)| term(kind, &key.sibling(name)))
        .collect()
}

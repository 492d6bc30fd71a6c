//! Follows a Function's `layers` to their content.

use serde_json::json;

use super::{
    layer_content::{self, Content},
    memo::{Inputs, spec_version},
    referent::referent,
    resolution::Unresolved,
    view::View,
};
use crate::{
    api::{Function, Package, archive::Payload, common::Problem, reason::Reason},
    engine::Verdict,
    protocol::layers::Layer,
    queries::package_supply::Supply,
    support::kubernetes::Key,
};

/// They share a ConfigMap, which holds 1 MiB, with the function's own code.
const MAX_INLINE_BYTES: usize = 512 << 10;

impl Content {
    pub fn for_fetcher(&self, view: &View) -> Layer {
        Layer {
            id: self.id.clone(),
            package: self.package.clone(),
            code: view.package_supply.code(&self.payload),
        }
    }
}

/// The key under which a ConfigMap holds the bytes of an inline layer.
pub fn key(index: usize) -> String {
    format!("layer-{index}")
}

#[derive(Default)]
pub struct Newest {
    pub contents: Vec<Content>,
    /// Why one of them is not yet what its Package asks for.
    pub caveat: Option<Verdict>,
}

pub fn newest(function: &Function, view: &View) -> Result<Newest, Unresolved> {
    let mut newest = Newest::default();
    for reference in function.spec.layers.iter().flatten() {
        let package = referent(
            &view.packages,
            &Key::of(&function.metadata).sibling(&reference.name),
            Reason::LayerNotFound,
            Reason::PackageUnreadable,
        )?;
        let Some(Supply { payload, current }) = view.package_supply.supply(&package) else {
            return Err(Unresolved::Unread(Vec::new()));
        };
        let current = as_layer(current);
        let Some(payload) = payload else {
            return Err(Unresolved::lacking(current));
        };
        newest.caveat = worse(newest.caveat, (current != Verdict::Good).then_some(current));
        newest.contents.push(Content {
            package: reference.name.clone(),
            id: id(function, &package, &payload, view),
            payload,
        });
    }
    check_size(&newest.contents)?;
    Ok(newest)
}

/// A failure says more than a wait.
pub fn worse(first: Option<Verdict>, second: Option<Verdict>) -> Option<Verdict> {
    match (&first, &second) {
        (None, _) | (Some(Verdict::Pending(_)), Some(Verdict::Bad(_))) => second,
        _ => first,
    }
}

fn as_layer(verdict: Verdict) -> Verdict {
    let about = |it: Problem| Problem::new(it.reason, format!("layer {}", it.message));
    match verdict {
        Verdict::Good => Verdict::Good,
        Verdict::Pending(problem) => Verdict::Pending(about(problem)),
        Verdict::Bad(problem) => Verdict::Bad(about(problem)),
    }
}

fn id(function: &Function, package: &Package, payload: &Payload, view: &View) -> String {
    if !matches!(payload, Payload::Literal(_)) {
        return layer_content::id(payload);
    }
    let inputs = Inputs::new("layer", function, &json!(spec_version(&package.metadata)));
    view.hashes
        .get_or(function, inputs, || layer_content::id(payload))
}

pub fn check_size(layers: &[Content]) -> Result<(), Problem> {
    let mut bytes = 0;
    for layer in layers {
        if let Payload::Literal(inline) = &layer.payload {
            bytes += inline.len();
        }
    }
    if bytes > MAX_INLINE_BYTES {
        let message = format!(
            "its literal layers take {bytes} bytes, over the limit of {MAX_INLINE_BYTES}; give one \
             a url"
        );
        return Err(Problem::new(Reason::LayersTooLarge, message));
    }
    Ok(())
}

/// Code and its layers are two writes. Between them, the function waits rather than run one with
/// the other's predecessor.
pub fn check_required(function: &Function, code: &Package) -> Result<(), Unresolved> {
    let named = function.spec.layers.as_deref().unwrap_or_default();
    for required in code.spec.required_layers.iter().flatten() {
        if !named.contains(required) {
            let message = format!(
                "Package {:?} requires the layer {:?}; add it to spec.layers",
                Key::of(&code.metadata).name,
                required.name
            );
            let problem = Problem::new(Reason::LayerRequired, message);
            return Err(Unresolved::Pending(problem));
        }
    }
    Ok(())
}

//! A function with layers.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, from_value, json};

use super::case::{Case, edited};
use crate::{
    api::{Package, archive::ArchiveId, labels, reason::Reason},
    controllers::function::{
        resolution::{Resolved, Unresolved},
        resolve,
    },
    protocol::fetcher::{Assignment, Blob, Code},
    queries::Presence,
    scheduler::Plan,
    support::{
        kubernetes::{Change, Key},
        sha256,
        testing::object,
    },
};

impl Case {
    /// Makes the Package, or gives it this spec.
    fn put_package(&self, name: &str, spec: Value) {
        let packages = &self.view().packages;
        let new: Package = object(name, spec);
        match packages.get(&Key::new("ns", name)) {
            Some(old) => packages.put(edited(&*old, |it| it.spec = new.spec)),
            None => packages.put(new),
        };
    }

    fn name_layers(&self, names: &[&str]) {
        let layers: Value = names.iter().map(|name| json!({"name": name})).collect();
        let function = edited(&*self.function(), |it| {
            it.spec.layers = from_value(layers).unwrap()
        });
        self.view().functions.put(function);
    }

    fn stored_layer(&self, name: &str, letter: &str) -> ArchiveId {
        let id = ArchiveId::new(&letter.repeat(64), "ns").unwrap();
        self.scene.shared.archives.put(&id, Presence::Present);
        let url = format!("store://{}", id.sha256);
        self.put_package(name, json!({"deployment": {"url": url}}));
        id
    }

    /// What a new pool pod would be given after a step.
    fn planned(&self) -> Assignment {
        self.step();
        let state = self.scene.ledger().function("f-uid", self.scene.now);
        match state.unwrap().plan {
            Plan::Pool(plan) => (*plan.assignment).clone(),
            other => panic!("{other:?}"),
        }
    }

    fn reason(&self) -> Reason {
        match resolve::newest(&self.function(), self.view()) {
            Err(Unresolved::Blocked(problem) | Unresolved::Pending(problem)) => problem.reason,
            _ => panic!("it has no problem"),
        }
    }

    fn last_good(&self) -> ConfigMap {
        let all = self.view().config_maps.all();
        let found = all
            .iter()
            .find(|it| Key::of(&it.metadata).name.starts_with("last-good"));
        (**found.unwrap()).clone()
    }
}

fn literal(base64: &str) -> Value {
    json!({"deployment": {"literal": base64}})
}

/// It serves with the inline layer `a`, which holds "lib", and the stored layer `b`.
fn serving() -> Case {
    let case = Case::under("poolmgr");
    case.put_package("a", literal("bGli"));
    case.stored_layer("b", "b");
    case.name_layers(&["a", "b"]);
    case.serve();
    case
}

#[test]
fn the_content_and_order_of_layers_are_in_the_revision_and_their_names_are_not() {
    for executor in ["poolmgr", "newdeploy", "hybrid"] {
        let case = Case::under(executor);
        let plain = case.revision();
        case.put_package("a", literal("bGli"));
        case.put_package("twin", literal("bGli"));
        case.stored_layer("b", "b");
        let with = |names: &[&str]| {
            case.name_layers(names);
            case.revision()
        };
        assert_eq!(with(&[]), plain);
        assert_ne!(with(&["a"]), plain);
        assert_eq!(with(&["a"]), with(&["twin"]));
        assert_ne!(with(&["b", "a"]), with(&["a", "b"]));

        let first = case.revision();
        case.put_package("a", literal("bmV3"));
        let second = case.revision();
        case.stored_layer("b", "c");
        assert!(first != second && second != case.revision(), "{executor}");
    }
}

#[test]
fn a_deployment_mounts_its_inline_layers_and_keeps_its_stored_ones() {
    let case = Case::under("newdeploy");
    case.put_package("a", literal("bGli"));
    let stored = case.stored_layer("b", "b");
    case.name_layers(&["b", "a"]);
    let resolution = resolve::newest(&case.function(), case.view()).ok().unwrap();
    let Resolved::Dedicated(dedicated) = resolution.resolved else {
        panic!("it has no Deployment");
    };
    assert_eq!(dedicated.code.unwrap()["layer-1"], Blob("lib".into()));
    let template = dedicated.template;
    assert_eq!(template.annotations[labels::ARCHIVE], json!(stored));
    let arguments = template.spec["containers"][1]["args"].to_string();
    assert!(
        arguments.contains("/var/run/fissile-code/layer-1"),
        "{arguments}"
    );
}

#[test]
fn the_last_good_release_keeps_its_layers_when_their_packages_go() {
    let case = serving();
    let before = case.planned();
    assert_eq!(before.layers[0].id, sha256(b"lib"));
    assert_eq!(before.layers[0].code, Code::Inline(Blob("lib".into())));
    let annotations = case.last_good().metadata.annotations.unwrap();
    assert_eq!(
        annotations[labels::ARCHIVE],
        format!("{}.ns", "b".repeat(64))
    );
    assert_eq!(annotations[labels::LAYERS], "a,b");

    for name in ["a", "b"] {
        let packages = &case.view().packages;
        let metadata = packages
            .get(&Key::new("ns", name))
            .unwrap()
            .metadata
            .clone();
        packages.feed(Change::Deleted(metadata.into()));
    }
    assert_eq!(case.reason(), Reason::LayerNotFound);
    assert_eq!(case.planned(), before);
}

#[test]
fn a_last_good_release_whose_layer_was_edited_is_not_run() {
    let case = serving();
    let mut stored = case.last_good();
    let files = stored.binary_data.as_mut().unwrap();
    files.get_mut("layer-0").unwrap().0 = b"other".into();
    case.put_config_map(stored);
    case.name_layers(&["absent"]);
    case.step();
    let state = case.scene.ledger().function("f-uid", case.scene.now);
    assert_eq!(state.unwrap().plan, Plan::Blocked(Reason::LayerNotFound));
}

#[test]
fn a_release_without_layers_is_stored_as_in_format_1() {
    let case = Case::under("poolmgr");
    case.serve();
    let stored = case.last_good();
    let text = &stored.data.unwrap()["release"];
    let signed = json!(["release", "f-uid", text, sha256(b"one")]);
    let annotations = stored.metadata.annotations.unwrap();
    assert_eq!(
        annotations["fissile.io/signature"],
        case.view().settings.sign(&signed)
    );
    assert!(!text.contains("layers"));
}

#[test]
fn code_and_the_layer_that_it_requires_take_effect_together_in_either_order() {
    let code = |base64, layer| json!({"deployment": {"literal": base64}, "requiredLayers": [{"name": layer}]});
    for code_first in [true, false] {
        let case = serving();
        case.put_package("p", code("b25l", "a"));
        let before = case.planned();
        case.stored_layer("next", "c");
        let writes: [&dyn Fn(); 2] = [&|| case.name_layers(&["next"]), &|| {
            case.put_package("p", code("dHdv", "next"))
        }];
        writes[usize::from(code_first)]();
        assert_eq!(case.reason(), Reason::LayerRequired);
        assert_eq!(case.planned(), before);
        writes[usize::from(!code_first)]();
        let after = case.planned();
        assert_eq!(after.code, Code::Inline(Blob("two".into())));
        assert_eq!(after.layers[0].package, "next");
    }
}

#[test]
fn new_code_waits_for_a_layer_that_is_being_built_again() {
    let case = serving();
    let before = case.planned();
    let source = json!({"layer": true, "source": {"files": {"requirements.txt": "x"}}});
    case.put_package("b", source);
    case.put_package("p", literal("dHdv"));
    assert_eq!(case.reason(), Reason::Building);
    assert_eq!(case.planned(), before);

    // Now it has an earlier build to offer.
    let report = format!("{{\"Ok\":\"{}.ns\"}}", "b".repeat(64));
    let metadata =
        json!({"name": "built", "namespace": "ns", "ownerReferences": [{"uid": "b-uid"}]});
    case.put_config_map(
        from_value(json!({"metadata": metadata, "data": {"report": report}})).unwrap(),
    );
    assert_ne!(case.revision(), before.claim.revision);
    assert_eq!(case.planned(), before);
}

#[test]
fn what_cannot_be_a_layer_or_code_says_why() {
    let case = Case::under("poolmgr");
    case.put_package("large", literal(&"A".repeat(300_000)));
    case.name_layers(&["large", "large", "large"]);
    assert_eq!(case.reason(), Reason::LayersTooLarge);
    case.put_package("p", json!({"layer": true, "source": {"literal": "bGli"}}));
    assert_eq!(case.reason(), Reason::PackageNotReady);
}

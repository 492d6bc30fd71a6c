//! Function `f` on Environment `env`, with Package `p` and the Secret `login`.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::ConfigMap};
use serde_json::{Value, from_value, json};

use crate::{
    api::{Environment, Function, Package, labels, owned::owned_metadata},
    controllers::function::{controller::FunctionController, effect::Effect, resolve, view::View},
    engine::{Action, Controller, Write},
    protocol::fetcher::{Blob, PodState},
    queries::{
        sources::{Source, SourceKind},
        testing::Scene,
        watched,
    },
    scheduler::testing::{claim, generic},
    support::{
        kubernetes::{Key, Watched, version},
        testing::object,
    },
    workload::pod::merge::merge,
};

pub fn put_secret(scene: &Scene, version: u64, value: &'static str) {
    let source = Source {
        kind: SourceKind::Secret,
        key: Key::new("ns", "login"),
    };
    let content = [("key".to_owned(), Blob(value.into()))].into();
    scene.shared.sources.put(source, version, Arc::new(content));
}

/// The object's next generation.
pub fn edited<K: Watched>(object: &K, edit: impl FnOnce(&mut K)) -> K {
    let mut next = object.clone();
    edit(&mut next);
    let meta = next.meta_mut();
    meta.generation = meta.generation.map(|generation| generation + 1);
    meta.resource_version = Some((version(meta) + 1).to_string());
    next
}

pub struct Case {
    pub scene: Scene,
    controller: FunctionController,
}

impl Case {
    /// `spec` is laid over the function's.
    pub fn new(spec: Value) -> Self {
        let scene = Scene::new();
        let controller = scene.controller(FunctionController::new);
        let case = Self { scene, controller };
        let view = case.view();
        let environment = json!({"version": 3, "runtime": {"image": "python"}});
        view.environments.put(object("env", environment));
        case.put_pool(1, "runtime");
        // "one", in base64.
        view.packages.put(object(
            "p",
            json!({
                "environment": {"name": "env"},
                "deployment": {"type": "literal", "literal": "b25l"},
            }),
        ));
        put_secret(&case.scene, 1, "first");
        let mut whole = json!({
            "environment": {"name": "env"},
            "package": {"packageref": {"name": "p"}},
            "secrets": [{"name": "login"}],
        });
        merge(&mut whole, &spec);
        view.functions.put(object("f", whole));
        case.scene
            .ledger()
            .add_function("f-uid", Key::new("ns", "f"), case.scene.now);
        case
    }

    pub fn under(executor: &str) -> Self {
        Self::new(json!({"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": executor}}}))
    }

    pub fn view(&self) -> &View {
        &self.controller.view
    }

    pub fn function(&self) -> Arc<Function> {
        self.view().functions.get(&Key::new("ns", "f")).unwrap()
    }

    pub fn environment(&self) -> Arc<Environment> {
        self.view()
            .environments
            .get(&Key::new("ns", "env"))
            .unwrap()
    }

    pub fn package(&self) -> Arc<Package> {
        self.view().packages.get(&Key::new("ns", "p")).unwrap()
    }

    pub fn put_pool(&self, version: u64, runtime: &str) {
        let labels = json!({labels::RUNTIME: runtime});
        let mut metadata = owned_metadata(&*self.environment(), "pool", labels);
        metadata["resourceVersion"] = version.to_string().into();
        let template = json!({"spec": {"containers": [{"name": "env"}]}});
        let pool = json!({"metadata": metadata, "spec": {"selector": {}, "template": template}});
        let pool: ReplicaSet = from_value(pool).unwrap();
        watched::replica_sets(&self.scene.shared.caches).put(pool);
    }

    pub fn revision(&self) -> String {
        let resolution = resolve::newest(&self.function(), self.view()).ok().unwrap();
        resolution.revision().to_owned()
    }

    /// Has pod `a` serve the newest revision.
    pub fn serve(&self) {
        self.step();
        let loaded = PodState::Loaded(claim("f", &self.revision()));
        self.scene.add(generic("a", "pool"), loaded);
        self.step();
    }

    /// Gives the scheduler its commands, and makes the ConfigMaps. Returns every write's manifest.
    pub fn step(&self) -> Vec<Value> {
        let step = self
            .controller
            .step(&self.function(), &self.scene.context());
        let mut manifests = Vec::new();
        for action in step.actions {
            match action {
                Action::Effect(Effect::Schedule(command)) => self.scene.obey(command),
                Action::Write(Write::Ensure { manifest, .. })
                | Action::Optional(Write::Ensure { manifest, .. }) => {
                    if manifest["kind"] == "ConfigMap" {
                        self.put_config_map(from_value(manifest.clone()).unwrap());
                    }
                    manifests.push(manifest);
                }
                _ => {}
            }
        }
        manifests
    }

    pub fn put_config_map(&self, mut map: ConfigMap) {
        let maps = &self.view().config_maps;
        let old = maps.get(&Key::of(&map.metadata));
        let old_version = old.map_or(0, |old| version(&old.metadata));
        map.metadata.uid.clone_from(&map.metadata.name);
        map.metadata.resource_version = Some((old_version + 1).to_string());
        maps.put(map);
    }
}

//! What a deploy of one function will write. The objects themselves are made in `package.rs`,
//! `function.rs`, `route.rs` and `timer.rs`, with no I/O.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    app::Kind,
    env_file::Variables,
    env_secret,
    features::Features,
    origin::Origin,
    record::Record,
    settings::{Key, Route},
    source::Source,
    target::Target,
};

/// What the cluster has under a deploy's names. Null stands for what does not exist.
#[derive(Default)]
pub struct Live {
    pub environment: Value,
    pub layer: Value,
    pub package: Value,
    pub function: Value,
    pub route: Value,
    pub timer: Value,
    /// The deploy has already changed who may call the route.
    pub has_new_auth: bool,
}

/// What to write, each as a merge patch over what is there: settings made with kubectl stay.
pub struct Plan<'a> {
    pub target: &'a Target,
    pub source: Source,
    pub origin: Origin,
    pub live: Live,
    /// What the deploy before has noted.
    pub record: Record,
    /// The settings that go back to their defaults.
    pub removed: BTreeSet<Key>,
    /// The content of the env file, if there is one.
    pub env_file: Option<Variables>,
    /// The name of the Secret that is to hold that.
    pub env_secret: String,
    pub environment: String,
    /// The Secret of an earlier deploy, for a folder that has no registry settings.
    pub inherited_secret: Option<String>,
    pub features: Features,
    /// Whether other functions run its Package, and so would lack its layer.
    pub shares_package: bool,
}

impl Plan<'_> {
    pub fn name(&self) -> &str {
        &self.target.name
    }

    /// What the code is, as far as its files tell.
    pub fn kind(&self) -> Kind {
        self.source.app.as_ref().map_or(Kind::Handler, |it| it.kind)
    }

    /// A manifest with the spec of `live`, and `changes` laid over that.
    pub fn object(&self, kind: &str, name: &str, live: &Value, changes: &Value) -> Value {
        let mut spec = live["spec"].clone();
        json_patch::merge(&mut spec, changes);
        let mut metadata = json!({"name": name});
        json_patch::merge(&mut metadata, &json!({"namespace": self.target.namespace}));
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// In the order of writing, each with what it replaces.
    pub fn objects(&self) -> Vec<(Value, &Value)> {
        let live = &self.live;
        let all = [
            (self.environment(), &live.environment),
            (self.layer(), &live.layer),
            (self.package(), &live.package),
            (Some(self.function(&live.function)), &live.function),
            (self.route(), &live.route),
            (self.timer(), &live.timer),
        ];
        let written = all.into_iter().filter_map(|(new, live)| Some((new?, live)));
        written.collect()
    }

    /// The triggers that it deletes.
    pub fn dropped(&self) -> impl Iterator<Item = &Value> {
        self.dropped_route().into_iter().chain(self.dropped_timer())
    }

    /// Whether a setting says outright that this one of them is to go.
    pub fn is_told_to_drop(&self, trigger: &Value) -> bool {
        if trigger["kind"] == "TimeTrigger" {
            self.target.removed.contains("schedule")
        } else {
            self.target.settings.route == Some(Route::Wanted(false))
        }
    }

    pub fn environment(&self) -> Option<Value> {
        let image = self.target.settings.image.as_ref()?;
        let changes = json!({"runtime": {"image": image}, "builder": {"image": image}});
        Some(self.object(
            "Environment",
            &self.environment,
            &self.live.environment,
            &changes,
        ))
    }

    /// Whether the variables of its env file change, and so go to another Secret.
    pub fn changes_env_secret(&self) -> bool {
        let present = env_secret::named_by(self.name(), &self.live.function["spec"]);
        present.is_some_and(|present| present != self.env_secret)
    }

    /// Whether a stored trigger calls this function.
    pub fn is_called_by(&self, trigger: &Value) -> bool {
        crate::cli::inventory::called_by(trigger) == self.name()
    }
}

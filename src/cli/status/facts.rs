//! The objects that tell how a function is doing, and what is wrong with them.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{
        FunctionRelease,
        catalog::{self, Category},
        function::{ANSWERING, SCHEDULED},
        reason::Reason,
        trigger::DELIVERING,
    },
    cli::{
        cluster::Cluster,
        inventory,
        object::{items, text},
        output::name,
        state::{State, cause_of, false_conditions, state},
    },
};

/// Null stands for what does not exist.
#[derive(Default, Serialize)]
pub struct Facts {
    pub function: Value,
    pub environment: Value,
    pub package: Value,
    /// In the order of the Function's `layers`.
    pub layers: Vec<Value>,
    pub record: Value,
    /// The one that its plain name leads to.
    pub version: Value,
    /// The records of its versions.
    #[serde(rename = "versionRecords")]
    pub version_records: Vec<Value>,
    pub aliases: Vec<Value>,
    /// Those that have its calls, or are about to move them.
    pub releases: Vec<Value>,
    pub routes: Vec<Value>,
    /// Timers, watches and queues.
    pub triggers: Vec<Value>,
    /// Those that call it.
    pub workflows: Vec<Value>,
}

impl Facts {
    pub async fn read(cluster: &Cluster, name: &str) -> anyhow::Result<Self> {
        let function = cluster.function(name).await?;
        let key = cluster.key_of(&function);
        let routes = cluster.routes_to(&key.name).await?;
        let mut triggers = Vec::new();
        for kind in catalog::of(Category::Trigger).map(|kind| kind.name) {
            for mut trigger in cluster.list(kind).await? {
                if inventory::called_by(&trigger) == key.name {
                    trigger["kind"] = kind.into();
                    triggers.push(trigger);
                }
            }
        }
        let mut workflows = inventory::workflows(cluster).await;
        workflows.retain(|it| inventory::tasks_of(it).contains(&key.name));
        let environment = key.sibling(text(&function, "/spec/environment/name"));
        let package = key.sibling(text(&function, "/spec/package/packageref/name"));
        let mut layers = Vec::new();
        for layer in items(&function, "/spec/layers") {
            layers.push(
                cluster
                    .get("Package", &key.sibling(text(layer, "/name")))
                    .await?,
            );
        }
        let of_function = async |kind| {
            // Its status needs no right to these.
            let mut all = inventory::list(cluster, kind).await.unwrap_or_default();
            all.retain(|it| it["spec"]["functionName"] == *key.name);
            all
        };
        let mut releases: Vec<FunctionRelease> = cluster.list_as("").await.unwrap_or_default();
        releases.retain(|it| it.spec.pins(&key.name) || it.pin(&key.name).is_some());
        let pin = releases.iter().find_map(|it| it.pin(&key.name));
        let version = key.sibling(pin.map_or(text(&function, "/status/version"), |pin| pin));
        Ok(Self {
            version: cluster
                .get("FunctionVersion", &version)
                .await
                .unwrap_or_default(),
            version_records: of_function("FunctionServiceRecord").await,
            aliases: of_function("FunctionAlias").await,
            releases: releases.iter().map(|it| json!(it)).collect(),
            layers,
            environment: cluster.get("Environment", &environment).await?,
            package: cluster.get("Package", &package).await?,
            record: cluster.get("FunctionServiceRecord", &key).await?,
            function,
            routes,
            triggers,
            workflows,
        })
    }

    pub fn serving_pods(&self) -> u64 {
        let records = self.version_records.iter().chain([&self.record]);
        records
            .filter_map(|it| it["status"]["servingPods"].as_u64())
            .sum()
    }

    /// What is wrong although the Function is Ready. Its own condition sums up its Environment and
    /// its Package.
    pub fn fault(&self) -> Option<String> {
        if let Some(cause) = why_false(&self.function, ANSWERING) {
            return Some(format!("its calls fail. {cause}"));
        }
        if let Some(cause) = why_false(&self.function, SCHEDULED) {
            return Some(format!("one of its windows is ignored. {cause}"));
        }
        if let Some(cause) = self.routes.iter().find_map(why_not_ready) {
            return Some(format!("a route is not. {cause}"));
        }
        for object in self.aliases.iter().chain(&self.releases) {
            if let State::Stuck(cause) = state(object) {
                return Some(format!("{} is not. {cause}", name(object)));
            }
        }
        for trigger in &self.triggers {
            if let Some(cause) = why_trigger_fails(trigger) {
                return Some(format!("{} is failing. {cause}", name(trigger)));
            }
        }
        None
    }
}

pub fn why_not_ready(object: &Value) -> Option<String> {
    match state(object) {
        State::Ready => None,
        State::InProgress(cause) | State::Stuck(cause) => Some(cause),
    }
}

pub fn is_suspended(trigger: &Value) -> bool {
    trigger["spec"]["suspend"] == true
}

/// A timer is often suspended because it fails, so its last call then no longer counts.
pub fn why_trigger_fails(trigger: &Value) -> Option<String> {
    if is_suspended(trigger) {
        return why_not_ready(trigger);
    }
    why_not_ready(trigger).or_else(|| why_not_delivering(trigger))
}

fn why_not_delivering(trigger: &Value) -> Option<String> {
    let cause = why_false(trigger, DELIVERING)?;
    let reason = Reason::CallFailed;
    let last = ["lastRun", "lastDelivery"]
        .map(|field| &trigger["status"][field])
        .into_iter()
        .find(|it| it["result"] == "Failed");
    match last {
        // The condition only points to the status.
        Some(last) if cause.starts_with(&format!("{reason}:")) => Some(format!(
            "{reason}: its last call failed: {}",
            text(last, "/message")
        )),
        _ => Some(cause),
    }
}

/// The cause, if the object has this condition and it is false.
fn why_false(object: &Value, type_: &str) -> Option<String> {
    false_conditions(object)
        .find(|condition| condition["type"] == type_)
        .map(cause_of)
}

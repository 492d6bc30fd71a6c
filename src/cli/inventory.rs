//! A namespace's functions and all that names them, for `list` and `delete`.

use std::collections::BTreeSet;

use futures::{future::try_join_all, try_join};
use serde_json::Value;

use super::{
    cluster::Cluster,
    object::{is_route_check, text},
};
use crate::api::{
    HTTPTrigger,
    catalog::{self, Category},
    function_reference::Weights,
    target::function_of,
    workflow::WorkflowSpec,
};

/// Each object has its `kind`, which the items of a list may lack.
#[derive(Default)]
pub struct Inventory {
    pub functions: Vec<Value>,
    pub routes: Vec<Value>,
    /// Timers, watches and queues.
    pub triggers: Vec<Value>,
    pub workflows: Vec<Value>,
}

pub async fn list(cluster: &Cluster, kind: &str) -> anyhow::Result<Vec<Value>> {
    let mut objects = cluster.list(kind).await?;
    for object in &mut objects {
        object["apiVersion"] = format!("{}/{}", catalog::GROUP, catalog::VERSION).into();
        object["kind"] = kind.into();
    }
    Ok(objects)
}

/// The functions that a route names, and their shares of its calls.
pub fn weights(route: &Value) -> Weights {
    let route = serde_json::from_value::<HTTPTrigger>(route.clone());
    let mut weights = Weights::new();
    for (target, weight) in route.iter().flat_map(HTTPTrigger::live_weights) {
        *weights.entry(function_of(&target).into()).or_default() += weight;
    }
    weights
}

impl Inventory {
    pub async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        let triggers = catalog::of(Category::Trigger).map(|kind| list(cluster, kind.name));
        let (functions, mut routes, triggers) = try_join!(
            list(cluster, "Function"),
            list(cluster, "HTTPTrigger"),
            try_join_all(triggers),
        )?;
        routes.retain(|route| !is_route_check(route));
        Ok(Self {
            functions,
            routes,
            triggers: triggers.concat(),
            workflows: workflows(cluster).await,
        })
    }
}

/// The function that a timer, watch or queue calls. It is empty for one that starts a workflow.
pub fn called_by(trigger: &Value) -> &str {
    if trigger["spec"]["functionref"]["type"] == "workflow" {
        return "";
    }
    text(trigger, "/spec/functionref/name")
}

/// None for a role that may not list them.
pub async fn workflows(cluster: &Cluster) -> Vec<Value> {
    list(cluster, "Workflow").await.unwrap_or_default()
}

/// The functions that its Tasks call.
pub fn tasks_of(workflow: &Value) -> BTreeSet<String> {
    let spec: WorkflowSpec = serde_json::from_value(workflow["spec"].clone()).unwrap_or_default();
    spec.targets()
        .iter()
        .map(|it| function_of(it).to_owned())
        .collect()
}

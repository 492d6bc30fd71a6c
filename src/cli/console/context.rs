//! Where the user is, what they may do there, and how Fissile's own parts are doing.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    apps::v1::Deployment, authorization::v1::ResourceAttributes, core::v1::Namespace,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::state::Console;
use crate::{
    api::{
        catalog::GROUP,
        reason::{CATALOG, Persistence},
    },
    cli::{cluster::Cluster, forward::Installation, service_proxy::may},
    protocol::{OPERATOR, access::ACCOUNT, durable::DURABLE, router::ROUTER},
};

/// The page is drawn without the list if the cluster is away.
const LIST_LIMIT: Duration = Duration::from_secs(3);
const ROLES: [&str; 4] = [OPERATOR, ROUTER, "store", DURABLE];

pub async fn of_user(cluster: &Cluster) -> Value {
    let api = Api::<Namespace>::all(cluster.client.clone());
    // A tenant may not list them, and types a name instead.
    let listed = timeout(LIST_LIMIT, api.list_metadata(&ListParams::default())).await;
    let namespaces = listed.ok().and_then(Result::ok).into_iter().flatten();
    json!({
        "server": cluster.config.cluster_url.host(),
        "namespace": cluster.namespace,
        "namespaces": Vec::from_iter(namespaces.map(|it| it.name_any())),
        "version": env!("CARGO_PKG_VERSION"),
        "transient": Vec::from_iter(CATALOG.iter().filter(|it| it.persistence == Persistence::Transient).map(|it| it.name)),
        "remedies": BTreeMap::from_iter(CATALOG.iter().map(|it| (it.name, it.advice))),
    })
}

/// The page offers only what would be allowed. The API server decides all the same.
pub async fn rights(cluster: &Cluster) -> anyhow::Result<Value> {
    let create = |resource: &str| ResourceAttributes {
        namespace: Some(cluster.namespace.clone()),
        verb: Some("create".into()),
        resource: Some(resource.into()),
        ..Default::default()
    };
    let functions = ResourceAttributes {
        group: Some(GROUP.into()),
        ..create("functions")
    };
    let tokens = ResourceAttributes {
        subresource: Some("token".into()),
        name: Some(ACCOUNT.into()),
        ..create("serviceaccounts")
    };
    let (edit, call) = futures::try_join!(
        may(&cluster.client, functions),
        may(&cluster.client, tokens)
    )?;
    Ok(json!({"edit": edit, "call": call}))
}

pub async fn platform(console: &Console, cluster: &Cluster) -> anyhow::Result<Value> {
    let found = console
        .installation
        .find(&cluster.client, &cluster.namespace)
        .await;
    let home = console.in_namespace(found.as_deref().unwrap_or(Installation::DEFAULT_NAMESPACE))?;
    let deployments = Api::<Deployment>::namespaced(home.client.clone(), &home.namespace)
        .list(&ListParams::default())
        .await
        .context("reading Fissile's own Deployments")?;
    let mut parts = Vec::new();
    for role in ROLES {
        let deployment = json!(deployments.iter().find(|it| it.name_any() == role));
        parts.push(json!({
            "name": role,
            "wanted": deployment["spec"]["replicas"],
            "ready": deployment["status"]["readyReplicas"].as_u64().unwrap_or(0),
            "image": deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        }));
    }
    // It is optional, and only its status is shown.
    let platforms = home.list("Platform").await.unwrap_or_default();
    let status = platforms.first().map(|it| &it["status"]);
    Ok(json!({"namespace": home.namespace, "parts": parts, "status": status}))
}

//! Closes a function's routes before any new code can serve.

use anyhow::ensure;
use serde_json::{Value, json};

use super::plan::Plan;
use crate::cli::{
    cluster::{Cluster, replacing},
    exit::bad_input,
    object::{items, text},
    output::{name, note},
};

fn is_preview(route: &Value) -> bool {
    let owners = items(route, "/metadata/ownerReferences");
    text(route, "/metadata/name").starts_with("preview-")
        && owners.iter().any(|it| it["kind"] == "FunctionRelease")
}

/// Its previews are closed too. An `auth` that opens a route waits for the rest of the deploy.
pub async fn close_routes(cluster: &Cluster, plan: &mut Plan<'_>) -> anyhow::Result<()> {
    let given = plan.target.settings.auth.as_ref();
    let Some(auth) = given
        .map(|it| it.0.clone())
        .filter(|it| it["public"] != true)
    else {
        return Ok(());
    };
    for route in cluster.routes_to(plan.name()).await? {
        let is_own = text(&route, "/metadata/name") == plan.name();
        let old = &route["spec"]["auth"];
        if is_own || is_preview(&route) {
            let patched = cluster
                .patch(&route, json!({"spec": {"auth": replacing(old, &auth)}}))
                .await?;
            if is_own {
                plan.live.has_new_auth |= patched["spec"]["auth"] != *old;
                plan.live.route = patched;
            }
        } else if old.is_null() || old["public"] == true {
            let open = format!(
                "{} also calls {}, and is open to anyone; close it with kubectl",
                name(&route),
                plan.name()
            );
            ensure!(
                plan.route().is_some(),
                bad_input(format!(
                    "`auth` is only for the route that a deploy makes: {open}"
                ))
            );
            note(format!("warning: {open}"));
        }
    }
    Ok(())
}

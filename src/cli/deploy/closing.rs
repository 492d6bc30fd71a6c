//! Closes a function's routes before any new code can serve, and lets none open by being made again.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    plan::Plan,
    record::{RECORD, Record},
};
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

fn is_open(route: &Value) -> bool {
    let auth = &route["spec"]["auth"];
    auth.is_null() || auth["public"] == true
}

/// Comes before the deploy deletes its route.
pub async fn note_dropped_route(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<()> {
    let Some(route) = plan.dropped_route() else {
        return Ok(());
    };
    let function = cluster.get("Function", &cluster.key(plan.name())?).await?;
    let mut record = Record::of(&function);
    let is_closed = !is_open(route);
    if !function.is_null() && record.had_closed_route != is_closed {
        record.had_closed_route = is_closed;
        let patch = json!({"metadata": {"annotations": {RECORD: record.to_annotation()}}});
        cluster.patch(&function, patch).await?;
    }
    Ok(())
}

pub fn refuse_to_reopen(plan: &Plan) -> anyhow::Result<()> {
    let is_made_anew = plan.live.route.is_null() && plan.route().is_some();
    ensure!(
        !(is_made_anew && plan.record.had_closed_route && plan.target.settings.auth.is_none()),
        bad_input(format!(
            "an earlier deploy deleted a route to {} that had `auth`, and the new one would be open \
             to anyone; give --auth or set `auth` in fissile.yaml, as '{{public: true}}' if it is to \
             be open",
            plan.name()
        ))
    );
    Ok(())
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
        } else if is_open(&route) {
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

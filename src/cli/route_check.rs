//! Asks the operator whether a route would be served, before anything is changed. Only it sees every namespace.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, text},
    exit::{Code, bad_input},
    output::name,
    wait::{Deadline, State, condition_state},
};
use crate::api::{
    http_trigger::{HTTPTriggerSpec, REFUSED, ROUTE_ADMITTED},
    labels::{CHECK_ROUTE, dns_label},
};

/// Long enough for a new leader to take over.
const PATIENCE: Duration = Duration::from_secs(60);
/// No deploy waits for a check of this age.
const LEFT_OVER: SignedDuration = SignedDuration::from_mins(10);
const CHECKS_AT_ONCE: usize = 8;

pub fn is_check(object: &Value) -> bool {
    !object["metadata"]["annotations"][CHECK_ROUTE].is_null()
}

/// Deletes the checks of deploys that were interrupted.
async fn remove_leftovers(cluster: &Cluster) -> anyhow::Result<()> {
    let is_old = |check: &Value| {
        let created = text(check, "/metadata/creationTimestamp").parse::<Timestamp>();
        created.is_ok_and(|created| Timestamp::now().duration_since(created) > LEFT_OVER)
    };
    for check in cluster
        .list("HTTPTrigger")
        .await?
        .iter()
        .filter(|it| is_check(it) && is_old(it))
    {
        cluster.delete(check).await?;
    }
    Ok(())
}

/// Fails if the route, with this spec, would not be served.
pub async fn check(cluster: &Cluster, route: &Value, deadline: &Deadline) -> anyhow::Result<()> {
    let live = cluster.refresh(route).await?;
    if live["spec"] == route["spec"] && condition_state(&live, ROUTE_ADMITTED) == State::Ready {
        return Ok(());
    }
    let key = cluster.key_of(route);
    let trial = json!({
        "apiVersion": route["apiVersion"],
        "kind": route["kind"],
        "metadata": {
            "name": format!("{}-check-{:08x}", dns_label(&key.name, 40), fastrand::u32(..)),
            "namespace": key.namespace,
            "annotations": {CHECK_ROUTE: key.name},
        },
        "spec": route["spec"],
    });
    remove_leftovers(cluster).await?;
    cluster.put(&trial).await?;
    let verdict = verdict(cluster, &trial, deadline).await;
    cluster.delete(&trial).await?;
    match verdict? {
        // A route that uses what Fissile lacks takes nobody's calls, and is stored like any other such object.
        Some(cause) if !cause.starts_with("Unsupported") => Err(Code::Failed.because(format!(
            "{} would not be served, so nothing was changed. {cause}",
            name(route)
        ))),
        _ => Ok(()),
    }
}

/// Whether two routes of one namespace are for the same calls.
fn are_rivals(a: &Value, b: &Value) -> bool {
    let [Ok(a), Ok(b)] =
        [a, b].map(|route| serde_json::from_value::<HTTPTriggerSpec>(route["spec"].clone()))
    else {
        return false;
    };
    a.place() == b.place()
        && a.all_methods()
            .iter()
            .any(|method| b.all_methods().contains(method))
}

/// As [`check`], for routes that are written together, each given with what it replaces. The operator knows only
/// those that exist, so they are compared with each other here.
pub async fn check_all(
    cluster: &Cluster,
    routes: &[(&Value, &Value)],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    // One that a backup has as refused is restored as refused, and takes no call.
    let routes: Vec<_> = routes
        .iter()
        .filter(|(route, _)| route["metadata"]["annotations"][REFUSED].is_null())
        .collect();
    let mut unsure = Vec::new();
    for (route, _) in &routes {
        let own = cluster.key_of(route);
        let mut others = routes.iter().filter(|(other, _)| {
            let key = cluster.key_of(other);
            key.namespace == own.namespace && key.name != own.name
        });
        if let Some((twin, _)) = others.clone().find(|(other, _)| are_rivals(route, other)) {
            let (route, twin) = (name(route), name(twin));
            return Err(bad_input(format!(
                "{route} and {twin} are for the same calls, so nothing was changed"
            )));
        }
        // A place that another of them is about to leave would seem taken.
        if !others.any(|(_, live)| are_rivals(route, live)) {
            unsure.push(route);
        }
    }
    // Each check runs to its end, since it has an object to delete.
    let checks = stream::iter(unsure).map(|route| check(cluster, route, deadline));
    checks
        .buffered(CHECKS_AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect()
}

/// Why it is refused, if it is.
async fn verdict(
    cluster: &Cluster,
    trial: &Value,
    deadline: &Deadline,
) -> anyhow::Result<Option<String>> {
    let began = Instant::now();
    let awaited = format!(
        "the operator to check route {}",
        text(trial, "/metadata/name")
    );
    loop {
        match condition_state(&cluster.refresh(trial).await?, ROUTE_ADMITTED) {
            State::Ready => return Ok(None),
            State::Stuck(cause) => return Ok(Some(cause)),
            State::Underway(cause) if began.elapsed() > PATIENCE => {
                return Err(Code::Cluster.because(format!("a route cannot be checked: {cause}")));
            }
            State::Underway(_) => deadline.pause(&awaited).await?,
        }
    }
}

//! Asks the operator whether a route would be served, before anything is changed. Only it sees
//! every namespace.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    deadline::Deadline,
    exit::{Code, bad_input},
    object::{is_route_check, text},
    output::name,
    state::{State, condition_state},
};
use crate::api::{
    http_trigger::{HTTPTriggerSpec, REFUSED, ROUTE_ADMITTED},
    labels::{CHECK_ROUTE, dns_label},
    reason::Reason,
};

/// Long enough for a new leader to take over.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(60);
/// No deploy waits for a check of this age.
const LEFTOVER_AGE: SignedDuration = SignedDuration::from_mins(10);
/// Keeps a folder of many routes quick without flooding the API server.
const CHECKS_AT_ONCE: usize = 8;
/// With its suffix, a check's name stays within the 63 characters of a DNS label.
const NAME_PREFIX_LENGTH: usize = 40;

fn is_leftover(check: &Value) -> bool {
    let created = text(check, "/metadata/creationTimestamp").parse::<Timestamp>();
    created.is_ok_and(|created| Timestamp::now().duration_since(created) > LEFTOVER_AGE)
}

/// Deletes the checks of deploys that were interrupted.
async fn remove_leftovers(cluster: &Cluster) -> anyhow::Result<()> {
    for route in cluster.list("HTTPTrigger").await? {
        if is_route_check(&route) && is_leftover(&route) {
            cluster.delete(&route).await?;
        }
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
    let prefix = dns_label(&key.name, NAME_PREFIX_LENGTH);
    let trial = json!({
        "apiVersion": route["apiVersion"],
        "kind": route["kind"],
        "metadata": {
            "name": format!("{prefix}-check-{:08x}", fastrand::u32(..)),
            "namespace": key.namespace,
            "annotations": {CHECK_ROUTE: key.name},
        },
        "spec": route["spec"],
    });
    remove_leftovers(cluster).await?;
    cluster.put(&trial).await?;
    let refusal = refusal(cluster, &trial, deadline).await;
    cluster.delete(&trial).await?;
    match refusal? {
        // A route that uses what Fissile lacks takes nobody's calls, and is stored like any other
        // such object.
        Some(cause) if !cause.starts_with(Reason::Unsupported.as_str()) => Err(Code::Failed
            .because(format!(
                "{} would not be served, so nothing was changed. {cause}",
                name(route)
            ))),
        _ => Ok(()),
    }
}

/// Whether two routes of one namespace are for the same calls.
fn conflict(a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (route_spec(a), route_spec(b)) else {
        return false;
    };
    a.place() == b.place()
        && a.all_methods()
            .iter()
            .any(|method| b.all_methods().contains(method))
}

fn route_spec(route: &Value) -> Option<HTTPTriggerSpec> {
    serde_json::from_value(route["spec"].clone()).ok()
}

/// As [`check`], for routes that are written together, each given with what it replaces. The
/// operator knows only those that exist, so they are compared with each other here.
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
    let mut to_check = Vec::new();
    for (route, _) in &routes {
        let own = cluster.key_of(route);
        let mut others = routes.iter().filter(|(other, _)| {
            let key = cluster.key_of(other);
            key.namespace == own.namespace && key.name != own.name
        });
        if let Some((other, _)) = others.clone().find(|(other, _)| conflict(route, other)) {
            return Err(bad_input(format!(
                "{} and {} are for the same calls, so nothing was changed",
                name(route),
                name(other)
            )));
        }
        // A host and path that another of them is about to give up would seem taken.
        if !others.any(|(_, live)| conflict(route, live)) {
            to_check.push(route);
        }
    }
    // Each check runs to its end, since it has an object to delete.
    let checks = stream::iter(to_check).map(|route| check(cluster, route, deadline));
    let results: Vec<_> = checks.buffered(CHECKS_AT_ONCE).collect().await;
    results.into_iter().collect()
}

/// Why it is refused, if it is.
async fn refusal(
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
            State::InProgress(cause) if began.elapsed() > OPERATOR_TIMEOUT => {
                return Err(Code::Cluster.because(format!("a route cannot be checked: {cause}")));
            }
            State::InProgress(_) => deadline.pause(&awaited).await?,
        }
    }
}

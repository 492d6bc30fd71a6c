//! The cluster's version, Fissile's own pods, and rights.

use serde_json::Value;

use crate::{
    api::labels::ROLE,
    cli::{
        doctor::{
            facts::Facts,
            finding::{Finding, ok, problem, warning},
        },
        object::{items, text},
        state::{cause_of, false_conditions},
    },
    manifests::OLDEST_KUBERNETES,
    protocol::{OPERATOR, durable::DURABLE, router::ROUTER, store::STORE},
};

/// Of missing rights, enough to see what is wrong.
const MOST_NAMED: usize = 8;

pub fn version(facts: &Facts) -> Result<Vec<Finding>, &String> {
    let version = &facts.version;
    let minor = version
        .split('.')
        .nth(1)
        .and_then(|it| it.parse::<u32>().ok());
    Ok(vec![match minor {
        Some(minor) if minor >= OLDEST_KUBERNETES => ok(format!("Kubernetes {version}")),
        _ => problem(
            format!("Kubernetes {version} is too old"),
            format!("upgrade the cluster to 1.{OLDEST_KUBERNETES} or later"),
        ),
    }])
}

pub fn roles(facts: &Facts) -> Result<Vec<Finding>, &String> {
    let home = &facts.home;
    if facts.has_fission == Ok(true) {
        return Ok(vec![problem(
            "Fission is installed, and the two cannot share a cluster",
            match facts.is_installed() {
                Ok(true) => {
                    "finish the move with `fissile migrate`, or go back with `fissile migrate --undo`"
                }
                _ => "see what a move would take with `fissile migrate --dry-run`",
            },
        )]);
    }
    if !facts.is_installed()? {
        return Ok(vec![ok(format!(
            "Fissile is not in namespace {home}, so these are the checks before an install"
        ))]);
    }
    let mut findings = Vec::new();
    for role in [OPERATOR, ROUTER, STORE, DURABLE] {
        let Some(deployment) = facts.role(role)? else {
            // It is made when it is first needed.
            if role == DURABLE {
                continue;
            }
            findings.push(problem(
                format!("the operator has not made the {role}"),
                format!("read its log: kubectl -n {home} logs deployment/operator"),
            ));
            continue;
        };
        let wanted = deployment["spec"]["replicas"].as_u64().unwrap_or(1);
        let ready = deployment["status"]["readyReplicas"].as_u64().unwrap_or(0);
        let is_off = wanted == 0 && [STORE, DURABLE].contains(&role);
        if (ready < wanted || ready == 0) && !is_off {
            let cause = why_unready(deployment, role, facts.pods.as_ref()?);
            let report = if ready == 0 { problem } else { warning };
            findings.push(report(
                format!("{ready} of {wanted} {role} pods are Ready{cause}"),
                format!("kubectl -n {home} describe deployment,pods -l {ROLE}={role}"),
            ));
        }
    }
    if findings.is_empty() {
        findings.push(ok(format!("Fissile runs in namespace {home}")));
    }
    Ok(findings)
}

fn why_unready(deployment: &Value, role: &str, pods: &[Value]) -> String {
    let mut conditions = items(deployment, "/status/conditions").iter();
    if let Some(refusal) = conditions.find(|it| it["type"] == "ReplicaFailure") {
        return format!(" ({})", text(refusal, "/message"));
    }
    for pod in pods
        .iter()
        .filter(|it| it["metadata"]["labels"][ROLE] == role)
    {
        let waiting = pod.pointer("/status/containerStatuses/0/state/waiting");
        let unscheduled = false_conditions(pod).find(|it| it["type"] == "PodScheduled");
        if let Some(cause) = unscheduled.or(waiting) {
            return format!(" ({})", cause_of(cause));
        }
    }
    String::new()
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

pub fn rights(facts: &Facts) -> Result<Vec<Finding>, &String> {
    let namespace = &facts.namespace;
    if facts.namespace_exists == Ok(false) {
        return Ok(vec![problem(
            format!("there is no namespace {namespace}"),
            "create it, or choose another with -n",
        )]);
    }
    let is_installed = facts.is_installed();
    let lacking = facts.missing_tenant_rights.as_ref()?;
    if is_installed != Ok(false) && !lacking.is_empty() {
        return Ok(vec![problem(
            format!("in namespace {namespace} you may not {}", some_of(lacking)),
            "ask for the role `edit` there, or choose another namespace with -n",
        )]);
    }
    Ok(vec![
        match (is_installed?, facts.missing_rights.as_ref()?.as_slice()) {
            (true, []) => ok(format!(
                "Fissile has its rights, and you may deploy to {namespace}"
            )),
            (true, missing) => problem(
                format!("Fissile may not {}", some_of(missing)),
                "install this release again, which brings its RBAC rules",
            ),
            (false, []) => ok("you may install Fissile"),
            (false, missing) => problem(
                format!("you may not {}", some_of(missing)),
                "have an administrator of the cluster install Fissile",
            ),
        },
    ])
}

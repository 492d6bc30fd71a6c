//! What a move will lose or change, worked out before anything is touched.

use std::{collections::BTreeMap, fmt};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fission::{ROUTER, Snapshot};
use crate::{
    api::{
        environment::EnvironmentSpec, function::FunctionSpec, http_trigger::HTTPTriggerSpec,
        workflow::WorkflowSpec,
    },
    cli::{
        object::{items, text},
        resource::{full_name, namespace_of},
    },
};

pub struct Report {
    found: String,
    /// What will stop working, or stop being protected.
    pub losses: Vec<String>,
    changes: Vec<String>,
}

pub fn of(snapshot: &Snapshot) -> Report {
    let mut counts = BTreeMap::<_, usize>::new();
    let mut losses = Vec::new();
    let mut changes = Vec::new();
    if has_login(snapshot) {
        losses.push(
            "the router's login: every route will be open to all, until you give it a token check of its own".into(),
        );
    }
    for object in &snapshot.objects {
        *counts.entry(text(object, "/kind")).or_default() += 1;
        let about = |text: String| format!("{}: {text}", full_name(object));
        losses.extend(losses_of(object).into_iter().map(about));
        changes.extend(change_of(object).map(about));
    }
    changes.push("asynchronous calls and dead letters that Fission has stored stay behind; let its queue empty first".into());
    changes.push("functions that call each other through Fission's Service router-internal need a route, or to call by name".into());
    let counts = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}")));
    Report {
        found: format!(
            "Fission in namespace {}: {}",
            snapshot.namespace,
            counts.join(", ")
        ),
        losses,
        changes,
    }
}

fn has_login(snapshot: &Snapshot) -> bool {
    let routers = snapshot.parts(|part| part == ROUTER).into_iter();
    let mut variables = routers.flat_map(|it| items(it, "/spec/template/spec/containers/0/env"));
    variables.any(|it| it["name"] == "AUTH_USERNAME")
}

fn losses_of(object: &Value) -> Vec<String> {
    let mut losses = match text(object, "/kind") {
        "Environment" => without_effect(object, EnvironmentSpec::unsupported),
        "Function" => without_effect(object, FunctionSpec::unsupported),
        "HTTPTrigger" => without_effect(object, HTTPTriggerSpec::unsupported),
        "MessageQueueTrigger" => match text(object, "/spec/messageQueueType") {
            known if crate::queues::brokers::find(known).is_ok() => Vec::new(),
            other => vec![format!("Fissile does not read {other} queues")],
        },
        "Workflow" => match serde_json::from_value::<WorkflowSpec>(object["spec"].clone())
            .map(|it| it.check())
        {
            Ok(Ok(())) => Vec::new(),
            Ok(Err(problem)) => vec![format!("Fissile cannot run it: {problem}")],
            Err(error) => vec![format!("Fissile cannot read it: {error}")],
        },
        "WorkflowRun"
            if object["status"]["finishedAt"].is_null()
                && !object["status"]["startedAt"].is_null() =>
        {
            vec!["its progress is in Fission's store, so it will not go on".into()]
        }
        _ => Vec::new(),
    };
    for reference in ["/spec/environment", "/spec/package/packageref"] {
        let named = text(object, &format!("{reference}/namespace"));
        if !named.is_empty() && named != namespace_of(object) {
            losses.push(format!(
                "it names an object of namespace {named}, and Fissile keeps namespaces apart"
            ));
        }
    }
    losses
}

fn without_effect<Spec: DeserializeOwned>(
    object: &Value,
    fields: fn(&Spec) -> Vec<&'static str>,
) -> Vec<String> {
    match serde_path_to_error::deserialize(&object["spec"]) {
        Ok(spec) => fields(&spec)
            .iter()
            .map(|field| format!("{field} will have no effect"))
            .collect(),
        Err(error) => vec![format!("Fissile cannot read it: spec.{error}")],
    }
}

fn change_of(object: &Value) -> Option<String> {
    let spec = &object["spec"];
    let change = match text(object, "/kind") {
        "Environment"
            if spec["resources"]["limits"]["memory"].is_null() && object["status"].is_null() =>
        {
            "it sets no memory limit, and will get one of 2Gi"
        }
        "HTTPTrigger" if spec["createingress"] == true || !spec["routeConfig"].is_null() => {
            "Fissile makes an Ingress or HTTPRoute in its namespace; Fission's stays until you delete it"
        }
        "CanaryConfig" => "a rollout that is under way starts again",
        _ => return None,
    };
    Some(change.into())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.found)?;
        if self.losses.is_empty() {
            writeln!(f, "All of it carries over.")?;
        }
        for (heading, lines) in [
            ("Will not carry over:", &self.losses),
            ("Will change:", &self.changes),
        ] {
            if !lines.is_empty() {
                writeln!(f, "{heading}")?;
            }
            for line in lines {
                writeln!(f, "  {}", line.replace(char::is_control, " "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn losses(kind: &str, spec: Value) -> Vec<String> {
        let object =
            json!({"kind": kind, "metadata": {"namespace": "shop", "name": "x"}, "spec": spec});
        of(&Snapshot {
            objects: vec![object],
            ..Default::default()
        })
        .losses
    }

    #[test]
    fn what_will_not_work_is_a_loss_and_the_rest_is_not() {
        for (kind, spec, cause) in [
            (
                "Environment",
                json!({"allowedFunctionsPerContainer": "infinite"}),
                "allowedFunctionsPerContainer",
            ),
            (
                "Function",
                json!({"concurrency": "many"}),
                "cannot read it: spec.concurrency",
            ),
            (
                "Function",
                json!({"environment": {"namespace": "other"}}),
                "of namespace other",
            ),
            (
                "MessageQueueTrigger",
                json!({"messageQueueType": "gcp-pubsub"}),
                "gcp-pubsub",
            ),
            ("Workflow", json!({}), "cannot run it"),
        ] {
            let losses = losses(kind, spec);
            assert!(losses.len() == 1 && losses[0].contains(cause), "{losses:?}");
        }
        assert_eq!(
            losses("Function", json!({"environment": {"namespace": "shop"}})),
            [""; 0]
        );
        assert_eq!(
            losses("MessageQueueTrigger", json!({"messageQueueType": "kafka"})),
            [""; 0]
        );
    }

    #[test]
    fn routes_that_would_lose_their_login_are_a_loss() {
        let pod = json!({"spec": {"containers": [{"env": [{"name": "AUTH_USERNAME"}]}]}});
        let router = json!({"metadata": {"labels": {"svc": "router"}}, "spec": {"template": pod}});
        let report = of(&Snapshot {
            deployments: vec![router],
            ..Default::default()
        });
        assert!(report.losses[0].contains("open to all"));
    }
}

//! `fissile list`: a namespace's functions, how each is doing, and what calls it.

use std::collections::HashMap;

use futures::try_join;
use serde_json::Value;

use super::{
    cluster::{self, Cluster},
    inventory::{self, Inventory, called_by, weights},
    object::text,
    output::{note, print, print_objects, table},
    state::{State, state},
};

const HEADINGS: [&str; 5] = ["NAME", "ENVIRONMENT", "STATE", "PODS", "CALLED BY"];

type Row = [String; HEADINGS.len()];

pub async fn run(common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    if let Some(format) = common.output {
        return print_objects(&inventory::list(&cluster, "Function").await?, format);
    }
    let (inventory, records) = try_join!(
        Inventory::read(&cluster),
        cluster.list("FunctionServiceRecord")
    )?;
    if inventory.functions.is_empty() {
        cluster.check_namespace().await?;
        note(format!(
            "namespace {:?} has no functions; `fissile deploy FOLDER` makes one",
            cluster.namespace
        ));
        return Ok(());
    }
    print(table(HEADINGS, rows(&inventory, &records)))
}

fn describe(trigger: &Value) -> String {
    let spec = |field| text(trigger, &format!("/spec/{field}")).to_owned();
    match text(trigger, "/kind") {
        "TimeTrigger" if trigger["spec"]["suspend"] == true => {
            format!("timer {} (suspended)", spec("cron"))
        }
        "TimeTrigger" => format!("timer {}", spec("cron")),
        "KubernetesWatchTrigger" => format!("watch {}", spec("type")),
        "MessageQueueTrigger" => format!("queue {}", spec("topic")),
        kind => format!("{kind} {}", text(trigger, "/metadata/name")),
    }
}

/// What calls each function, by its name.
fn callers(inventory: &Inventory) -> HashMap<String, Vec<String>> {
    let mut callers = HashMap::<String, Vec<String>>::new();
    let mut add = |function: &str, caller: &Value, mut description: String| {
        if matches!(state(caller), State::Stuck(_)) {
            description.push_str(" (not Ready)");
        }
        callers
            .entry(function.into())
            .or_default()
            .push(description);
    };
    for route in &inventory.routes {
        for (function, weight) in weights(route) {
            if weight > 0 {
                add(&function, route, text(route, "/status/route").into());
            }
        }
    }
    for trigger in &inventory.triggers {
        add(called_by(trigger), trigger, describe(trigger));
    }
    for workflow in &inventory.workflows {
        for function in super::inventory::tasks_of(workflow) {
            add(
                &function,
                workflow,
                format!("workflow {}", text(workflow, "/metadata/name")),
            );
        }
    }
    callers
}

fn rows(inventory: &Inventory, records: &[Value]) -> Vec<Row> {
    let callers = callers(inventory);
    let mut pods = HashMap::<&str, u64>::new();
    for record in records {
        let of_version = record["spec"]["functionName"].as_str();
        let function = of_version.unwrap_or(text(record, "/metadata/name"));
        *pods.entry(function).or_default() += record["status"]["servingPods"].as_u64().unwrap_or(0);
    }
    let row = |function: &Value| {
        let name = text(function, "/metadata/name");
        let pods = pods.get(name).copied().unwrap_or(0);
        let state = match state(function) {
            State::Ready if pods == 0 => "Idle".into(),
            State::Ready => "Serving".into(),
            State::InProgress(cause) | State::Stuck(cause) => match cause.split_once(':') {
                Some((reason, _)) => reason.to_owned(),
                None => "Pending".into(),
            },
        };
        [
            name.to_owned(),
            text(function, "/spec/environment/name").to_owned(),
            state,
            pods.to_string(),
            callers.get(name).map_or("-".into(), |it| it.join("; ")),
        ]
    };
    inventory.functions.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, name: &str, spec: Value, ready: &str, reason: &str) -> Value {
        let condition = json!({
            "type": "Ready", "status": ready, "reason": reason, "message": "why",
            "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        json!({
            "apiVersion": "fission.io/v1", "kind": kind, "spec": spec,
            "metadata": {"name": name, "generation": 1},
            "status": {"route": "ANY /shop*", "conditions": [condition]},
        })
    }

    #[test]
    fn each_function_has_its_state_and_its_callers() {
        let python = json!({"environment": {"name": "python"}});
        let to_shop = json!({"functionref": {"name": "shop"}, "cron": "@daily\u{1b}"});
        let inventory = Inventory {
            functions: vec![
                object(
                    "Function",
                    "broken",
                    python.clone(),
                    "False",
                    "PackageNotFound",
                ),
                object("Function", "idle", python.clone(), "True", "Ready"),
                object("Function", "shop", python, "True", "Ready"),
            ],
            routes: vec![object("HTTPTrigger", "r", to_shop.clone(), "True", "Ready")],
            triggers: vec![object("TimeTrigger", "t", to_shop, "False", "InvalidCron")],
            workflows: Vec::new(),
        };
        let records = [json!({"metadata": {"name": "shop"}, "status": {"servingPods": 2}})];
        assert_eq!(
            table(HEADINGS, rows(&inventory, &records)),
            "NAME     ENVIRONMENT   STATE             PODS   CALLED BY\n\
             broken   python        PackageNotFound   0      -\n\
             idle     python        Idle              0      -\n\
             shop     python        Serving           2      ANY /shop*; timer @daily  (not Ready)\n"
        );
    }
}

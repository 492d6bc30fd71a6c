//! `fissile status`: a function and all that it depends on, on one screen.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    cluster::{self, Cluster, items, text},
    output::{Format, name, print, print_value, quoted},
    wait::{State, last_failure, state},
};
use crate::api::{common::READY, function::ANSWERING, trigger::DELIVERING};

const TRIGGER_KINDS: [&str; 3] = [
    "TimeTrigger",
    "KubernetesWatchTrigger",
    "MessageQueueTrigger",
];
const LOG_LINES: usize = 8;
/// How many routes, and how many other triggers, are listed.
const LISTED: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
}

/// Null stands for what does not exist.
#[derive(Default, Serialize)]
struct Facts {
    function: Value,
    environment: Value,
    package: Value,
    record: Value,
    routes: Vec<Value>,
    /// Timers, watches and queues.
    triggers: Vec<Value>,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let function = cluster.function(&options.name).await?;
    let key = cluster.key_of(&function);
    let routes = cluster.routes_to(&key.name).await?;
    let mut triggers = Vec::new();
    for kind in TRIGGER_KINDS {
        for mut trigger in cluster.list(kind).await? {
            if trigger["spec"]["functionref"]["name"] == *key.name {
                trigger["kind"] = kind.into();
                triggers.push(trigger);
            }
        }
    }
    let facts = Facts {
        environment: cluster
            .get(
                "Environment",
                &key.sibling(text(&function, "/spec/environment/name")),
            )
            .await?,
        package: cluster
            .get(
                "Package",
                &key.sibling(text(&function, "/spec/package/packageref/name")),
            )
            .await?,
        record: cluster.get("FunctionServiceRecord", &key).await?,
        function,
        routes,
        triggers,
    };
    match common.output {
        Some(Format::Name) => print(name(&facts.function) + "\n"),
        Some(format) => print_value(&json!(facts), format),
        None => print(facts.screen()),
    }?;
    anyhow::ensure!(
        trouble(&facts.function).is_none(),
        "{} is not Ready",
        name(&facts.function)
    );
    anyhow::ensure!(
        facts.fault().is_none(),
        "{} is not working",
        name(&facts.function)
    );
    Ok(())
}

fn trouble(object: &Value) -> Option<String> {
    match state(object) {
        State::Ready => None,
        State::Underway(cause) | State::Stuck(cause) => Some(cause),
    }
}

/// The cause, if the object has this condition and it is false.
fn denied(object: &Value, type_: &str) -> Option<String> {
    let found = items(object, "/status/conditions")
        .iter()
        .find(|it| it["type"] == type_ && it["status"] == "False")?;
    Some(format!(
        "{}: {}",
        text(found, "/reason"),
        text(found, "/message")
    ))
}

fn trigger_trouble(trigger: &Value) -> Option<String> {
    trouble(trigger).or_else(|| denied(trigger, DELIVERING))
}

/// One word for a cause, or for the lack of one.
fn reason(cause: Option<String>) -> String {
    cause.map_or("Ready".into(), |cause| {
        cause.split(':').next().unwrap_or_default().to_owned()
    })
}

fn row(label: &str, text: String) -> String {
    format!("{label:<13}{text}")
}

fn listed(label: &str, objects: &[Value], describe: impl Fn(&Value) -> String) -> Vec<String> {
    let mut rows: Vec<_> = objects
        .iter()
        .take(LISTED)
        .map(|object| row(label, describe(object)))
        .collect();
    if objects.len() > LISTED {
        rows.push(row("", format!("and {} more", objects.len() - LISTED)));
    }
    rows
}

fn describe_trigger(trigger: &Value) -> String {
    let status = &trigger["status"];
    let last = [&status["lastRun"], &status["lastDelivery"]]
        .into_iter()
        .find(|last| last["result"] == "Failed");
    let detail = last.map(|last| {
        format!(
            " at {}: {:.200?}",
            text(last, "/time"),
            text(last, "/message")
        )
    });
    format!(
        "{}: {}{}",
        name(trigger),
        reason(trigger_trouble(trigger)),
        detail.unwrap_or_default()
    )
}

fn log_end(log: &str) -> impl Iterator<Item = String> {
    let earlier = quoted(log).count().saturating_sub(LOG_LINES);
    quoted(log).skip(earlier).map(|line| format!("{line:.204}"))
}

impl Facts {
    /// What is wrong although the Function is Ready. Its own condition sums up its Environment and its Package.
    fn fault(&self) -> Option<String> {
        let of_trigger = |trigger| {
            Some(format!(
                "{} is failing. {}",
                name(trigger),
                trigger_trouble(trigger)?
            ))
        };
        let calls =
            denied(&self.function, ANSWERING).map(|cause| format!("its calls fail. {cause}"));
        let route = self
            .routes
            .iter()
            .find_map(trouble)
            .map(|cause| format!("a route is not. {cause}"));
        calls
            .or(route)
            .or_else(|| self.triggers.iter().find_map(of_trigger))
    }

    fn verdict(&self, serving: u64) -> String {
        let status = &self.function["status"];
        let has_fallback = !text(status, "/loadedRevision").is_empty()
            && status["loadedRevision"] != status["revision"];
        let cannot_load = self.record["status"]["loadFailure"].is_object() && !has_fallback;
        match (trouble(&self.function), self.fault()) {
            (None, Some(fault)) => format!("is Ready, but {fault}"),
            (None, None) if serving == 0 => "is Ready, and cold: its next call gets a pod".into(),
            (None, None) => "is serving".into(),
            (Some(cause), _) if serving == 0 && (status["revision"] == "" || cannot_load) => {
                format!("is not serving. {cause}")
            }
            (Some(cause), _) => {
                format!("is not Ready; what it ran before, if anything, still answers. {cause}")
            }
        }
    }

    fn screen(&self) -> String {
        let health = |object: &Value| reason(trouble(object));
        let (function, serving) = (
            &self.function,
            self.record["status"]["servingPods"]
                .as_u64()
                .unwrap_or_default(),
        );
        let verdict = self.verdict(serving);
        let summary = ["/status/phase", "/status/executor", "/status/revision"]
            .map(|field| text(function, field));
        let mut lines = vec![
            format!("{} {verdict}\n", name(function)),
            row("Function", summary.join(" ").trim().replace(' ', ", ")),
        ];
        let remarks = |object: &Value| -> Vec<String> {
            let all = items(object, "/status/conditions").iter();
            let others = all.filter(|it| it["type"] != READY && it["status"] == "False");
            others
                .map(|it| {
                    row(
                        "",
                        format!("{}: {}", text(it, "/reason"), text(it, "/message")),
                    )
                })
                .collect()
        };
        lines.extend(remarks(function));
        let decisions = function["status"]["decisions"]
            .as_object()
            .into_iter()
            .flatten();
        lines.extend(decisions.map(|(about, words)| {
            row(
                "",
                format!("{about}: {}", words.as_str().unwrap_or_default()),
            )
        }));
        let pool = &self.environment["status"];
        for (label, wanted, object, detail) in [
            (
                "Environment",
                "/spec/environment/name",
                &self.environment,
                format!("{} of {} pods warm", pool["readyPods"], pool["wantedPods"]),
            ),
            (
                "Package",
                "/spec/package/packageref/name",
                &self.package,
                format!("build: {}", text(&self.package, "/status/buildstatus")),
            ),
        ] {
            match text(function, wanted) {
                "" => {}
                wanted if object.is_null() => {
                    lines.push(row(label, format!("{wanted}: does not exist")))
                }
                wanted => lines.push(row(
                    label,
                    format!("{wanted}: {}, {detail}", health(object)),
                )),
            }
            lines.extend(remarks(object));
        }
        if self.package["status"]["buildstatus"] == "failed" {
            lines.extend(log_end(text(&self.package, "/status/buildlog")));
        }
        lines.extend(listed("Route", &self.routes, |route| {
            format!("{}: {}", text(route, "/status/route"), health(route))
        }));
        lines.extend(
            self.routes
                .iter()
                .take(LISTED)
                .filter(|route| trouble(route).is_none())
                .flat_map(remarks),
        );
        if self.routes.is_empty() {
            let rest = if self.triggers.is_empty() {
                ": only `fissile invoke` reaches it"
            } else {
                ""
            };
            lines.push(row("Route", format!("none{rest}")));
        }
        lines.extend(listed("Trigger", &self.triggers, describe_trigger));
        lines.push(row("Pods", format!("{serving} serving")));
        if let Some(failure) = last_failure(function, &self.record) {
            let [time, reason, message] =
                ["/time", "/reason", "/message"].map(|field| text(failure, field));
            lines.push(row("Last failure", format!("{time} {reason}: {message}")));
            lines.extend(log_end(text(failure, "/logTail")));
        }
        lines.join("\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Ready object with one more condition.
    fn ready(kind: &str, type_: &str, status: &str, reason: &str) -> Value {
        let conditions = [(READY, "True"), (type_, status)]
            .map(|(type_, status)| json!({"type": type_, "status": status, "reason": reason, "observedGeneration": 1}));
        let metadata = json!({"name": "f", "generation": 1});
        json!({"kind": kind, "metadata": metadata, "status": {"revision": "new", "conditions": conditions}})
    }

    fn serving() -> Facts {
        let record = json!({"status": {"servingPods": 1}});
        Facts {
            function: ready("Function", ANSWERING, "True", ""),
            record,
            ..Facts::default()
        }
    }

    #[test]
    fn a_function_whose_calls_all_fail_is_not_serving() {
        assert!(
            serving().fault().is_none() && serving().screen().starts_with("function/f is serving")
        );
        assert!(
            Facts {
                record: Value::Null,
                ..serving()
            }
            .screen()
            .starts_with("function/f is Ready, and cold")
        );
        let facts = Facts {
            function: ready("Function", ANSWERING, "False", "CallsFailing"),
            ..serving()
        };
        assert!(facts.fault().is_some());
        assert!(
            facts
                .screen()
                .starts_with("function/f is Ready, but its calls fail. CallsFailing")
        );
    }

    #[test]
    fn a_trigger_that_fails_is_a_fault() {
        let mut timer = ready("TimeTrigger", DELIVERING, "False", "CallFailed");
        timer["status"]["lastRun"] =
            json!({"result": "Failed", "time": "noon", "message": "answered 500"});
        let facts = Facts {
            triggers: vec![ready("TimeTrigger", DELIVERING, "True", ""), timer],
            ..serving()
        };
        let screen = facts.screen();
        assert!(
            facts.fault().is_some()
                && screen.starts_with("function/f is Ready, but timetrigger/f is failing")
        );
        assert!(
            screen.contains("timetrigger/f: CallFailed at noon: \"answered 500\""),
            "{screen}"
        );
    }

    #[test]
    fn an_earlier_releases_failure_is_not_shown() {
        let mut facts = serving();
        let [old, new] = ["old", "new"]
            .map(|revision| json!({"revision": revision, "logTail": format!("{revision} trace")}));
        facts.record["status"]["failures"] = json!([old]);
        assert!(!facts.screen().contains("Last failure"));
        facts.record["status"]["failures"] = json!([new, old]);
        assert!(facts.screen().ends_with("  | new trace\n"));
    }
}

//! Lays out a function's status for a terminal.

use serde_json::Value;

use super::{
    facts::{Facts, is_suspended, why_not_ready, why_trigger_fails},
    versions,
};
use crate::{
    api::{common::READY, route_auth::Auth},
    cli::{
        object::{items, text},
        output::{name, quoted},
        state::{cause_of, false_conditions, last_failure},
        timer_runs,
    },
};

// These keep the status to one screen.
const MAX_LOG_LINES: usize = 8;
/// Of routes, and of other triggers.
const MAX_LISTED: usize = 5;
/// Of each timer.
const MAX_RUNS: usize = 3;
const MAX_MESSAGE_CHARS: usize = 200;
/// A message, and the margin that [`quoted`] gives it.
const MAX_LOG_LINE_CHARS: usize = MAX_MESSAGE_CHARS + 4;

/// The longest label, and a space.
const LABEL_WIDTH: usize = 13;

pub fn render(facts: &Facts) -> String {
    let mut screen = Screen::default();
    screen.line(&format!("{} {}\n", name(&facts.function), headline(facts)));
    screen.function(&facts.function);
    for (label, content) in versions::rows(facts) {
        screen.row(label, &content);
    }
    screen.environment(facts);
    let code = text(&facts.function, "/spec/package/packageref/name");
    screen.package("Package", code, &facts.package);
    for (named, layer) in items(&facts.function, "/spec/layers")
        .iter()
        .zip(&facts.layers)
    {
        screen.package("Layer", text(named, "/name"), layer);
    }
    screen.routes(facts);
    let mut triggers = facts.triggers.clone();
    triggers.sort_by_key(|it| why_trigger_fails(it).is_none());
    screen.list("Trigger", &triggers, Screen::trigger);
    screen.list("Workflow", &facts.workflows, Screen::trigger);
    screen.row(
        "Pods",
        &format!("{} serving{}", facts.serving_pods(), versions::pods(facts)),
    );
    screen.last_start(&facts.record["status"]["lastStart"]);
    if let Some(failure) = last_failure(&facts.function, &facts.record) {
        let time = text(failure, "/time");
        screen.row("Last failure", &format!("{time} {}", cause_of(failure)));
        screen.log_tail(text(failure, "/logTail"));
        // Some runtimes write their log late.
        screen.row("", "`fissile logs` has the whole log");
    }
    screen.text
}

fn headline(facts: &Facts) -> String {
    let status = &facts.function["status"];
    let has_pods = facts.serving_pods() > 0;
    let Some(cause) = why_not_ready(&facts.function) else {
        return match facts.fault() {
            Some(fault) => format!("is Ready, but {fault}"),
            None if has_pods => "is serving".into(),
            None => "is Ready, and cold: its next call gets a pod".into(),
        };
    };
    let has_fallback = !text(status, "/loadedRevision").is_empty()
        && status["loadedRevision"] != status["revision"];
    let cannot_load = facts.record["status"]["loadFailure"].is_object() && !has_fallback;
    // The record has the revision of the last good release while that takes the calls.
    let has_no_code = status["revision"] == "" && text(&facts.record, "/spec/revision").is_empty();
    if !has_pods && (has_no_code || cannot_load) {
        format!("is not serving. {cause}")
    } else {
        format!("is not Ready; what it ran before, if anything, still answers. {cause}")
    }
}

/// One word for a cause, or for the lack of one.
fn reason(cause: Option<String>) -> String {
    match cause {
        Some(cause) => cause.split(':').next().unwrap_or_default().to_owned(),
        None => "Ready".into(),
    }
}

fn describe_route(route: &Value) -> String {
    let reference = &route["spec"]["functionref"];
    let to = match [text(reference, "/alias"), text(reference, "/version")].concat() {
        qualifier if qualifier.is_empty() => qualifier,
        qualifier => format!(" to {qualifier}"),
    };
    let is_closed = serde_json::from_value::<Auth>(route["spec"]["auth"].clone())
        .is_ok_and(|it| it.is_closed());
    let open = if is_closed { "" } else { ", open to anyone" };
    format!(
        "{}{to}: {}{open}",
        text(route, "/status/route"),
        reason(why_not_ready(route))
    )
}

fn describe_trigger(trigger: &Value) -> String {
    let health = match why_trigger_fails(trigger) {
        None if is_suspended(trigger) => "Suspended".into(),
        cause => reason(cause),
    };
    let summary = format!("{}: {health}", name(trigger));
    for field in ["lastRun", "lastDelivery"] {
        let last = &trigger["status"][field];
        if last["result"] == "Failed" {
            let time = text(last, "/time");
            let message = text(last, "/message");
            let failed = if is_suspended(trigger) {
                ", failed"
            } else {
                ""
            };
            return format!("{summary}{failed} at {time}: {message:.MAX_MESSAGE_CHARS$?}");
        }
    }
    summary
}

#[derive(Default)]
struct Screen {
    text: String,
}

impl Screen {
    fn line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }

    fn row(&mut self, label: &str, content: &str) {
        self.line(&format!("{label:<LABEL_WIDTH$}{content}"));
    }

    fn list(&mut self, label: &str, objects: &[Value], show: fn(&mut Self, &str, &Value)) {
        for object in objects.iter().take(MAX_LISTED) {
            show(self, label, object);
        }
        if objects.len() > MAX_LISTED {
            self.row("", &format!("and {} more", objects.len() - MAX_LISTED));
        }
    }

    fn trigger(&mut self, label: &str, trigger: &Value) {
        self.row(label, &describe_trigger(trigger));
        if let Some(cause) = why_not_ready(trigger) {
            self.row("", &format!("{cause:.MAX_MESSAGE_CHARS$}"));
        }
        let status = timer_runs::status_of(trigger);
        if let Some(next) = &status.next_run {
            self.row("", &format!("{} is the next run", next.0));
        }
        for run in status.runs().take(MAX_RUNS) {
            self.row("", &timer_runs::summary(run));
        }
    }

    fn log_tail(&mut self, log: &str) {
        let earlier = quoted(log).count().saturating_sub(MAX_LOG_LINES);
        for line in quoted(log).skip(earlier) {
            self.line(&format!("{line:.MAX_LOG_LINE_CHARS$}"));
        }
    }

    /// The conditions other than Ready that are false.
    fn warnings(&mut self, object: &Value) {
        for condition in false_conditions(object) {
            if condition["type"] != READY {
                self.row("", &cause_of(condition));
            }
        }
    }

    fn function(&mut self, function: &Value) {
        let wanted = text(
            function,
            "/spec/InvokeStrategy/ExecutionStrategy/ExecutorType",
        );
        let executor = match (wanted, text(function, "/status/executor")) {
            ("hybrid", "") => "hybrid".to_owned(),
            ("hybrid", serving) => format!("hybrid (now {serving})"),
            (_, executor) => executor.to_owned(),
        };
        let phase = text(function, "/status/phase");
        let mut summary = vec![phase, &executor, text(function, "/status/revision")];
        summary.retain(|part| !part.is_empty());
        self.row("Function", &summary.join(", "));
        self.warnings(function);
        if let Some(decisions) = function["status"]["decisions"].as_object() {
            for (topic, decision) in decisions {
                let decision = decision.as_str().unwrap_or_default();
                self.row("", &format!("{topic}: {decision}"));
            }
        }
    }

    fn environment(&mut self, facts: &Facts) {
        let name = text(&facts.function, "/spec/environment/name");
        let pool = &facts.environment["status"];
        let detail = format!("{} of {} pods warm", pool["readyPods"], pool["wantedPods"]);
        self.dependency("Environment", name, &facts.environment, &detail);
    }

    fn last_start(&mut self, start: &Value) {
        if start.is_null() {
            return;
        }
        let stages = ["pod", "fetch", "load"].map(|stage| {
            let micros = start[format!("{stage}Micros")].as_f64().unwrap_or_default();
            format!("{stage} {:.1} ms", micros / 1000.0)
        });
        self.row(
            "Last start",
            &format!("{}: {}", text(start, "/kind"), stages.join(", ")),
        );
        let why = text(start, "/notPrimed");
        if !why.is_empty() {
            self.row("", &format!("not primed: {why:.MAX_MESSAGE_CHARS$}"));
        }
    }

    fn package(&mut self, label: &str, name: &str, package: &Value) {
        let build_status = text(package, "/status/buildstatus");
        self.dependency(label, name, package, &format!("build: {build_status}"));
        if build_status == "failed" {
            self.log_tail(text(package, "/status/buildlog"));
        }
    }

    /// `name` is empty if the Function needs no object of this kind.
    fn dependency(&mut self, kind: &str, name: &str, object: &Value, detail: &str) {
        if name.is_empty() {
            return;
        }
        if object.is_null() {
            self.row(kind, &format!("{name}: does not exist"));
            return;
        }
        let health = reason(why_not_ready(object));
        self.row(kind, &format!("{name}: {health}, {detail}"));
        self.warnings(object);
    }

    fn routes(&mut self, facts: &Facts) {
        self.list("Route", &facts.routes, |screen, label, route| {
            screen.row(label, &describe_route(route))
        });
        for route in facts.routes.iter().take(MAX_LISTED) {
            if why_not_ready(route).is_none() {
                self.warnings(route);
            }
        }
        if facts.routes.is_empty() && facts.triggers.is_empty() && facts.workflows.is_empty() {
            self.row("Route", "none: only `fissile invoke` reaches it");
        } else if facts.routes.is_empty() {
            self.row("Route", "none");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::{
        function::{ANSWERING, SCHEDULED},
        trigger::DELIVERING,
    };

    fn condition(type_: &str, status: &str, reason: &str) -> Value {
        json!({"type": type_, "status": status, "reason": reason, "observedGeneration": 1})
    }

    /// A Ready object with one more condition.
    fn ready(kind: &str, type_: &str, status: &str, reason: &str) -> Value {
        let conditions = [
            condition(READY, "True", reason),
            condition(type_, status, reason),
        ];
        json!({
            "kind": kind,
            "metadata": {"name": "f", "generation": 1},
            "status": {"revision": "new", "conditions": conditions},
        })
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
        assert!(serving().fault().is_none());
        assert!(render(&serving()).starts_with("function/f is serving"));
        let cold = Facts {
            record: Value::Null,
            ..serving()
        };
        assert!(render(&cold).starts_with("function/f is Ready, and cold"));
        let facts = Facts {
            function: ready("Function", ANSWERING, "False", "CallsFailing"),
            ..serving()
        };
        assert!(facts.fault().is_some());
        assert!(
            render(&facts).starts_with("function/f is Ready, but its calls fail. CallsFailing")
        );
    }

    #[test]
    fn an_idle_function_that_does_not_resolve_serves_if_it_has_a_last_good_release() {
        let headline = |revision: &str| {
            let conditions = [condition(READY, "False", "LayerNotFound")];
            super::headline(&Facts {
                function: json!({
                    "kind": "Function",
                    "metadata": {"name": "f", "generation": 1},
                    "status": {"revision": "", "conditions": conditions},
                }),
                record: json!({"spec": {"revision": revision}}),
                ..Facts::default()
            })
        };
        assert!(headline("").starts_with("is not serving"));
        assert!(headline("old").contains("still answers"));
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
        let screen = render(&facts);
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
    fn a_suspended_timer_is_no_fault_and_shows_its_runs() {
        let mut timer = ready("TimeTrigger", DELIVERING, "False", "CallFailed");
        timer["spec"] = json!({"suspend": true});
        timer["status"]["lastRun"] = json!({
            "result": "Failed", "time": "2030-01-01T00:00:00Z", "durationMillis": 40,
            "attempts": 2, "manual": true, "requestId": "abc",
        });
        let facts = Facts {
            triggers: vec![timer],
            ..serving()
        };
        assert_eq!(facts.fault(), None);
        let screen = render(&facts);
        for part in [
            "timetrigger/f: Suspended",
            "2030-01-01T00:00:00Z Failed after 40ms, 2 attempts, by hand, request id abc\n",
        ] {
            assert!(screen.contains(part), "{screen}");
        }
    }

    #[test]
    fn an_invalid_window_is_a_fault() {
        let facts = Facts {
            function: ready("Function", SCHEDULED, "False", "InvalidWindow"),
            ..serving()
        };
        assert!(facts.fault().unwrap().contains("InvalidWindow"));
    }

    #[test]
    fn a_hybrid_function_is_called_that() {
        let mut facts = serving();
        facts.function["spec"]["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"] =
            "hybrid".into();
        facts.function["status"]["executor"] = "poolmgr".into();
        assert!(render(&facts).contains("Function     hybrid (now poolmgr), new\n"));
    }

    #[test]
    fn layers_and_the_last_start_are_shown() {
        let mut facts = serving();
        facts.function["spec"]["layers"] = json!([{"name": "broken"}, {"name": "gone"}]);
        let failed = json!({"status": {"buildstatus": "failed", "buildlog": "no such library"}});
        facts.layers = vec![failed, Value::Null];
        facts.record["status"]["lastStart"] =
            json!({"kind": "layers", "podMicros": 100, "loadMicros": 20_500, "notPrimed": "why"});
        let screen = render(&facts);
        for line in [
            "build: failed\n  | no such library\n",
            "Layer        gone: does not exist\n",
            "Last start   layers: pod 0.1 ms, fetch 0.0 ms, load 20.5 ms\n",
            "not primed: why\n",
        ] {
            assert!(screen.contains(line), "{screen}");
        }
    }

    #[test]
    fn an_earlier_releases_failure_is_not_shown() {
        let mut facts = serving();
        let old = json!({"revision": "old", "logTail": "old trace"});
        let new = json!({"revision": "new", "logTail": "new trace"});
        facts.record["status"]["failures"] = json!([old]);
        assert!(!render(&facts).contains("Last failure"));
        facts.record["status"]["failures"] = json!([new, old]);
        let screen = render(&facts);
        assert!(
            screen.contains("  | new trace\n") && !screen.contains("old trace"),
            "{screen}"
        );
    }
}

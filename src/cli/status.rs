//! `fissile status`: a function and all that it depends on, on one screen.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    cluster::{self, Cluster, items, text},
    output::{Format, name, print, print_value},
    rollout::{State, state},
};
use crate::api::common::READY;

const LOG_LINES: usize = 8;
const ROUTES: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
}

/// Null stands for what does not exist.
#[derive(Serialize)]
struct Facts {
    function: Value,
    environment: Value,
    package: Value,
    record: Value,
    routes: Vec<Value>,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let function = cluster.function(&options.name).await?;
    let key = cluster.key_of(&function);
    let routes = cluster.routes_to(&key.name).await?;
    let facts = Facts {
        environment: cluster.get("Environment", &key.sibling(text(&function, "/spec/environment/name"))).await?,
        package: cluster.get("Package", &key.sibling(text(&function, "/spec/package/packageref/name"))).await?,
        record: cluster.get("FunctionServiceRecord", &key).await?,
        function,
        routes,
    };
    match common.output {
        Some(Format::Name) => print(name(&facts.function) + "\n"),
        Some(format) => print_value(&json!(facts), format),
        None => print(facts.screen()),
    }?;
    anyhow::ensure!(facts.cause().is_none(), "{} is not Ready", name(&facts.function));
    Ok(())
}

fn trouble(object: &Value) -> Option<String> {
    match state(object) {
        State::Ready => None,
        State::Underway(cause) | State::Stuck(cause) => Some(cause),
    }
}

fn quoted(log: &str) -> impl Iterator<Item = String> {
    let lines: Vec<_> = log.trim_end().lines().collect();
    let shown = lines[lines.len().saturating_sub(LOG_LINES)..].to_vec();
    // A function's own words must not drive the terminal.
    shown.into_iter().map(|line| format!("  | {:.200}", line.replace(|it: char| it.is_control() && it != '\t', "")))
}

impl Facts {
    /// The Function's condition already sums up its Environment and its Package.
    fn cause(&self) -> Option<String> {
        trouble(&self.function).or_else(|| self.routes.iter().find_map(trouble))
    }

    fn screen(&self) -> String {
        let row = |label: &str, text: String| format!("{label:<13}{text}");
        let health = |object: &Value| {
            trouble(object).map_or("Ready".into(), |cause| cause.split(':').next().unwrap_or_default().to_owned())
        };
        let (function, serving) = (&self.function, self.record["status"]["servingPods"].as_u64().unwrap_or_default());
        let verdict = match (self.cause(), serving) {
            (None, 0) => "is Ready, and cold: its next call gets a pod".into(),
            (None, _) => "is serving".into(),
            (Some(cause), _) if trouble(function).is_none() => format!("is Ready, but a route is not. {cause}"),
            (Some(cause), 0)
                if function["status"]["revision"] == "" || self.record["status"]["loadFailure"].is_object() =>
            {
                format!("is not serving. {cause}")
            }
            (Some(cause), _) => format!("is not Ready; what it ran before, if anything, still answers. {cause}"),
        };
        let summary = ["/status/phase", "/status/executor", "/status/revision"].map(|field| text(function, field));
        let mut lines = vec![
            format!("{} {verdict}\n", name(function)),
            row("Function", summary.join(" ").trim().replace(' ', ", ")),
        ];
        let remarks = |object: &Value| -> Vec<String> {
            let all = items(object, "/status/conditions").iter();
            let others = all.filter(|it| it["type"] != READY && it["status"] == "False");
            others.map(|it| row("", format!("{}: {}", text(it, "/reason"), text(it, "/message")))).collect()
        };
        lines.extend(remarks(function));
        let decisions = function["status"]["decisions"].as_object().into_iter().flatten();
        lines.extend(
            decisions.map(|(about, words)| row("", format!("{about}: {}", words.as_str().unwrap_or_default()))),
        );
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
                wanted if object.is_null() => lines.push(row(label, format!("{wanted}: does not exist"))),
                wanted => lines.push(row(label, format!("{wanted}: {}, {detail}", health(object)))),
            }
            lines.extend(remarks(object));
        }
        if self.package["status"]["buildstatus"] == "failed" {
            lines.extend(quoted(text(&self.package, "/status/buildlog")));
        }
        lines.extend(
            self.routes
                .iter()
                .take(ROUTES)
                .map(|route| row("Route", format!("{}: {}", text(route, "/status/route"), health(route)))),
        );
        lines.extend((self.routes.len() > ROUTES).then(|| row("", format!("and {} more", self.routes.len() - ROUTES))));
        lines.extend(self.routes.is_empty().then(|| row("Route", "none: only `fissile invoke` reaches it".into())));
        lines.push(row("Pods", format!("{serving} serving")));
        if let Some(failure) = items(&self.record, "/status/failures").last() {
            let [time, reason, message] = ["/time", "/reason", "/message"].map(|field| text(failure, field));
            lines.push(row("Last failure", format!("{time} {reason}: {message}")));
            lines.extend(quoted(text(failure, "/logTail")));
        }
        lines.join("\n") + "\n"
    }
}

//! `fissile logs`: the logs of all of a function's pods, as they come and go.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use serde_json::Value;

use super::{
    cluster::{self, Cluster},
    exit::{bad_input, explain},
    object::text,
    output::{note, print},
};
use crate::{api::labels, support::kubernetes::Key};

/// How soon `--follow` finds a new pod.
const LIST_PERIOD: Duration = Duration::from_millis(500);

/// A pod serves a second or two before its labels and its status show that.
const CATCH_UP_PERIOD: Duration = Duration::from_millis(200);
const CATCH_UP_TRIES: u32 = 25;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
    /// Keep printing, from new pods too.
    #[arg(long, short)]
    follow: bool,
    /// Start with only this many of each pod's last lines.
    #[arg(long)]
    tail: Option<u32>,
}

/// The function's own container, and the id of its present run, once it has one.
fn current_run(pod: &Pod) -> Option<(String, String)> {
    let name = &pod.spec.as_ref()?.containers.first()?.name;
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    let status = statuses.iter().find(|status| status.name == *name)?;
    Some((name.clone(), status.container_id.clone()?))
}

/// Whether each pod that the record shows as serving is among these, with a log to read.
fn has_every_serving_pod(record: &Value, pods: &[Pod]) -> bool {
    let is_readable = |name: &Value| {
        let mut named = pods
            .iter()
            .filter(|pod| *name == Key::of(&pod.metadata).name);
        named.any(|pod| current_run(pod).is_some())
    };
    let endpoints = record["status"]["endpoints"]
        .as_array()
        .into_iter()
        .flatten();
    let mut serving = endpoints.filter(|endpoint| endpoint["state"] == "Serving");
    serving.all(|endpoint| is_readable(&endpoint["pod"]))
}

async fn wait_for_serving_pods(
    record: &Value,
    pods: &Api<Pod>,
    of_function: &ListParams,
) -> anyhow::Result<()> {
    for _ in 0..CATCH_UP_TRIES {
        let found = pods.list(of_function).await.context("listing its pods")?;
        if has_every_serving_pod(record, &found.items) {
            break;
        }
        tokio::time::sleep(CATCH_UP_PERIOD).await;
    }
    Ok(())
}

async fn print_log(pods: &Api<Pod>, pod: &str, params: &LogParams) -> anyhow::Result<()> {
    let prefix = format!("[{pod}] ");
    let mut log = pods.log_stream(pod, params).await?;
    let mut line = Vec::new();
    while log.read_until(b'\n', &mut line).await? > 0 {
        let content = line.strip_suffix(b"\n").unwrap_or(&line);
        print([prefix.as_bytes(), content, b"\n"].concat())?;
        line.clear();
    }
    Ok(())
}

async fn print_log_or_warn(pods: Api<Pod>, pod: String, params: LogParams) {
    if let Err(error) = print_log(&pods, &pod, &params).await {
        let (_, cause) = explain(&error);
        note(format!("warning: the log of {pod} is not whole: {cause}"));
    }
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        common.output.is_none(),
        bad_input("logs are plain text; leave out --output")
    );
    let cluster = Cluster::connect(&common).await?;
    let function = cluster.function(&options.name).await?;
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    let uid = text(&function, "/metadata/uid");
    let of_function = ListParams::default().labels(&format!("{}={uid}", labels::FUNCTION_UID));
    // Reading logs needs no right to records.
    let key = cluster.key(&options.name)?;
    let record = cluster.get("FunctionServiceRecord", &key).await;
    wait_for_serving_pods(&record.unwrap_or_default(), &pods, &of_function).await?;
    let mut seen_runs = HashSet::new();
    let mut first = true;
    loop {
        let found = pods.list(&of_function).await.context("listing its pods")?;
        if first && found.items.is_empty() {
            note(format!(
                "{0} has no pod now; `fissile status {0}` shows the last words of those that \
                 failed",
                options.name
            ));
        }
        for pod in &found {
            let Some((container, run)) = current_run(pod) else {
                continue;
            };
            if !seen_runs.insert(run) {
                continue;
            }
            let tail_lines = if first {
                options.tail.map(i64::from)
            } else {
                None
            };
            let params = LogParams {
                container: Some(container),
                follow: options.follow,
                tail_lines,
                ..Default::default()
            };
            let printing = print_log_or_warn(pods.clone(), Key::of(&pod.metadata).name, params);
            if options.follow {
                tokio::spawn(printing);
            } else {
                printing.await;
            }
        }
        if !options.follow {
            return Ok(());
        }
        first = false;
        tokio::time::sleep(LIST_PERIOD).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_serving_pod_is_awaited_until_its_status_shows_its_container() {
        let endpoints = json!([
            {"pod": "new", "state": "Serving"},
            {"pod": "gone", "state": "Draining"},
        ]);
        let record = json!({"status": {"endpoints": endpoints}});
        let pod = |status: Value| {
            let spec = json!({"containers": [{"name": "python"}]});
            from_value(json!({"metadata": {"name": "new"}, "spec": spec, "status": status}))
                .unwrap()
        };
        let started = json!({"containerStatuses": [{"name": "python", "containerID": "1"}]});
        assert!(!has_every_serving_pod(&record, &[]));
        assert!(!has_every_serving_pod(&record, &[pod(json!({}))]));
        assert!(has_every_serving_pod(&record, &[pod(started)]));
    }
}

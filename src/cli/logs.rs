//! `fissile logs`: the logs of all of a function's pods, as they come and go.

use std::{collections::HashSet, time::Duration};

use anyhow::Context;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};

use super::{
    cluster::{self, Cluster},
    exit::{bad_input, explain},
    object::text,
    output::{note, print},
};
use crate::{api::labels, support::kubernetes::Key};

/// How soon `--follow` finds a new pod.
const LIST_PERIOD: Duration = Duration::from_millis(500);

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

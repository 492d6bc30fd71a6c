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
    cluster::{self, Cluster, text},
    exit::bad_input,
    output::{note, print},
};
use crate::{api::labels, support::kubernetes::Key};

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
fn run_of(pod: &Pod) -> Option<(String, String)> {
    let name = &pod.spec.as_ref()?.containers.first()?.name;
    let status = pod
        .status
        .as_ref()?
        .container_statuses
        .as_ref()?
        .iter()
        .find(|status| status.name == *name)?;
    Some((name.clone(), status.container_id.clone()?))
}

async fn copy(pods: Api<Pod>, pod: String, params: LogParams) {
    let copied = async {
        let (mut log, mut line) = (pods.log_stream(&pod, &params).await?, Vec::new());
        while log.read_until(b'\n', &mut line).await? > 0 {
            print(
                [
                    format!("[{pod}] ").as_bytes(),
                    line.strip_suffix(b"\n").unwrap_or(&line),
                    b"\n",
                ]
                .concat(),
            )?;
            line.clear();
        }
        anyhow::Ok(())
    };
    if let Err(error) = copied.await {
        note(format!(
            "warning: the log of {pod} is not whole: {}",
            super::exit::explain(&error).1
        ));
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
    let own = ListParams::default().labels(&format!(
        "{}={}",
        labels::FUNCTION_UID,
        text(&function, "/metadata/uid")
    ));
    let (mut seen, mut first) = (HashSet::new(), true);
    loop {
        let found = pods.list(&own).await.context("listing its pods")?;
        if first && found.items.is_empty() {
            note(format!(
                "{0} has no pod now; `fissile status {0}` shows the last words of those that failed",
                options.name
            ));
        }
        for (pod, (container, run)) in found
            .iter()
            .filter_map(|pod| Some((Key::of(&pod.metadata).name, run_of(pod)?)))
        {
            let tail_lines = options.tail.filter(|_| first).map(i64::from);
            let params = LogParams {
                container: Some(container),
                follow: options.follow,
                tail_lines,
                ..Default::default()
            };
            match seen.insert(run) {
                true if options.follow => drop(tokio::spawn(copy(pods.clone(), pod, params))),
                true => copy(pods.clone(), pod, params).await,
                false => {}
            }
        }
        if !options.follow {
            return Ok(());
        }
        first = false;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

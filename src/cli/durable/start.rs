//! `fissile run`: starts a workflow, shows its progress, and prints its output.

use std::time::Duration;

use anyhow::Context;
use http::{Request, header::HOST};
use http_body_util::Full;
use serde::Deserialize;

use super::{
    client::Client,
    runs::{events, line_of, read_json},
};
use crate::{
    api::target::of_workflow,
    cli::{
        answer,
        cluster::{self, Cluster},
        deadline::Deadline,
        duration,
        exit::{Code, bad_input},
        forward::Installation,
        invoke::through_access_port,
        output::{note, note_log, print, report},
    },
    protocol::durable::RunView,
};

/// How late an event may be shown.
const POLL_MILLISECONDS: u32 = 250;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Workflow.
    workflow: String,
    /// The input: JSON, @FILE, or @- for standard input.
    #[arg(long, short)]
    data: Option<String>,
    /// Print the run's id once it has started, and do not wait.
    #[arg(long)]
    detach: bool,
    /// How long to wait, such as 90s or 5m. The run goes on after that.
    #[arg(long, default_value = "24h", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Started {
    run_id: String,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let input = read_json(options.data.as_deref())?;
    let cluster = Cluster::connect(&common).await?;
    let key = cluster.key(&options.workflow)?;
    anyhow::ensure!(
        !cluster.get("Workflow", &key).await?.is_null(),
        bad_input(format!(
            "namespace {:?} has no Workflow {:?}",
            key.namespace, key.name
        ))
    );
    let target = key.sibling(&of_workflow(&key.name));
    let mut sender = through_access_port(&cluster, &options.installation, &target).await?;
    let request = Request::post("/")
        .header(HOST, "localhost")
        .body(Full::from(input))?;
    let response = sender
        .send_request(request)
        .await
        .context("the router's connection was cut")?;
    let Started { run_id } = answer::read(response).await?;
    if options.detach {
        return print(run_id + "\n");
    }
    note(format!(
        "run {run_id} has started; it goes on if you stop this"
    ));
    let mut client = Client::open(&cluster, &options.installation).await?;
    let run = Deadline::after(options.timeout)
        .bound("the run to end", follow(&mut client, &run_id))
        .await??;
    if let Some(output) = &run.output {
        return print(format!("{output}\n"));
    }
    note_log(run.cause.as_ref().map_or("", |it| it.get()));
    let RunView {
        name, phase, state, ..
    } = run;
    Err(Code::Failed.because(format!(
        "run {name} is {phase:?} at {state}; `fissile runs resume {name}` goes on from there"
    )))
}

async fn follow(client: &mut Client, id: &str) -> anyhow::Result<RunView> {
    let mut shown = 0;
    let mut waiting = String::new();
    loop {
        let run: RunView = client
            .get(&format!("/runs/{id}?wait={POLL_MILLISECONDS}"))
            .await?;
        let page = events(client, id, shown).await?;
        for event in &page {
            report(line_of(event));
            shown = event.seq;
        }
        if !run.waiting.is_empty() && run.waiting != waiting {
            waiting.clone_from(&run.waiting);
            note_log(&waiting);
        }
        if run.phase.has_ended() && page.is_empty() {
            return Ok(run);
        }
    }
}

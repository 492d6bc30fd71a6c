//! `fissile runs`: a namespace's workflow runs.

use std::time::Duration;

use super::client::{Client, LONGEST_POLL, encoded, print_as};
use crate::{
    cli::{
        cluster::{self, Cluster},
        deadline::Deadline,
        duration,
        exit::bad_input,
        forward::Installation,
        invoke::read_body,
        output::{Format, note, print, quoted, table},
    },
    protocol::durable::{Event, RunView},
    support::clock::stamp,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List runs, the newest first.
    List {
        /// Only this Workflow's.
        workflow: Option<String>,
        /// Only those in this phase.
        #[arg(long, value_parser = ["Running", "Succeeded", "Failed", "Cancelled", "TimedOut"])]
        phase: Option<String>,
        /// The most to list, up to 1000.
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Show a run, with its history and its output.
    Show {
        /// Its name or its id.
        run: String,
        /// First wait this long for it to end, such as 90s or 5m.
        #[arg(long, value_parser = duration::parse)]
        wait: Option<Duration>,
    },
    /// Send a run a signal. It is kept until a state waits for it.
    Signal {
        /// Its name or its id.
        run: String,
        /// The signal's name.
        signal: String,
        /// The state's result: JSON, @FILE, or @- for standard input.
        #[arg(long, short)]
        data: Option<String>,
    },
    /// Cancel a run. Calls that are under way go on, and their answers are dropped.
    Cancel {
        /// Its name or its id.
        run: String,
    },
    /// Go on with a run that has failed, timed out or been cancelled, from the state where it ended.
    Resume {
        /// Its name or its id.
        run: String,
        /// Call the functions as they are now, and not the versions that it started with.
        #[arg(long)]
        latest: bool,
    },
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let mut client = Client::open(&cluster, &options.installation).await?;
    let (run, action, body) = match options.action {
        Action::List {
            workflow,
            phase,
            limit,
        } => {
            let workflow = workflow.unwrap_or_default();
            let path = format!(
                "/runs?workflow={}&phase={}&limit={limit}",
                encoded(&workflow),
                phase.unwrap_or_default()
            );
            let runs: Vec<RunView> = client.get(&path).await?;
            if matches!(common.output, Some(Format::Name)) {
                return print(String::from_iter(
                    runs.iter().map(|it| format!("{}\n", it.name)),
                ));
            }
            return common.output.map_or_else(
                || list(&runs, &cluster.namespace),
                |format| print_as(&runs, format),
            );
        }
        Action::Show { run, wait } => {
            let run = read(&mut client, &run, wait).await?;
            return show(&mut client, run, common.output).await;
        }
        Action::Signal { run, signal, data } => (
            run,
            format!("signals/{}", encoded(&signal)),
            read_json(data.as_deref())?,
        ),
        Action::Cancel { run } => (run, "cancel".to_owned(), Vec::new()),
        Action::Resume { run, latest } => (run, format!("resume?latest={latest}"), Vec::new()),
    };
    let run: RunView = client
        .post(&format!("/runs/{}/{action}", encoded(&run)), body)
        .await?;
    print(format!(
        "run {} is {:?} at {}\n",
        run.name,
        run.phase,
        place(&run)
    ))
}

/// A mistake in it would else reach the workflow as a string.
pub fn read_json(data: Option<&str>) -> anyhow::Result<Vec<u8>> {
    let Some(data) = data else {
        return Ok(Vec::new());
    };
    let body = read_body(data).map_err(bad_input)?;
    let text =
        crate::support::text::decode(&body).ok_or_else(|| bad_input("--data is not text"))?;
    serde_json::from_str::<serde::de::IgnoredAny>(&text)
        .map_err(|error| bad_input(format!("--data is not JSON: {error}")))?;
    Ok(text.into_bytes())
}

fn place(run: &RunView) -> String {
    match run.branches {
        Some((ended, total)) => format!("{} ({ended} of {total})", run.state),
        None => run.state.clone(),
    }
}

fn list(runs: &[RunView], namespace: &str) -> anyhow::Result<()> {
    if runs.is_empty() {
        note(format!("namespace {namespace:?} has no such runs"));
        return Ok(());
    }
    let row = |run: &RunView| {
        let started = stamp(run.started_at).0.to_string();
        [
            run.name.clone(),
            run.workflow.clone(),
            format!("{:?}", run.phase),
            place(run),
            started,
            run.error_type.clone(),
        ]
    };
    print(table(
        ["NAME", "WORKFLOW", "PHASE", "STATE", "STARTED", "ERROR"],
        runs.iter().map(row),
    ))
}

/// Those after this number.
pub async fn events(client: &mut Client, run: &str, after: i64) -> anyhow::Result<Vec<Event>> {
    client
        .get(&format!("/runs/{run}/events?after={after}"))
        .await
}

pub fn line_of(event: &Event) -> String {
    let mut line = format!(
        "{}  {:<16}{}",
        event.at.strftime("%T%.3f"),
        event.type_,
        event.state
    );
    if !event.branch.is_empty() {
        line += &format!("[{}]", event.branch);
    }
    if let Some(attempt @ 2..) = event.attempt {
        line += &format!(", attempt {attempt}");
    }
    for detail in [&event.signal, &event.error_type]
        .into_iter()
        .filter(|it| !it.is_empty())
    {
        line += &format!(" {}", detail.escape_debug());
    }
    line.trim_end().to_owned()
}

async fn read(client: &mut Client, name: &str, wait: Option<Duration>) -> anyhow::Result<RunView> {
    let mut run: RunView = client.get(&format!("/runs/{}", encoded(name))).await?;
    if let Some(wait) = wait {
        let path = format!("/runs/{}?wait={}", run.id, LONGEST_POLL.as_millis());
        let deadline = Deadline::after(wait);
        while !run.phase.has_ended() {
            run = deadline
                .bound("the run to end", client.get(&path))
                .await??;
        }
    }
    Ok(run)
}

async fn show(client: &mut Client, run: RunView, format: Option<Format>) -> anyhow::Result<()> {
    #[derive(serde::Serialize)]
    struct Whole {
        #[serde(flatten)]
        run: RunView,
        events: Vec<Event>,
    }
    let mut all: Vec<Event> = Vec::new();
    loop {
        let page = events(client, &run.id, all.last().map_or(0, |it| it.seq)).await?;
        if page.is_empty() {
            break;
        }
        all.extend(page);
    }
    if let Some(format) = format {
        return print_as(&Whole { run, events: all }, format);
    }
    let versions = run.versions.values().map(String::as_str);
    let mut rows = vec![
        ["Id".to_owned(), run.id.clone()],
        ["Workflow".to_owned(), run.workflow.clone()],
        [
            "Phase".to_owned(),
            format!("{:?} at {}", run.phase, place(&run)),
        ],
        ["Waiting".to_owned(), run.waiting.clone()],
        ["Started".to_owned(), run.started_at.to_string()],
        ["Versions".to_owned(), Vec::from_iter(versions).join(", ")],
        ["Error".to_owned(), run.error_type.clone()],
    ];
    rows.retain(|[_, value]| !value.is_empty());
    let mut text = table(["Run", &run.name], rows) + "\n";
    text.extend(all.iter().map(|event| line_of(event) + "\n"));
    for (heading, document) in [("Output", &run.output), ("Cause", &run.cause)] {
        if let Some(document) = document {
            text += &format!("\n{heading}\n");
            text.extend(quoted(document.get()).map(|line| line + "\n"));
        }
    }
    print(text)
}

//! `fissile calls`: a namespace's asynchronous calls and dead letters.

use std::time::Duration;

use super::client::{Client, LONGEST_POLL, encoded, print_as};
use crate::{
    cli::{
        cluster::{self, Cluster},
        deadline::Deadline,
        duration,
        forward::Installation,
        output::{Format, note, print, quoted, table},
    },
    protocol::durable::{BodyView, CallView, Count},
    support::clock::stamp,
};

const STATES: [&str; 5] = ["queued", "running", "succeeded", "failed", "cancelled"];

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List calls, the newest first. Those that have failed are the dead letters.
    List {
        /// Only this function's.
        function: Option<String>,
        /// Only those in this state.
        #[arg(long, value_parser = STATES)]
        state: Option<String>,
        /// The most to list, up to 1000.
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Show a call, with its request and its answer.
    Show {
        id: String,
        /// First wait this long for it to end, such as 90s or 5m.
        #[arg(long, value_parser = duration::parse)]
        wait: Option<Duration>,
    },
    /// Cancel a call. If it is running, it goes on and its answer is dropped.
    Cancel { id: String },
    /// Queue dead letters again, with all their attempts.
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Redrive {
        #[arg(group = "which")]
        id: Option<String>,
        /// All of this function's.
        #[arg(long, group = "which")]
        function: Option<String>,
        /// All of the namespace's.
        #[arg(long, group = "which")]
        all: bool,
    },
    /// Delete dead letters, or the calls in another state.
    Purge {
        /// Only this function's.
        function: Option<String>,
        /// The state.
        #[arg(long, default_value = "failed", value_parser = ["queued", "succeeded", "failed", "cancelled"])]
        state: String,
    },
}

fn filter(function: Option<String>, state: &str) -> String {
    format!(
        "function={}&state={state}",
        encoded(&function.unwrap_or_default())
    )
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let mut client = Client::open(&cluster, &options.installation).await?;
    let (path, done) = match options.action {
        Action::List {
            function,
            state,
            limit,
        } => {
            let path = format!(
                "/calls?{}&limit={limit}",
                filter(function, &state.unwrap_or_default())
            );
            let calls: Vec<CallView> = client.get(&path).await?;
            return match common.output {
                Some(Format::Name) => print(String::from_iter(
                    calls.iter().map(|it| format!("{}\n", it.id)),
                )),
                Some(format) => print_as(&calls, format),
                None => list(&calls, &cluster.namespace),
            };
        }
        Action::Show { id, wait } => {
            let call = read(&mut client, &id, wait).await?;
            return common
                .output
                .map_or_else(|| print(describe(&call)), |format| print_as(&call, format));
        }
        Action::Cancel { id } => (format!("/calls/{}/cancel", encoded(&id)), "cancelled"),
        Action::Redrive { id: Some(id), .. } => {
            (format!("/calls/{}/redrive", encoded(&id)), "queued again")
        }
        Action::Redrive { function, .. } => {
            (format!("/redrive?{}", filter(function, "")), "queued again")
        }
        Action::Purge { function, state } => {
            (format!("/purge?{}", filter(function, &state)), "deleted")
        }
    };
    let Count { count } = client.post(&path, Vec::new()).await?;
    print(format!(
        "{count} {} {done}\n",
        if count == 1 { "call" } else { "calls" }
    ))
}

async fn read(client: &mut Client, id: &str, wait: Option<Duration>) -> anyhow::Result<CallView> {
    let path = format!("/calls/{}", encoded(id));
    let Some(wait) = wait else {
        return client.get(&path).await;
    };
    let path = format!("{path}?wait={}", LONGEST_POLL.as_millis());
    let deadline = Deadline::after(wait);
    loop {
        let call: CallView = deadline
            .bound("the call to end", client.get(&path))
            .await??;
        if call.finished_at.is_some() {
            return Ok(call);
        }
    }
}

fn remark(call: &CallView) -> String {
    let parts = [&*call.reason, &*call.message]
        .into_iter()
        .filter(|it| !it.is_empty());
    Vec::from_iter(parts).join(": ")
}

fn list(calls: &[CallView], namespace: &str) -> anyhow::Result<()> {
    if calls.is_empty() {
        note(format!("namespace {namespace:?} has no such calls"));
        return Ok(());
    }
    let row = |call: &CallView| {
        let accepted = stamp(call.enqueued_at).0.to_string();
        [
            call.id.clone(),
            call.function.clone(),
            call.state.clone(),
            call.attempts.to_string(),
            accepted,
            remark(call),
        ]
    };
    print(table(
        [
            "ID", "FUNCTION", "STATE", "ATTEMPTS", "ACCEPTED", "LAST TRY",
        ],
        calls.iter().map(row),
    ))
}

fn body_lines(body: &BodyView) -> String {
    match body {
        BodyView::Body(text) => quoted(text).map(|line| line + "\n").collect(),
        BodyView::BodyBase64(_) => "  (not text; -o json has it in base64)\n".into(),
    }
}

fn describe(call: &CallView) -> String {
    let time = |time: Option<jiff::Timestamp>| time.map(|it| it.to_string()).unwrap_or_default();
    let mut rows = vec![
        ["Function".to_owned(), call.function.clone()],
        ["State".to_owned(), call.state.clone()],
        ["Attempts".to_owned(), call.attempts.to_string()],
        ["Last try".to_owned(), remark(call)],
        ["Accepted".to_owned(), call.enqueued_at.to_string()],
        ["Due".to_owned(), time(call.due_at)],
        ["Ended".to_owned(), time(call.finished_at)],
    ];
    rows.retain(|[_, value]| !value.is_empty());
    let mut text = table(["Call", &call.id], rows);
    if let Some(request) = &call.request {
        text += &format!(
            "Request {} {}\n{}",
            request.method,
            request.path.escape_debug(),
            body_lines(&request.body)
        );
    }
    if let Some(response) = &call.response {
        let cut = if response.truncated {
            ", cut short"
        } else {
            ""
        };
        text += &format!(
            "Answer {}{cut}\n{}",
            response.status_code,
            body_lines(&response.body)
        );
    }
    text
}

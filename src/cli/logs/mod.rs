//! `fissile logs`: a function's kept log and the logs of its pods, merged.

mod following;
mod history;
mod kept;
mod live;
mod options;
mod printer;
mod request;

use jiff::Timestamp;
use serde_json::Value;

use self::{kept::Kept, live::Pods};
pub use self::{
    options::{Filter, Options},
    printer::Printer,
};
use super::{
    cluster::{self, Cluster},
    exit::{bad_input, explain},
    forward::Installation,
    object::text,
    output::note,
    versions::Lineage,
};

/// Which of a function's lines to show, and where.
pub struct Reading {
    pub filter: Filter,
    pub tail: Option<u32>,
    pub follow: bool,
    pub printer: Printer,
}

/// What is said beside the lines.
pub enum Remark {
    /// The kept log cannot be read, for this cause.
    OnlyLive(String),
    /// The lines so far have been shown.
    CaughtUp { is_empty: bool },
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        common.output.is_none(),
        bad_input("logs are plain text; leave out --output")
    );
    let cluster = Cluster::connect(&common).await?;
    let function = cluster.function(&options.name).await?;
    let mut filter = options.filter();
    if let Some(given) = &options.of_version {
        let lineage = Lineage::of(&cluster, &function).await?;
        filter.version = Some(lineage.find(given)?.name().to_owned());
    }
    let none = format!(
        "{} has no log lines{}",
        text(&function, "/metadata/name"),
        filter.describe()
    );
    let reading = Reading {
        filter,
        tail: options.tail,
        follow: options.follow,
        printer: Printer::new(!options.no_timestamps),
    };
    let say = |remark| match remark {
        Remark::OnlyLive(cause) => note_only_live(&cause),
        Remark::CaughtUp { is_empty: true } if !options.follow => note(&none),
        Remark::CaughtUp { .. } => {}
    };
    read(&cluster, &options.installation, &function, reading, say).await
}

pub async fn read(
    cluster: &Cluster,
    installation: &Installation,
    function: &Value,
    Reading {
        filter,
        tail,
        follow,
        printer,
    }: Reading,
    say: impl Fn(Remark),
) -> anyhow::Result<()> {
    let key = cluster.key_of(function);
    let uid = text(function, "/metadata/uid");
    let pods = Pods::of(cluster, &key.name, Some(uid));
    // Reading logs needs no right to records.
    let record = cluster.get("FunctionServiceRecord", &key).await;
    pods.wait_for_serving(&record.unwrap_or_default()).await?;
    let only_live = |error: &anyhow::Error| say(Remark::OnlyLive(explain(error).1));
    let kept = Kept::open(cluster, installation, &key.name, Some(uid)).await;
    let kept = kept.inspect_err(only_live).ok();

    let mut lines = history::of_pods(&pods, &filter, tail).await?;
    // After the pods, so that one which goes meanwhile is in one or the other.
    if let Some(kept) = &kept {
        match kept.read(&filter).await {
            Ok(found) => lines.extend(found),
            Err(error) => only_live(&error),
        }
    }
    let is_empty = lines.is_empty();
    printer.print_history(lines, tail)?;
    say(Remark::CaughtUp { is_empty });
    if follow {
        following::run(pods, kept, filter, printer).await?;
    }
    Ok(())
}

/// Prints the lines of whichever function has this name, from `since` on. The function need not
/// exist yet. It returns only with an error.
pub async fn follow(
    cluster: &Cluster,
    installation: &Installation,
    name: &str,
    since: Timestamp,
) -> anyhow::Result<()> {
    let key = cluster.key(name)?;
    let kept = Kept::open(cluster, installation, &key.name, None).await;
    let kept = kept
        .inspect_err(|error| note_only_live(&explain(error).1))
        .ok();
    let filter = Filter {
        since: Some(since),
        ..Filter::default()
    };
    let pods = Pods::of(cluster, &key.name, None);
    following::run(pods, kept, filter, Printer::new(true)).await
}

fn note_only_live(cause: &str) {
    note(format!(
        "note: only the logs of pods that still exist are shown: {cause}"
    ));
}

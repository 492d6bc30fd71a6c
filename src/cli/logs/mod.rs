//! `fissile logs`: a function's kept log and the logs of its pods, merged.

mod following;
mod history;
mod kept;
mod live;
mod options;
mod printer;
mod request;

use jiff::Timestamp;

pub use self::options::Options;
use self::{kept::Kept, live::Pods, options::Filter, printer::Printer};
use super::{
    cluster::{self, Cluster},
    exit::{bad_input, explain},
    forward::Installation,
    object::text,
    output::note,
    versions::Lineage,
};

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        common.output.is_none(),
        bad_input("logs are plain text; leave out --output")
    );
    let cluster = Cluster::connect(&common).await?;
    let function = cluster.function(&options.name).await?;
    let key = cluster.key(&options.name)?;
    let uid = text(&function, "/metadata/uid");
    let pods = Pods::of(&cluster, &key.name, Some(uid));
    // Reading logs needs no right to records.
    let record = cluster.get("FunctionServiceRecord", &key).await;
    pods.wait_for_serving(&record.unwrap_or_default()).await?;

    let kept = Kept::open(&cluster, &options.installation, &key.name, Some(uid)).await;
    let kept = kept.inspect_err(note_only_live).ok();
    let mut filter = options.filter();
    if let Some(given) = &options.of_version {
        let lineage = Lineage::of(&cluster, &function).await?;
        filter.version = Some(lineage.find(given)?.name().to_owned());
    }
    let mut lines = history::of_pods(&pods, &filter, options.tail).await?;
    // After the pods, so that one which goes meanwhile is in one or the other.
    if let Some(kept) = &kept {
        match kept.read(&filter).await {
            Ok(found) => lines.extend(found),
            Err(error) => note_only_live(&error),
        }
    }
    if lines.is_empty() && !options.follow {
        note(format!(
            "{} has no log lines{}",
            key.name,
            filter.describe()
        ));
    }
    let printer = Printer::new(!options.no_timestamps);
    printer.print_history(lines, options.tail)?;
    if options.follow {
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
    let kept = kept.inspect_err(note_only_live).ok();
    let filter = Filter {
        since: Some(since),
        ..Filter::default()
    };
    let pods = Pods::of(cluster, &key.name, None);
    following::run(pods, kept, filter, Printer::new(true)).await
}

fn note_only_live(error: &anyhow::Error) {
    let (_, cause) = explain(error);
    note(format!(
        "note: only the logs of pods that still exist are shown: {cause}"
    ));
}

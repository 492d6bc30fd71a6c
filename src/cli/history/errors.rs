//! `fissile errors`.

use serde_json::json;

use super::question::ask;
use crate::{
    cli::{
        access::Access,
        cluster::{self, Cluster},
        exit::bad_input,
        forward::Installation,
        output::{Format, note, print, print_value, quoted},
    },
    protocol::history::{Group, Question},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
    /// Print the last trace of each group too.
    #[arg(long)]
    traces: bool,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        common.output != Some(Format::Name),
        bad_input("exceptions have no names; use json or yaml")
    );
    let cluster = Cluster::connect(&common).await?;
    cluster.function(&options.name).await?;
    let name = cluster.key(&options.name)?.name;
    let access = Access::open(&cluster, &options.installation).await?;
    let groups: Vec<Group> = ask(&access, &Question::Errors(name.clone())).await?;
    if let Some(format) = common.output {
        return print_value(&json!(groups), format);
    }
    if groups.is_empty() {
        note(format!("no exception, timeout or crash of {name} is known"));
    }
    let logs = format!("fissile logs {name} -n {}", cluster.namespace);
    let described = groups.iter().map(|it| describe(it, &logs, options.traces));
    print(Vec::from_iter(described).join("\n"))
}

fn describe(group: &Group, logs: &str, with_trace: bool) -> String {
    let Group {
        exception,
        first,
        last,
        versions,
    } = group;
    let mut lines = vec![match &*exception.place {
        "" => exception.type_.clone(),
        place => format!("{} ({place})", exception.type_),
    }];
    lines.extend(quoted(&exception.message));
    lines.push(match exception.count {
        1 => format!("  once, at {last:.0}"),
        count => format!("  {count} times, from {first:.0} to {last:.0}"),
    });
    if !versions.is_empty() {
        lines.push(format!("  in {}", versions.join(", ")));
    }
    // The function may have chosen it, and this line is for pasting into a shell.
    let id = &exception.request_id;
    if !id.is_empty() && id.bytes().all(|it| it.is_ascii_alphanumeric()) {
        lines.push(format!("  {logs} --request-id {id}"));
    }
    if with_trace {
        lines.extend(quoted(&exception.trace));
    }
    lines.join("\n") + "\n"
}

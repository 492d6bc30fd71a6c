//! `fissile top`.

use jiff::Timestamp;
use serde_json::json;

use super::question::ask;
use crate::{
    cli::{
        access::Access,
        cluster::{self, Cluster},
        forward::Installation,
        output::{Format, note, print, print_value, table},
    },
    protocol::history::{Detail, Overview, Question, Row, Span},
};

const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Show each version of this Function. Default: each function of the namespace.
    name: Option<String>,
    /// The last day, in place of the last hour.
    #[arg(long)]
    day: bool,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let access = Access::open(&cluster, &options.installation).await?;
    let (span, period) = if options.day {
        (Span::Day, "day")
    } else {
        (Span::Hour, "hour")
    };
    let (heading, since, rows, whole) = if let Some(name) = &options.name {
        cluster.function(name).await?;
        let detail: Detail = ask(&access, &Question::Detail(cluster.key(name)?.name, span)).await?;
        let whole = json!(detail);
        ("VERSION", detail.since, detail.versions, whole)
    } else {
        let overview: Overview = ask(&access, &Question::Overview(span)).await?;
        let whole = json!(overview);
        ("FUNCTION", overview.since, overview.functions, whole)
    };
    match common.output {
        Some(Format::Name) => {
            return print(String::from_iter(
                rows.iter().map(|it| format!("{}\n", it.name)),
            ));
        }
        Some(format) => return print_value(&whole, format),
        None if rows.is_empty() => note(format!("no calls and no pods in the last {period}")),
        None => print(table(
            [
                heading,
                "CALLS",
                "ERRORS",
                "P50",
                "P90",
                "P99",
                "COLD STARTS",
                "POD-SECONDS",
                "TREND",
            ],
            rows.iter().map(cells),
        ))?,
    }
    let hours = Timestamp::now().duration_since(since).as_hours();
    if hours < if options.day { 24 } else { 1 } {
        note(format!("the figures go back only to {since:.0}"));
    }
    Ok(())
}

fn time(milliseconds: Option<f64>) -> String {
    match milliseconds {
        None => "-".into(),
        Some(it @ ..10.0) => format!("{it:.1}ms"),
        Some(it @ ..1000.0) => format!("{it:.0}ms"),
        Some(it) => format!("{:.1}s", it / 1000.0),
    }
}

fn cells(
    Row {
        name,
        figures,
        trend,
    }: &Row,
) -> [String; 9] {
    let starts = figures
        .starts
        .iter()
        .map(|(kind, count)| format!("{count} {kind}"));
    let most = trend
        .iter()
        .map(|(calls, _)| *calls)
        .max()
        .unwrap_or(0)
        .max(1);
    let bar =
        |(calls, _): &(u64, u64)| BARS[(calls.saturating_mul(8).div_ceil(most) as usize).min(8)];
    let cells = [
        name.clone(),
        figures.calls.to_string(),
        figures.errors.to_string(),
        time(figures.p50),
        time(figures.p90),
        time(figures.p99),
        Vec::from_iter(starts).join(", "),
        figures.pod_seconds.to_string(),
        trend.iter().map(bar).collect(),
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

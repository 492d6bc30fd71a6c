//! The flags that say how the new code takes over.

use std::time::Duration;

use crate::{api::steps::Steps, cli::duration};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Manner {
    /// Move the calls to the new code in steps, and back by itself if too many fail.
    #[arg(long, help_heading = "Release", conflicts_with_all = ["preview", "dry_run"])]
    canary: bool,
    /// The percentage of the calls that each step moves. Default: 20.
    #[arg(
        long,
        help_heading = "Release",
        requires = "canary",
        value_name = "PERCENT"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    canary_step: Option<u32>,
    /// The least that a step lasts. Default: 1m.
    #[arg(long, help_heading = "Release", requires = "canary", value_name = "DURATION", value_parser = duration::parse)]
    canary_interval: Option<Duration>,
    /// The calls that the new code must get in a step. Default: 20.
    #[arg(
        long,
        help_heading = "Release",
        requires = "canary",
        value_name = "CALLS"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000_000))]
    canary_calls: Option<u32>,
    /// The percentage of them that may be answered with 400 or above. Default: 10.
    #[arg(
        long,
        help_heading = "Release",
        requires = "canary",
        value_name = "PERCENT"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100))]
    canary_errors: Option<u32>,
    /// Give the new code an address of its own for a week, and move no call to it.
    #[arg(long, help_heading = "Release", conflicts_with = "dry_run")]
    pub preview: bool,
}

/// Five steps of this fit well within the default `--timeout`.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

impl Manner {
    pub fn canary(&self) -> Option<Steps> {
        let interval = self.canary_interval.unwrap_or(DEFAULT_INTERVAL);
        self.canary.then(|| Steps {
            weightincrement: self.canary_step,
            duration: format!("{}s", interval.as_secs()),
            failurethreshold: self.canary_errors,
            minsamples: self.canary_calls,
        })
    }

    /// The flag by which the old code is to go on serving beside the new.
    pub fn side_by_side(&self) -> Option<&'static str> {
        let flags = [("--canary", self.canary), ("--preview", self.preview)];
        flags
            .into_iter()
            .find(|(_, is_given)| *is_given)
            .map(|(flag, _)| flag)
    }
}

//! `fissile status`: a function and all that it depends on, on one screen.

mod facts;
mod screen;
mod versions;

use anyhow::ensure;
use serde_json::json;

use self::facts::{Facts, why_not_ready};
use super::{
    cluster::{self, Cluster},
    output::{Format, name, print, print_value},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let facts = Facts::read(&cluster, &options.name).await?;
    let function = name(&facts.function);
    match common.output {
        Some(Format::Name) => print(format!("{function}\n"))?,
        Some(format) => print_value(&json!(facts), format)?,
        None => print(screen::render(&facts))?,
    }
    ensure!(
        why_not_ready(&facts.function).is_none(),
        "{function} is not Ready"
    );
    ensure!(facts.fault().is_none(), "{function} is not working");
    Ok(())
}

//! `fissile rollback`: a function, an alias or a project goes back to versions that it had.

mod alias;
mod function;
mod project;
mod restore;

use std::time::Duration;

pub use self::function::end_move;
use super::{
    cluster::{self, Cluster},
    deadline::Deadline,
    deploy, duration,
    exit::bad_input,
    output::leave_out_repeated_notes,
    versions::{Lineage, releases::Releases},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function. Default: all those of the nearest fissile.yaml, together.
    name: Option<String>,
    /// The version, such as hello-v3 or 3. Default: the one that served before.
    #[arg(long, requires = "name", value_name = "VERSION")]
    to: Option<String>,
    /// Move this alias of the function, and leave the function itself.
    #[arg(long, requires = "name")]
    alias: Option<String>,
    /// The stage of fissile.yaml, which gives the namespace.
    #[arg(long, conflicts_with = "release")]
    stage: Option<String>,
    /// In place of a fissile.yaml: the FunctionRelease to take back.
    #[arg(long, conflicts_with = "name")]
    release: Option<String>,
    /// How long to wait for the old code to load, such as 90s or 5m.
    #[arg(long, default_value = "5m", value_parser = duration::parse)]
    timeout: Duration,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    anyhow::ensure!(
        common.output.is_none(),
        bad_input("a rollback prints plain text; leave out --output")
    );
    leave_out_repeated_notes();
    let listed = match (&options.name, options.stage.as_deref()) {
        (Some(name), None) => deploy::listing_with(name)?,
        (None, None) if options.release.is_some() => deploy::Listing::default(),
        (_, stage) => deploy::listed(stage)?,
    };
    let mut cluster = Cluster::connect(&common).await?;
    if let Some(namespace) = listed.namespace.filter(|_| common.namespace.is_none()) {
        cluster.namespace = namespace;
    }
    let deadline = Deadline::after(options.timeout);
    let Some(name) = &options.name else {
        let release =
            project::find(&cluster, &listed.functions, options.release.as_deref()).await?;
        return project::roll_back(&cluster, release, &deadline).await;
    };
    one(
        &cluster,
        name,
        options.alias.as_deref(),
        options.to.as_deref(),
        &deadline,
    )
    .await
}

/// A function, or one of its aliases.
pub async fn one(
    cluster: &Cluster,
    name: &str,
    alias: Option<&str>,
    to: Option<&str>,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let function = cluster.function(name).await?;
    let (lineage, releases) =
        futures::try_join!(Lineage::of(cluster, &function), Releases::read(cluster))?;
    let to = to.map(|to| lineage.find(to)).transpose()?;
    match alias {
        Some(alias) => alias::roll_back(cluster, &lineage, alias, to, deadline).await,
        None => function::roll_back(cluster, &lineage, &releases, to, deadline).await,
    }
}

//! The command line: one subcommand per role, and commands for people.

use std::{io::Write, path::PathBuf};

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

use crate::{fetcher, manifests, operator, router, support::tls};

/// Functions as a service for Kubernetes.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the control plane.
    Operator(operator::Options),
    /// Run the data plane.
    Router(router::Options),
    /// Run the sidecar of a function pod.
    Fetcher(fetcher::Options),
    /// Print the whole install, for `kubectl apply --server-side -f -`.
    #[command(mut_arg("image", |image| image.default_value(None).required(true)))]
    Manifests(manifests::Install),
    /// Write the generated files of a source tree: crds/, config/default, olm/ and docs/api.md.
    #[command(disable_version_flag = true)]
    Generate {
        /// The top of the tree.
        root: PathBuf,
        #[command(flatten)]
        install: manifests::Install,
        #[command(flatten)]
        release: manifests::Release,
    },
}

pub fn run() -> anyhow::Result<()> {
    match Cli::parse().command {
        Command::Operator(options) => role(Builder::new_multi_thread(), operator::run(options)),
        Command::Router(options) => role(Builder::new_multi_thread(), router::run(options)),
        // There is one in every function pod, so it stays on one thread.
        Command::Fetcher(options) => role(Builder::new_current_thread(), fetcher::run(options)),
        Command::Manifests(install) => Ok(std::io::stdout().write_all(manifests::render(&install)?.as_bytes())?),
        Command::Generate { root, install, release } => manifests::write(&root, &install, &release),
    }
}

fn role(mut builder: Builder, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube_runtime=warn".into());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_span_list(false)
        .with_env_filter(filter)
        .init();
    let _ = std::sync::Arc::unwrap_or_clone(tls::provider()).install_default();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup or an unzip may still be blocking, and nobody needs its result.
    runtime.shutdown_background();
    result
}

//! The command line: one subcommand per role, and commands for people.

mod access;
mod answer;
mod apply;
mod backup;
mod build_secret;
mod cluster;
mod code;
mod console;
mod deadline;
mod delete;
mod deploy;
mod dev;
mod doctor;
mod durable;
mod duration;
mod exit;
mod files;
mod forward;
mod git;
mod history;
mod inventory;
mod invoke;
mod list;
mod logs;
mod migrate;
mod object;
mod output;
mod resource;
mod rollback;
mod rollout;
mod route_check;
mod service_proxy;
mod specs;
mod state;
mod status;
#[cfg(test)]
mod testing;
mod timer_runs;
mod timers;
mod upload;
mod versions;
mod wait;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

use self::output::{note, print};
use crate::{builder, consumer, fetcher, manifests, operator, router, store, support::tls};

/// Functions as a service for Kubernetes.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(flatten)]
    common: cluster::Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Deploy a folder, a file or the functions of a fissile.yaml, and wait until they are Ready.
    Deploy(Box<deploy::Options>),
    /// Deploy on each save, serve the function on a local port, and stream its log.
    Dev(Box<dev::Options>),
    /// List a namespace's functions, how each is doing, and what calls it.
    List,
    /// List a function's versions, and what differs between them.
    Versions(versions::Options),
    /// Go back to an earlier version of a function, or to the last release of a fissile.yaml.
    Rollback(rollback::Options),
    /// Delete functions, with their Packages, versions, aliases, routes and triggers.
    Delete(delete::Options),
    /// Apply a Fission spec folder.
    Apply(apply::Options),
    /// Save a namespace's objects and uploads as a spec folder, for `apply` to restore.
    Backup(backup::Options),
    /// Call a function by name, and say whether it was cold and how long it took.
    Invoke(invoke::Options),
    /// List, show, cancel, redrive and purge asynchronous calls.
    Calls(durable::calls::Options),
    /// Start a workflow, show its progress, and print its output.
    Run(durable::start::Options),
    /// List, show, signal, cancel and resume workflow runs.
    Runs(durable::runs::Options),
    /// Back up, restore or move all asynchronous calls and workflow runs.
    Durable {
        #[command(subcommand)]
        action: durable::data::Action,
        #[command(flatten)]
        installation: forward::Installation,
    },
    /// Print a function's recent log, also from pods that have gone.
    Logs(logs::Options),
    /// Say whether a function is serving, and if not, why.
    Status(status::Options),
    /// Show recent calls, errors, latency, cold starts and pod time, by function or by version.
    Top(history::top::Options),
    /// Show a function's exceptions, timeouts and crashes, in groups.
    Errors(history::errors::Options),
    /// Serve a web console on this machine, and open it.
    Console(console::Options),
    /// Check a cluster before or after an install, and give the remedy for each problem.
    Doctor(doctor::Options),
    /// Move a cluster from Fission to Fissile, or back.
    Migrate(migrate::Options),
    /// Print the JSON schema of fissile.yaml, for an editor.
    Schema,
    /// Run a timer now, suspend or resume it, or list its runs.
    #[command(subcommand)]
    Timer(timers::Action),
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
    /// Print the whole install, for `kubectl apply --server-side -f -`.
    #[command(mut_arg("image", |image| image.default_value(None).required(true)))]
    Manifests(manifests::Install),
    /// Write the generated files of a source tree, in crds/, config/, olm/, charts/ and docs/.
    #[command(disable_version_flag = true)]
    Generate {
        /// The top of the tree.
        root: PathBuf,
        #[command(flatten)]
        install: manifests::Install,
        #[command(flatten)]
        release: manifests::Release,
    },
    /// Run the control plane.
    #[command(hide = true)]
    Operator(operator::Options),
    /// Run the data plane.
    #[command(hide = true)]
    Router(router::Options),
    /// Run the archive store.
    #[command(hide = true)]
    Store(store::Options),
    /// Run the durable role.
    #[command(hide = true)]
    DurableRole(crate::durable::Options),
    /// Run the sidecar of a function pod.
    #[command(hide = true)]
    Fetcher(fetcher::Options),
    /// Run the consumer of a MessageQueueTrigger.
    #[command(hide = true)]
    Consumer(consumer::Options),
    /// Run a part of a build's pod.
    #[command(hide = true, subcommand)]
    Build(builder::Task),
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let (code, message) = exit::explain(&error);
            note(format!("fissile: {message}"));
            ExitCode::from(code as u8)
        }
    }
}

fn run(Cli { common, command }: Cli) -> anyhow::Result<()> {
    let one_thread = Builder::new_current_thread;
    let threads = Builder::new_multi_thread;
    match command {
        Command::Deploy(options) => block_on(one_thread(), deploy::run(*options, common)),
        Command::Dev(options) => block_on(one_thread(), dev::run(*options, common)),
        Command::List => block_on(one_thread(), list::run(common)),
        Command::Versions(options) => block_on(one_thread(), versions::run(options, common)),
        Command::Rollback(options) => block_on(one_thread(), rollback::run(options, common)),
        Command::Delete(options) => block_on(one_thread(), delete::run(options, common)),
        Command::Apply(options) => block_on(one_thread(), apply::run(options, common)),
        Command::Backup(options) => block_on(one_thread(), backup::run(options, common)),
        Command::Invoke(options) => block_on(one_thread(), invoke::run(options, common)),
        Command::Calls(options) => block_on(one_thread(), durable::calls::run(options, common)),
        Command::Run(options) => block_on(one_thread(), durable::start::run(options, common)),
        Command::Runs(options) => block_on(one_thread(), durable::runs::run(options, common)),
        Command::Durable {
            action,
            installation,
        } => block_on(
            one_thread(),
            durable::data::run(action, installation, common),
        ),
        // Its database has a thread of its own.
        Command::DurableRole(options) => role(one_thread(), crate::durable::run(options)),
        Command::Logs(options) => block_on(one_thread(), logs::run(options, common)),
        Command::Status(options) => block_on(one_thread(), status::run(options, common)),
        Command::Top(options) => block_on(one_thread(), history::top::run(options, common)),
        Command::Errors(options) => block_on(one_thread(), history::errors::run(options, common)),
        Command::Console(options) => block_on(one_thread(), console::run(options, common)),
        Command::Doctor(options) => block_on(one_thread(), doctor::run(options, common)),
        Command::Migrate(options) => block_on(one_thread(), migrate::run(options, common)),
        Command::Schema => print(deploy::schema()),
        Command::Timer(action) => block_on(one_thread(), timers::run(action, common)),
        Command::Completions { shell } => print(completion_script(shell)),
        Command::Manifests(install) => print(manifests::render(&install)?),
        Command::Generate {
            root,
            install,
            release,
        } => {
            manifests::write(&root, &install, &release)?;
            deploy::write_schema(&root)
        }
        Command::Operator(options) => role(threads(), operator::run(options)),
        Command::Router(options) if options.threads <= 1 => {
            role(one_thread(), router::run(options))
        }
        Command::Router(options) => {
            let mut builder = threads();
            builder.worker_threads(options.threads);
            role(builder, router::run(options))
        }
        Command::Store(options) => {
            let mut builder = threads();
            builder.worker_threads(store::threads());
            role(builder, store::run(options))
        }
        // There is one in every function pod, so it stays on one thread.
        Command::Fetcher(options) => role(one_thread(), fetcher::run(options)),
        Command::Consumer(options) => role(one_thread(), consumer::run(options)),
        Command::Build(task) => block_on(one_thread(), builder::run(task)),
    }
}

/// Leaves out the hidden commands, which clap's generator would offer too.
fn completion_script(shell: clap_complete::Shell) -> Vec<u8> {
    let all = Cli::command();
    let subcommands = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    let mut visible = clap::Command::new("fissile")
        .args(all.get_arguments())
        .subcommands(subcommands);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, "fissile", &mut script);
    script
}

fn role(builder: Builder, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| "info,kube_runtime=warn,krafka=warn,async_nats=warn".into());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_current_span(false)
        .with_span_list(false)
        .with_env_filter(filter)
        .init();
    block_on(builder, work)
}

fn block_on(
    mut builder: Builder,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let _ = std::sync::Arc::unwrap_or_clone(tls::provider()).install_default();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup or an unzip may still be blocking, and nobody needs its result.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_options_stand_on_either_side_of_the_command() {
        Cli::command().debug_assert();
        for words in [
            "fissile -n team status f",
            "fissile status f --namespace team",
        ] {
            let cli = Cli::parse_from(words.split(' '));
            assert_eq!(cli.common.namespace.as_deref(), Some("team"));
        }
    }
}

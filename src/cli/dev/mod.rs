//! `fissile dev`: deploys on each save, serves the function on a local port, and streams its log.

mod port;
mod watch;

use std::time::Duration;

use anyhow::ensure;
use futures::{FutureExt, try_join};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::watch::Watch;
use super::{
    access::Access,
    cluster::{self, Cluster},
    deadline::Deadline,
    deploy::{self, Target},
    exit::{Code, bad_input, explain},
    forward::Installation,
    logs,
    output::{leave_out_repeated_notes, note, print, report},
};

/// A save ends the waiting of the deploy before it, but not this soon after that began. Or a file
/// that is written all the time would let no deploy finish.
const HEAD_START: Duration = Duration::from_secs(2);
const LOG_RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(mut_args(hide_if_deploys))]
pub struct Options {
    /// The port on 127.0.0.1 where the function is served. With 0, any that is free.
    #[arg(long, short, default_value_t = 8000)]
    port: u16,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    deploy: deploy::Options,
}

/// Some of the flags that it shares with `deploy` mean nothing here.
fn hide_if_deploys(flag: clap::Arg) -> clap::Arg {
    let id = flag.get_id().as_str();
    let is_deploys = ["dry_run", "offline", "preview"].contains(&id) || id.starts_with("canary");
    if is_deploys { flag.hide(true) } else { flag }
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    ensure!(
        options.deploy.dry_run.is_none() && common.output.is_none(),
        bad_input("--dry-run and --output are for `fissile deploy`")
    );
    if let Some(flag) = options.deploy.side_by_side() {
        return Err(bad_input(format!("{flag} is for `fissile deploy`")));
    }
    leave_out_repeated_notes();
    let target = only_target(&options, &common)?;
    let listener = port::bind(options.port).await?;
    let cluster = target.connect(&common).await?;
    let access = Access::open(&cluster, &options.installation).await?;
    let name = target.name.clone();
    report(format!(
        "each save deploys function/{name} in namespace {}; Ctrl-C ends that, and leaves it there",
        cluster.namespace
    ));
    let address = format!("http://{}", listener.local_addr()?);
    try_join!(
        deploy_on_each_save(&cluster, &options, &common, target, &address),
        port::serve(listener, &access, &name),
        follow_log(&cluster, &options.installation, &name),
    )?;
    Ok(())
}

fn only_target(options: &Options, common: &cluster::Options) -> anyhow::Result<Target> {
    match <[Target; 1]>::try_from(deploy::targets(&options.deploy, common)?) {
        Ok([only]) => Ok(only),
        Err(several) => {
            let names = Vec::from_iter(several.iter().map(|target| target.name.as_str()));
            Err(bad_input(format!(
                "dev is for one function; give --only with one of {}",
                names.join(", ")
            )))
        }
    }
}

async fn follow_log(
    cluster: &Cluster,
    installation: &Installation,
    name: &str,
) -> anyhow::Result<()> {
    loop {
        if let Err(error) = logs::follow(cluster, installation, name, Timestamp::now()).await {
            let (_, cause) = explain(&error);
            note(format!("warning: the log is interrupted: {cause}"));
        }
        sleep(LOG_RETRY).await;
    }
}

async fn deploy_on_each_save(
    cluster: &Cluster,
    options: &Options,
    common: &cluster::Options,
    first: Target,
    address: &str,
) -> anyhow::Result<()> {
    let watch = Mutex::new(Watch::new(first.path.clone()));
    watch.lock().add(&first.settings_files);
    let mut is_first = true;
    loop {
        let began = Instant::now();
        let deadline = Deadline::after(first.timeout);
        let deploying = async {
            let target = only_target(options, common)?;
            ensure!(
                (&target.name, &target.namespace) == (&first.name, &first.namespace),
                "fissile.yaml now has another name or namespace for it; start dev again"
            );
            watch.lock().add(&target.settings_files);
            deploy::deploy(cluster, &target, &deadline, |inputs| {
                watch.lock().add(inputs)
            })
            .await
        };
        let reporting = async {
            let Err(error) = deploying.await else {
                let seconds = began.elapsed().as_secs_f64();
                return print(format!("deployed in {seconds:.1} s, at {address}\n"));
            };
            let (code, message) = explain(&error);
            // No edit mends a lack of rights. Later on, the network may only have dropped.
            if is_first && code == Code::Cluster {
                return Err(error);
            }
            if !deadline.cut_short.is_cancelled() {
                report(format!("fissile: {message}\nsave a file to try again"));
            }
            Ok(())
        };
        let has_ended = CancellationToken::new();
        let reporting = reporting.inspect(|_| has_ended.cancel());
        let next_save = async {
            watch::changed(&watch).await;
            has_ended
                .run_until_cancelled(sleep_until(began + HEAD_START))
                .await;
            deadline.cut_short.cancel();
            Ok(())
        };
        try_join!(reporting, next_save)?;
        is_first = false;
    }
}

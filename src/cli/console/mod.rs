//! `fissile console`: a web page on loopback, which acts with the user's own kubeconfig.
//!
//! The page, in `web/`, is plain JavaScript modules with no build step and no library. It can ask only
//! for what `api.rs` lists, so it cannot read a Secret whatever the user's rights are.

mod api;
mod assets;
mod call;
mod context;
mod editor;
mod guard;
mod log;
mod manager;
mod objects;
mod reply;
mod server;
mod state;

use std::{net::Ipv4Addr, rc::Rc};

use anyhow::Context;
use tokio::{net::TcpListener, task::LocalSet};

use self::{guard::Guard, state::Console};
use super::{
    cluster::{self, Cluster},
    forward::Installation,
    output::{mute_results, note, print},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The port on 127.0.0.1. Default: a free one.
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address.
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    installation: Installation,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let mut cluster = Cluster::connect(&common).await?;
    // kube would try a 503 again for many minutes, and the page could not say so.
    cluster.config.default_retry = false;
    cluster.client = cluster.config.clone().try_into()?;
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("listening on port {port}; give another --port"))?;
    let address = listener.local_addr()?;
    let guard = Guard::new(address.port())?;

    print(format!("http://{address}/#token={}\n", guard.token()))?;
    mute_results();
    note("whoever has this address acts as you, until you stop the console with Ctrl-C");
    if !options.no_open
        && let Err(error) =
            open::that_detached(format!("http://{address}/#token={}", guard.issue_ticket()?))
    {
        note(format!(
            "cannot start a browser ({error}); open the address yourself"
        ));
    }
    let console = Rc::new(Console::new(cluster, options.installation));
    LocalSet::new()
        .run_until(server::serve(listener, guard, console))
        .await
}

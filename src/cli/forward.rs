//! HTTP to one of Fissile's own pods, through a port-forward.

use anyhow::Context;
use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use super::{cluster::Cluster, exit::Code};
use crate::{
    api::labels,
    support::kubernetes::{Key, is_ready},
};

#[derive(Debug, clap::Args)]
pub struct Installation {
    /// The namespace that Fissile is installed in.
    #[arg(
        long,
        env = "FISSILE_NAMESPACE",
        default_value = "fissile-system",
        value_parser = crate::manifests::namespace
    )]
    fissile_namespace: String,
}

impl Installation {
    /// A connection to a Ready pod of this role.
    pub async fn connect(
        &self,
        cluster: &Cluster,
        role: &str,
        port: u16,
    ) -> anyhow::Result<SendRequest<Full<Bytes>>> {
        let namespace = &self.fissile_namespace;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let remedy = format!(
            "reaching the {role} (it takes list on pods and get on pods/portforward in \
             {namespace:?})"
        );
        let of_role = ListParams::default().labels(&format!("{}={role}", labels::ROLE));
        let found = pods.list(&of_role).await.context(remedy.clone())?;
        let ready = found
            .into_iter()
            .find(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
        let Some(pod) = ready else {
            return Err(Code::Cluster.because(format!(
                "namespace {namespace:?} has no Ready {role}; if Fissile is elsewhere, give \
                 --fissile-namespace"
            )));
        };
        let pod = Key::of(&pod.metadata).name;
        let mut tunnel = pods.portforward(&pod, &[port]).await.context(remedy)?;
        let stream = tunnel
            .take_stream(port)
            .context("the port-forward has no stream")?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(async move {
            let _ = connection.await;
            // The tunnel must stay open for as long as the connection.
            drop(tunnel);
        });
        Ok(sender)
    }
}

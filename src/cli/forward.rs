//! Where Fissile is installed, and HTTP to one of its own pods through a port-forward.

use anyhow::Context;
use bytes::Bytes;
use hyper::body::Body;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::ListParams};

use super::{cluster::Cluster, exit::Code};
use crate::{
    api::{FunctionServiceRecord, labels},
    manifests,
    support::kubernetes::{Key, annotation, is_ready},
};

#[derive(Clone, Debug, clap::Args)]
pub struct Installation {
    /// The namespace that Fissile is installed in. Default: the one that it has noted on your
    /// functions' records, or else fissile-system.
    #[arg(long, global = true, env = "FISSILE_NAMESPACE", value_parser = manifests::namespace)]
    fissile_namespace: Option<String>,
}

impl Installation {
    pub const DEFAULT_NAMESPACE: &str = "fissile-system";

    pub fn at(namespace: &str) -> Self {
        Self {
            fissile_namespace: Some(namespace.to_owned()),
        }
    }

    /// Where the Fissile that serves this namespace is installed, if the user or a record says so.
    pub async fn find(&self, client: &Client, served: &str) -> Option<String> {
        if self.fissile_namespace.is_some() {
            return self.fissile_namespace.clone();
        }
        let records = Api::<FunctionServiceRecord>::namespaced(client.clone(), served);
        let first = ListParams::default().limit(1);
        let record = records.list_metadata(&first).await.ok()?.items.pop()?;
        manifests::namespace(annotation(&record.metadata, labels::INSTALLED_IN)).ok()
    }

    /// A connection to a Ready pod of this role.
    pub async fn connect<B: RequestBody>(
        &self,
        cluster: &Cluster,
        role: &str,
        port: u16,
    ) -> anyhow::Result<SendRequest<B>> {
        let found = self.find(&cluster.client, &cluster.namespace).await;
        let namespace = found.as_deref().unwrap_or(Self::DEFAULT_NAMESPACE);
        let of_role = format!("{}={role}", labels::ROLE);
        let connection = tunnel(&cluster.client, namespace, &of_role, port).await;
        connection
            .with_context(|| format!("reaching the {role}"))?
            .ok_or_else(|| {
                Code::Cluster.because(format!(
                    "namespace {namespace:?} has no Ready {role}; if Fissile is elsewhere, give \
                 --fissile-namespace"
                ))
            })
    }
}

pub trait RequestBody:
    Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static
{
}

impl RequestBody for http_body_util::Full<Bytes> {}
impl RequestBody for axum::body::Body {}

/// A connection to a Ready pod that has these labels, if there is one.
pub async fn tunnel<B: RequestBody>(
    client: &Client,
    namespace: &str,
    labels: &str,
    port: u16,
) -> anyhow::Result<Option<SendRequest<B>>> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let rights = || format!("it takes list on pods and get on pods/portforward in {namespace:?}");
    let found = pods.list(&ListParams::default().labels(labels)).await;
    let ready = found
        .with_context(rights)?
        .into_iter()
        .find(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
    let Some(pod) = ready else {
        return Ok(None);
    };
    let pod = Key::of(&pod.metadata).name;
    let mut tunnel = pods.portforward(&pod, &[port]).await.with_context(rights)?;
    let stream = tunnel
        .take_stream(port)
        .context("the port-forward has no stream")?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        let _ = connection.await;
        // The tunnel must stay open for as long as the connection.
        drop(tunnel);
    });
    Ok(Some(sender))
}

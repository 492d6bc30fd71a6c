//! A function's pods, and their logs in Kubernetes.

use std::{pin::Pin, time::Duration};

use anyhow::Context;
use futures::AsyncBufRead;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use serde_json::Value;

use crate::{
    api::{labels, version::version_of_pod},
    cli::{cluster::Cluster, exit::explain, object::text, output::note, versions::Lineage},
    protocol::logs::{Reader, Runs, function_container},
    support::kubernetes::{Key, label},
};

/// A pod serves a second or two before its labels and its status show that.
const CATCH_UP_PERIOD: Duration = Duration::from_millis(200);
const CATCH_UP_TRIES: u32 = 25;
/// More than a node keeps of a whole log by default.
const MAX_LINE_BYTES: usize = 16 << 20;

pub type Log = Reader<Pin<Box<dyn AsyncBufRead + Send>>>;

#[derive(Clone)]
pub struct Pods {
    pub api: Api<Pod>,
    pub selector: String,
    cluster: Cluster,
    name: String,
    /// Without it, those of any function that has or comes to have the name.
    uid: Option<String>,
}

impl Pods {
    /// Its versions' pods are among them.
    pub fn of(cluster: &Cluster, name: &str, uid: Option<&str>) -> Self {
        Self {
            api: Api::namespaced(cluster.client.clone(), &cluster.namespace),
            selector: format!("{}={}", labels::FUNCTION_NAME, labels::label_value(name)),
            cluster: cluster.clone(),
            name: name.to_owned(),
            uid: uid.map(str::to_owned),
        }
    }

    /// False for a pod that is left of an earlier Function of the name.
    pub fn includes(&self, pod: &Pod) -> bool {
        let is_own = |uid: &String| label(&pod.metadata, labels::FUNCTION_UID) == uid;
        self.uid.as_ref().is_none_or(is_own)
            || !label(&pod.metadata, labels::FUNCTION_VERSION).is_empty()
    }

    pub async fn list(&self) -> anyhow::Result<Vec<Pod>> {
        let params = ListParams::default().labels(&self.selector);
        let found = self.api.list(&params).await.context("listing its pods")?;
        Ok(found.into_iter().filter(|pod| self.includes(pod)).collect())
    }

    async fn version_of(&self, pod: &Pod) -> anyhow::Result<String> {
        let labelled = label(&pod.metadata, labels::FUNCTION_VERSION);
        if !labelled.is_empty() {
            return Ok(labelled.to_owned());
        }
        let function = self.cluster.function(&self.name).await?;
        let lineage = Lineage::of(&self.cluster, &function).await?;
        let revision = label(&pod.metadata, labels::REVISION);
        let current = text(&function, "/status/version");
        Ok(version_of_pod(revision, current, &lineage.versions).to_owned())
    }

    /// Waits a little for the pods that the function's record shows as serving.
    pub async fn wait_for_serving(&self, record: &Value) -> anyhow::Result<()> {
        for _ in 0..CATCH_UP_TRIES {
            if has_every_serving_pod(record, &self.list().await?) {
                break;
            }
            tokio::time::sleep(CATCH_UP_PERIOD).await;
        }
        Ok(())
    }

    /// `None` if the container has had no such run, or the pod has gone.
    pub async fn open(&self, pod: &Pod, params: LogParams) -> anyhow::Result<Option<Log>> {
        let name = Key::of(&pod.metadata).name;
        let params = LogParams {
            container: function_container(pod).map(str::to_owned),
            timestamps: true,
            ..params
        };
        match self.api.log_stream(&name, &params).await {
            Ok(stream) => {
                // Reading logs needs no right to versions.
                let version = self.version_of(pod).await.unwrap_or_default();
                let log = Log::new(Box::pin(stream), &name, MAX_LINE_BYTES);
                Ok(Some(log.of_version(&version)))
            }
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

pub fn warn_not_whole(pod: &Pod, error: &anyhow::Error) {
    let (_, cause) = explain(error);
    let name = Key::of(&pod.metadata).name;
    note(format!("warning: the log of {name} is not whole: {cause}"));
}

/// Whether each pod that the record shows as serving is among these, with a log to read.
fn has_every_serving_pod(record: &Value, pods: &[Pod]) -> bool {
    let is_readable = |name: &Value| {
        let mut named = pods
            .iter()
            .filter(|pod| *name == Key::of(&pod.metadata).name);
        named.any(|pod| Runs::of(pod).latest.is_some())
    };
    let endpoints = record["status"]["endpoints"]
        .as_array()
        .into_iter()
        .flatten();
    let mut serving = endpoints.filter(|endpoint| endpoint["state"] == "Serving");
    serving.all(|endpoint| is_readable(&endpoint["pod"]))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_serving_pod_is_awaited_until_its_status_shows_its_container() {
        let endpoints = json!([
            {"pod": "new", "state": "Serving"},
            {"pod": "gone", "state": "Draining"},
        ]);
        let record = json!({"status": {"endpoints": endpoints}});
        let pod = |status: Value| {
            let spec = json!({"containers": [{"name": "python"}]});
            from_value(json!({"metadata": {"name": "new"}, "spec": spec, "status": status}))
                .unwrap()
        };
        let started = json!({"containerStatuses": [{"name": "python", "containerID": "1"}]});
        assert!(!has_every_serving_pod(&record, &[]));
        assert!(!has_every_serving_pod(&record, &[pod(json!({}))]));
        assert!(has_every_serving_pod(&record, &[pod(started)]));
    }
}

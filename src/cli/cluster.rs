//! The user's cluster, found as kubectl finds it, and its objects as JSON.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config, Resource,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    exit::{Code, bad_input, is_missing_object},
    object::{is_route_check, text},
    output::{Format, name},
};
use crate::{
    api::{
        HTTPTrigger,
        catalog::{self, GROUP, VERSION},
        target::function_of,
    },
    manifests,
    support::kubernetes::Key,
};

/// A cluster that is down is reported well before a person gives up.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    /// Print manifests that hold the code.
    Client,
    /// Have the cluster check each object.
    Server,
}

#[derive(Debug, clap::Args)]
#[group(id = "common")]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The namespace. Default: the context's.
    #[arg(long, short, global = true, value_parser = manifests::namespace)]
    pub namespace: Option<String>,
    /// The kubeconfig context.
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file.
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// Print the result in this format.
    #[arg(long, short, global = true)]
    pub output: Option<Format>,
}

impl Options {
    /// Whether a cluster is configured at all, be it usable or not.
    pub fn name_a_cluster(&self) -> bool {
        let has_file = default_kubeconfigs()
            .iter()
            .any(|file| file.metadata().is_ok_and(|metadata| metadata.len() > 0));
        self.context.is_some()
            || self.kubeconfig.is_some()
            || has_file
            || Config::incluster().is_ok()
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let chosen = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        if let Some(file) = &self.kubeconfig {
            let kubeconfig = Kubeconfig::read_from(file)?;
            return Ok(Config::from_custom_kubeconfig(kubeconfig, &chosen).await?);
        }
        match Config::from_kubeconfig(&chosen).await {
            Err(error) if self.context.is_none() => Config::incluster().map_err(|_| error.into()),
            config => Ok(config?),
        }
    }
}

fn default_kubeconfigs() -> Vec<PathBuf> {
    if let Some(files) = std::env::var_os("KUBECONFIG")
        && !files.is_empty()
    {
        return std::env::split_paths(&files).collect();
    }
    match std::env::home_dir() {
        Some(home) => vec![home.join(".kube/config")],
        None => Vec::new(),
    }
}

fn no_cluster(cause: impl std::fmt::Display) -> anyhow::Error {
    Code::Cluster.because(format!(
        "no cluster to use ({cause}); check --kubeconfig and --context"
    ))
}

/// The result of a write.
pub struct Written {
    pub stored: Value,
    /// As kubectl says it: `created`, `configured` or `unchanged`.
    pub outcome: &'static str,
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub config: Config,
    pub namespace: String,
    /// Writes are checked by the API server, and not kept.
    pub dry_run: bool,
}

/// A merge patch that leaves `old` equal to `new`.
pub fn replacing(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let mut patch = serde_json::Map::new();
    for name in old.keys().chain(new.keys()) {
        let old_field = old.get(name).unwrap_or(&Value::Null);
        let new_field = new.get(name).unwrap_or(&Value::Null);
        patch.insert(name.clone(), replacing(old_field, new_field));
    }
    patch.into()
}

fn sends_calls_to(route: &Value, function: &str) -> bool {
    let Ok(route) = serde_json::from_value::<HTTPTrigger>(route.clone()) else {
        return false;
    };
    let mut weights = route.live_weights().into_iter();
    weights.any(|(target, weight)| weight > 0 && function_of(&target) == function)
}

impl Cluster {
    pub async fn connect(options: &Options) -> anyhow::Result<Self> {
        let mut config = options.config().await.map_err(no_cluster)?;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // A log that is followed may be silent for any length of time.
        config.read_timeout = None;
        let namespace = options
            .namespace
            .clone()
            .unwrap_or(config.default_namespace.clone());
        let client = Client::try_from(config.clone()).map_err(no_cluster)?;
        Ok(Self {
            client,
            config,
            namespace,
            dry_run: false,
        })
    }

    /// The same cluster, which checks writes and does not keep them.
    pub fn only_checking(&self) -> Self {
        Self {
            dry_run: true,
            ..self.clone()
        }
    }

    /// A name from the command line, which goes into a URL.
    pub fn key(&self, name: &str) -> anyhow::Result<Key> {
        let name = name.strip_prefix("function/").unwrap_or(name);
        let valid =
            manifests::object_name(name).map_err(|rule| bad_input(format!("{name:?}: {rule}")))?;
        Ok(Key::new(&self.namespace, &valid))
    }

    /// `kind` is one of `fission.io/v1`.
    pub fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        // The API server refuses a kind that it does not know, whatever its plural.
        let unknown = || ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind));
        let resource = catalog::resource(kind).unwrap_or_else(unknown);
        Api::namespaced_with(self.client.clone(), namespace, &resource)
    }

    pub fn key_of(&self, object: &Value) -> Key {
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace);
        Key::new(namespace, text(object, "/metadata/name"))
    }

    /// Null if there is none.
    pub async fn get(&self, kind: &str, key: &Key) -> anyhow::Result<Value> {
        if key.name.is_empty() {
            return Ok(Value::Null);
        }
        match self.api(kind, &key.namespace).get(&key.name).await {
            Ok(found) => Ok(json!(found)),
            Err(kube::Error::Api(status)) if is_missing_object(&status) => Ok(Value::Null),
            Err(error) => Err(error).context(format!("reading {kind} {key}")),
        }
    }

    /// A user who may not read Namespaces is given the benefit of the doubt.
    pub async fn check_namespace(&self) -> anyhow::Result<()> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        match namespaces.get_metadata(&self.namespace).await {
            Err(kube::Error::Api(status)) if is_missing_object(&status) => Err(bad_input(format!(
                "there is no namespace {0:?}; make it with `kubectl create namespace {0}`, or \
                 choose another with -n",
                self.namespace
            ))),
            _ => Ok(()),
        }
    }

    pub async fn function(&self, name: &str) -> anyhow::Result<Value> {
        let found = self.get("Function", &self.key(name)?).await?;
        if !found.is_null() {
            return Ok(found);
        }
        self.check_namespace().await?;
        Err(bad_input(format!(
            "namespace {:?} has no Function {name:?}; `fissile list` shows those that it has",
            self.namespace
        )))
    }

    pub async fn refresh(&self, object: &Value) -> anyhow::Result<Value> {
        self.get(text(object, "/kind"), &self.key_of(object)).await
    }

    pub async fn list(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        let api = self.api(kind, &self.namespace);
        let found = api
            .list(&ListParams::default())
            .await
            .with_context(|| format!("listing {kind}s"))?;
        Ok(found.iter().map(|object| json!(object)).collect())
    }

    /// Those with these labels, or with "" all. One that does not fit its type is left out.
    pub async fn list_as<K>(&self, labels: &str) -> anyhow::Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let kind = K::kind(&());
        let found = self
            .api(&kind, &self.namespace)
            .list(&ListParams::default().labels(labels))
            .await
            .with_context(|| format!("listing objects of kind {kind}"))?;
        Ok(found
            .into_iter()
            .filter_map(|it| it.try_parse().ok())
            .collect())
    }

    pub async fn routes_to(&self, function: &str) -> anyhow::Result<Vec<Value>> {
        let mut routes = self.list("HTTPTrigger").await?;
        routes.retain(|route| !is_route_check(route) && sends_calls_to(route, function));
        Ok(routes)
    }

    pub async fn delete(&self, object: &Value) -> anyhow::Result<()> {
        let key = self.key_of(object);
        let api = self.api(text(object, "/kind"), &key.namespace);
        match api.delete(&key.name, &Default::default()).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => Err(error).context(format!("deleting {}", name(object))),
        }
    }

    /// Lays `patch` over the object that `object` names.
    pub async fn patch(&self, object: &Value, patch: Value) -> anyhow::Result<Value> {
        let key = self.key_of(object);
        let api = self.api(text(object, "/kind"), &key.namespace);
        let params = PatchParams {
            dry_run: self.dry_run,
            ..Default::default()
        };
        let patched = api
            .patch(&key.name, &params, &Patch::Merge(patch))
            .await
            .with_context(|| format!("changing {}", name(object)))?;
        Ok(json!(patched))
    }

    pub async fn patch_status(&self, object: &Value, status: Value) -> anyhow::Result<()> {
        let key = self.key_of(object);
        let api = self.api(text(object, "/kind"), &key.namespace);
        let patch = Patch::Merge(json!({"status": status}));
        api.patch_status(&key.name, &Default::default(), &patch)
            .await
            .with_context(|| format!("changing the status of {}", name(object)))?;
        Ok(())
    }

    /// `None` if someone else has just created it.
    pub async fn create(&self, object: &Value) -> anyhow::Result<Option<Value>> {
        let api = self.api(text(object, "/kind"), &self.key_of(object).namespace);
        let params = PostParams {
            dry_run: self.dry_run,
            ..Default::default()
        };
        let manifest = serde_json::from_value(object.clone())
            .map_err(|error| bad_input(format!("{}: {error}", name(object))))?;
        match api.create(&params, &manifest).await {
            Ok(created) => Ok(Some(json!(created))),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            Err(error) => Err(error).context(format!("creating {}", name(object))),
        }
    }

    /// Creates the object, or gives it this spec. Others' labels and annotations stay.
    pub async fn put(&self, object: &Value) -> anyhow::Result<Written> {
        self.put_over(object, &self.refresh(object).await?).await
    }

    /// [`Self::put`], for a caller that has just read the object.
    pub async fn put_over(&self, object: &Value, live: &Value) -> anyhow::Result<Written> {
        let mut live = live.clone();
        if live.is_null() {
            if let Some(stored) = self.create(object).await? {
                return Ok(Written {
                    stored,
                    outcome: "created",
                });
            }
            live = self.refresh(object).await?;
        }
        // A patch that repeats a stored null removes it, and a version refuses even that change.
        let spec = if live["spec"] == object["spec"] {
            json!({})
        } else {
            replacing(&live["spec"], &object["spec"])
        };
        let patch = json!({"metadata": object["metadata"], "spec": spec});
        let stored = self.patch(object, patch).await?;
        let parts = ["/spec", "/metadata/labels", "/metadata/annotations"];
        let is_same = parts
            .iter()
            .all(|part| stored.pointer(part) == live.pointer(part));
        let outcome = if is_same { "unchanged" } else { "configured" };
        Ok(Written { stored, outcome })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacing_patch_removes_what_the_new_spec_lacks() {
        let old = json!({"a": {"literal": "x", "list": [1]}, "b": 1});
        let new = json!({"a": {"url": "y", "list": [2]}});
        assert_eq!(
            replacing(&old, &new),
            json!({"a": {"literal": null, "url": "y", "list": [2]}, "b": null})
        );
    }
}

//! The user's cluster, found as kubectl finds it, and its objects as JSON.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Api, Client, Config,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams,
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};

use super::{
    exit::{Code, bad_input},
    output::{Format, name},
    route_check::is_check,
};
use crate::{
    api::{HTTPTrigger, package::UPLOAD, unsupported::KINDS},
    manifests,
    support::kubernetes::Key,
};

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
        let listed = std::env::var_os("KUBECONFIG").filter(|files| !files.is_empty());
        let files: Vec<PathBuf> = match listed {
            Some(files) => std::env::split_paths(&files).collect(),
            None => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .collect(),
        };
        let has_file = files
            .iter()
            .any(|file| file.metadata().is_ok_and(|facts| facts.len() > 0));
        self.context.is_some()
            || self.kubeconfig.is_some()
            || has_file
            || Config::incluster().is_ok()
    }
}

pub struct Cluster {
    pub client: Client,
    pub config: Config,
    pub namespace: String,
    /// Writes are checked by the API server, and not kept.
    pub dry_run: bool,
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// The labels and annotations of a stored object that belong in a manifest of it.
pub fn own_metadata(object: &Value) -> Value {
    let mut metadata = json!({});
    for part in ["labels", "annotations"] {
        let mut entries = object["metadata"][part]
            .as_object()
            .cloned()
            .unwrap_or_default();
        entries.retain(|key, _| {
            key != UPLOAD && key != "kubectl.kubernetes.io/last-applied-configuration"
        });
        if !entries.is_empty() {
            metadata[part] = entries.into();
        }
    }
    metadata
}

/// A merge patch that leaves `old` equal to `new`.
fn replacing(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let names = old.keys().chain(new.keys());
    let part = |name: &String| {
        replacing(
            old.get(name).unwrap_or(&Value::Null),
            new.get(name).unwrap_or(&Value::Null),
        )
    };
    names.map(|name| (name.clone(), part(name))).collect()
}

impl Cluster {
    pub async fn connect(options: &Options) -> anyhow::Result<Self> {
        let chosen = KubeConfigOptions {
            context: options.context.clone(),
            ..Default::default()
        };
        let config = async {
            anyhow::Ok(match (&options.kubeconfig, &options.context) {
                (Some(file), _) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &chosen).await?
                }
                (None, Some(_)) => Config::from_kubeconfig(&chosen).await?,
                (None, None) => Config::from_kubeconfig(&chosen)
                    .await
                    .or_else(|error| Config::incluster().map_err(|_| error))?,
            })
        };
        let unusable = |error: anyhow::Error| {
            Code::Cluster.because(format!(
                "no cluster to use ({error}); check --kubeconfig and --context"
            ))
        };
        let mut config = config.await.map_err(unusable)?;
        (config.connect_timeout, config.read_timeout) = (Some(Duration::from_secs(10)), None);
        let namespace = options
            .namespace
            .clone()
            .unwrap_or(config.default_namespace.clone());
        Ok(Self {
            client: Client::try_from(config.clone()).map_err(|error| unusable(error.into()))?,
            config,
            namespace,
            dry_run: false,
        })
    }

    /// A name from the command line, which goes into a URL.
    pub fn key(&self, name: &str) -> anyhow::Result<Key> {
        let name = name.strip_prefix("function/").unwrap_or(name);
        Ok(Key::new(
            &self.namespace,
            &manifests::object_name(name).map_err(|rule| bad_input(format!("{name:?}: {rule}")))?,
        ))
    }

    /// `kind` is one of `fission.io/v1`.
    pub fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let known = KINDS
            .iter()
            .find(|known| known.name == kind)
            .map(|known| known.resource());
        let resource = known.unwrap_or_else(|| {
            ApiResource::from_gvk(&GroupVersionKind::gvk("fission.io", "v1", kind))
        });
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
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status
                        .details
                        .as_ref()
                        .is_some_and(|it| !it.name.is_empty()) =>
            {
                Ok(Value::Null)
            }
            found => Ok(json!(
                found.with_context(|| format!("reading {kind} {key}"))?
            )),
        }
    }

    pub async fn function(&self, name: &str) -> anyhow::Result<Value> {
        match self.get("Function", &self.key(name)?).await? {
            Value::Null => Err(bad_input(format!(
                "namespace {:?} has no Function {name:?}; `kubectl get functions -A` lists them",
                self.namespace
            ))),
            found => Ok(found),
        }
    }

    pub async fn refresh(&self, object: &Value) -> anyhow::Result<Value> {
        self.get(text(object, "/kind"), &self.key_of(object)).await
    }

    pub async fn list(&self, kind: &str) -> anyhow::Result<Vec<Value>> {
        let found = self
            .api(kind, &self.namespace)
            .list(&ListParams::default())
            .await;
        Ok(found
            .with_context(|| format!("listing {kind}s"))?
            .iter()
            .map(|object| json!(object))
            .collect())
    }

    pub async fn routes_to(&self, function: &str) -> anyhow::Result<Vec<Value>> {
        let all = self.list("HTTPTrigger").await?;
        let calls = |route: &HTTPTrigger| {
            route
                .live_weights()
                .get(function)
                .is_some_and(|weight| *weight > 0)
        };
        Ok(all
            .into_iter()
            .filter(|route| !is_check(route))
            .filter(|route| serde_json::from_value(route.clone()).is_ok_and(|route| calls(&route)))
            .collect())
    }

    pub async fn delete(&self, object: &Value) -> anyhow::Result<()> {
        let key = self.key_of(object);
        let deleted = self
            .api(text(object, "/kind"), &key.namespace)
            .delete(&key.name, &Default::default())
            .await;
        match deleted {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            deleted => deleted
                .map(drop)
                .with_context(|| format!("deleting {}", name(object))),
        }
    }

    /// Lays `patch` over the object that `object` names.
    pub async fn patch(&self, object: &Value, patch: Value) -> anyhow::Result<Value> {
        let (key, params) = (
            self.key_of(object),
            PatchParams {
                dry_run: self.dry_run,
                ..Default::default()
            },
        );
        let patched = self
            .api(text(object, "/kind"), &key.namespace)
            .patch(&key.name, &params, &Patch::Merge(patch))
            .await;
        Ok(json!(
            patched.with_context(|| format!("changing {}", name(object)))?
        ))
    }

    /// Creates the object, or gives it this spec. Others' labels and annotations stay. Says which it did.
    pub async fn put(&self, object: &Value) -> anyhow::Result<(Value, &'static str)> {
        let mut live = self.refresh(object).await?;
        if live.is_null() {
            let (api, params) = (
                self.api(text(object, "/kind"), &self.key_of(object).namespace),
                PostParams {
                    dry_run: self.dry_run,
                    ..Default::default()
                },
            );
            let manifest = serde_json::from_value(object.clone())
                .map_err(|error| bad_input(format!("{}: {error}", name(object))))?;
            match api.create(&params, &manifest).await {
                // Someone else has just created it.
                Err(kube::Error::Api(status)) if status.code == 409 => {
                    live = self.refresh(object).await?
                }
                created => {
                    return Ok((
                        json!(created.with_context(|| format!("creating {}", name(object)))?),
                        "created",
                    ));
                }
            }
        }
        let stored = self
            .patch(object, json!({"metadata": object["metadata"], "spec": replacing(&live["spec"], &object["spec"])}))
            .await?;
        let parts = ["/spec", "/metadata/labels", "/metadata/annotations"];
        let same = parts
            .iter()
            .all(|part| stored.pointer(part) == live.pointer(part));
        Ok((stored, if same { "unchanged" } else { "configured" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacing_patch_removes_what_the_new_spec_lacks() {
        let (old, new) = (
            json!({"a": {"literal": "x", "list": [1]}, "b": 1}),
            json!({"a": {"url": "y", "list": [2]}}),
        );
        assert_eq!(
            replacing(&old, &new),
            json!({"a": {"literal": null, "url": "y", "list": [2]}, "b": null})
        );
    }
}

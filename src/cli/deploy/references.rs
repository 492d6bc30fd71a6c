//! Makes sure that the Secrets and ConfigMaps that a deploy names exist, before it writes anything.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;

use super::{auth::GivenAuth, settings::Variable, target::Target};
use crate::cli::{cluster::Cluster, exit::bad_input};

/// Someone who may not read them cannot tell, and leaves it to the operator.
pub async fn check(cluster: &Cluster, target: &Target) -> anyhow::Result<()> {
    let namespace = &cluster.namespace;
    let settings = &target.settings;
    let secrets = Api::<Secret>::namespaced(cluster.client.clone(), namespace);
    let configmaps = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace);
    let missing = |kind: &str, name: &str| {
        bad_input(format!(
            "{kind} {name:?} does not exist in namespace {namespace:?}; create it"
        ))
    };
    for (name, variable) in settings.each_variable() {
        let Variable::FromSecret { secret, key } = variable else {
            continue;
        };
        let key = key.as_deref().unwrap_or(name);
        let keys = match secrets.get_opt(secret).await {
            Ok(Some(found)) => Vec::from_iter(found.data.unwrap_or_default().into_keys()),
            Ok(None) => return Err(missing("Secret", secret)),
            Err(_) => continue,
        };
        if keys.iter().all(|known| known != key) {
            return Err(bad_input(format!(
                "Secret {:?} has no key {key:?}, which {name} needs; it has {keys:?}",
                &**secret
            )));
        }
    }
    let mut whole_secrets = Vec::from_iter(settings.env_from_secrets.iter().flatten());
    // With --secret and --configmap alone, the function is written and waits for them.
    if target.listed.is_some() {
        whole_secrets.extend(settings.secrets.iter().flatten());
        for name in settings.configmaps.iter().flatten() {
            if matches!(configmaps.get_metadata_opt(name).await, Ok(None)) {
                return Err(missing("ConfigMap", name));
            }
        }
    }
    let keys = settings
        .auth
        .as_ref()
        .map(GivenAuth::secret)
        .filter(|it| !it.is_empty());
    for name in whole_secrets.iter().map(|it| &***it).chain(keys) {
        if matches!(secrets.get_metadata_opt(name).await, Ok(None)) {
            return Err(missing("Secret", name));
        }
    }
    Ok(())
}

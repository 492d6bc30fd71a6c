//! Keeps the operator idle while Fission runs. Both would act on the same objects, and take each
//! other's pods.

use std::time::Duration;

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration, apps::v1::Deployment,
    core::v1::Secret,
};
use kube::{Api, Client, api::ListParams};
use tokio::time::{sleep, timeout};

use super::patience::patiently;
use crate::{
    support::kubernetes::{Key, scoped},
    workload::{FISSION_WEBHOOKS as WEBHOOKS, KEYS_SECRET},
};

const EXECUTOR_LABEL: &str = "svc=executor";
const EXECUTOR_PROGRAM: &str = "/fission-bundle";
const PERIOD: Duration = Duration::from_secs(2);

async fn webhooks(client: &Client) -> anyhow::Result<Option<String>> {
    let found = Api::<ValidatingWebhookConfiguration>::all(client.clone())
        .get_metadata_opt(WEBHOOKS)
        .await?;
    Ok(found.map(|_| format!("ValidatingWebhookConfiguration {WEBHOOKS}")))
}

fn is_running_executor(deployment: &Deployment) -> bool {
    let Some(spec) = deployment
        .spec
        .as_ref()
        .filter(|spec| spec.replicas != Some(0))
    else {
        return false;
    };
    let mut containers = spec.template.spec.iter().flat_map(|pod| &pod.containers);
    containers.any(|container| {
        container
            .command
            .iter()
            .flatten()
            .any(|word| word == EXECUTOR_PROGRAM)
    })
}

/// What shows that Fission is there. Any tenant could make a Deployment like its executor,
/// so that counts only before Fissile's first start.
async fn evidence(
    client: &Client,
    secrets: &Api<Secret>,
    scope: Option<&str>,
) -> anyhow::Result<Option<String>> {
    let found = webhooks(client).await?;
    if found.is_some() || secrets.get_metadata_opt(KEYS_SECRET).await?.is_some() {
        return Ok(found);
    }
    let labelled = scoped::<Deployment>(client, scope)
        .list(&ListParams::default().labels(EXECUTOR_LABEL))
        .await?;
    Ok(labelled
        .iter()
        .find(|it| is_running_executor(it))
        .map(|it| format!("Deployment {}", Key::of(&it.metadata))))
}

pub async fn wait_until_gone(client: &Client, secrets: &Api<Secret>, scope: Option<&str>) {
    let mut said = None;
    while let Some(found) =
        patiently("looking for Fission", || evidence(client, secrets, scope)).await
    {
        if said.as_ref() != Some(&found) {
            tracing::error!(
                "Fission is installed here ({found}), so Fissile does nothing; uninstall one of \
                 them"
            );
        }
        said = Some(found);
        sleep(PERIOD).await;
    }
}

/// Resolves when Fission is installed.
pub async fn arrival(client: &Client) {
    while !matches!(timeout(PERIOD, webhooks(client)).await, Ok(Ok(Some(_)))) {
        sleep(PERIOD * 2).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_an_executor_that_runs_fissions_program_counts() {
        let runs = |program: &str, replicas: u32| {
            let pod = json!({"containers": [{"name": "executor", "command": [program]}]});
            let spec = json!({"replicas": replicas, "selector": {}, "template": {"spec": pod}});
            is_running_executor(&from_value(json!({"spec": spec})).unwrap())
        };
        assert_eq!(
            [
                runs("/fission-bundle", 1),
                runs("/fission-bundle", 0),
                runs("/other", 1)
            ],
            [true, false, false]
        );
    }
}

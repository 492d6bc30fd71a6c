//! The durable role's objects.

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec},
    core::v1::{Container, EnvVar, EnvVarSource, PodSpec, SecretKeySelector},
};
use serde_json::Value;

use super::{
    builders::{Builder, role_service, routers_key_mount, service_port},
    role,
    volume::{self, Claim, DATA_VOLUME},
};
use crate::{
    protocol::durable::{DURABLE, PORT, VOLUME_DIR},
    workload::{
        names::{ROUTER, ROUTERS_KEY},
        parts::{manifest, mount},
        placement,
    },
};

/// The label by which Fission's CLI finds the history of runs.
const FISSION_LABEL: (&str, &str) = ("svc", "workflow");
const CPU_REQUEST: &str = "100m";

fn secret_variable(name: &str, secret: &str, key: &str, optional: bool) -> EnvVar {
    let selector = SecretKeySelector {
        name: secret.into(),
        key: key.into(),
        optional: Some(optional),
    };
    EnvVar {
        name: name.into(),
        value_from: Some(EnvVarSource {
            secret_key_ref: Some(selector),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl Builder<'_> {
    pub fn durable_claim(&self) -> Claim<'_> {
        let settings = &self.spec.durable;
        let classes = [
            &*settings.storage_class_name,
            &*self.spec.store.storage_class_name,
        ];
        Claim {
            role: DURABLE,
            namespace: self.home,
            size: settings.volume_size(),
            class: classes.into_iter().find(|it| !it.is_empty()),
        }
    }

    /// Pods on two databases must never serve together, so even with PostgreSQL all are replaced at
    /// once. Routers hold calls meanwhile.
    pub fn durable(&self, is_group_assigned: bool) -> Value {
        let pod = self.durable_pod(is_group_assigned);
        let deployment = Deployment {
            spec: Some(DeploymentSpec {
                strategy: Some(volume::one_pod_at_a_time()),
                ..role::deployment_spec(DURABLE, self.spec.durable.count(), &[FISSION_LABEL], pod)
            }),
            ..Default::default()
        };
        manifest(self.metadata(DURABLE, DURABLE), deployment)
    }

    fn durable_pod(&self, is_group_assigned: bool) -> PodSpec {
        let settings = &self.spec.durable;
        let mut volumes = vec![role::key_volume(role::keys(&[ROUTERS_KEY]))];
        let mut mounts = vec![routers_key_mount()];
        let mut variables = None;
        if settings.has_volume() {
            volumes.push(volume::data_volume(DURABLE));
            mounts.push(mount(DATA_VOLUME, VOLUME_DIR));
        } else {
            variables = Some(vec![
                secret_variable("POSTGRES_URI", &settings.postgres_secret, "uri", false),
                secret_variable("POSTGRES_CA", &settings.postgres_secret, "ca.crt", true),
            ]);
        }
        let container = Container {
            args: Some(self.durable_arguments()),
            env: variables,
            volume_mounts: Some(mounts),
            resources: Some(role::resources(CPU_REQUEST, &settings.resources)),
            ..role::container(DURABLE, self.image)
        };
        PodSpec {
            node_selector: settings.node_selector.clone(),
            tolerations: Some(placement::tolerations(settings.tolerations.clone())),
            security_context: Some(volume::pod_security(is_group_assigned)),
            volumes: Some(volumes),
            ..self.pod(DURABLE, container)
        }
    }

    fn durable_arguments(&self) -> Vec<String> {
        let settings = &self.spec.durable;
        let mut arguments = vec![
            "durable-role".to_owned(),
            format!("--routers=http://{ROUTER}.{}.svc", self.home),
        ];
        if let Some(namespace) = self.watch_namespace {
            arguments.push(format!("--watch-namespace={namespace}"));
        }
        for (name, value) in [
            ("capacity", settings.volume_bytes()),
            ("namespace-quota", settings.quota_bytes()),
            (
                "namespace-pending",
                settings.namespace_pending.map(u64::from),
            ),
            ("keep-seconds", settings.keep_seconds.map(u64::from)),
            (
                "keep-failed-seconds",
                settings.keep_failed_seconds.map(u64::from),
            ),
        ] {
            if let Some(value) = value {
                arguments.push(format!("--{name}={value}"));
            }
        }
        arguments
    }

    pub fn durable_service(&self) -> Value {
        let mut metadata = self.metadata(DURABLE, DURABLE);
        metadata["labels"][FISSION_LABEL.0] = FISSION_LABEL.1.into();
        manifest(
            metadata,
            role_service(DURABLE, None, vec![service_port("http", PORT, PORT)]),
        )
    }
}

//! The store's objects.

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec},
    core::v1::{Container, PodSpec},
};
use serde_json::Value;

use super::{
    builders::{Builder, role_service, service_port},
    role::{self, KEY_VOLUME},
    volume::{self, Claim, DATA_VOLUME},
};
use crate::{
    api::labels,
    protocol::store::{FORWARDED_PORT, GRANTED_PORT, IDENTITY, KEY, STORE, VOLUME_DIR},
    workload::{
        parts::{manifest, mount, read_only_mount, secret_variables},
        placement,
    },
};

/// The label's value by which Fission's CLI finds the store.
const APPLICATION: &str = "fission-storage";
const CPU_REQUEST: &str = "50m";
const HTTPS_PORT: u16 = 443;

impl Builder<'_> {
    pub fn store_claim(&self) -> Claim<'_> {
        let settings = &self.spec.store;
        Claim {
            role: STORE,
            namespace: self.home,
            size: settings.volume_size(),
            class: Some(&*settings.storage_class_name).filter(|it| !it.is_empty()),
        }
    }

    pub fn store(&self, replicas: u32, is_group_assigned: bool) -> Value {
        let pod = self.store_pod(is_group_assigned);
        let deployment = Deployment {
            spec: Some(DeploymentSpec {
                strategy: Some(volume::one_pod_at_a_time()),
                ..role::deployment_spec(STORE, replicas, &[(labels::APPLICATION, APPLICATION)], pod)
            }),
            ..Default::default()
        };
        manifest(self.metadata(STORE, STORE), deployment)
    }

    fn store_pod(&self, is_group_assigned: bool) -> PodSpec {
        let settings = &self.spec.store;
        let mut volumes = vec![role::key_volume(role::keys(&[KEY.0, IDENTITY]))];
        let mut mounts = vec![read_only_mount(KEY_VOLUME, KEY.1)];
        if settings.s3.is_none() {
            volumes.push(volume::data_volume(STORE));
            mounts.push(mount(DATA_VOLUME, VOLUME_DIR));
        }
        let container = Container {
            args: Some(self.store_arguments()),
            env_from: settings
                .s3
                .as_ref()
                .map(|s3| vec![secret_variables(&s3.secret)]),
            volume_mounts: Some(mounts),
            resources: Some(role::resources(CPU_REQUEST, &settings.resources)),
            ..role::container(STORE, self.image)
        };
        PodSpec {
            node_selector: settings.node_selector.clone(),
            tolerations: Some(placement::tolerations(settings.tolerations.clone())),
            security_context: Some(volume::pod_security(is_group_assigned)),
            volumes: Some(volumes),
            ..self.pod(STORE, container)
        }
    }

    fn store_arguments(&self) -> Vec<String> {
        let settings = &self.spec.store;
        let mut arguments = vec![
            STORE.to_owned(),
            format!("--namespace-quota={}", settings.quota_bytes()),
        ];
        // The rest is for uploads, which come before the sweep that makes room for them.
        if let Some(size) = settings.volume_bytes() {
            arguments.push(format!("--capacity={}", size / 5 * 4));
        }
        if let Some(s3) = &settings.s3 {
            // Installs in several namespaces share one Platform.
            let prefix = format!("{}/{}", s3.prefix, self.home);
            let flags = [
                ("bucket", &s3.bucket),
                ("prefix", &prefix),
                ("endpoint", &s3.endpoint),
                ("region", &s3.region),
            ];
            for (name, value) in flags {
                if !value.is_empty() {
                    arguments.push(format!("--{name}={value}"));
                }
            }
        }
        arguments
    }

    /// Fission's CLI forwards to the last port's target. Through the Service that one leads
    /// nowhere.
    pub fn store_service(&self) -> Value {
        let metadata = self.application_metadata(STORE, STORE, APPLICATION);
        let ports = vec![
            service_port("https", HTTPS_PORT, GRANTED_PORT),
            service_port("port-forward", FORWARDED_PORT, FORWARDED_PORT),
        ];
        manifest(metadata, role_service(STORE, None, ports))
    }
}

//! Small pieces of Kubernetes objects that several builders share.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        ConfigMapEnvSource, ConfigMapProjection, ConfigMapVolumeSource, ContainerPort,
        EnvFromSource, EnvVar, EnvVarSource, HTTPGetAction, ObjectFieldSelector,
        ProjectedVolumeSource, SeccompProfile, SecretEnvSource, SecretVolumeSource,
        ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection,
    },
    apimachinery::pkg::{
        api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString,
    },
};
use serde::Serialize;
use serde_json::{Value, json};

use super::names::OPERATOR;
use crate::protocol::{AUDIENCE, CREDENTIALS_DIR, OPERATOR_PORT};

pub(super) const CREDENTIALS_VOLUME: &str = "fissile-credentials";
/// Kubernetes' default. The kubelet renews a token before it expires.
const TOKEN_SECONDS: i64 = 3600;
/// A pod that is short of CPU can miss Kubernetes' default of one second.
pub(super) const PROBE_TIMEOUT_SECONDS: i32 = 5;

/// `object` as JSON, under metadata that [`crate::api::owned`] made.
pub(super) fn manifest(metadata: Value, object: impl Serialize) -> Value {
    let mut manifest = json!(object);
    manifest["metadata"] = metadata;
    manifest
}

pub fn string_map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries
        .iter()
        .map(|&(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

pub fn quantities(entries: &[(&str, &str)]) -> BTreeMap<String, Quantity> {
    entries
        .iter()
        .map(|&(name, amount)| (name.to_owned(), Quantity(amount.to_owned())))
        .collect()
}

pub fn label_selector(name: &str, value: &str) -> LabelSelector {
    LabelSelector {
        match_labels: Some(string_map(&[(name, value)])),
        ..Default::default()
    }
}

pub fn port_number(port: u16) -> IntOrString {
    IntOrString::Int(port.into())
}

pub fn container_port(name: &str, port: u16) -> ContainerPort {
    ContainerPort {
        name: Some(name.into()),
        container_port: port.into(),
        ..Default::default()
    }
}

pub fn http_get(path: &str, port: IntOrString) -> HTTPGetAction {
    HTTPGetAction {
        path: Some(path.into()),
        port,
        ..Default::default()
    }
}

pub fn pod_field(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector {
        field_path: path.into(),
        ..Default::default()
    }
}

pub fn field_variable(name: &str, path: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value_from: Some(EnvVarSource {
            field_ref: Some(pod_field(path)),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn default_seccomp() -> SeccompProfile {
    SeccompProfile {
        type_: "RuntimeDefault".into(),
        ..Default::default()
    }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        ..Default::default()
    }
}

pub fn read_only_mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        read_only: Some(true),
        ..mount(volume, path)
    }
}

pub fn secret_volume(name: &str, secret: &str) -> Volume {
    Volume {
        name: name.into(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(secret.into()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn config_map_volume(name: &str, config_map: &str) -> Volume {
    Volume {
        name: name.into(),
        config_map: Some(ConfigMapVolumeSource {
            name: config_map.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn secret_variables(secret: &str) -> EnvFromSource {
    EnvFromSource {
        secret_ref: Some(SecretEnvSource {
            name: secret.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn config_map_variables(config_map: &str) -> EnvFromSource {
    EnvFromSource {
        config_map_ref: Some(ConfigMapEnvSource {
            name: config_map.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// A projected token for the operator's audience, and the operator's CA.
pub fn credentials_volume(ca_config_map: &str) -> Volume {
    let token = VolumeProjection {
        service_account_token: Some(ServiceAccountTokenProjection {
            audience: Some(AUDIENCE.into()),
            expiration_seconds: Some(TOKEN_SECONDS),
            path: "token".into(),
        }),
        ..Default::default()
    };
    let ca = VolumeProjection {
        config_map: Some(ConfigMapProjection {
            name: ca_config_map.into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    Volume {
        name: CREDENTIALS_VOLUME.into(),
        projected: Some(ProjectedVolumeSource {
            sources: Some(vec![token, ca]),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn credentials_mount() -> VolumeMount {
    read_only_mount(CREDENTIALS_VOLUME, CREDENTIALS_DIR)
}

/// Tells a role where to find the operator.
pub fn operator_argument(namespace: &str) -> String {
    format!("--operator={OPERATOR}.{namespace}.svc:{OPERATOR_PORT}")
}

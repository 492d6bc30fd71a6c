//! The operator's parts of a build's pod, which are merged with what the Environment says of it.

use std::path::Path;

use k8s_openapi::{
    api::core::v1::{
        ConfigMapVolumeSource, Container, EmptyDirVolumeSource, EnvVar, LocalObjectReference,
        PodSpec, ResourceRequirements, SecretVolumeSource, SecurityContext, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use serde_json::json;

use crate::{
    api::Environment,
    protocol::{
        build::{BUILDER, Order, REPORT_FILE, TOOL_DIR, WORK_DIR},
        fetcher::FETCHER,
    },
    workload::pod::dedicated::MOUNTED_CODE,
};

/// Where the builder finds the files of the Package's `buildSecret`.
const SETTINGS_DIR: &str = "/var/run/fissile-settings";

const WORK_VOLUME: &str = "packages";
const TOOL_VOLUME: &str = "fissile-build";
const SOURCE_VOLUME: &str = "fissile-code";
const SETTINGS_VOLUME: &str = "fissile-settings";

/// What the Environment's overrides are laid over. It goes into the build's hash.
pub fn base(environment: &Environment) -> PodSpec {
    let spec = &environment.spec;
    let builder = Container {
        name: BUILDER.into(),
        image: Some(spec.builder.image.clone()),
        image_pull_policy: Some("IfNotPresent".into()),
        ..Default::default()
    };
    let fetcher = Container {
        name: FETCHER.into(),
        ..Default::default()
    };
    let mut pod = PodSpec {
        containers: vec![builder, fetcher],
        ..Default::default()
    };
    if !spec.imagepullsecret.is_empty() {
        let name = spec.imagepullsecret.clone();
        pod.image_pull_secrets = Some(vec![LocalObjectReference { name }]);
    }
    pod
}

/// Has the builder carry out the order, once.
pub fn running(order: &Order) -> PodSpec {
    let tool = Path::new(TOOL_DIR).join("fissile");
    // The kubelet would expand `$(NAME)` in an argument.
    let order = json!(order).to_string().replace('$', "$$");
    let builder = Container {
        name: BUILDER.into(),
        command: Some(vec![tool.display().to_string()]),
        args: Some(vec!["build".into(), "run".into(), order]),
        termination_message_path: Some(REPORT_FILE.into()),
        volume_mounts: Some(vec![
            mount(WORK_VOLUME, WORK_DIR),
            mount(TOOL_VOLUME, TOOL_DIR),
        ]),
        ..Default::default()
    };
    PodSpec {
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        volumes: Some(vec![empty_dir(WORK_VOLUME), empty_dir(TOOL_VOLUME)]),
        containers: vec![builder],
        ..Default::default()
    }
}

/// Gives the builder the inline source that this ConfigMap holds.
pub fn with_source(config_map: String) -> PodSpec {
    let volume = Volume {
        name: SOURCE_VOLUME.into(),
        config_map: Some(ConfigMapVolumeSource {
            name: config_map,
            ..Default::default()
        }),
        ..Default::default()
    };
    let builder = Container {
        name: BUILDER.into(),
        volume_mounts: Some(vec![mount(SOURCE_VOLUME, MOUNTED_CODE.0)]),
        ..Default::default()
    };
    PodSpec {
        volumes: Some(vec![volume]),
        containers: vec![builder],
        ..Default::default()
    }
}

/// Gives the builder the files of the Package's `buildSecret`.
pub fn with_settings(secret: &str) -> PodSpec {
    let volume = Volume {
        name: SETTINGS_VOLUME.into(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(secret.into()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let variable = EnvVar {
        name: "BUILD_SETTINGS".into(),
        value: Some(SETTINGS_DIR.into()),
        value_from: None,
    };
    let builder = Container {
        name: BUILDER.into(),
        env: Some(vec![variable]),
        volume_mounts: Some(vec![mount(SETTINGS_VOLUME, SETTINGS_DIR)]),
        ..Default::default()
    };
    PodSpec {
        volumes: Some(vec![volume]),
        containers: vec![builder],
        ..Default::default()
    }
}

/// The init container, which copies Fissile's binary to where the builder runs it.
pub fn fetcher(image: &str) -> Container {
    let requests = [
        ("cpu".into(), Quantity("10m".into())),
        ("memory".into(), Quantity("16Mi".into())),
    ];
    let limits = [("memory".into(), Quantity("256Mi".into()))];
    Container {
        name: FETCHER.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(vec!["build".into(), "install".into()]),
        resources: Some(ResourceRequirements {
            requests: Some(requests.into()),
            limits: Some(limits.into()),
            ..Default::default()
        }),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..Default::default()
        }),
        volume_mounts: Some(vec![mount(TOOL_VOLUME, TOOL_DIR)]),
        ..Default::default()
    }
}

fn empty_dir(name: &str) -> Volume {
    Volume {
        name: name.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Default::default()
    }
}

fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        ..Default::default()
    }
}

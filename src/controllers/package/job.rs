//! The Job of a build: the Environment's builder image, with Fissile's binary brought in to run the
//! command.

use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Container, PodSpec},
};
use serde_json::{Value, json};

use super::view::View;
use crate::{
    api::{
        Environment, Package,
        archive::Payload,
        common::Problem,
        labels,
        owned::{hash, owned_metadata},
        package::REBUILD,
    },
    protocol::{
        build::{BUILDER, Order, REPORT_FILE, TOOL_DIR, WORK_DIR},
        fetcher::{Code, FETCHER},
        store::Right,
    },
    support::{
        kubernetes::{Key, annotation, uid},
        sha256,
    },
    workload::{
        Site,
        pod::{
            dedicated::MOUNTED_CODE,
            merge::{merge, parse},
            policy,
            template::harden,
        },
    },
};

/// For a pod to be scheduled and its image pulled, on top of the build's own time.
const START_SECONDS: u32 = 600;
/// A build's own time, unless its Environment says otherwise.
const DEFAULT_TIMEOUT_SECONDS: u32 = 900;

/// Where the builder finds the files of the Package's `buildSecret`.
const SETTINGS_DIR: &str = "/var/run/fissile-settings";

pub struct Recipe<'a> {
    pub build: String,
    pub source: &'a Payload,
    command: Vec<String>,
    timeout_seconds: u32,
    /// What the Environment says of the pod.
    pod: Value,
    has_identity: bool,
}

pub fn metadata(package: &Package, build: &str, suffix: &str) -> Value {
    let meta = &package.metadata;
    let name = Key::of(meta).name;
    let own = format!(
        "build-{}-{}{suffix}",
        labels::dns_label(&name, 32),
        &hash(&json!([uid(meta), build]))[..10]
    );
    owned_metadata(
        package,
        &own,
        json!({labels::BUILD: build, labels::PACKAGE: labels::label_value(&name)}),
    )
}

/// The builder's PodSpec, checked, and whether it has a ServiceAccount's identity.
fn overrides(environment: &Environment, site: &Site) -> Result<(Value, bool), String> {
    let key = Key::of(&environment.metadata);
    let spec = &environment.spec;
    let container: Container = parse(
        "builder.container",
        &json!(spec.builder.container.clone().unwrap_or_default()),
    )?;
    let mut podspec: PodSpec = parse(
        "builder.podspec",
        &json!(spec.builder.podspec.clone().unwrap_or_default()),
    )?;
    policy::check_container("builder.container", &container)?;
    let has_identity =
        policy::account("builder.podspec", &podspec, |it| site.opted_in.contains(it))?.is_some();
    policy::check_pod("builder.podspec", &podspec, has_identity)?;
    for other in &mut podspec.containers {
        if ["", &key.name, &container.name].contains(&&*other.name) {
            other.name = BUILDER.into();
        }
    }
    if let Some(stray) = podspec
        .containers
        .iter()
        .find(|it| ![BUILDER, FETCHER].contains(&&*it.name) && it.image.is_none())
    {
        return Err(format!(
            "builder.podspec.containers[{}] has no image; to change the builder, \
             name it {BUILDER:?}",
            stray.name
        ));
    }
    let mut builder = json!({"image": spec.builder.image, "imagePullPolicy": "IfNotPresent"});
    merge(
        &mut builder,
        &json!(Container {
            name: BUILDER.into(),
            ..container
        }),
    );
    let mut pod = json!({"containers": [builder, {"name": FETCHER}]});
    if !spec.imagepullsecret.is_empty() {
        pod["imagePullSecrets"] = json!([{"name": spec.imagepullsecret}]);
    }
    merge(&mut pod, &json!(podspec));
    Ok((pod, has_identity))
}

impl<'a> Recipe<'a> {
    pub fn of(package: &Package, source: &'a Payload, view: &View) -> Result<Self, Problem> {
        let key = Key::of(&package.metadata).sibling(&package.spec.environment.name);
        let name = &key.name;
        let missing = || {
            Problem::new(
                "EnvironmentNotFound",
                format!("Environment {name:?} does not exist; create it"),
            )
        };
        let environment = view.environments.get(&key).ok_or_else(missing)?;
        let builder = &environment.spec.builder;
        if builder.image.is_empty() {
            return Err(Problem::new(
                "NoBuilder",
                format!("Environment {name:?} cannot build source; set its builder.image"),
            ));
        }
        let invalid = |cause| {
            Problem::new(
                "EnvironmentInvalid",
                format!("Environment {name:?}: {cause}"),
            )
        };
        let site = view.sites.of(&key.namespace);
        let (pod, has_identity) = overrides(&environment, &site).map_err(invalid)?;
        policy::keep_keys_private(
            &json!([pod, package.spec.build_secret]),
            &key.namespace,
            &site.home,
        )?;
        let command = if package.spec.buildcmd.trim().is_empty() {
            &builder.command
        } else {
            &package.spec.buildcmd
        };
        let command: Vec<_> = command.split_whitespace().map(str::to_owned).collect();
        let content = match source {
            Payload::Literal(bytes) => sha256(bytes),
            Payload::Stored(id) => id.sha256.clone(),
            Payload::Url { url, sha256 } => sha256.as_ref().unwrap_or(url).clone(),
            Payload::Oci { image, .. } => image.sha256.clone(),
        };
        // Changing what goes into this builds every Package again at the next upgrade.
        let build = hash(&json!([
            content,
            command,
            pod,
            builder.timeout_seconds,
            annotation(&package.metadata, REBUILD)
        ]));
        Ok(Self {
            build,
            source,
            command,
            timeout_seconds: builder.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            pod,
            has_identity,
        })
    }

    pub fn source_config_map(&self, package: &Package) -> Option<Value> {
        let Payload::Literal(bytes) = self.source else {
            return None;
        };
        let metadata = metadata(package, &self.build, "-source");
        Some(json!({
            "metadata": metadata,
            "binaryData": {MOUNTED_CODE.1: ByteString(bytes.clone())},
        }))
    }

    /// The Job's time, from its creation.
    fn deadline_seconds(&self) -> u32 {
        self.timeout_seconds.saturating_add(START_SECONDS)
    }

    /// What the builder's container is told to do.
    fn order(&self, namespace: &str, view: &View, now: Timestamp) -> Order {
        let source = match self.source {
            Payload::Literal(_) => Code::Mounted(Path::new(MOUNTED_CODE.0).join(MOUNTED_CODE.1)),
            elsewhere => view.supply.code(elsewhere),
        };
        let deposit = Right::Deposit {
            holder: namespace,
            until: now.as_second() + i64::from(self.deadline_seconds()),
        };
        Order {
            source,
            command: self.command.clone(),
            timeout_seconds: self.timeout_seconds,
            store_ca: view.settings.ca(),
            deposit: view.archives.url(deposit),
        }
    }

    pub fn job(&self, package: &Package, view: &View, now: Timestamp) -> Value {
        let namespace = Key::of(&package.metadata).namespace;
        let order = self.order(&namespace, view, now);
        let mut pod = self.pod.clone();
        merge(
            &mut pod,
            &json!({
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "volumes": [
                    {"name": "packages", "emptyDir": {}},
                    {"name": "fissile-build", "emptyDir": {}},
                ],
                "containers": [{
                    "name": BUILDER,
                    "command": [Path::new(TOOL_DIR).join("fissile")],
                    // The kubelet would expand `$(NAME)` in an argument.
                    "args": ["build", "run", json!(order).to_string().replace('$', "$$")],
                    "terminationMessagePath": REPORT_FILE,
                    "volumeMounts": [mount("packages", WORK_DIR), mount("fissile-build", TOOL_DIR)],
                }],
            }),
        );
        if let Some(config_map) = self.source_config_map(package) {
            let volume = json!({
                "name": "fissile-code",
                "configMap": {"name": config_map["metadata"]["name"]},
            });
            let builder =
                json!({"name": BUILDER, "volumeMounts": [mount("fissile-code", MOUNTED_CODE.0)]});
            merge(
                &mut pod,
                &json!({"volumes": [volume], "containers": [builder]}),
            );
        }
        if !package.spec.build_secret.is_empty() {
            let volume = json!({
                "name": "fissile-settings",
                "secret": {"secretName": package.spec.build_secret},
            });
            let builder = json!({
                "name": BUILDER,
                "env": [{"name": "BUILD_SETTINGS", "value": SETTINGS_DIR}],
                "volumeMounts": [mount("fissile-settings", SETTINGS_DIR)],
            });
            merge(
                &mut pod,
                &json!({"volumes": [volume], "containers": [builder]}),
            );
        }
        let mut fetcher = json!({
            "image": view.settings.image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["build", "install"],
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi"},
                "limits": {"memory": "256Mi"},
            },
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": [mount("fissile-build", TOOL_DIR)],
        });
        // The Environment's settings for the fetcher are those of the pod's second container.
        if let Some(containers) = pod["containers"].as_array_mut() {
            merge(&mut fetcher, &containers.remove(1));
        }
        merge(&mut pod, &json!({"initContainers": [fetcher]}));
        harden(
            &mut pod,
            view.sites.is_restricted(&namespace),
            self.has_identity,
        );
        let metadata = metadata(package, &self.build, "");
        json!({"metadata": metadata, "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": self.deadline_seconds(),
            "podFailurePolicy": {
                "rules": [{
                    "action": "Ignore",
                    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
                }],
            },
            "template": {"metadata": {"labels": metadata["labels"]}, "spec": pod},
        }})
    }
}

fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

//! The Job of a build: the Environment's builder image, with Fissile's binary brought in to run the
//! command.

use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        batch::v1::{
            Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnPodConditionsPattern,
            PodFailurePolicyRule,
        },
        core::v1::{ConfigMap, Container, PodSpec, PodTemplateSpec},
    },
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{pod, view::View};
use crate::{
    api::{
        Environment, Package,
        archive::Payload,
        common::Problem,
        labels,
        owned::{hash, owned_meta, string_map},
        package::REBUILD,
        reason::Reason,
    },
    protocol::{
        build::{BUILDER, Order},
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
/// With the rest, the names of the Job's pods then stay within 63 characters.
const MAX_PACKAGE_NAME: usize = 32;
/// Enough to tell a Package's builds apart.
const HASH_DIGITS: usize = 10;

pub struct Recipe<'a> {
    pub build: String,
    pub source: &'a Payload,
    is_layer: bool,
    command: Vec<String>,
    timeout_seconds: u32,
    /// What the Environment says of the pod.
    pod: Value,
    has_identity: bool,
}

pub fn metadata(package: &Package, build: &str, suffix: &str) -> ObjectMeta {
    let meta = &package.metadata;
    let name = Key::of(meta).name;
    let own = format!(
        "build-{}-{}{suffix}",
        labels::dns_label(&name, MAX_PACKAGE_NAME),
        &hash(&json!([uid(meta), build]))[..HASH_DIGITS]
    );
    let labels = string_map(&[
        (labels::BUILD, build),
        (labels::PACKAGE, &labels::label_value(&name)),
    ]);
    owned_meta(package, &own, labels)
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
    let builder = Container {
        name: BUILDER.into(),
        ..container
    };
    let mut pod = json!(pod::base(environment));
    merge(&mut pod["containers"][0], &json!(builder));
    merge(&mut pod, &json!(podspec));
    Ok((pod, has_identity))
}

impl<'a> Recipe<'a> {
    pub fn of(package: &Package, source: &'a Payload, view: &View) -> Result<Self, Problem> {
        let key = Key::of(&package.metadata).sibling(&package.spec.environment.name);
        let name = &key.name;
        let missing = || {
            Problem::new(
                Reason::EnvironmentNotFound,
                format!("Environment {name:?} does not exist; create it"),
            )
        };
        let environment = view.environments.get(&key).ok_or_else(missing)?;
        let builder = &environment.spec.builder;
        if builder.image.is_empty() {
            return Err(Problem::new(
                Reason::NoBuilder,
                format!("Environment {name:?} cannot build source; set its builder.image"),
            ));
        }
        let invalid = |cause| {
            Problem::new(
                Reason::EnvironmentInvalid,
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
        let mut inputs = json!([
            content,
            command,
            pod,
            builder.timeout_seconds,
            annotation(&package.metadata, REBUILD)
        ]);
        if package.spec.layer {
            // Unrelated functions have the same lists, which may mean other things in another
            // registry.
            inputs = json!([inputs, "layer", package.spec.build_secret]);
        }
        Ok(Self {
            build: hash(&inputs),
            is_layer: package.spec.layer,
            source,
            command,
            timeout_seconds: builder.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            pod,
            has_identity,
        })
    }

    pub fn source_config_map(&self, package: &Package) -> Option<ConfigMap> {
        let Payload::Literal(bytes) = self.source else {
            return None;
        };
        let file = (MOUNTED_CODE.1.to_owned(), ByteString(bytes.to_vec()));
        Some(ConfigMap {
            metadata: metadata(package, &self.build, "-source"),
            binary_data: Some([file].into()),
            ..Default::default()
        })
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
            layer: self.is_layer,
        }
    }

    fn pod_spec(&self, package: &Package, view: &View, now: Timestamp) -> Value {
        let namespace = Key::of(&package.metadata).namespace;
        let order = self.order(&namespace, view, now);
        let mut spec = self.pod.clone();
        merge(&mut spec, &json!(pod::running(&order)));
        if let Some(config_map) = self.source_config_map(package) {
            let name = Key::of(&config_map.metadata).name;
            merge(&mut spec, &json!(pod::with_source(name)));
        }
        let secret = &package.spec.build_secret;
        if !secret.is_empty() {
            merge(&mut spec, &json!(pod::with_settings(secret)));
        }
        let mut fetcher = json!(pod::fetcher(&view.settings.image));
        // The Environment's settings for the fetcher are those of the pod's second container.
        if let Some(containers) = spec["containers"].as_array_mut() {
            merge(&mut fetcher, &containers.remove(1));
        }
        merge(&mut spec, &json!({"initContainers": [fetcher]}));
        let site = view.sites.of(&namespace);
        if !site.egress.is_empty() {
            // Under the Environment's own variables.
            let mut builder = json!({"env": site.egress_variables()});
            merge(&mut builder, &spec["containers"][0]);
            spec["containers"][0] = builder;
        }
        site.bounds.satisfy(&mut spec);
        harden(&mut spec, site.is_restricted, self.has_identity);
        spec
    }

    /// It is JSON because its merged PodSpec is.
    pub fn job(&self, package: &Package, view: &View, now: Timestamp) -> Value {
        let metadata = metadata(package, &self.build, "");
        let pod_metadata = ObjectMeta {
            labels: metadata.labels.clone(),
            ..Default::default()
        };
        let spec = JobSpec {
            backoff_limit: Some(0),
            active_deadline_seconds: Some(self.deadline_seconds().into()),
            pod_failure_policy: Some(ignore_disruptions()),
            template: PodTemplateSpec {
                metadata: Some(pod_metadata),
                spec: None,
            },
            ..Default::default()
        };
        let job = Job {
            metadata,
            spec: Some(spec),
            status: None,
        };
        let mut manifest = json!(job);
        manifest["spec"]["template"]["spec"] = self.pod_spec(package, view, now);
        manifest
    }
}

/// A pod that is evicted has not failed to build, so the Job starts another.
fn ignore_disruptions() -> PodFailurePolicy {
    let disrupted = PodFailurePolicyOnPodConditionsPattern {
        type_: "DisruptionTarget".into(),
        status: "True".into(),
    };
    let rule = PodFailurePolicyRule {
        action: "Ignore".into(),
        on_pod_conditions: Some(vec![disrupted]),
        on_exit_codes: None,
    };
    PodFailurePolicy { rules: vec![rule] }
}

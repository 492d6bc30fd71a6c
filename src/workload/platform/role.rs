//! What the Deployments of the operator, the router and the store have in common.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            Affinity, Capabilities, Container, KeyToPath, PodAffinityTerm, PodAntiAffinity,
            PodSecurityContext, PodSpec, PodTemplateSpec, Probe, ResourceRequirements,
            SecretVolumeSource, SecurityContext, TopologySpreadConstraint, Volume,
            WeightedPodAffinityTerm,
        },
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::api::ObjectMeta;

use crate::{
    api::{common::Resources, labels},
    protocol::{
        HEALTH_PORT, METRICS_PORT, OPERATOR_PORT,
        durable::{self, DURABLE},
        router::PUBLIC_PORT,
        store::GRANTED_PORT,
    },
    workload::{
        names::{KEYS_SECRET, ROUTER, STORE},
        parts::{
            PROBE_TIMEOUT_SECONDS, container_port, default_seccomp, http_get, label_selector,
            quantities, string_map,
        },
        placement,
    },
};

pub(super) const KEY_VOLUME: &str = "key";
pub(super) const CPU_REQUEST: &str = "250m";
const ROLLOUT: &str = "pod-template-hash";
const MEMORY_REQUEST: &str = "64Mi";
/// A new pod is given traffic as soon as it can take it.
const READINESS_PERIOD_SECONDS: i32 = 1;
/// With [`PROBE_FAILURES`], a role is restarted after a minute of bad health.
const LIVENESS_PERIOD_SECONDS: i32 = 10;
const PROBE_FAILURES: i32 = 6;

/// The name of a role's ServiceAccount, and of other objects that may share a namespace with other
/// operators'.
pub fn qualified(role: &str) -> String {
    format!("{}-{role}", labels::FISSILE)
}

pub fn labels(role: &str) -> BTreeMap<String, String> {
    string_map(&[(labels::NAME, labels::FISSILE), (labels::ROLE, role)])
}

pub(super) fn selector(role: &str) -> LabelSelector {
    label_selector(labels::ROLE, role)
}

pub(super) fn main_port(role: &str) -> u16 {
    match role {
        ROUTER => PUBLIC_PORT,
        STORE => GRANTED_PORT,
        DURABLE => durable::PORT,
        _ => OPERATOR_PORT,
    }
}

/// `extra_labels` go on the pods, beside the role's own.
pub fn deployment_spec(
    role: &str,
    replicas: u32,
    extra_labels: &[(&str, &str)],
    pod: PodSpec,
) -> DeploymentSpec {
    let mut pod_labels = labels(role);
    pod_labels.extend(string_map(extra_labels));
    let annotations = string_map(&[
        ("prometheus.io/scrape", "true"),
        ("prometheus.io/scheme", "https"),
        ("prometheus.io/port", &METRICS_PORT.to_string()),
    ]);
    DeploymentSpec {
        replicas: Some(i32::try_from(replicas).unwrap_or(i32::MAX)),
        selector: selector(role),
        strategy: Some(DeploymentStrategy {
            type_: Some("RollingUpdate".into()),
            rolling_update: Some(RollingUpdateDeployment {
                max_unavailable: Some(IntOrString::Int(0)),
                max_surge: Some(IntOrString::Int(1)),
            }),
        }),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: Some(pod_labels),
                annotations: Some(annotations),
                ..Default::default()
            }),
            spec: Some(pod),
        },
        ..Default::default()
    }
}

pub fn pod(role: &str, container: Container) -> PodSpec {
    PodSpec {
        service_account_name: Some(qualified(role)),
        enable_service_links: Some(false),
        security_context: Some(pod_security()),
        topology_spread_constraints: Some(over_nodes(role)),
        affinity: Some(over_zones(role)),
        tolerations: Some(placement::tolerations(None)),
        containers: vec![container],
        ..Default::default()
    }
}

/// Only the pods of one rollout count, since the others are about to go.
fn over_nodes(role: &str) -> Vec<TopologySpreadConstraint> {
    let mut rules = placement::spread(&selector(role), false);
    for rule in &mut rules {
        rule.match_label_keys = Some(vec![ROLLOUT.into()]);
    }
    rules
}

/// Unlike a spread constraint, this does no harm in a cluster that has no zones.
fn over_zones(role: &str) -> Affinity {
    let apart = WeightedPodAffinityTerm {
        weight: 100,
        pod_affinity_term: PodAffinityTerm {
            topology_key: labels::ZONE.into(),
            label_selector: Some(selector(role)),
            match_label_keys: Some(vec![ROLLOUT.into()]),
            ..Default::default()
        },
    };
    Affinity {
        pod_anti_affinity: Some(PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(vec![apart]),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn pod_security() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        seccomp_profile: Some(default_seccomp()),
        ..Default::default()
    }
}

pub fn container(role: &str, image: &str) -> Container {
    Container {
        name: role.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some(vec![role.into()]),
        ports: Some(vec![
            container_port("main", main_port(role)),
            container_port("health", HEALTH_PORT),
            container_port("metrics", METRICS_PORT),
        ]),
        readiness_probe: Some(probe("/readyz", READINESS_PERIOD_SECONDS)),
        liveness_probe: Some(probe("/healthz", LIVENESS_PERIOD_SECONDS)),
        resources: Some(resources(CPU_REQUEST, &Resources::default())),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities {
                drop: Some(vec!["ALL".into()]),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn probe(path: &str, period_seconds: i32) -> Probe {
    Probe {
        http_get: Some(http_get(path, IntOrString::String("health".into()))),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(PROBE_TIMEOUT_SECONDS),
        failure_threshold: Some(PROBE_FAILURES),
        ..Default::default()
    }
}

/// What the Platform sets, with the default for each request that it leaves out.
pub(super) fn resources(default_cpu: &str, chosen: &Resources) -> ResourceRequirements {
    let chosen = chosen.requirements();
    let mut requests = quantities(&[("cpu", default_cpu), ("memory", MEMORY_REQUEST)]);
    requests.extend(chosen.requests.unwrap_or_default());
    ResourceRequirements {
        requests: Some(requests),
        ..chosen
    }
}

/// Only these entries of the operator's Secret, each in a file of its own name.
pub(super) fn keys(entries: &[&str]) -> SecretVolumeSource {
    let items = entries.iter().map(|&entry| KeyToPath {
        key: entry.into(),
        path: entry.into(),
        ..Default::default()
    });
    SecretVolumeSource {
        secret_name: Some(KEYS_SECRET.into()),
        items: Some(items.collect()),
        ..Default::default()
    }
}

pub(super) fn key_volume(keys: SecretVolumeSource) -> Volume {
    Volume {
        name: KEY_VOLUME.into(),
        secret: Some(keys),
        ..Default::default()
    }
}

//! Fissile's own objects.

use std::path::Path;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{
            ConfigMap, Container, EnvVar, EnvVarSource, PodSpec, ResourceFieldSelector,
            SecretVolumeSource, Service, ServicePort, ServiceSpec, VolumeMount,
        },
        networking::v1::{
            NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
            NetworkPolicySpec,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use serde_json::{Value, json};

pub use super::role::qualified;
use super::role::{self, CPU_REQUEST, KEY_VOLUME, main_port, selector};
use crate::{
    api::{labels, owned::owned_metadata, platform::PlatformSpec},
    protocol::{
        HEALTH_PORT, METRICS_PORT, OPERATOR_PORT, access, call::ROUTERS_KEY_FILE, durable::DURABLE,
        router::DIRECT_PORT, sibling,
    },
    support::egress,
    workload::{
        mesh,
        names::{OPERATOR, ROUTER, ROUTERS_KEY},
        parts::{
            container_port, credentials_mount, credentials_volume, field_variable, label_selector,
            manifest, operator_argument, port_number, read_only_mount, string_map,
        },
        placement,
    },
};

/// The ConfigMap from which routers read the operator's CA.
const CA_CONFIG_MAP: &str = "fissile-ca";
/// The label's value by which Fission's CLI finds routers.
const ROUTER_APPLICATION: &str = "fission-router";
/// A router leaves as soon as its last call ends; this is the most that it waits.
const ROUTER_GRACE_SECONDS: i64 = 300;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
const ACCESS_PORT_NAME: &str = "access";
pub const MESH_SERVICE: &str = "router-peers";
const CLUSTER_IP: &str = "ClusterIP";

pub fn role_labels(role: &str) -> Value {
    json!(role::labels(role))
}

pub(super) fn service_port(name: &str, port: u16, target: u16) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        port: port.into(),
        target_port: Some(port_number(target)),
        ..Default::default()
    }
}

/// A Service for the role's pods. With no `type_`, the API server chooses.
pub(super) fn role_service(role: &str, type_: Option<&str>, ports: Vec<ServicePort>) -> Service {
    Service {
        spec: Some(ServiceSpec {
            type_: type_.map(str::to_owned),
            selector: Some(string_map(&[(labels::ROLE, role)])),
            ports: Some(ports),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Admits anyone to these ports.
fn ingress_rule(ports: &[u16]) -> NetworkPolicyIngressRule {
    let ports = ports.iter().map(|&port| NetworkPolicyPort {
        port: Some(port_number(port)),
        ..Default::default()
    });
    NetworkPolicyIngressRule {
        ports: Some(ports.collect()),
        from: None,
    }
}

/// The kubelet rounds it up to whole cores.
fn cpu_request_variable() -> EnvVar {
    EnvVar {
        name: "CPU_REQUEST".into(),
        value_from: Some(EnvVarSource {
            resource_field_ref: Some(ResourceFieldSelector {
                resource: "requests.cpu".into(),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub(super) fn routers_key_mount() -> VolumeMount {
    let folder = Path::new(ROUTERS_KEY_FILE).parent().and_then(Path::to_str);
    read_only_mount(KEY_VOLUME, folder.unwrap_or_default())
}

pub struct Builder<'a> {
    pub operator: &'a Deployment,
    pub spec: &'a PlatformSpec,
    /// Where Fissile is installed.
    pub home: &'a str,
    pub image: &'a str,
    /// The one namespace that it serves, or `None` for all.
    pub watch_namespace: Option<&'a str>,
}

impl Builder<'_> {
    /// A role's pod, with what it takes after the operator's: the pull secrets, the priority, and
    /// the variables for a proxy and private CAs.
    pub(super) fn pod(&self, role: &str, mut container: Container) -> PodSpec {
        let template = self.operator.spec.as_ref().map(|spec| &spec.template);
        let operator = template.and_then(|it| it.spec.clone()).unwrap_or_default();
        let variables = operator
            .containers
            .into_iter()
            .filter_map(|it| it.env)
            .flatten();
        for variable in variables.filter(|it| egress::is_setting(&it.name)) {
            container.env.get_or_insert_default().push(variable);
        }
        PodSpec {
            image_pull_secrets: operator.image_pull_secrets,
            priority_class_name: operator.priority_class_name,
            ..role::pod(role, container)
        }
    }

    pub(super) fn metadata(&self, name: &str, role: &str) -> Value {
        owned_metadata(self.operator, name, role_labels(role))
    }

    /// With the label by which Fission's CLI finds a Service.
    pub(super) fn application_metadata(&self, name: &str, role: &str, application: &str) -> Value {
        let mut metadata = self.metadata(name, role);
        metadata["labels"][labels::APPLICATION] = application.into();
        metadata
    }

    pub fn ca_config_map(&self, ca: &str) -> Value {
        let config_map = ConfigMap {
            data: Some(string_map(&[("ca.crt", ca)])),
            ..Default::default()
        };
        manifest(self.metadata(CA_CONFIG_MAP, ROUTER), config_map)
    }

    pub fn router(&self) -> Value {
        let router = &self.spec.router;
        // Without it a router waits for the operator to send the same key.
        let key = SecretVolumeSource {
            optional: Some(true),
            ..role::keys(&[ROUTERS_KEY])
        };
        let pod = PodSpec {
            termination_grace_period_seconds: Some(ROUTER_GRACE_SECONDS),
            node_selector: router.node_selector.clone(),
            tolerations: Some(placement::tolerations(router.tolerations.clone())),
            volumes: Some(vec![
                credentials_volume(CA_CONFIG_MAP),
                role::key_volume(key),
            ]),
            ..self.pod(ROUTER, self.router_container())
        };
        let pod_labels = [
            (labels::MANAGED_BY, labels::FISSILE),
            (labels::APPLICATION, ROUTER_APPLICATION),
        ];
        let deployment = Deployment {
            spec: Some(role::deployment_spec(
                ROUTER,
                router.count(),
                &pod_labels,
                pod,
            )),
            ..Default::default()
        };
        manifest(self.metadata(ROUTER, ROUTER), deployment)
    }

    fn router_container(&self) -> Container {
        let mut container = role::container(ROUTER, self.image);
        let ports = container.ports.get_or_insert_default();
        ports.push(container_port(ACCESS_PORT_NAME, access::PORT));
        ports.push(container_port(sibling::PORT_NAME, sibling::PORT));
        Container {
            args: Some(self.router_arguments()),
            env: Some(vec![
                field_variable("POD_UID", "metadata.uid"),
                field_variable("NODE_NAME", "spec.nodeName"),
                cpu_request_variable(),
            ]),
            volume_mounts: Some(vec![credentials_mount(), routers_key_mount()]),
            resources: Some(role::resources(CPU_REQUEST, &self.spec.router.resources)),
            ..container
        }
    }

    fn router_arguments(&self) -> Vec<String> {
        let PlatformSpec {
            router,
            limits,
            tracing,
            ..
        } = self.spec;
        let mut arguments = vec![
            ROUTER.to_owned(),
            operator_argument(self.home),
            format!(
                "--durable=http://{DURABLE}.{}.svc:{}",
                self.home,
                main_port(DURABLE)
            ),
        ];
        if let Some(namespace) = self.watch_namespace {
            arguments.push(format!("--watch-namespace={namespace}"));
        }
        if let Some(calls) = limits.queued_calls {
            arguments.push(format!("--queue-limit={calls}"));
        }
        if let Some(bytes) = limits.body_bytes {
            arguments.push(format!("--max-body-bytes={bytes}"));
        }
        if let Some(connections) = limits.connections {
            arguments.push(format!("--max-connections={connections}"));
        }
        if router.access_log {
            arguments.push("--access-log".to_owned());
        }
        if !tracing.endpoint.is_empty() {
            arguments.push(format!("--otlp-endpoint={}", tracing.endpoint));
        }
        if let Some(percent) = tracing.sample_percent {
            arguments.push(format!("--trace-percent={percent}"));
        }
        arguments
    }

    pub fn service(&self, role: &str) -> Value {
        if role == ROUTER {
            return self.router_service();
        }
        let port = service_port("tls-control", OPERATOR_PORT, main_port(role));
        let service = role_service(role, Some(CLUSTER_IP), vec![port]);
        manifest(self.metadata(role, role), service)
    }

    fn router_service(&self) -> Value {
        let router = &self.spec.router;
        let mut metadata = self.application_metadata(ROUTER, ROUTER, ROUTER_APPLICATION);
        if let Some(annotations) = &router.service_annotations {
            metadata["annotations"] = json!(annotations);
        }
        let type_ = match router.service_type.as_str() {
            "" => CLUSTER_IP,
            chosen => chosen,
        };
        let port = service_port("http", HTTP_PORT, main_port(ROUTER));
        manifest(metadata, role_service(ROUTER, Some(type_), vec![port]))
    }

    /// Tenants reach it through the API server, and functions through their fetchers. It stands
    /// apart from the routers' own Service, which may be exposed.
    pub fn access_service(&self) -> Value {
        // By name, so that it leads only to pods that have the port.
        let port = |name, number, target: &str| ServicePort {
            target_port: Some(IntOrString::String(target.into())),
            ..service_port(name, number, number)
        };
        let ports = vec![
            port(access::PORT_NAME, HTTPS_PORT, ACCESS_PORT_NAME),
            port(sibling::PORT_NAME, sibling::PORT, sibling::PORT_NAME),
        ];
        let service = role_service(ROUTER, Some(CLUSTER_IP), ports);
        manifest(self.metadata(access::SERVICE, ROUTER), service)
    }

    /// Fission's CLI forwards to the last port of the first Service, by name, with this label. It
    /// leads nowhere itself.
    pub fn port_forward_service(&self) -> Value {
        let metadata = self.application_metadata("port-forward", ROUTER, ROUTER_APPLICATION);
        let port = service_port("direct", DIRECT_PORT, DIRECT_PORT);
        manifest(metadata, role_service(ROUTER, Some(CLUSTER_IP), vec![port]))
    }

    /// Routers pass calls to each other by address.
    pub fn mesh_service(&self) -> Value {
        let metadata = self.metadata(MESH_SERVICE, ROUTER);
        mesh::headless_service(metadata, (labels::ROLE, ROUTER), &[main_port(ROUTER)])
    }

    /// One pod may always go, so that no node's drain is blocked.
    pub fn disruption_budget(&self, role: &str) -> Value {
        let budget = PodDisruptionBudget {
            spec: Some(PodDisruptionBudgetSpec {
                max_unavailable: Some(IntOrString::Int(1)),
                selector: Some(selector(role)),
                unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        manifest(self.metadata(&qualified(role), role), budget)
    }

    /// Anyone may call a router or the store, and ask for metrics; only Fissile's own pods may
    /// reach the operator, and only routers the durable role.
    pub fn network_policy(&self, role: &str) -> Value {
        let mut main = match role {
            // No selector can name the API server, which is who calls the access port.
            ROUTER => ingress_rule(&[main_port(role), access::PORT, sibling::PORT]),
            _ => ingress_rule(&[main_port(role)]),
        };
        if role == OPERATOR {
            main.from = Some(vec![NetworkPolicyPeer {
                namespace_selector: Some(LabelSelector::default()),
                pod_selector: Some(label_selector(labels::MANAGED_BY, labels::FISSILE)),
                ..Default::default()
            }]);
        }
        if role == DURABLE {
            main.from = Some(vec![NetworkPolicyPeer {
                pod_selector: Some(selector(ROUTER)),
                ..Default::default()
            }]);
        }
        let policy = NetworkPolicy {
            spec: Some(NetworkPolicySpec {
                pod_selector: Some(selector(role)),
                policy_types: Some(vec!["Ingress".into()]),
                ingress: Some(vec![main, ingress_rule(&[HEALTH_PORT, METRICS_PORT])]),
                ..Default::default()
            }),
            ..Default::default()
        };
        manifest(self.metadata(&qualified(role), role), policy)
    }
}

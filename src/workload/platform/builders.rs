//! Fissile's own objects.

use std::path::Path;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use crate::{
    api::{labels, owned::owned_metadata, platform::PlatformSpec},
    protocol::{
        HEALTH_PORT, METRICS_PORT, OPERATOR_PORT,
        call::ROUTERS_KEY_FILE,
        router::{DIRECT_PORT, PUBLIC_PORT},
        store::{GRANTED_PORT, STORE},
    },
    workload::{
        names::{KEYS_SECRET, OPERATOR, ROUTER, ROUTERS_KEY},
        pod::{
            merge::merge,
            template::{credentials_mount, credentials_volume, field_variable, operator_argument},
        },
    },
};

/// The ConfigMap from which routers read the operator's CA.
const CA_CONFIG_MAP: &str = "fissile-ca";

/// The name of a role's ServiceAccount, and of other objects that may share a namespace with other
/// operators'.
pub fn qualified(role: &str) -> String {
    format!("{}-{role}", labels::FISSILE)
}

pub fn role_labels(role: &str) -> Value {
    json!({labels::NAME: labels::FISSILE, labels::ROLE: role})
}

fn selector(role: &str) -> Value {
    json!({"matchLabels": {labels::ROLE: role}})
}

fn main_port(role: &str) -> u16 {
    match role {
        ROUTER => PUBLIC_PORT,
        STORE => GRANTED_PORT,
        _ => OPERATOR_PORT,
    }
}

/// The DeploymentSpec that the roles have in common.
pub fn deployment_spec(role: &str, image: &str) -> Value {
    let probe = |path, period| {
        json!({
            "httpGet": {"path": path, "port": "health"},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        })
    };
    let annotations = json!({
        "prometheus.io/scrape": "true",
        "prometheus.io/scheme": "https",
        "prometheus.io/port": METRICS_PORT.to_string(),
    });
    let metadata = json!({"labels": role_labels(role), "annotations": annotations});
    json!({
        "selector": selector(role),
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1},
        },
        "template": {"metadata": metadata, "spec": {
            "serviceAccountName": qualified(role),
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [{
                "topologyKey": "kubernetes.io/hostname",
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": selector(role), "matchLabelKeys": ["pod-template-hash"],
            }],
            "containers": [{
                "name": role,
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "args": [role],
                "ports": [
                    {"name": "main", "containerPort": main_port(role)},
                    {"name": "health", "containerPort": HEALTH_PORT},
                    {"name": "metrics", "containerPort": METRICS_PORT},
                ],
                "readinessProbe": probe("/readyz", 1),
                "livenessProbe": probe("/healthz", 10),
                "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        }},
    })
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
    pub(super) fn pull_secrets(&self) -> Value {
        let own_pod = self
            .operator
            .spec
            .as_ref()
            .and_then(|spec| spec.template.spec.as_ref());
        json!(own_pod.and_then(|pod| pod.image_pull_secrets.as_ref()))
    }

    pub(super) fn metadata(&self, name: &str, role: &str) -> Value {
        owned_metadata(self.operator, name, role_labels(role))
    }

    pub fn ca_config_map(&self, ca: &str) -> Value {
        json!({"metadata": self.metadata(CA_CONFIG_MAP, ROUTER), "data": {"ca.crt": ca}})
    }

    pub fn router(&self) -> Value {
        let router = &self.spec.router;
        let mut spec = deployment_spec(ROUTER, self.image);
        // Without it a router waits for the operator to send the same key.
        let key = json!({
            "secretName": KEYS_SECRET,
            "optional": true,
            "items": [{"key": ROUTERS_KEY, "path": ROUTERS_KEY}],
        });
        let key_folder = Path::new(ROUTERS_KEY_FILE).parent();
        merge(
            &mut spec,
            &json!({"replicas": router.count(), "template": {
                "metadata": {
                    "labels": {
                        labels::MANAGED_BY: labels::FISSILE,
                        labels::APPLICATION: "fission-router",
                    },
                },
                "spec": {
                    // A router leaves as soon as its last call ends; this is the most that it
                    // waits.
                    "terminationGracePeriodSeconds": 300,
                    "imagePullSecrets": self.pull_secrets(),
                    "nodeSelector": router.node_selector,
                    "tolerations": router.tolerations,
                    "volumes": [credentials_volume(CA_CONFIG_MAP), {"name": "key", "secret": key}],
                    "containers": [{
                        "name": ROUTER,
                        "args": self.router_arguments(),
                        "env": [
                            field_variable("POD_UID", "metadata.uid"),
                            // The kubelet rounds it up to whole cores.
                            {
                                "name": "CPU_REQUEST",
                                "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}},
                            },
                        ],
                        "volumeMounts": [
                            credentials_mount(),
                            {"name": "key", "mountPath": key_folder, "readOnly": true},
                        ],
                        "resources": router.resources.requirements(),
                    }],
                },
            }}),
        );
        json!({"metadata": self.metadata(ROUTER, ROUTER), "spec": spec})
    }

    fn router_arguments(&self) -> Vec<String> {
        let PlatformSpec {
            router,
            limits,
            tracing,
            ..
        } = self.spec;
        let mut arguments = vec![ROUTER.to_owned(), operator_argument(self.home)];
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
        let (name, port) = if role == ROUTER {
            ("http", 80)
        } else {
            ("tls-control", OPERATOR_PORT)
        };
        let mut service = json!({"metadata": self.metadata(role, role), "spec": {
            "type": "ClusterIP",
            "selector": {labels::ROLE: role},
            "ports": [{"name": name, "port": port, "targetPort": main_port(role)}],
        }});
        if role == ROUTER {
            let router = &self.spec.router;
            service["metadata"]["labels"][labels::APPLICATION] = "fission-router".into();
            merge(
                &mut service,
                &json!({
                    "metadata": {"annotations": router.service_annotations},
                    "spec": {"type": router.service_type},
                }),
            );
        }
        service
    }

    /// Fission's CLI forwards to the last port of the first Service, by name, with this label. It
    /// leads nowhere itself.
    pub fn port_forward_service(&self) -> Value {
        let mut metadata = self.metadata("port-forward", ROUTER);
        metadata["labels"][labels::APPLICATION] = "fission-router".into();
        let ports = json!([{"name": "direct", "port": DIRECT_PORT, "targetPort": DIRECT_PORT}]);
        json!({
            "metadata": metadata,
            "spec": {"type": "ClusterIP", "selector": {labels::ROLE: ROUTER}, "ports": ports},
        })
    }

    /// One pod may always go, so that no node's drain is blocked.
    pub fn disruption_budget(&self, role: &str) -> Value {
        let spec = json!({
            "maxUnavailable": 1,
            "selector": selector(role),
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        });
        json!({"metadata": self.metadata(&qualified(role), role), "spec": spec})
    }

    /// Anyone may call a router or the store, and ask for metrics; only Fissile's own pods may
    /// reach the operator.
    pub fn network_policy(&self, role: &str) -> Value {
        let mut main = json!({"ports": [{"port": main_port(role)}]});
        if role == OPERATOR {
            main["from"] = json!([{
                "namespaceSelector": {},
                "podSelector": {"matchLabels": {labels::MANAGED_BY: labels::FISSILE}},
            }]);
        }
        let spec = json!({
            "podSelector": selector(role),
            "policyTypes": ["Ingress"],
            "ingress": [main, {"ports": [{"port": HEALTH_PORT}, {"port": METRICS_PORT}]}],
        });
        json!({"metadata": self.metadata(&qualified(role), role), "spec": spec})
    }
}

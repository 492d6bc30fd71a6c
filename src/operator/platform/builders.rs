//! Fissile's own objects.

use std::path::Path;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use crate::{
    api::{labels, platform::PlatformSpec},
    operator::{
        OPERATOR, ROUTER,
        action::owned_metadata,
        keys::{KEYS_SECRET, ROUTERS_KEY},
        pod::{
            merge::merge,
            template::{credentials_mount, credentials_volume, field_variable, operator_argument},
        },
        world::Settings,
    },
    protocol::{
        HEALTH_PORT, METRICS_PORT, OPERATOR_PORT,
        call::ROUTERS_KEY_FILE,
        router::{DIRECT_PORT, PUBLIC_PORT},
        store::{GRANTED_PORT, STORE},
    },
};

/// The ConfigMap from which routers read the operator's CA.
const CA_CONFIG_MAP: &str = "fissile-ca";

/// The name of a role's ServiceAccount, and of other objects that may share a namespace with other operators'.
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
    let probe = |path, period| json!({"httpGet": {"path": path, "port": "health"}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": 6});
    let annotations = json!({"prometheus.io/scrape": "true", "prometheus.io/scheme": "https", "prometheus.io/port": METRICS_PORT.to_string()});
    json!({
        "selector": selector(role),
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": role_labels(role), "annotations": annotations}, "spec": {
            "serviceAccountName": qualified(role),
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [{
                "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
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
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            }],
        }},
    })
}

pub struct Builder<'a> {
    pub operator: &'a Deployment,
    pub spec: &'a PlatformSpec,
    pub settings: &'a Settings,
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

    pub fn ca_config_map(&self) -> Value {
        json!({"metadata": self.metadata(CA_CONFIG_MAP, ROUTER), "data": {"ca.crt": *self.settings.ca.lock()}})
    }

    pub fn router(&self) -> Value {
        let (router, mut spec) = (
            &self.spec.router,
            deployment_spec(ROUTER, &self.settings.image),
        );
        // Without it a router waits for the operator to send the same key.
        let key = json!({"secretName": KEYS_SECRET, "optional": true, "items": [{"key": ROUTERS_KEY, "path": ROUTERS_KEY}]});
        let key_folder = Path::new(ROUTERS_KEY_FILE).parent();
        merge(
            &mut spec,
            &json!({"replicas": router.count(), "template": {
                "metadata": {"labels": {labels::MANAGED_BY: labels::FISSILE, labels::APPLICATION: "fission-router"}},
                "spec": {
                    // A router leaves as soon as its last call ends; this is the most that it waits.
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
                            {"name": "CPU_REQUEST", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
                        ],
                        "volumeMounts": [credentials_mount(), {"name": "key", "mountPath": key_folder, "readOnly": true}],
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
        let optional = [
            self.settings
                .watch_namespace
                .as_ref()
                .map(|namespace| format!("--watch-namespace={namespace}")),
            limits
                .queued_calls
                .map(|calls| format!("--queue-limit={calls}")),
            limits
                .body_bytes
                .map(|bytes| format!("--max-body-bytes={bytes}")),
            limits
                .connections
                .map(|connections| format!("--max-connections={connections}")),
            router.access_log.then(|| "--access-log".to_owned()),
            (!tracing.endpoint.is_empty()).then(|| format!("--otlp-endpoint={}", tracing.endpoint)),
            tracing
                .sample_percent
                .map(|percent| format!("--trace-percent={percent}")),
        ];
        [
            ROUTER.to_owned(),
            operator_argument(&self.settings.namespace),
        ]
        .into_iter()
        .chain(optional.into_iter().flatten())
        .collect()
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
                &json!({"metadata": {"annotations": router.service_annotations}, "spec": {"type": router.service_type}}),
            );
        }
        service
    }

    /// Fission's CLI forwards to the last port of the first Service, by name, with this label. It leads nowhere itself.
    pub fn port_forward_service(&self) -> Value {
        let mut metadata = self.metadata("port-forward", ROUTER);
        metadata["labels"][labels::APPLICATION] = "fission-router".into();
        let ports = json!([{"name": "direct", "port": DIRECT_PORT, "targetPort": DIRECT_PORT}]);
        json!({"metadata": metadata, "spec": {"type": "ClusterIP", "selector": {labels::ROLE: ROUTER}, "ports": ports}})
    }

    /// One pod may always go, so that no node's drain is blocked.
    pub fn disruption_budget(&self, role: &str) -> Value {
        let spec = json!({"maxUnavailable": 1, "selector": selector(role), "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        json!({"metadata": self.metadata(&qualified(role), role), "spec": spec})
    }

    /// Anyone may call a router or the store, and ask for metrics; only Fissile's own pods may reach the operator.
    pub fn network_policy(&self, role: &str) -> Value {
        let mut main = json!({"ports": [{"port": main_port(role)}]});
        if role == OPERATOR {
            main["from"] = json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {labels::MANAGED_BY: labels::FISSILE}}}]);
        }
        let spec = json!({"podSelector": selector(role), "policyTypes": ["Ingress"], "ingress": [main, {"ports": [{"port": HEALTH_PORT}, {"port": METRICS_PORT}]}]});
        json!({"metadata": self.metadata(&qualified(role), role), "spec": spec})
    }
}

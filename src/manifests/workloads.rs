//! The Deployments and Services of the operator and the router.

use serde_json::{Value, json};

use super::NAMESPACE;
use crate::{
    api::labels,
    operator::{
        CA_CONFIG_MAP, OPERATOR, ROUTER,
        pod::template::{credentials_mount, credentials_volume, field_variable, operator_argument},
    },
    protocol::{ADMIN_PORT, OPERATOR_PORT, router::PUBLIC_PORT},
};

pub fn namespace() -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
}

fn metadata(role: &str) -> Value {
    json!({"name": role, "namespace": NAMESPACE, "labels": {"app.kubernetes.io/name": labels::FISSILE, labels::ROLE: role}})
}

fn deployment(role: &str, image: &str, port: u16) -> Value {
    let probe = |path, period| json!({"httpGet": {"path": path, "port": "metrics"}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": 6});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(role), "spec": {
        "selector": {"matchLabels": {labels::ROLE: role}},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": metadata(role)["labels"]}, "spec": {
            "serviceAccountName": role,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": role,
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "args": [role],
                "ports": [{"name": "main", "containerPort": port}, {"name": "metrics", "containerPort": ADMIN_PORT}],
                "readinessProbe": probe("/readyz", 1),
                "livenessProbe": probe("/healthz", 10),
                "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}},
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            }],
        }},
    }})
}

fn service(role: &str, name: &str, port: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(role), "spec": {
        "selector": {labels::ROLE: role},
        "ports": [{"name": name, "port": port, "targetPort": "main"}],
    }})
}

pub fn operator(image: &str) -> Vec<Value> {
    let mut deployment = deployment(OPERATOR, image, OPERATOR_PORT);
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([field_variable("POD_NAME", "metadata.name"), field_variable("POD_NAMESPACE", "metadata.namespace")]);
    vec![deployment, service(OPERATOR, "tls-control", OPERATOR_PORT)]
}

pub fn router(image: &str) -> Vec<Value> {
    let mut deployment = deployment(ROUTER, image, PUBLIC_PORT);
    let pod = &mut deployment["spec"]["template"]["spec"];
    // The router leaves as soon as its last call ends; this is the most that it waits.
    pod["terminationGracePeriodSeconds"] = 300.into();
    pod["volumes"] = json!([credentials_volume(CA_CONFIG_MAP)]);
    pod["containers"][0]["volumeMounts"] = json!([credentials_mount()]);
    pod["containers"][0]["args"] = json!([ROUTER, operator_argument(NAMESPACE)]);
    vec![deployment, service(ROUTER, "http", 80)]
}

//! The ClusterServiceVersion. It holds only the operator: OLM resets the replicas of whatever else is in one.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Release, csv_name};
use crate::{
    api::unsupported::KINDS,
    manifests::{
        Install,
        rbac::{Scope, rules},
    },
    operator::{
        OPERATOR, ROUTER,
        platform::builders::{qualified, role_labels},
    },
    protocol::store::STORE,
    support::yaml,
};

const DESCRIPTION: &str = "\
Fissile runs functions on demand. A function costs nothing while idle and answers its first call in milliseconds, \
because a warm generic pod is specialized for it. Heavy functions get a Deployment, a Service and an HPA instead.

Create an Environment, a Function and an HTTPTrigger, then call the route on Service `router` in the operator's \
namespace. An optional Platform named `default` holds the router's settings.

Fissile serves Fission's API and runs its runtime images, but is independent of the Fission project. The two cannot \
share a cluster.
";

/// Kind, path, the name that a console shows, and its widget.
const FIELDS: [(&str, &str, &str, &str); 19] = [
    ("Environment", "runtime.image", "Runtime image", "text"),
    ("Environment", "poolsize", "Pool size", "podCount"),
    (
        "Environment",
        "resources",
        "Resources",
        "resourceRequirements",
    ),
    ("Function", "environment.name", "Environment", "text"),
    ("Function", "code", "Code", "text"),
    ("Function", "functionTimeout", "Timeout", "number"),
    ("Function", "idletimeout", "Idle timeout", "number"),
    ("Package", "deployment.url", "URL", "text"),
    ("HTTPTrigger", "relativeurl", "Path", "text"),
    ("HTTPTrigger", "functionref.name", "Function", "text"),
    ("TimeTrigger", "cron", "Schedule", "text"),
    ("KubernetesWatchTrigger", "type", "Kind", "text"),
    ("MessageQueueTrigger", "topic", "Topic", "text"),
    ("CanaryConfig", "trigger", "HTTPTrigger", "text"),
    ("CanaryConfig", "newfunction", "New function", "text"),
    ("FunctionServiceRecord", "revision", "Revision", "text"),
    ("Platform", "router.replicas", "Routers", "podCount"),
    (
        "Platform",
        "router.resources",
        "Router resources",
        "resourceRequirements",
    ),
    ("Platform", "router.serviceType", "Service type", "text"),
];

fn owned(crd: &Value) -> Value {
    let (kind, schema) = (
        &crd["spec"]["names"]["kind"],
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
    );
    let descriptor = |part: &str, path: &str, name: &str, widget: String| {
        let field = path
            .split('.')
            .fold(&schema["properties"][part], |field, name| {
                &field["properties"][name]
            });
        let described = json!({"path": path, "displayName": name, "description": field["description"], "x-descriptors": [widget]});
        (!field.is_null()).then_some(described)
    };
    let spec = FIELDS
        .iter()
        .filter(|(owner, ..)| kind == owner)
        .filter_map(|(_, path, name, widget)| {
            descriptor(
                "spec",
                path,
                name,
                format!("urn:alm:descriptor:com.tectonic.ui:{widget}"),
            )
        });
    let status = [("phase", "Phase"), ("conditions", "Conditions")].map(|(path, name)| {
        descriptor(
            "status",
            path,
            name,
            format!("urn:alm:descriptor:io.kubernetes.{path}"),
        )
    });
    json!({
        "name": crd["metadata"]["name"], "version": "v1", "kind": kind, "displayName": kind, "description": schema["description"],
        "specDescriptors": spec.collect::<Vec<_>>(), "statusDescriptors": status.into_iter().flatten().collect::<Vec<_>>(),
    })
}

fn examples(release: &Release) -> anyhow::Result<String> {
    let mut examples: Vec<Value> = Vec::new();
    for sample in [
        include_str!("../../../config/samples/hello.yaml"),
        include_str!("../../../config/samples/package.yaml"),
        include_str!("../../../config/samples/platform.yaml"),
        include_str!("../../../config/samples/timer.yaml"),
        include_str!("../../../config/samples/watch.yaml"),
        include_str!("../../../config/samples/kafka.yaml"),
        include_str!("../../../config/samples/canary.yaml"),
    ] {
        examples.extend(yaml::parse(sample)?);
    }
    for image in examples
        .iter_mut()
        .filter_map(|example| example.pointer_mut("/spec/runtime/image"))
    {
        *image = release.python_image.as_str().into();
    }
    Ok(serde_json::to_string_pretty(&examples)?)
}

pub fn build(install: &Install, release: &Release, crds: &[Value]) -> anyhow::Result<Value> {
    let granted = |role, scope| json!({"serviceAccountName": qualified(role), "rules": rules(role, &[scope])});
    let modes = [
        ("AllNamespaces", true),
        ("OwnNamespace", true),
        ("SingleNamespace", true),
        ("MultiNamespace", false),
    ];
    let hidden = KINDS
        .iter()
        .map(|kind| kind.plural)
        .chain(["functionservicerecords"]);
    let hidden: Vec<_> = hidden
        .map(|plural| format!("{plural}.fission.io"))
        .collect();
    let mut csv = json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": {"name": csv_name(&release.version), "annotations": {
            "alm-examples": examples(release)?,
            "capabilities": "Seamless Upgrades",
            "categories": "Application Runtime",
            "containerImage": install.image,
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "operatorframework.io/suggested-namespace": install.namespace,
            "operators.operatorframework.io/internal-objects": json!(hidden).to_string(),
        }},
        "spec": {
            "displayName": "Fissile",
            "description": DESCRIPTION,
            "version": release.version,
            "maturity": "alpha",
            "minKubeVersion": "1.33.0",
            "provider": {"name": "Fissile"},
            "keywords": ["serverless", "functions", "faas", "fission"],
            "icon": [{"mediatype": "image/svg+xml", "base64data": BASE64_STANDARD.encode(include_bytes!("icon.svg"))}],
            "installModes": modes.map(|(mode, supported)| json!({"type": mode, "supported": supported})),
            "relatedImages": [{"name": "fissile", "image": install.image}, {"name": "python", "image": release.python_image}],
            "customresourcedefinitions": {"owned": crds.iter().map(owned).collect::<Vec<_>>()},
            "install": {"strategy": "deployment", "spec": {
                "deployments": [{"name": OPERATOR, "label": role_labels(OPERATOR), "spec": install.operator_spec()}],
                "permissions": [granted(OPERATOR, Scope::Served), granted(ROUTER, Scope::Served)],
                "clusterPermissions": ([OPERATOR, ROUTER, STORE].map(|role| granted(role, Scope::Cluster))),
            }},
        },
    });
    if let Some(older) = &release.replaces {
        csv["spec"]["replaces"] = csv_name(older).into();
        // Each release opens what any earlier one stored.
        csv["metadata"]["annotations"]["olm.skipRange"] = format!("<{}", release.version).into();
    }
    Ok(csv)
}

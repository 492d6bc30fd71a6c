//! The ClusterServiceVersion. It holds only the operator: OLM resets the replicas of whatever else
//! is in one.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::release::{Release, csv_name};
use crate::{
    api::catalog::{self, Category, GROUP, VERSION},
    manifests::{
        crds,
        install::{Install, OLDEST_KUBERNETES},
        rbac::rules,
        rights::Scope,
    },
    support::yaml,
    workload::{
        DURABLE, OPERATOR, ROUTER, STORE,
        platform::builders::{qualified, role_labels},
    },
};

const DESCRIPTION: &str = "\
Fissile runs functions on demand. A function costs nothing while idle and answers its first call \
in milliseconds, because a warm generic pod is specialized for it. Heavy functions get a \
Deployment, a Service and an HPA instead.

Create an Environment, a Function and an HTTPTrigger, then call the route on Service `router` in \
the operator's namespace. An optional Platform named `default` holds the router's settings.

Fissile serves Fission's API and runs its runtime images, but is independent of the Fission \
project. The two cannot share a cluster.
";

/// The fields of a status that consoles show, where a kind has them, with their labels.
const STATUS_FIELDS: [(&str, &str); 2] = [("phase", "Phase"), ("conditions", "Conditions")];

const INSTALL_MODES: [(&str, bool); 4] = [
    ("AllNamespaces", true),
    ("OwnNamespace", true),
    ("SingleNamespace", true),
    ("MultiNamespace", false),
];

/// How a console shows a field of a spec or a status. `None` if its schema has no such field.
fn descriptor(schema: &Value, path: &str, label: &str, widget: &str) -> Option<Value> {
    let mut field = schema;
    for name in path.split('.') {
        field = field["properties"].get(name)?;
    }
    Some(json!({
        "path": path,
        "displayName": label,
        "description": field["description"],
        "x-descriptors": [format!("urn:alm:descriptor:{widget}")],
    }))
}

fn owned(crd: &Value) -> Value {
    let name = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
    let schema = crds::schema(crd);
    let parts = &schema["properties"];
    let mut spec = Vec::new();
    if let Some(kind) = catalog::find(name) {
        for field in kind.form {
            let widget = format!("com.tectonic.ui:{}", field.widget);
            spec.extend(descriptor(&parts["spec"], field.path, field.label, &widget));
        }
    }
    let mut status = Vec::new();
    for (path, label) in STATUS_FIELDS {
        let widget = format!("io.kubernetes.{path}");
        status.extend(descriptor(&parts["status"], path, label, &widget));
    }
    json!({
        "name": crd["metadata"]["name"],
        "version": VERSION,
        "kind": name,
        "displayName": name,
        "description": schema["description"],
        "specDescriptors": spec,
        "statusDescriptors": status,
    })
}

/// The CRDs whose objects consoles should not offer to create.
fn hidden() -> Vec<String> {
    let mut names = Vec::new();
    for kind in catalog::of(Category::Record) {
        names.push(format!("{}.{GROUP}", kind.resource().plural));
    }
    names
}

fn permission(role: &str, scope: Scope) -> Value {
    json!({"serviceAccountName": qualified(role), "rules": rules(role, &[scope])})
}

fn examples(release: &Release) -> anyhow::Result<String> {
    let mut kinds: Vec<_> = catalog::KINDS.iter().collect();
    kinds.sort_by_key(|kind| kind.category);
    let mut examples: Vec<Value> = Vec::new();
    for sample in kinds.iter().flat_map(|kind| kind.samples) {
        examples.extend(yaml::parse(sample)?);
    }
    for example in &mut examples {
        if let Some(image) = example.pointer_mut("/spec/runtime/image") {
            *image = release.python_image.as_str().into();
        }
    }
    Ok(serde_json::to_string_pretty(&examples)?)
}

pub fn build(install: &Install, release: &Release, crds: &[Value]) -> anyhow::Result<Value> {
    let icon = BASE64_STANDARD.encode(include_bytes!("icon.svg"));
    let modes =
        INSTALL_MODES.map(|(mode, supported)| json!({"type": mode, "supported": supported}));
    let permissions = [OPERATOR, ROUTER, DURABLE].map(|role| permission(role, Scope::Served));
    let cluster_permissions =
        [OPERATOR, ROUTER, STORE, DURABLE].map(|role| permission(role, Scope::Cluster));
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
            "operators.operatorframework.io/internal-objects": json!(hidden()).to_string(),
        }},
        "spec": {
            "displayName": "Fissile",
            "description": DESCRIPTION,
            "version": release.version,
            "maturity": "alpha",
            "minKubeVersion": format!("1.{OLDEST_KUBERNETES}.0"),
            "provider": {"name": "Fissile"},
            "keywords": ["serverless", "functions", "faas", "fission"],
            "icon": [{"mediatype": "image/svg+xml", "base64data": icon}],
            "installModes": modes,
            "relatedImages": [
                {"name": "fissile", "image": install.image},
                {"name": "python", "image": release.python_image},
            ],
            "customresourcedefinitions": {"owned": crds.iter().map(owned).collect::<Vec<_>>()},
            "install": {"strategy": "deployment", "spec": {
                "deployments": [{
                    "name": OPERATOR,
                    "label": role_labels(OPERATOR),
                    "spec": install.operator_spec(),
                }],
                "permissions": permissions,
                "clusterPermissions": cluster_permissions,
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

//! The install without OLM: a namespace, rights and the operator, which makes the rest.

use serde_json::{Value, json};

use super::{
    names::{image, namespace},
    rbac,
};
use crate::workload::{
    OPERATOR,
    platform::builders::{deployment_spec, role_labels},
    pod::template::field_variable,
};

const DEFAULT_NAMESPACE: &str = "fissile-system";
/// One leads, and one stands by.
const OPERATORS: u32 = 2;

#[derive(Debug, clap::Args)]
pub struct Install {
    /// Fissile's image.
    #[arg(long, default_value = "fissile.local/fissile:dev", value_parser = image)]
    pub image: String,
    /// The namespace to install in.
    #[arg(long, short, default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    pub namespace: String,
}

impl Install {
    pub fn operator_spec(&self) -> Value {
        let mut spec = deployment_spec(OPERATOR, &self.image);
        spec["replicas"] = OPERATORS.into();
        spec["template"]["spec"]["containers"][0]["env"] = json!([
            field_variable("POD_NAME", "metadata.name"),
            field_variable("POD_NAMESPACE", "metadata.namespace"),
            // OLM puts the install mode there. Empty means every namespace.
            field_variable(
                "WATCH_NAMESPACE",
                "metadata.annotations['olm.targetNamespaces']"
            ),
        ]);
        spec
    }

    pub fn namespace_object(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
    }

    pub fn files(&self) -> Vec<(String, Vec<Value>)> {
        let mut namespace = self.namespace_object();
        // Only a namespace that is Fissile's alone is given a level.
        if self.namespace == DEFAULT_NAMESPACE {
            namespace["metadata"]["labels"] =
                json!({"pod-security.kubernetes.io/enforce": "restricted"});
        }
        let operator = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": OPERATOR,
                "namespace": self.namespace,
                "labels": role_labels(OPERATOR),
            },
            "spec": self.operator_spec(),
        });
        vec![
            ("namespace.yaml".into(), vec![namespace]),
            ("rbac.yaml".into(), rbac::all(&self.namespace)),
            ("operator.yaml".into(), vec![operator]),
        ]
    }
}

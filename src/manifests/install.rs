//! The install without OLM: a namespace, rights and the operator, which makes the rest.

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentSpec},
    core::v1::{Container, Namespace},
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    names::{image, namespace},
    rbac,
};
use crate::workload::{
    OPERATOR,
    parts::{field_variable, string_map},
    platform::role,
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
        json!(self.deployment_spec())
    }

    pub fn namespace_object(&self) -> Value {
        json!(self.plain_namespace())
    }

    pub fn files(&self) -> Vec<(String, Vec<Value>)> {
        let mut namespace = self.plain_namespace();
        // Only a namespace that is Fissile's alone is given a level.
        if self.namespace == DEFAULT_NAMESPACE {
            let level = ("pod-security.kubernetes.io/enforce", "restricted");
            namespace.metadata.labels = Some(string_map(&[level]));
        }
        let operator = Deployment {
            metadata: ObjectMeta {
                name: Some(OPERATOR.into()),
                namespace: Some(self.namespace.clone()),
                labels: Some(role::labels(OPERATOR)),
                ..Default::default()
            },
            spec: Some(self.deployment_spec()),
            ..Default::default()
        };
        vec![
            ("namespace.yaml".into(), vec![json!(namespace)]),
            ("rbac.yaml".into(), rbac::all(&self.namespace)),
            ("operator.yaml".into(), vec![json!(operator)]),
        ]
    }

    fn plain_namespace(&self) -> Namespace {
        Namespace {
            metadata: ObjectMeta {
                name: Some(self.namespace.clone()),
                ..Default::default()
            },
            ..Default::default()
        }
    }

    fn deployment_spec(&self) -> DeploymentSpec {
        let container = Container {
            env: Some(vec![
                field_variable("POD_NAME", "metadata.name"),
                field_variable("POD_NAMESPACE", "metadata.namespace"),
                // OLM puts the install mode there. Empty means every namespace.
                field_variable(
                    "WATCH_NAMESPACE",
                    "metadata.annotations['olm.targetNamespaces']",
                ),
            ]),
            ..role::container(OPERATOR, &self.image)
        };
        role::deployment_spec(OPERATOR, OPERATORS, &[], role::pod(OPERATOR, container))
    }
}

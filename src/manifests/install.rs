//! The install without OLM: a namespace, rights and the operator, which makes the rest.

use serde_json::{Value, json};

use super::rbac;
use crate::operator::{
    OPERATOR,
    platform::builders::{deployment_spec, role_labels},
    pod::template::field_variable,
};

#[derive(Debug, clap::Args)]
pub struct Install {
    /// Fissile's image.
    #[arg(long, default_value = "fissile.local/fissile:dev", value_parser = image)]
    pub image: String,
    /// The namespace to install in.
    #[arg(long, short, default_value = "fissile-system", value_parser = namespace)]
    pub namespace: String,
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte));
    if valid && !text.contains("://") {
        Ok(text.to_owned())
    } else {
        Err("expected an image such as HOST/NAME:TAG")
    }
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let letters = |part: &str| {
        part.bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let valid = text.len() <= 253
        && text
            .split('.')
            .all(|part| !part.is_empty() && letters(part) && part.trim_matches('-') == part);
    if valid {
        Ok(text.to_owned())
    } else {
        Err("expected lower-case letters and digits, with hyphens or dots between them")
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= 63 && !text.contains('.') && object_name(text).is_ok();
    if valid {
        Ok(text.to_owned())
    } else {
        Err("expected up to 63 lower-case letters, digits and inner hyphens")
    }
}

impl Install {
    pub fn operator_spec(&self) -> Value {
        let mut spec = deployment_spec(OPERATOR, &self.image);
        spec["replicas"] = 2.into();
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
        if self.namespace == "fissile-system" {
            namespace["metadata"]["labels"] =
                json!({"pod-security.kubernetes.io/enforce": "restricted"});
        }
        let metadata =
            json!({"name": OPERATOR, "namespace": self.namespace, "labels": role_labels(OPERATOR)});
        let operator = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": self.operator_spec()});
        let files = [
            ("namespace.yaml", vec![namespace]),
            ("rbac.yaml", rbac::all(&self.namespace)),
            ("operator.yaml", vec![operator]),
        ];
        files
            .map(|(name, objects)| (name.to_owned(), objects))
            .into()
    }
}

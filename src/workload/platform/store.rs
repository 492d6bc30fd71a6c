//! The store's objects.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::builders::{Builder, deployment_spec, role_labels};
use crate::{
    api::{labels, owned::owner_reference},
    protocol::store::{FORWARDED_PORT, GRANTED_PORT, IDENTITY, KEY, STORE, VOLUME_DIR},
    support::kubernetes::{Watched, annotation},
    workload::{names::KEYS_SECRET, pod::merge::merge},
};

/// The CRD of Packages owns the volume claim, so that archives outlast an uninstall just as long as
/// Packages do.
pub const CLAIM_OWNER: &str = "packages.fission.io";
/// On the claim: the size that was last asked for, since the API server respells quantities.
pub const CLAIM_SIZE: &str = "fissile.io/size";
/// The group of the user that Fissile's image runs as.
const GROUP: u32 = 65532;

/// OpenShift gives each namespace its own groups, and refuses any other.
pub fn assigns_groups(namespace: &ObjectMeta) -> bool {
    !annotation(namespace, "openshift.io/sa.scc.uid-range").is_empty()
}

impl Builder<'_> {
    /// The part of the claim that can be patched.
    pub fn store_claim_size(&self) -> Value {
        let size = self.spec.store.volume_size();
        json!({
            "metadata": {"annotations": {CLAIM_SIZE: size}},
            "spec": {"resources": {"requests": {"storage": size}}},
        })
    }

    /// `None` for the cluster's default.
    pub fn storage_class(&self) -> Option<&String> {
        Some(&self.spec.store.storage_class_name).filter(|class| !class.is_empty())
    }

    pub fn store_claim(&self, owner: &impl Watched) -> Value {
        let mut claim = self.store_claim_size();
        let fixed = json!({
            "metadata": {
                "name": STORE,
                "namespace": self.home,
                "labels": role_labels(STORE),
                "ownerReferences": [owner_reference(owner)],
            },
            "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": self.storage_class()},
        });
        merge(&mut claim, &fixed);
        claim
    }

    /// `is_group_assigned` is what [`assigns_groups`] says of Fissile's namespace.
    pub fn store(&self, replicas: u32, is_group_assigned: bool) -> Value {
        let settings = &self.spec.store;
        let mut spec = deployment_spec(STORE, self.image);
        let items = [KEY.0, IDENTITY].map(|name| json!({"key": name, "path": name}));
        let key = json!({"name": "key", "secret": {"secretName": KEYS_SECRET, "items": items}});
        let mut args = vec![
            STORE.to_owned(),
            format!("--namespace-quota={}", settings.quota_bytes()),
        ];
        // The rest is for uploads, which come before the sweep that makes room for them.
        if let Some(size) = settings.volume_bytes() {
            args.push(format!("--capacity={}", size / 5 * 4));
        }
        spec["strategy"] = json!({"type": "Recreate"});
        let container = json!({
            "name": STORE,
            "args": args,
            "volumeMounts": [{"name": "key", "mountPath": KEY.1, "readOnly": true}],
            "resources": {"requests": {"cpu": "50m"}},
        });
        let pod = json!({
            "imagePullSecrets": self.pull_secrets(),
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "securityContext": {
                "fsGroup": (!is_group_assigned).then_some(GROUP),
                "fsGroupChangePolicy": "OnRootMismatch",
            },
            "volumes": [key],
            "containers": [
                container,
                {"name": STORE, "resources": settings.resources.requirements()},
            ],
        });
        let storage = match &settings.s3 {
            None => json!({
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": STORE}}],
                "containers": [{
                    "name": STORE,
                    "volumeMounts": [{"name": "data", "mountPath": VOLUME_DIR}],
                }],
            }),
            Some(s3) => {
                // Installs in several namespaces share one Platform.
                let prefix = format!("{}/{}", s3.prefix, self.home);
                let flags = [
                    ("bucket", &s3.bucket),
                    ("prefix", &prefix),
                    ("endpoint", &s3.endpoint),
                    ("region", &s3.region),
                ];
                for (name, value) in flags {
                    if !value.is_empty() {
                        args.push(format!("--{name}={value}"));
                    }
                }
                json!({
                    "containers": [{
                        "name": STORE,
                        "args": args,
                        "envFrom": [{"secretRef": {"name": s3.secret}}],
                    }],
                })
            }
        };
        let labels = json!({labels::APPLICATION: "fission-storage"});
        merge(
            &mut spec,
            &json!({
                "replicas": replicas,
                "template": {"metadata": {"labels": labels}, "spec": pod},
            }),
        );
        merge(&mut spec["template"]["spec"], &storage);
        json!({"metadata": self.metadata(STORE, STORE), "spec": spec})
    }

    /// Fission's CLI forwards to the last port's target. Through the Service that one leads
    /// nowhere.
    pub fn store_service(&self) -> Value {
        let mut metadata = self.metadata(STORE, STORE);
        metadata["labels"][labels::APPLICATION] = "fission-storage".into();
        json!({"metadata": metadata, "spec": {"selector": {labels::ROLE: STORE}, "ports": [
            {"name": "https", "port": 443, "targetPort": GRANTED_PORT},
            {"name": "port-forward", "port": FORWARDED_PORT, "targetPort": FORWARDED_PORT},
        ]}})
    }
}

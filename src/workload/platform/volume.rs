//! What the roles that have a volume have in common.

use k8s_openapi::api::{
    apps::v1::DeploymentStrategy,
    core::v1::{
        PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimVolumeSource,
        PodSecurityContext, Volume, VolumeResourceRequirements,
    },
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::role;
use crate::{
    support::kubernetes::annotation,
    workload::parts::{quantities, string_map},
};

/// On the claim: the size that was last asked for, since the API server respells quantities.
pub const CLAIM_SIZE: &str = "fissile.io/size";
/// On the claim: the class that was asked for, or empty, since the API server fills in the default.
pub const CLAIM_CLASS: &str = "fissile.io/class";
pub(super) const DATA_VOLUME: &str = "data";
/// The group of the user that Fissile's image runs as.
const GROUP: i64 = 65532;

/// Whether this is a namespace of OpenShift, which gives each its own groups and refuses any other.
pub fn is_on_openshift(namespace: &ObjectMeta) -> bool {
    !annotation(namespace, "openshift.io/sa.scc.uid-range").is_empty()
}

/// It has the name of its role.
pub struct Claim<'a> {
    pub role: &'a str,
    pub namespace: &'a str,
    pub size: &'a str,
    /// `None` for the cluster's default.
    pub class: Option<&'a str>,
}

impl Claim<'_> {
    /// It has no owner, so that no uninstall takes the data with it.
    pub fn manifest(&self) -> Value {
        json!(PersistentVolumeClaim {
            metadata: ObjectMeta {
                name: Some(self.role.into()),
                namespace: Some(self.namespace.into()),
                labels: Some(role::labels(self.role)),
                annotations: Some(string_map(&[
                    (CLAIM_SIZE, self.size),
                    (CLAIM_CLASS, self.class.unwrap_or_default())
                ])),
                ..Default::default()
            },
            spec: Some(PersistentVolumeClaimSpec {
                access_modes: Some(vec!["ReadWriteOnce".into()]),
                storage_class_name: self.class.map(str::to_owned),
                resources: Some(VolumeResourceRequirements {
                    requests: Some(quantities(&[("storage", self.size)])),
                    ..Default::default()
                }),
                ..Default::default()
            }),
            ..Default::default()
        })
    }

    /// A merge patch for the part that can change.
    pub fn resize(&self) -> Value {
        json!({
            "metadata": {"annotations": {CLAIM_SIZE: self.size}},
            "spec": {"resources": {"requests": {"storage": self.size}}},
        })
    }
}

pub(super) fn data_volume(role: &str) -> Volume {
    Volume {
        name: DATA_VOLUME.into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: role.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// `is_group_assigned` is what [`is_on_openshift`] says of Fissile's namespace.
pub(super) fn pod_security(is_group_assigned: bool) -> PodSecurityContext {
    PodSecurityContext {
        fs_group: (!is_group_assigned).then_some(GROUP),
        fs_group_change_policy: Some("OnRootMismatch".into()),
        ..role::pod_security()
    }
}

pub(super) fn one_pod_at_a_time() -> DeploymentStrategy {
    DeploymentStrategy {
        type_: Some("Recreate".into()),
        ..Default::default()
    }
}

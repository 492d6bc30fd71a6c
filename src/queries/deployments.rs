//! What a Deployment says of its pods.

use k8s_openapi::api::apps::v1::Deployment;

use crate::api::{common::Problem, reason::Reason};

pub fn replicas(deployment: &Deployment) -> u32 {
    let replicas = deployment.spec.as_ref().and_then(|spec| spec.replicas);
    replicas.map_or(1, i32::unsigned_abs)
}

/// Why the API server refuses the pods that it wants.
pub fn pods_refused(deployment: &Deployment) -> Option<Problem> {
    if replicas(deployment) == 0 {
        return None;
    }
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let refused = conditions
        .iter()
        .find(|it| it.type_ == "ReplicaFailure" && it.status == "True")?;
    let message = refused.message.clone().unwrap_or_default();
    Some(Problem::new(Reason::PodRefused, message))
}

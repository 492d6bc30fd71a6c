//! An Ingress can name only a Service beside it, so each namespace that has an exposed route gets
//! one whose endpoints are the routers.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{effect::Effect, view::View};
use crate::{
    api::{
        HTTPTrigger,
        owned::{owned_metadata, owner_reference},
    },
    engine::{Step, owned_by},
    protocol::router::PUBLIC_PORT,
    support::kubernetes::{Key, is_ready, uid},
};

pub const SERVICE: &str = "fissile-router";
pub const SERVICE_PORT: u16 = 80;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Router {
    ip: IpAddr,
    node: String,
}

pub fn keep(step: &mut Step<Effect>, trigger: &HTTPTrigger, view: &View) {
    let key = Key::of(&trigger.metadata);
    let owners = view.service_owners.of(&key.namespace);
    let Some(first) = owners.first() else {
        delete(step, trigger, view);
        return;
    };
    if uid(&first.metadata) != uid(&trigger.metadata) {
        return;
    }
    let metadata = metadata(trigger, &owners);
    let ports = json!([{"name": "http", "port": SERVICE_PORT, "targetPort": PUBLIC_PORT}]);
    let service = json!({"metadata": metadata, "spec": {"ports": ports}});
    step.ensure(&view.services, service);

    let pods = view.router_pods.all();
    let mut routers: Vec<_> = pods.iter().filter_map(|pod| serving(pod)).collect();
    routers.sort();
    // A slice's family cannot change, so with no router to tell it by, none is made.
    let existing = view.endpoint_slices.get(&key.sibling(SERVICE));
    let family = match (&existing, routers.first()) {
        (Some(slice), _) => slice.address_type.as_str(),
        (None, Some(router)) if router.ip.is_ipv4() => "IPv4",
        (None, Some(_)) => "IPv6",
        (None, None) => return,
    };
    step.ensure(&view.endpoint_slices, slice(metadata, family, &routers));
}

fn delete(step: &mut Step<Effect>, trigger: &HTTPTrigger, view: &View) {
    let owned = owned_by(&trigger.metadata);
    for service in view.services.find(&owned) {
        step.delete(&*service);
    }
    for slice in view.endpoint_slices.find(&owned) {
        step.delete(&*slice);
    }
}

fn metadata(trigger: &HTTPTrigger, owners: &[Arc<HTTPTrigger>]) -> Value {
    let mut references = Vec::new();
    for owner in owners {
        let mut reference = owner_reference(&**owner);
        reference["controller"] = false.into();
        references.push(reference);
    }
    let mut metadata = owned_metadata(trigger, SERVICE, json!({}));
    metadata["ownerReferences"] = references.into();
    metadata
}

fn serving(pod: &Pod) -> Option<Router> {
    if !is_ready(pod) || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    Some(Router {
        ip: pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
        node: pod.spec.as_ref()?.node_name.clone()?,
    })
}

fn slice(mut metadata: Value, family: &str, routers: &[Router]) -> Value {
    metadata["labels"]["kubernetes.io/service-name"] = SERVICE.into();
    metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "fissile.io".into();
    let ready = json!({"ready": true, "serving": true, "terminating": false});
    let endpoints: Vec<_> = routers
        .iter()
        .map(
            |Router { ip, node }| json!({"addresses": [ip], "nodeName": node, "conditions": ready}),
        )
        .collect();
    json!({
        "metadata": metadata,
        "addressType": family,
        "endpoints": endpoints,
        "ports": [{"name": "http", "port": PUBLIC_PORT, "protocol": "TCP"}],
    })
}

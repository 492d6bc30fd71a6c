//! An Ingress can name only a Service beside it, so each namespace that has an exposed route gets
//! one whose endpoints are the routers.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{Pod, Service, ServicePort, ServiceSpec},
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;

use super::{effect::Effect, view::View};
use crate::{
    api::{
        HTTPTrigger,
        owned::{controller_reference, owned_meta, string_map},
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
    step.ensure(&view.services, service(metadata.clone()));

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

fn metadata(trigger: &HTTPTrigger, owners: &[Arc<HTTPTrigger>]) -> ObjectMeta {
    let mut references = Vec::new();
    for owner in owners {
        let mut reference = controller_reference(&**owner);
        reference.controller = Some(false);
        references.push(reference);
    }
    let mut metadata = owned_meta(trigger, SERVICE, BTreeMap::new());
    metadata.owner_references = Some(references);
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

fn service(metadata: ObjectMeta) -> Service {
    let port = ServicePort {
        name: Some("http".into()),
        port: SERVICE_PORT.into(),
        target_port: Some(IntOrString::Int(PUBLIC_PORT.into())),
        ..Default::default()
    };
    Service {
        metadata,
        spec: Some(ServiceSpec {
            ports: Some(vec![port]),
            ..Default::default()
        }),
        status: None,
    }
}

fn slice(mut metadata: ObjectMeta, family: &str, routers: &[Router]) -> EndpointSlice {
    metadata.labels.get_or_insert_default().extend(string_map(&[
        ("kubernetes.io/service-name", SERVICE),
        ("endpointslice.kubernetes.io/managed-by", "fissile.io"),
    ]));
    let port = EndpointPort {
        name: Some("http".into()),
        port: Some(PUBLIC_PORT.into()),
        protocol: Some("TCP".into()),
        app_protocol: None,
    };
    EndpointSlice {
        metadata,
        address_type: family.into(),
        endpoints: routers.iter().map(endpoint).collect(),
        ports: Some(vec![port]),
    }
}

fn endpoint(router: &Router) -> Endpoint {
    Endpoint {
        addresses: vec![router.ip.to_string()],
        node_name: Some(router.node.clone()),
        conditions: Some(EndpointConditions {
            ready: Some(true),
            serving: Some(true),
            terminating: Some(false),
        }),
        ..Default::default()
    }
}

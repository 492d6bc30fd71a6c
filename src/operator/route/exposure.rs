//! A route's Ingress or HTTPRoute.
//!
//! Both are made in the trigger's namespace, so that the trigger owns them and they reach only that namespace's
//! Secrets. An Ingress can name only a Service beside it, so each such namespace gets one whose endpoints are the routers.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    api::{
        HTTPTrigger,
        common::{Problem, condition},
        http_trigger::Reservations,
        labels,
    },
    operator::{
        action::{Step, owned_metadata, owner_reference},
        conditions::Verdict,
        pod::{facts::is_ready, policy::keep_keys_private},
        world::{World, owned_by},
    },
    protocol::router::PUBLIC_PORT,
    support::kubernetes::{Key, uid},
};

/// The index term of the triggers that ask for either.
pub const IS_EXPOSED: &str = "exposed";
/// That of those which ask for an HTTPRoute.
pub const USES_GATEWAY: &str = "gateway";
const SERVICE: &str = "fissile-router";
const SERVICE_PORT: u16 = 80;
/// The Service stays while any of its owners does.
const MAX_OWNERS: usize = 8;

/// As much of the Gateway API's kind as is needed here.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "HTTPRoute",
    namespaced,
    schema = "disabled"
)]
#[kube(status = "HTTPRouteStatus")]
pub struct HTTPRouteSpec {
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HTTPRouteStatus {
    parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ParentStatus {
    conditions: Vec<Condition>,
}

/// What the spec asks for, in either of its spellings.
struct Wish<'a> {
    gateway: bool,
    hosts: Vec<String>,
    path: &'a str,
    annotations: Option<&'a BTreeMap<String, String>>,
    tls: &'a str,
}

fn wish(trigger: &HTTPTrigger) -> Option<Wish<'_>> {
    let (spec, legacy) = (&trigger.spec, &trigger.spec.ingressconfig);
    let (gateway, hosts, path, annotations, tls) = match &spec.route_config {
        Some(it) => (
            it.provider == "gateway",
            it.hostnames.clone().unwrap_or_default(),
            &it.path,
            &it.annotations,
            &it.tls,
        ),
        None if spec.createingress => (
            false,
            vec![legacy.host.clone()],
            &legacy.path,
            &legacy.annotations,
            &legacy.tls,
        ),
        None => return None,
    };
    let own = spec
        .host
        .split(':')
        .next()
        .filter(|host| !host.starts_with('[') && host.parse::<IpAddr>().is_err());
    let mut hosts: Vec<_> = hosts
        .iter()
        .filter(|host| !host.is_empty())
        .map(|host| host.to_ascii_lowercase())
        .collect();
    hosts.extend(
        own.filter(|own| hosts.is_empty() && !own.is_empty())
            .map(str::to_ascii_lowercase),
    );
    if hosts.iter().any(|host| host == "*") {
        hosts.clear();
    }
    Some(Wish {
        gateway,
        hosts,
        path,
        annotations: annotations.as_ref(),
        tls,
    })
}

fn exposed_in(namespace: &str) -> String {
    format!("{IS_EXPOSED} {namespace}")
}

pub fn terms(trigger: &HTTPTrigger) -> Vec<String> {
    let Some(wish) = wish(trigger) else {
        return Vec::new();
    };
    let always = [
        IS_EXPOSED.to_owned(),
        exposed_in(&Key::of(&trigger.metadata).namespace),
    ];
    always
        .into_iter()
        .chain(wish.gateway.then(|| USES_GATEWAY.to_owned()))
        .collect()
}

/// The triggers that own the namespace's Service. The first keeps it right.
pub fn keepers(namespace: &str, world: &World) -> Vec<Arc<HTTPTrigger>> {
    let keys = world.triggers.keys(&exposed_in(namespace));
    let live = keys
        .iter()
        .filter_map(|key| world.triggers.get(key))
        .filter(|it| it.metadata.deletion_timestamp.is_none());
    live.take(MAX_OWNERS).collect()
}

/// The verdict is there if the spec asks for either. A route that is not served gets neither.
pub fn expose(
    step: &mut Step,
    trigger: &HTTPTrigger,
    is_served: bool,
    world: &World,
) -> Option<Verdict> {
    keep_service(step, trigger, world);
    let wish = wish(trigger);
    let made = wish.as_ref().map(|wish| match wish.gateway {
        _ if !is_served => Err(Problem::new(
            "RouteNotAdmitted",
            "the route is not served, so nothing leads to it",
        )),
        false => unreserved(trigger, wish, world).and_then(|()| ingress(trigger, wish, world)),
        true => unreserved(trigger, wish, world).and_then(|()| http_route(trigger, wish, world)),
    });
    let kept = wish
        .as_ref()
        .zip(made.as_ref())
        .filter(|(_, made)| made.is_ok())
        .map(|(wish, _)| wish.gateway);
    let owner = owned_by(&trigger.metadata);
    world
        .ingresses
        .find(&owner)
        .iter()
        .filter(|_| kept != Some(false))
        .for_each(|it| step.delete(&**it));
    world
        .http_routes
        .find(&owner)
        .iter()
        .filter(|_| kept != Some(true))
        .for_each(|it| step.delete(&**it));
    let settled = match (made?, kept) {
        (Err(problem), _) => return Some(Verdict::Bad(problem)),
        (Ok(_), Some(true)) if world.gateway_api.lock().is_none() => false,
        (Ok(manifest), Some(true)) => step.ensure(&world.http_routes, manifest),
        (Ok(manifest), _) => step.ensure(&world.ingresses, manifest),
    };
    Some(
        match (
            world.refusal(&trigger.metadata),
            world.http_routes.find(&owner).first(),
        ) {
            (Some(refusal), _) => Verdict::Bad(refusal),
            _ if !settled => Verdict::pending("Deploying", "it is being made"),
            (None, Some(route)) if kept == Some(true) => accepted(route),
            _ => Verdict::Good,
        },
    )
}

fn unreserved(trigger: &HTTPTrigger, wish: &Wish, world: &World) -> Result<(), Problem> {
    let reservations = Reservations::of(world.platform().as_deref());
    let namespace = Key::of(&trigger.metadata).namespace;
    match wish
        .hosts
        .iter()
        .find(|host| !reservations.allow(host, &namespace))
    {
        Some(host) => Err(super::admission::host_reserved(host)),
        None => Ok(()),
    }
}

fn accepted(route: &HTTPRoute) -> Verdict {
    let parents = route.status.iter().flat_map(|status| &status.parents);
    let answers = parents.flat_map(|parent| {
        ["Accepted", "ResolvedRefs"].map(|type_| condition(&parent.conditions, type_))
    });
    let current = |it: &&Condition| {
        it.observed_generation.is_none() || it.observed_generation == route.metadata.generation
    };
    let answers: Vec<_> = answers.flatten().filter(current).collect();
    match answers.iter().find(|answer| answer.status == "False") {
        Some(no) => Verdict::Bad(Problem::new(
            "GatewayRefused",
            format!("{}: {}", no.reason, no.message),
        )),
        None if answers.iter().any(|answer| answer.status == "True") => Verdict::Good,
        None => Verdict::pending(
            "GatewayPending",
            "no Gateway has accepted the HTTPRoute; check its parentRefs",
        ),
    }
}

/// The path to send to the router, and whether it is a prefix. A template is covered by the folder that it is in.
fn own_path(trigger: &HTTPTrigger) -> (&str, bool) {
    let (path, prefix) = trigger.spec.path();
    match path.split_once('{') {
        Some((stem, _)) => (stem.rfind('/').map_or("/", |slash| &stem[..=slash]), true),
        None => (path, prefix),
    }
}

fn metadata(trigger: &HTTPTrigger, wish: &Wish) -> Result<Value, Problem> {
    let name = Key::of(&trigger.metadata).name;
    let mut metadata = owned_metadata(
        trigger,
        &name,
        json!({labels::TRIGGER_NAME: labels::label_value(&name)}),
    );
    // A snippet is configuration that runs inside the ingress controller, with its access to every Secret.
    let barred = |name: &&String| name.contains("snippet") || name.starts_with("fissile.io/");
    if let Some(name) = wish
        .annotations
        .into_iter()
        .flat_map(BTreeMap::keys)
        .find(barred)
    {
        return Err(Problem::new(
            "InvalidAnnotation",
            format!("annotation {name} is not allowed; remove it"),
        ));
    }
    metadata["annotations"] = json!(wish.annotations.cloned().unwrap_or_default());
    Ok(metadata)
}

fn ingress(trigger: &HTTPTrigger, wish: &Wish, world: &World) -> Result<Value, Problem> {
    keep_keys_private(
        &json!(wish.tls),
        &Key::of(&trigger.metadata).namespace,
        world,
    )?;
    // Fission's CLI copies the route's path here. Another path may be in the controller's own dialect.
    let (path, type_) = match own_path(trigger) {
        _ if !["", trigger.spec.path().0].contains(&wish.path) => {
            (wish.path, "ImplementationSpecific")
        }
        (path, prefix) => (path, if prefix { "Prefix" } else { "Exact" }),
    };
    let backend = json!({"service": {"name": SERVICE, "port": {"number": SERVICE_PORT}}});
    let http = json!({"paths": [{"path": path, "pathType": type_, "backend": backend}]});
    let rules: Vec<_> = wish
        .hosts
        .iter()
        .map(|host| json!({"host": host, "http": http}))
        .collect();
    let mut spec =
        json!({"rules": if rules.is_empty() { vec![json!({"http": http})] } else { rules }});
    if !wish.tls.is_empty() {
        spec["tls"] = json!([{"hosts": wish.hosts, "secretName": wish.tls}]);
    }
    Ok(json!({"metadata": metadata(trigger, wish)?, "spec": spec}))
}

fn http_route(trigger: &HTTPTrigger, wish: &Wish, world: &World) -> Result<Value, Problem> {
    let gateway = trigger
        .spec
        .route_config
        .as_ref()
        .and_then(|config| config.gateway.as_ref());
    let mut parents = json!(
        gateway
            .and_then(|it| it.parent_refs.as_ref())
            .filter(|parents| !parents.is_empty())
    );
    let Some(references) = parents.as_array_mut() else {
        return Err(Problem::new(
            "InvalidRouteConfig",
            "name a Gateway in routeConfig.gateway.parentRefs",
        ));
    };
    for fields in references.iter_mut().filter_map(Value::as_object_mut) {
        fields.retain(|_, value| ![Value::Null, json!(""), json!(0)].contains(value));
    }
    if *world.gateway_api.lock() == Some(false) {
        return Err(Problem::new(
            "GatewayAPIMissing",
            "this cluster does not serve the Gateway API's HTTPRoute; install it",
        ));
    }
    let (path, prefix) = if ["", trigger.spec.path().0].contains(&wish.path) {
        own_path(trigger)
    } else {
        (wish.path, true)
    };
    let rule = json!({
        "matches": [{"path": {"type": if prefix { "PathPrefix" } else { "Exact" }, "value": path}}],
        "backendRefs": [{"name": SERVICE, "port": SERVICE_PORT}],
    });
    Ok(
        json!({"metadata": metadata(trigger, wish)?, "spec": {"parentRefs": parents, "hostnames": wish.hosts, "rules": [rule]}}),
    )
}

fn keep_service(step: &mut Step, trigger: &HTTPTrigger, world: &World) {
    let (key, owner) = (Key::of(&trigger.metadata), owned_by(&trigger.metadata));
    let keepers = keepers(&key.namespace, world);
    let Some(first) = keepers.first() else {
        world
            .services
            .find(&owner)
            .iter()
            .for_each(|service| step.delete(&**service));
        world
            .endpoint_slices
            .find(&owner)
            .iter()
            .for_each(|slice| step.delete(&**slice));
        return;
    };
    if uid(&first.metadata) != uid(&trigger.metadata) {
        return;
    }
    let mut metadata = owned_metadata(trigger, SERVICE, json!({}));
    metadata["ownerReferences"] = keepers
        .iter()
        .map(|keeper| owner_reference(&**keeper))
        .collect();
    for owner in metadata["ownerReferences"]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        owner["controller"] = false.into();
    }
    let ports = json!([{"name": "http", "port": SERVICE_PORT, "targetPort": PUBLIC_PORT}]);
    step.ensure(
        &world.services,
        json!({"metadata": metadata, "spec": {"ports": ports}}),
    );

    let pods = world.router_pods.all();
    let serving = pods
        .iter()
        .filter(|pod| is_ready(pod) && pod.metadata.deletion_timestamp.is_none());
    let mut routers: Vec<(IpAddr, _)> = serving
        .filter_map(|pod| {
            Some((
                pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
                pod.spec.as_ref()?.node_name.as_ref()?,
            ))
        })
        .collect();
    routers.sort();
    // A slice's family cannot change, so with no router to tell it by, none is made.
    let known = world
        .endpoint_slices
        .get(&key.sibling(SERVICE))
        .map(|slice| slice.address_type.clone());
    let Some(family) = known.or(routers
        .first()
        .map(|(ip, _)| if ip.is_ipv4() { "IPv4" } else { "IPv6" }.into()))
    else {
        return;
    };
    metadata["labels"]["kubernetes.io/service-name"] = SERVICE.into();
    metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "fissile.io".into();
    let ready = json!({"ready": true, "serving": true, "terminating": false});
    let endpoints = routers
        .iter()
        .map(|(ip, node)| json!({"addresses": [ip], "nodeName": node, "conditions": ready}));
    let slice = json!({
        "metadata": metadata, "addressType": family, "endpoints": endpoints.collect::<Vec<_>>(),
        "ports": [{"name": "http", "port": PUBLIC_PORT, "protocol": "TCP"}],
    });
    step.ensure(&world.endpoint_slices, slice);
}

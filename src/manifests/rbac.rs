//! Every right that Fissile has, each with its reason.

use serde_json::{Value, json};

use crate::{
    operator::{
        FISSION_WEBHOOKS, KEYS_SECRET, OPERATOR, ROUTER,
        platform::{builders::qualified, store::CLAIM_OWNER},
    },
    protocol::store::{PROXY_NAME, STORE},
    support::scrapers::METRICS_PATH,
};

const GROUP: &str = "fission.io";
/// The kinds that tenants write.
const SPECS: &str = "environments functions packages httptriggers timetriggers kuberneteswatchtriggers messagequeuetriggers canaryconfigs";
const UNSUPPORTED: &str = "functionaliases functionversions workflows workflowruns";
/// Making and repairing. Setting an owner on an existing object takes `delete`.
const OWN: &str = "get list watch create update patch delete";

/// Where a right holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// The namespaces that are served, and Fissile's own.
    Served,
    /// Fissile's own namespace.
    Home,
    /// Kinds that have no namespace.
    Cluster,
}

/// Role, scope, API group, resources, verbs, reason.
type Right = (
    &'static str,
    Scope,
    &'static str,
    &'static str,
    &'static str,
    &'static str,
);

#[rustfmt::skip]
pub const RIGHTS: &[Right] = {
    use Scope::{Cluster, Home, Served};
    const STATUSES: &str = "environments/status functions/status packages/status httptriggers/status timetriggers/status kuberneteswatchtriggers/status messagequeuetriggers/status canaryconfigs/status functionservicerecords/status";
    const UNSUPPORTED_STATUSES: &str = "functionaliases/status functionversions/status workflows/status workflowruns/status";
    &[
        (OPERATOR, Served, GROUP, SPECS, "list watch", "Reads specs, and never writes them."),
        (OPERATOR, Served, GROUP, "httptriggers canaryconfigs", "patch", "Notes a route's refusal and a canary's outcome in annotations, which a backup keeps."),
        (OPERATOR, Served, GROUP, STATUSES, "update", "Reports conditions and publishes addresses."),
        (OPERATOR, Served, GROUP, UNSUPPORTED, "list watch", "Sees objects of the kinds that it does not run."),
        (OPERATOR, Served, GROUP, UNSUPPORTED_STATUSES, "update", "Says that they are not supported."),
        (OPERATOR, Served, "batch", "jobs", OWN, "Builds source packages."),
        (OPERATOR, Served, GROUP, "functionservicerecords", OWN, "One per Function."),
        (OPERATOR, Served, "apps", "replicasets deployments", OWN, "Pools, functions' Deployments, queues' consumers and the router."),
        (OPERATOR, Served, "autoscaling", "horizontalpodautoscalers", OWN, "Scales functions' Deployments."),
        (OPERATOR, Served, "", "services", OWN, "For functions' Deployments and the roles."),
        (OPERATOR, Served, "networking.k8s.io", "networkpolicies", OWN, "Lets only routers call function pods."),
        (OPERATOR, Served, "networking.k8s.io", "ingresses", OWN, "For routes that ask for one."),
        (OPERATOR, Served, "gateway.networking.k8s.io", "httproutes", OWN, "The same."),
        (OPERATOR, Served, "discovery.k8s.io", "endpointslices", OWN, "Leads those from a tenant's namespace to the routers."),
        (OPERATOR, Served, "", "replicationcontrollers", "list watch", "A KubernetesWatchTrigger may name them."),
        (OPERATOR, Served, "", "configmaps", OWN, "Reads those that functions name; writes its CA, Deployments' code, last good releases and builds' results."),
        (OPERATOR, Served, "", "secrets", "get list watch", "Watches metadata only, which RBAC cannot say, and reads those that functions and triggers name."),
        (OPERATOR, Served, "", "serviceaccounts", "list watch", "Sees which are opted in for functions."),
        (OPERATOR, Served, "", "limitranges", "list watch", "Leaves a runtime's default limits to a namespace that has its own."),
        (OPERATOR, Served, "", "pods", "list watch create patch delete", "Relabels claimed pods, deletes idle ones, and makes those that no pool pod can stand in for."),
        (OPERATOR, Served, "", "pods/resize", "patch", "Gives a claimed pod its function's resources."),
        (OPERATOR, Served, "", "pods/log", "get", "Keeps the end of a failed pod's log."),
        (OPERATOR, Served, "events.k8s.io", "events", "create patch", "Warns of problems."),
        (OPERATOR, Home, "", "secrets", "create", "Its keys, on first start."),
        (OPERATOR, Home, "", "secrets", "update", "Rotates its CA. This right names that one Secret."),
        (OPERATOR, Home, "", "pods", "get", "Its own pod names the image of routers and fetchers."),
        (OPERATOR, Home, "coordination.k8s.io", "leases", "get create update", "Leader election."),
        (OPERATOR, Home, "policy", "poddisruptionbudgets", OWN, "One per role."),
        (OPERATOR, Home, "", "persistentvolumeclaims", "list watch create patch delete", "The store's volume. It deletes only a claim that is not bound."),
        (OPERATOR, Cluster, "apiextensions.k8s.io", "customresourcedefinitions", "list watch", "That of Packages owns the store's volume. This right names that one."),
        (OPERATOR, Cluster, "", "namespaces", "list watch", "A namespace's Pod Security level decides runAsNonRoot."),
        (OPERATOR, Cluster, "authentication.k8s.io", "tokenreviews", "create", "Routers, fetchers, consumers and scrapers prove who they are."),
        (OPERATOR, Cluster, "authorization.k8s.io", "subjectaccessreviews", "create", "Asks whether a scraper may read its metrics."),
        (OPERATOR, Cluster, "admissionregistration.k8s.io", "validatingwebhookconfigurations", "get", "Stays idle while Fission's is there. This right names that one."),
        (OPERATOR, Cluster, GROUP, "platforms", "list watch", "Reads its settings."),
        (OPERATOR, Cluster, GROUP, "platforms/status", "update", "Reports on the routers."),
        (ROUTER, Served, GROUP, "httptriggers functionservicerecords", "list watch", "Builds its tables."),
        (ROUTER, Cluster, GROUP, "platforms", "list watch", "Reads which hosts are reserved."),
        (ROUTER, Cluster, "authentication.k8s.io", "tokenreviews", "create", "Scrapers prove who they are."),
        (ROUTER, Cluster, "authorization.k8s.io", "subjectaccessreviews", "create", "Asks whether they may read its metrics."),
        (STORE, Cluster, "authentication.k8s.io", "tokenreviews", "create", "Scrapers prove who they are."),
        (STORE, Cluster, "authorization.k8s.io", "subjectaccessreviews", "create", "Asks whether they may read its metrics."),
    ]
};

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": resources.split(' ').collect::<Vec<_>>(), "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

pub fn rules(role: &str, scopes: &[Scope]) -> Vec<Value> {
    let held = RIGHTS
        .iter()
        .filter(|(holder, scope, ..)| *holder == role && scopes.contains(scope));
    let build = |(_, _, group, resources, verbs, _): &Right| {
        let mut rule = rule(group, resources, verbs);
        match (*resources, *verbs) {
            ("secrets", "update") => rule["resourceNames"] = json!([KEYS_SECRET]),
            ("customresourcedefinitions", _) => rule["resourceNames"] = json!([CLAIM_OWNER]),
            ("validatingwebhookconfigurations", _) => {
                rule["resourceNames"] = json!([FISSION_WEBHOOKS])
            }
            _ => {}
        }
        rule
    };
    held.map(build).collect()
}

fn role(kind: &str, name: &str, rules: Vec<Value>) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "rules": rules})
}

/// With no namespace, a RoleBinding's subject is in the binding's own.
fn binding(role: &Value, account: &str, namespace: Option<&str>) -> Value {
    let mut subject = json!({"kind": "ServiceAccount", "name": qualified(account)});
    namespace
        .into_iter()
        .for_each(|namespace| subject["namespace"] = namespace.into());
    json!({
        "apiVersion": role["apiVersion"], "kind": format!("{}Binding", role["kind"].as_str().unwrap_or_default()),
        "metadata": role["metadata"], "subjects": [subject],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": role["metadata"]["name"]},
    })
}

/// The roles in Fissile's own namespace, and their bindings: the operator's, and everyone's way to the store.
pub fn home(namespace: Option<&str>) -> [Value; 4] {
    // The API server only carries the upload. The store itself wants a grant, which takes the right to write a Package.
    let mut proxy = rule("", "services/proxy", "update");
    proxy["resourceNames"] = json!([PROXY_NAME]);
    let [own, upload] = [
        ("fissile-operator-home", rules(OPERATOR, &[Scope::Home])),
        ("fissile-upload", vec![proxy]),
    ]
    .map(|(name, rules)| {
        let mut role = role("Role", name, rules);
        namespace
            .into_iter()
            .for_each(|namespace| role["metadata"]["namespace"] = namespace.into());
        role
    });
    let mut everyone = binding(&upload, OPERATOR, None);
    everyone["subjects"] = json!([{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "system:authenticated"}]);
    [
        own.clone(),
        binding(&own, OPERATOR, namespace),
        upload,
        everyone,
    ]
}

/// Joins one of Kubernetes' own roles for people.
fn aggregated(into: &str, rule: Value) -> Value {
    let mut role = role("ClusterRole", &qualified(into), vec![rule]);
    role["metadata"]["labels"] =
        json!({format!("rbac.authorization.k8s.io/aggregate-to-{into}"): "true"});
    role
}

/// For an administrator to bind to a scraper.
pub fn metrics_reader() -> Value {
    role(
        "ClusterRole",
        &qualified("metrics-reader"),
        vec![json!({"nonResourceURLs": [METRICS_PATH], "verbs": ["get"]})],
    )
}

/// For an install that serves every namespace.
pub fn all(namespace: &str) -> Vec<Value> {
    let cluster_wide = [OPERATOR, ROUTER, STORE].into_iter().flat_map(|name| {
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": qualified(name), "namespace": namespace}});
        let role = role("ClusterRole", &qualified(name), rules(name, &[Scope::Served, Scope::Cluster]));
        [account, role.clone(), binding(&role, name, Some(namespace))]
    });
    // Routers send calls wherever a record's status points, so people may only read records. A Package's status is
    // how the CLIs ask for a failed build to be tried again.
    let people = [
        aggregated(
            "view",
            rule(
                GROUP,
                &format!("{SPECS} {UNSUPPORTED} functionservicerecords"),
                "get list watch",
            ),
        ),
        aggregated(
            "edit",
            rule(
                GROUP,
                &format!("{SPECS} {UNSUPPORTED} packages/status"),
                "create update patch delete deletecollection",
            ),
        ),
    ];
    cluster_wide
        .chain(home(Some(namespace)))
        .chain(people)
        .chain([metrics_reader()])
        .collect()
}

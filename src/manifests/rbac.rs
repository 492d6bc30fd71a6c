//! Every right that Fissile has, each with its reason.

use serde_json::{Value, json};

use crate::operator::{KEYS_SECRET, OPERATOR, ROUTER, platform::builders::qualified};

const GROUP: &str = "fission.io";
/// The kinds that tenants write.
const SPECS: &str = "environments functions packages httptriggers";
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
type Right = (&'static str, Scope, &'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
pub const RIGHTS: [Right; 23] = {
    use Scope::{Cluster, Home, Served};
    const STATUSES: &str = "environments/status functions/status packages/status httptriggers/status functionservicerecords/status";
    [
        (OPERATOR, Served, GROUP, SPECS, "list watch", "Reads specs, and never writes them."),
        (OPERATOR, Served, GROUP, STATUSES, "update", "Reports conditions and publishes addresses."),
        (OPERATOR, Served, GROUP, "functionservicerecords", OWN, "One per Function."),
        (OPERATOR, Served, "apps", "replicasets deployments", OWN, "Pools, functions' Deployments, and the router."),
        (OPERATOR, Served, "autoscaling", "horizontalpodautoscalers", OWN, "Scales functions' Deployments."),
        (OPERATOR, Served, "", "services", OWN, "For functions' Deployments and the two roles."),
        (OPERATOR, Served, "networking.k8s.io", "networkpolicies", OWN, "Lets only routers call function pods."),
        (OPERATOR, Served, "", "configmaps", OWN, "Reads those that functions name; writes its CA and Deployments' code."),
        (OPERATOR, Served, "", "secrets", "get list watch", "Watches metadata only, which RBAC cannot say, and reads those that functions name."),
        (OPERATOR, Served, "", "serviceaccounts", "list watch", "Sees which are opted in for functions."),
        (OPERATOR, Served, "", "pods", "list watch patch delete", "Relabels claimed pods and deletes idle ones."),
        (OPERATOR, Served, "", "pods/log", "get", "Keeps the end of a failed pod's log."),
        (OPERATOR, Served, "events.k8s.io", "events", "create patch", "Warns of problems."),
        (OPERATOR, Home, "", "secrets", "create", "Its keys, on first start."),
        (OPERATOR, Home, "", "secrets", "update", "Rotates its CA. This right names that one Secret."),
        (OPERATOR, Home, "", "pods", "get", "Its own pod names the image of routers and fetchers."),
        (OPERATOR, Home, "coordination.k8s.io", "leases", "get create update", "Leader election."),
        (OPERATOR, Home, "policy", "poddisruptionbudgets", OWN, "One per role."),
        (OPERATOR, Cluster, "", "namespaces", "list watch", "A namespace's Pod Security level decides runAsNonRoot."),
        (OPERATOR, Cluster, "authentication.k8s.io", "tokenreviews", "create", "Routers and fetchers prove who they are."),
        (OPERATOR, Cluster, GROUP, "platforms", "list watch", "Reads its settings."),
        (OPERATOR, Cluster, GROUP, "platforms/status", "update", "Reports on the routers."),
        (ROUTER, Served, GROUP, "httptriggers functionservicerecords", "list watch", "Builds its tables."),
    ]
};

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": resources.split(' ').collect::<Vec<_>>(), "verbs": verbs.split(' ').collect::<Vec<_>>()})
}

pub fn rules(role: &str, scopes: &[Scope]) -> Vec<Value> {
    let held = RIGHTS.iter().filter(|(holder, scope, ..)| *holder == role && scopes.contains(scope));
    let build = |(_, _, group, resources, verbs, _): &Right| {
        let mut rule = rule(group, resources, verbs);
        if (*resources, *verbs) == ("secrets", "update") {
            rule["resourceNames"] = json!([KEYS_SECRET]);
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
    namespace.into_iter().for_each(|namespace| subject["namespace"] = namespace.into());
    json!({
        "apiVersion": role["apiVersion"], "kind": format!("{}Binding", role["kind"].as_str().unwrap_or_default()),
        "metadata": role["metadata"], "subjects": [subject],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": role["metadata"]["name"]},
    })
}

/// The operator's rights in its own namespace, and their binding.
pub fn home(namespace: Option<&str>) -> [Value; 2] {
    let mut role = role("Role", "fissile-operator-home", rules(OPERATOR, &[Scope::Home]));
    namespace.into_iter().for_each(|namespace| role["metadata"]["namespace"] = namespace.into());
    [role.clone(), binding(&role, OPERATOR, namespace)]
}

/// Joins one of Kubernetes' own roles for people.
fn aggregated(into: &str, rule: Value) -> Value {
    let mut role = role("ClusterRole", &qualified(into), vec![rule]);
    role["metadata"]["labels"] = json!({format!("rbac.authorization.k8s.io/aggregate-to-{into}"): "true"});
    role
}

/// For an install that serves every namespace.
pub fn all(namespace: &str) -> Vec<Value> {
    let cluster_wide = [OPERATOR, ROUTER].into_iter().flat_map(|name| {
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": qualified(name), "namespace": namespace}});
        let role = role("ClusterRole", &qualified(name), rules(name, &[Scope::Served, Scope::Cluster]));
        [account, role.clone(), binding(&role, name, Some(namespace))]
    });
    // Routers send calls wherever a record's status points, so people may only read records.
    let people = [
        aggregated("view", rule(GROUP, &format!("{SPECS} functionservicerecords"), "get list watch")),
        aggregated("edit", rule(GROUP, SPECS, "create update patch delete deletecollection")),
    ];
    cluster_wide.chain(home(Some(namespace))).chain(people).collect()
}

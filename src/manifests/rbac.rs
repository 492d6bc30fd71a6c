//! Every right that Fissile has, each with its reason.

use serde_json::{Value, json};

use super::NAMESPACE;
use crate::operator::{OPERATOR, ROUTER};

const GROUP: &str = "fission.io";
const READ: &str = "get list watch";
/// The kinds that users write.
const SPECS: &str = "environments functions packages httptriggers";

fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

fn operator_rules() -> Vec<Value> {
    let statuses = SPECS.split(' ').chain(["functionservicerecords"]).map(|kind| format!("{kind}/status"));
    vec![
        // It reads users' specs and never writes them.
        rule(GROUP, SPECS, "list watch"),
        rule(GROUP, &statuses.collect::<Vec<_>>().join(" "), "update"),
        // What it makes and repairs. Setting an owner on an existing object takes `delete`.
        rule(GROUP, "functionservicerecords", "get list watch create update patch delete"),
        rule("apps", "replicasets deployments", "get list watch create update patch delete"),
        rule("autoscaling", "horizontalpodautoscalers", "get list watch create update patch delete"),
        rule("", "services", "get list watch create update patch delete"),
        rule("networking.k8s.io", "networkpolicies", "get list watch create update patch delete"),
        // Its CA beside each pool, the code of Deployments, and the ConfigMaps that functions refer to.
        rule("", "configmaps", "get list watch create update patch delete"),
        // It watches Secrets' metadata, and reads those that functions refer to. RBAC cannot say "metadata only".
        rule("", "secrets", READ),
        // Claimed pods are relabelled, and idle ones deleted.
        rule("", "pods", "list watch patch delete"),
        // The end of a failed pod's log is kept in its record.
        rule("", "pods/log", "get"),
        // A namespace's Pod Security level decides runAsNonRoot.
        rule("", "namespaces", "list watch"),
        rule("events.k8s.io", "events", "create patch"),
        // Routers and fetchers prove who they are with a token.
        rule("authentication.k8s.io", "tokenreviews", "create"),
    ]
}

fn operator_home_rules() -> Vec<Value> {
    vec![
        // Its own keys, on first start.
        rule("", "secrets", "create"),
        // Its own pod names the fetcher's image.
        rule("", "pods", "get"),
        rule("coordination.k8s.io", "leases", "get create update patch"),
    ]
}

fn role(kind: &str, name: &str, rules: Vec<Value>) -> Value {
    let mut role =
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "rules": rules});
    if kind == "Role" {
        role["metadata"]["namespace"] = NAMESPACE.into();
    }
    role
}

fn granted(kind: &str, account: &str, rules: Vec<Value>) -> [Value; 2] {
    let role = role(kind, &format!("fissile-{account}"), rules);
    let binding = json!({
        "apiVersion": role["apiVersion"], "kind": format!("{kind}Binding"), "metadata": role["metadata"],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
    });
    [role, binding]
}

/// Joins one of Kubernetes' own roles for people.
fn aggregated(into: &str, rules: Vec<Value>) -> Value {
    let mut role = role("ClusterRole", &format!("fissile-{into}"), rules);
    role["metadata"]["labels"] = json!({format!("rbac.authorization.k8s.io/aggregate-to-{into}"): "true"});
    role
}

pub fn all() -> Vec<Value> {
    let account = |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": NAMESPACE}});
    [
        [account(OPERATOR), account(ROUTER)],
        granted("ClusterRole", OPERATOR, operator_rules()),
        granted("Role", OPERATOR, operator_home_rules()),
        granted("ClusterRole", ROUTER, vec![rule(GROUP, "httptriggers functionservicerecords", "list watch")]),
        // Nobody is given the right to write records: routers send calls wherever they point.
        [
            aggregated("view", vec![rule(GROUP, &format!("{SPECS} functionservicerecords"), READ)]),
            aggregated("edit", vec![rule(GROUP, SPECS, "create update patch delete deletecollection")]),
        ],
    ]
    .concat()
}

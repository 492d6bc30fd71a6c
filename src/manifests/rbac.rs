//! The accounts, roles and bindings that give Fissile, and people, their rights.

use k8s_openapi::{
    api::{
        core::v1::ServiceAccount,
        rbac::v1::{
            ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
        },
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::{Value, json};

use super::rights::{self, Scope};
use crate::{
    api::catalog::{Category, GROUP, Kind},
    support::scrapers::METRICS_PATH,
    workload::{ACCESS_PROXY_NAME, OPERATOR, PROXY_NAME, platform::builders::qualified},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

fn rule(group: &str, resources: &str, verbs: &str) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(words(resources)),
        verbs: words(verbs),
        ..Default::default()
    }
}

pub fn rules(role: &str, scopes: &[Scope]) -> Vec<PolicyRule> {
    let mut rules = Vec::new();
    for (holder, rights) in rights::by_role() {
        for right in rights {
            if holder == role && scopes.contains(&right.scope) {
                rules.push(PolicyRule {
                    resource_names: right.object.map(|name| vec![name.to_owned()]),
                    ..rule(right.group, &right.resources, right.verbs)
                });
            }
        }
    }
    rules
}

fn metadata(name: &str, namespace: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: namespace.map(str::to_owned),
        ..Default::default()
    }
}

fn cluster_role(name: &str, rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole {
        metadata: metadata(name, None),
        rules: Some(rules),
        ..Default::default()
    }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: RBAC_GROUP.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    }
}

/// With no namespace, a RoleBinding's subject is in the binding's own.
fn account_of(role: &str, namespace: Option<&str>) -> Subject {
    Subject {
        kind: "ServiceAccount".into(),
        name: qualified(role),
        namespace: namespace.map(str::to_owned),
        api_group: None,
    }
}

/// A Role and its RoleBinding.
fn bound_role(
    name: &str,
    namespace: Option<&str>,
    rules: Vec<PolicyRule>,
    subject: Subject,
) -> (Value, Value) {
    let role = Role {
        metadata: metadata(name, namespace),
        rules: Some(rules),
    };
    let binding = RoleBinding {
        metadata: metadata(name, namespace),
        role_ref: role_ref("Role", name),
        subjects: Some(vec![subject]),
    };
    (json!(role), json!(binding))
}

/// Lets every ServiceAccount send requests to one port of one Service, through the API server.
/// People act as one of their namespace. On GKE, `system:authenticated` is anyone with a Google
/// account.
fn proxy_role(name: &str, namespace: Option<&str>, port: &str, verb: &str) -> (Value, Value) {
    let proxy = PolicyRule {
        resource_names: Some(vec![port.to_owned()]),
        ..rule("", "services/proxy", verb)
    };
    let everyone = Subject {
        api_group: Some(RBAC_GROUP.into()),
        kind: "Group".into(),
        name: "system:serviceaccounts".into(),
        namespace: None,
    };
    bound_role(name, namespace, vec![proxy], everyone)
}

/// The roles in Fissile's own namespace, and their bindings: the operator's, and everyone's ways to
/// the store and to the routers' access port.
pub fn home(namespace: Option<&str>) -> [Value; 6] {
    // The API server only carries the requests. The store wants a grant, which takes the right to
    // write a Package, and a router wants a token of the tenant's namespace.
    let (upload, upload_binding) = proxy_role("fissile-upload", namespace, PROXY_NAME, "update");
    let (access, access_binding) =
        proxy_role("fissile-access", namespace, ACCESS_PROXY_NAME, "get");
    let (own, own_binding) = bound_role(
        "fissile-operator-home",
        namespace,
        rules(OPERATOR, &[Scope::Home]),
        account_of(OPERATOR, namespace),
    );
    [
        own,
        own_binding,
        upload,
        upload_binding,
        access,
        access_binding,
    ]
}

/// Joins one of Kubernetes' own roles for people.
fn aggregated(into: &str, resources: &str, verbs: &str) -> Value {
    let mut role = cluster_role(&qualified(into), vec![rule(GROUP, resources, verbs)]);
    let label = format!("{RBAC_GROUP}/aggregate-to-{into}");
    role.metadata.labels = Some([(label, "true".to_owned())].into());
    json!(role)
}

/// Routers send calls wherever a record's status points, so people may only read records. A
/// Package's status is how the CLIs ask for a failed build to be tried again.
fn for_people() -> [Value; 2] {
    let specs = rights::resources(Kind::is_written_by_tenants);
    let records = rights::resources(|kind| kind.category == Category::Record);
    let readable = format!("{specs} {records}");
    let writable = format!("{specs} packages/status");
    [
        aggregated("view", &readable, "get list watch"),
        aggregated(
            "edit",
            &writable,
            "create update patch delete deletecollection",
        ),
    ]
}

/// For an administrator to bind to a scraper.
pub fn metrics_reader() -> Value {
    let rule = PolicyRule {
        non_resource_urls: Some(vec![METRICS_PATH.to_owned()]),
        verbs: words("get"),
        ..Default::default()
    };
    json!(cluster_role(&qualified("metrics-reader"), vec![rule]))
}

/// For an install that serves every namespace.
pub fn all(namespace: &str) -> Vec<Value> {
    let mut objects = Vec::new();
    for (role, _) in rights::by_role() {
        let name = qualified(role);
        let account = ServiceAccount {
            metadata: metadata(&name, Some(namespace)),
            ..Default::default()
        };
        let granted = cluster_role(
            &name,
            rules(role, &[Scope::Served, Scope::Cluster, Scope::WithoutOlm]),
        );
        let binding = ClusterRoleBinding {
            metadata: metadata(&name, None),
            role_ref: role_ref("ClusterRole", &name),
            subjects: Some(vec![account_of(role, Some(namespace))]),
        };
        objects.extend([json!(account), json!(granted), json!(binding)]);
    }
    objects.extend(home(Some(namespace)));
    objects.extend(for_people());
    objects.push(metrics_reader());
    objects
}

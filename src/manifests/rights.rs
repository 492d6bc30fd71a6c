//! Every right that Fissile has, each with its reason. Lists of resources and of verbs are words
//! with spaces between them.

use self::Scope::{Cluster, Home, Served, WithoutOlm};
use crate::{
    api::catalog::{self, Category, GROUP, Kind},
    workload::{DURABLE, FISSION_WEBHOOKS, KEEP_POLICY, KEYS_SECRET, OPERATOR, ROUTER, STORE},
};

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
    /// The same, but not under OLM, which keeps the CRDs by itself.
    WithoutOlm,
}

pub struct Right {
    pub scope: Scope,
    pub group: &'static str,
    pub resources: String,
    pub verbs: &'static str,
    pub reason: &'static str,
    /// The one object that it is limited to, if any.
    pub object: Option<&'static str>,
}

impl Right {
    fn new(
        scope: Scope,
        group: &'static str,
        resources: &str,
        verbs: &'static str,
        reason: &'static str,
    ) -> Self {
        Self {
            scope,
            group,
            resources: resources.to_owned(),
            verbs,
            reason,
            object: None,
        }
    }

    fn only(self, object: &'static str) -> Self {
        Self {
            object: Some(object),
            ..self
        }
    }
}

/// Each role that has a ServiceAccount, with its rights.
pub fn by_role() -> [(&'static str, Vec<Right>); 4] {
    [
        (OPERATOR, operator()),
        (ROUTER, router()),
        (STORE, for_scrapers()),
        (DURABLE, durable()),
    ]
}

/// The resources of the catalog's kinds that pass a test.
pub fn resources(wanted: impl Fn(&Kind) -> bool) -> String {
    let kinds = catalog::KINDS.iter().filter(|kind| wanted(kind));
    let plurals: Vec<_> = kinds.map(|kind| kind.resource().plural).collect();
    plurals.join(" ")
}

fn statuses(resources: &str) -> String {
    let statuses: Vec<_> = resources
        .split(' ')
        .map(|name| format!("{name}/status"))
        .collect();
    statuses.join(" ")
}

fn operator() -> Vec<Right> {
    let specs = resources(Kind::is_written_by_tenants);
    let namespaced = resources(Kind::is_namespaced);
    let records = resources(|kind| kind.category == Category::Record);
    let settings = resources(|kind| kind.category == Category::Settings);
    vec![
        Right::new(
            Served,
            GROUP,
            &specs,
            "list watch",
            "Reads specs, and never writes them.",
        ),
        Right::new(
            Served,
            GROUP,
            "httptriggers canaryconfigs functionaliases",
            "patch",
            "Notes a route's refusal and a canary's outcome in annotations, which a backup \
             keeps. Labels an alias with its function.",
        ),
        Right::new(
            Served,
            GROUP,
            "functionversions",
            "create patch delete",
            "Publishes and retires them as `spec.versioning` asks, and labels them.",
        ),
        Right::new(
            Served,
            GROUP,
            "functionreleases",
            "delete",
            "Deletes a preview when its time is up.",
        ),
        Right::new(
            Served,
            GROUP,
            &statuses(&namespaced),
            "update",
            "Reports conditions and publishes addresses.",
        ),
        Right::new(
            Served,
            GROUP,
            "packages",
            "delete",
            "Deletes unused layers whose label asks for that.",
        ),
        Right::new(Served, "batch", "jobs", OWN, "Builds source packages."),
        Right::new(
            Served,
            GROUP,
            &records,
            OWN,
            "One per Function and version.",
        ),
        Right::new(
            Served,
            "apps",
            "replicasets deployments",
            OWN,
            "Pools, functions' Deployments, queues' consumers and the router.",
        ),
        Right::new(
            Served,
            "autoscaling",
            "horizontalpodautoscalers",
            OWN,
            "Scales functions' Deployments.",
        ),
        Right::new(
            Served,
            "",
            "services",
            OWN,
            "For functions' Deployments and the roles.",
        ),
        Right::new(
            Served,
            "networking.k8s.io",
            "networkpolicies",
            OWN,
            "Lets only routers call function pods.",
        ),
        Right::new(
            Served,
            "networking.k8s.io",
            "ingresses",
            OWN,
            "For routes that ask for one.",
        ),
        Right::new(
            Served,
            "gateway.networking.k8s.io",
            "httproutes",
            OWN,
            "The same.",
        ),
        Right::new(
            Served,
            "discovery.k8s.io",
            "endpointslices",
            OWN,
            "Leads those from a tenant's namespace to the routers.",
        ),
        Right::new(
            Served,
            "discovery.k8s.io",
            "endpointslices/restricted",
            "create",
            "OpenShift asks this of whoever puts pods' addresses in them.",
        ),
        Right::new(
            Served,
            "",
            "replicationcontrollers",
            "list watch",
            "A KubernetesWatchTrigger may name them.",
        ),
        Right::new(
            Served,
            "",
            "configmaps",
            OWN,
            "Reads those that functions name; writes its CA, Deployments' code, last good \
             releases and builds' results.",
        ),
        Right::new(
            Served,
            "",
            "secrets",
            "get list watch",
            "Watches metadata only, which RBAC cannot say, and reads those that functions and \
             triggers name.",
        ),
        Right::new(
            Served,
            "",
            "serviceaccounts",
            "list watch",
            "Sees which are opted in for functions.",
        ),
        Right::new(
            Served,
            "",
            "serviceaccounts",
            "impersonate",
            "Reads what a KubernetesWatchTrigger watches as the opted-in account that it names.",
        ),
        Right::new(
            Served,
            "",
            "limitranges resourcequotas",
            "list watch",
            "Gives pods the limits that their namespace demands, and does not give itself.",
        ),
        Right::new(
            Served,
            "",
            "pods",
            "list watch create patch delete",
            "Relabels claimed pods, deletes idle ones, and makes those that no pool pod can \
             stand in for.",
        ),
        Right::new(
            Served,
            "",
            "pods/resize",
            "patch",
            "Gives a claimed pod its function's resources.",
        ),
        Right::new(
            Served,
            "",
            "pods/log",
            "get",
            "Keeps the end of a function's log when its pod ends, and checks a silent router's node.",
        ),
        Right::new(
            Served,
            "events.k8s.io",
            "events",
            "create patch",
            "Warns of problems.",
        ),
        Right::new(Home, "", "secrets", "create", "Its keys, on first start."),
        Right::new(
            Home,
            "",
            "secrets",
            "update",
            "Rotates its CA. This right names that one Secret.",
        )
        .only(KEYS_SECRET),
        Right::new(
            Home,
            "",
            "pods",
            "get",
            "Its own pod names the image of routers and fetchers.",
        ),
        Right::new(
            Home,
            "coordination.k8s.io",
            "leases",
            "get create update",
            "Leader election.",
        ),
        Right::new(Home, "policy", "poddisruptionbudgets", OWN, "One per role."),
        Right::new(
            Home,
            "",
            "persistentvolumeclaims",
            "list watch create patch delete",
            "The volumes of the store and the durable role. It deletes only a claim that is not bound.",
        ),
        Right::new(
            Home,
            "",
            "pods/status",
            "patch",
            "Marks a router as not Ready when its node has gone silent.",
        ),
        Right::new(
            WithoutOlm,
            "admissionregistration.k8s.io",
            "validatingadmissionpolicies validatingadmissionpolicybindings",
            "create patch",
            "Keeps an uninstall from deleting the CRDs. This right names that one policy.",
        )
        .only(KEEP_POLICY),
        Right::new(Cluster, "", "nodes", "list watch", "Learns their zones."),
        Right::new(
            Cluster,
            "",
            "namespaces",
            "list watch",
            "A namespace's Pod Security level decides runAsNonRoot.",
        ),
        Right::new(
            Cluster,
            "authentication.k8s.io",
            "tokenreviews",
            "create",
            "Routers, fetchers, consumers and scrapers prove who they are.",
        ),
        Right::new(
            Cluster,
            "authorization.k8s.io",
            "subjectaccessreviews",
            "create",
            "Asks whether a scraper may read its metrics.",
        ),
        Right::new(
            Cluster,
            "admissionregistration.k8s.io",
            "validatingwebhookconfigurations",
            "get",
            "Stays idle while Fission's is there. This right names that one.",
        )
        .only(FISSION_WEBHOOKS),
        Right::new(
            Cluster,
            GROUP,
            &settings,
            "list watch",
            "Reads its settings.",
        ),
        Right::new(
            Cluster,
            GROUP,
            &statuses(&settings),
            "update",
            "Reports on the routers.",
        ),
    ]
}

fn router() -> Vec<Right> {
    vec![
        Right::new(
            Served,
            GROUP,
            "httptriggers functionservicerecords functionaliases functionreleases",
            "list watch",
            "Builds its tables.",
        ),
        Right::new(
            Cluster,
            GROUP,
            "platforms",
            "list watch",
            "Reads which hosts are reserved.",
        ),
        Right::new(Cluster, "", "nodes", "get", "Learns its own zone."),
        Right::new(
            Cluster,
            "authentication.k8s.io",
            "tokenreviews",
            "create",
            "Scrapers and tenants prove who they are.",
        ),
        Right::new(
            Cluster,
            "authorization.k8s.io",
            "subjectaccessreviews",
            "create",
            "Asks whether they may read its metrics.",
        ),
    ]
}

fn durable() -> Vec<Right> {
    let mut rights = vec![
        Right::new(
            Served,
            GROUP,
            "functionservicerecords functionaliases functionreleases workflows",
            "list watch",
            "Learns what to call, and in which version.",
        ),
        Right::new(
            Served,
            GROUP,
            "workflowruns",
            "get list watch patch delete",
            "Starts their runs, marks them as started, and deletes them as `historyRetention` asks.",
        ),
        Right::new(
            Served,
            GROUP,
            "workflowruns/status",
            "patch",
            "Says how they do.",
        ),
        Right::new(
            Served,
            GROUP,
            "functionversions",
            "patch",
            "Marks those that runs name.",
        ),
        Right::new(
            Cluster,
            "",
            "namespaces",
            "get list watch",
            "Deletes the calls and runs of one that has gone.",
        ),
        Right::new(
            Cluster,
            GROUP,
            "platforms",
            "get",
            "Learns whether its data is being moved.",
        ),
    ];
    rights.extend(for_scrapers());
    rights
}

fn for_scrapers() -> Vec<Right> {
    vec![
        Right::new(
            Cluster,
            "authentication.k8s.io",
            "tokenreviews",
            "create",
            "Scrapers prove who they are.",
        ),
        Right::new(
            Cluster,
            "authorization.k8s.io",
            "subjectaccessreviews",
            "create",
            "Asks whether they may read its metrics.",
        ),
    ]
}

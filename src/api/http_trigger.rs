//! HTTPTrigger: a route to a function.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    common::{Problem, flagged},
    path_pattern::PathPattern,
    schema::{NAME, rules, set},
};

/// Condition: the route is valid and no older one takes its calls.
pub const ROUTE_ADMITTED: &str = "RouteAdmitted";

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];

/// Which requests go to which function.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "fission.io", version = "v1", kind = "HTTPTrigger", namespaced, category = "fissile")]
#[kube(status = "HTTPTriggerStatus", doc = "A route on the router that calls a Function in the same namespace.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Route", type_ = "string", json_path = ".status.route"))]
#[kube(printcolumn(name = "Function", type_ = "string", json_path = ".spec.functionref.name"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["functionref"], "x-kubernetes-validations" = rules(&[
    (&format!("{} || {}", set("relativeurl"), set("prefix")), "give a path in relativeurl or prefix"),
])))]
pub struct HTTPTriggerSpec {
    /// The function to call.
    pub functionref: FunctionReference,
    /// Match only this Host header, including any port. Default: any host.
    #[schemars(length(max = 261), pattern(r"^[-A-Za-z0-9._:\[\]]*$"))]
    pub host: String,
    /// An exact path. `{name}` matches one segment and `{name:regex}` any text; each reaches the function as the
    /// header X-Fission-Params-NAME. The function sees the path `/`.
    #[schemars(length(max = 2048), extend("x-kubernetes-validations" = path_rules()))]
    pub relativeurl: String,
    /// A path and all below it; it wins over `relativeurl`. The function sees the remainder.
    #[schemars(length(max = 2048), extend("x-kubernetes-validations" = path_rules()))]
    pub prefix: Option<String>,
    /// Let the function see the whole path, prefix included.
    pub keep_prefix: bool,
    /// One method, added to `methods`.
    #[schemars(extend("enum" = [[""].as_slice(), &METHODS].concat()))]
    pub method: String,
    /// The methods to match. With none here or in `method`, GET.
    #[schemars(length(max = 32), inner(pattern(format!("^({})$", METHODS.join("|")))))]
    pub methods: Option<Vec<String>>,
    /// Stored, but asynchronous calls are not implemented.
    #[schemars(extend("enum" = ["", "async"]))]
    pub invocation_mode: String,
    /// Stored, but no Ingress is made yet.
    pub createingress: bool,
    /// Stored, but no Ingress is made yet.
    pub ingressconfig: IngressConfig,
    /// Stored, but no Ingress or HTTPRoute is made yet.
    pub route_config: Option<RouteConfig>,
    /// Stored, but CORS is not implemented.
    pub cors_config: Option<CorsConfig>,
}

fn path_rules() -> Value {
    rules(&[
        ("self == '' || (self.startsWith('/') && self != '/')", "must start with '/' and be more than '/'"),
        ("!self.matches('/[.][.](/|$)')", "cannot contain a '..' segment"),
        (
            "!self.matches('^/(router-healthz$|readyz$|_version$|auth/login$|fission-function/)')",
            "this path is reserved for the router",
        ),
    ])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("self.?type.orValue('') == 'function-weights' || {}", set("name")), "name is required"),
    ("self.?type.orValue('') != 'function-weights' || (has(self.functionweights) && self.functionweights.size() > 0)",
        "type function-weights needs functionweights"),
    (&format!("!({} && {})", set("alias"), set("version")), "give either alias or version, not both"),
])))]
pub struct FunctionReference {
    /// `name` (the default) or `function-weights`.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["", "name", "function-weights"]))]
    pub type_: String,
    /// The Function's name.
    #[schemars(length(max = 253), pattern(NAME))]
    pub name: String,
    /// Stored, but weighted routes are not implemented.
    pub functionweights: Option<BTreeMap<String, u32>>,
    /// Stored, but aliases are not implemented.
    #[schemars(length(max = 253))]
    pub alias: String,
    /// Stored, but versions are not implemented.
    #[schemars(length(max = 253))]
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IngressConfig {
    /// Annotations for the Ingress.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Its path.
    pub path: String,
    /// Its host, or `*`.
    pub host: String,
    /// The Secret with its certificate.
    pub tls: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["provider"]))]
pub struct RouteConfig {
    /// What to make.
    #[schemars(extend("enum" = ["ingress", "gateway"]))]
    pub provider: String,
    /// Its hosts.
    pub hostnames: Option<Vec<String>>,
    /// Its path.
    pub path: String,
    /// Its annotations.
    pub annotations: Option<BTreeMap<String, String>>,
    /// The Secret with its certificate.
    pub tls: String,
    /// Gateway API settings.
    pub gateway: Option<Gateway>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateways to attach to.
    pub parent_refs: Option<Vec<ParentReference>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParentReference {
    /// The Gateway's name.
    pub name: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// One of its listeners.
    pub section_name: Option<String>,
    /// One of its ports.
    #[schemars(range(max = 65535))]
    pub port: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules(&[(
    "!(self.?allowCredentials.orValue(false) && has(self.allowOrigins) && '*' in self.allowOrigins)",
    "origin '*' cannot be combined with allowCredentials",
)])))]
pub struct CorsConfig {
    /// Origins that may call.
    #[schemars(length(max = 256), inner(length(max = 512)))]
    pub allow_origins: Option<Vec<String>>,
    /// Methods that they may use.
    pub allow_methods: Option<Vec<String>>,
    /// Headers that they may send.
    pub allow_headers: Option<Vec<String>>,
    /// Headers that they may read.
    pub expose_headers: Option<Vec<String>>,
    /// Whether they may send credentials.
    pub allow_credentials: bool,
    /// How long a preflight answer holds.
    pub max_age: String,
}

impl HTTPTriggerSpec {
    /// The path as written, and whether it is a prefix.
    pub fn path(&self) -> (&str, bool) {
        match self.prefix.as_deref() {
            None | Some("") => (&self.relativeurl, false),
            Some(prefix) => (prefix, true),
        }
    }

    /// The host and path that it lays claim to.
    pub fn place(&self) -> String {
        let (path, prefix) = self.path();
        format!("{}{path}{}", self.host, if prefix { "*" } else { "" })
    }

    pub fn all_methods(&self) -> Vec<&'static str> {
        let named = |method: &&str| self.method == *method || self.methods.iter().flatten().any(|m| m == method);
        let methods: Vec<_> = METHODS.into_iter().filter(named).collect();
        if methods.is_empty() { vec!["GET"] } else { methods }
    }

    /// The pattern to serve, or why the route cannot be served. Serving a pinned version from the newest code, or an
    /// asynchronous route synchronously, would do the wrong thing, so such routes are left out.
    pub fn pattern(&self) -> Result<PathPattern, Problem> {
        if let Some(field) = self.unservable().first() {
            return Err(Problem::new("Unsupported", format!("{field} is not implemented, so the route is not served")));
        }
        let (path, prefix) = self.path();
        PathPattern::parse(path, prefix).map_err(|cause| Problem::new("InvalidPath", format!("{path}: {cause}")))
    }

    fn unservable(&self) -> Vec<&'static str> {
        flagged(&[
            ("functionref.functionweights", self.functionref.type_ == "function-weights"),
            ("functionref.alias", !self.functionref.alias.is_empty()),
            ("functionref.version", !self.functionref.version.is_empty()),
            ("invocationMode", self.invocation_mode == "async"),
        ])
    }

    /// Fields in use that have no effect.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let ignored = flagged(&[
            ("createingress", self.createingress),
            ("routeConfig", self.route_config.is_some()),
            ("corsConfig", self.cors_config.is_some()),
        ]);
        [self.unservable(), ignored].concat()
    }
}

/// Among routes that match equally well, the lowest wins: the oldest, then by namespace and name.
pub type Seniority = (i64, String, String);

impl HTTPTrigger {
    /// When it came to its host and path: an edit must not let an old trigger take another's. `None` until the
    /// operator has dated such an edit.
    pub fn since(&self) -> Option<&Time> {
        let (status, place) = (self.status.as_ref(), self.spec.place());
        let dated = status.filter(|status| status.route.split_once(' ').is_some_and(|(_, seen)| seen == place));
        let unedited = self.metadata.generation.is_none_or(|generation| generation <= 1);
        let created = self.metadata.creation_timestamp.as_ref().filter(|_| unedited || dated.is_some());
        dated.and_then(|status| status.since.as_ref()).or(created)
    }

    pub fn seniority(&self) -> Seniority {
        let since = self.since().map_or(i64::MAX, |time| time.0.as_second());
        (since, self.namespace().unwrap_or_default(), self.name_any())
    }
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HTTPTriggerStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The methods, host and path in one line.
    pub route: String,
    /// When it came to this host and path. Of routes that conflict, the earliest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// Ready, RouteAdmitted and FieldsSupported.
    pub conditions: Vec<Condition>,
}

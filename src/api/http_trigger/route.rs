//! The spec and status of a route.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    claim::Claim,
    hosts::is_routers_address,
    methods::{ANY_METHOD, METHODS},
};
use crate::{
    api::{
        common::{Problem, flagged},
        function_reference::{FunctionReference, Weights},
        http_edge::{CorsConfig, IngressConfig, RouteConfig},
        kind::FormField,
        path_pattern::PathPattern,
        reason::Reason,
        route_auth::{Auth, Jwt},
        schema::{rules, set},
        shift::{OUTCOME, Shift},
    },
    support::kubernetes::annotation,
};

/// Condition: the route is valid and no other holds its host and path.
pub const ROUTE_ADMITTED: &str = "RouteAdmitted";
/// Condition, shown only while it is false: no other namespace holds a part of the route's paths.
pub const UNSHADOWED: &str = "Unshadowed";
/// Condition, if the spec asks for an Ingress or HTTPRoute: it exists, and a Gateway has accepted
/// the HTTPRoute.
pub const EXPOSED: &str = "Exposed";

pub const FORM: &[FormField] = &[
    FormField::new("relativeurl", "Path", "text"),
    FormField::new("functionref.name", "Function", "text"),
];

/// Which requests go to which function.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "HTTPTrigger",
    derive = "PartialEq",
    namespaced,
    category = "fissile"
)]
#[kube(
    status = "HTTPTriggerStatus",
    doc = "A route on the router that calls a Function in the same namespace."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(name = "Route", type_ = "string", json_path = ".status.route"))]
#[kube(printcolumn(
    name = "Function",
    type_ = "string",
    json_path = ".spec.functionref.name"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["functionref"], "x-kubernetes-validations" = rules(&[
    (&format!("{} || {}", set("relativeurl"), set("prefix")),
        "give a path in relativeurl or prefix"),
    (&format!("{} || (self.?relativeurl.orValue('') != '/' && self.?prefix.orValue('') != '/')",
        set("host")),
        "the path '/' needs a host"),
    // Fission's CLI writes back only the fields that it knows.
    ("has(self.auth) || !has(oldSelf.auth) || oldSelf.auth.?public.orValue(false)",
        "this would drop auth and open the route; keep it, or open it with auth: {public: true}"),
])))]
pub struct HTTPTriggerSpec {
    /// The function to call.
    pub functionref: FunctionReference,
    /// Match only this host, on any port unless it has one. Default: any host.
    #[schemars(length(max = 261), pattern(r"^[-A-Za-z0-9._:\[\]]*$"))]
    pub host: String,
    /// An exact path. `{name}` matches one segment and `{name:regex}` any text; each reaches the
    /// function as the header X-Fission-Params-NAME. The function sees the path `/`.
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
    /// The methods to match, or `*` for any. With none here or in `method`, GET. GET includes HEAD.
    #[schemars(length(max = 32), inner(pattern(format!("^({}|[*])$", METHODS.join("|")))))]
    pub methods: Option<Vec<String>>,
    /// With `async`, every call is stored and answered with 202.
    #[schemars(extend("enum" = ["", "async"]))]
    pub invocation_mode: String,
    /// Make an Ingress for the route, in this namespace.
    pub createingress: bool,
    /// That Ingress's settings.
    pub ingressconfig: IngressConfig,
    /// Make an Ingress or a Gateway API HTTPRoute, in this namespace. It wins over `createingress`.
    pub route_config: Option<RouteConfig>,
    /// Let pages of other origins call the route. Without it, CORS is left to the function.
    pub cors_config: Option<CorsConfig>,
    /// Who may call. Default: anyone.
    pub auth: Option<Auth>,
}

fn path_rules() -> Value {
    rules(&[
        ("self == '' || self.startsWith('/')", "must start with '/'"),
        (
            "!self.matches('/[.][.](/|$)')",
            "cannot contain a '..' segment",
        ),
        (
            "!self.matches('^/(router-healthz$|readyz$|_version$|auth/login$|fission-function/)')",
            "this path is reserved for the router",
        ),
    ])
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

    pub fn jwt(&self) -> Option<&Jwt> {
        self.auth.as_ref()?.jwt.as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.auth.as_ref().is_some_and(Auth::is_closed)
    }

    fn takes_any_method(&self) -> bool {
        self.methods.iter().flatten().any(|it| it == ANY_METHOD)
    }

    /// The methods as a person would list them.
    pub fn shown_methods(&self) -> String {
        if self.takes_any_method() {
            "ANY".into()
        } else {
            self.all_methods().join(",")
        }
    }

    pub fn all_methods(&self) -> Vec<&'static str> {
        if self.takes_any_method() {
            return [METHODS.as_slice(), &[ANY_METHOD]].concat();
        }
        let named = |method: &&str| {
            self.method == *method || self.methods.iter().flatten().any(|m| m == method)
        };
        let methods: Vec<_> = METHODS.into_iter().filter(named).collect();
        if methods.is_empty() {
            vec!["GET"]
        } else {
            methods
        }
    }

    /// The pattern to serve, or why the route cannot be served.
    pub fn pattern(&self) -> Result<PathPattern, Problem> {
        if self.functionref.is_weighted() && self.functionref.qualifier().is_some() {
            return Err(Problem::new(
                Reason::InvalidWeights,
                "functionweights takes no alias or version; an alias has weights of its own",
            ));
        }
        let weights = self.functionref.weights();
        if weights.values().all(|weight| *weight == 0) {
            return Err(Problem::new(
                Reason::InvalidWeights,
                "every one of functionref.functionweights is 0; raise one",
            ));
        }
        let (path, prefix) = self.path();
        if path == "/" && (self.host.is_empty() || is_routers_address(&self.host.to_lowercase())) {
            return Err(Problem::new(
                Reason::InvalidPath,
                "the path / needs a host that is not the routers' own address",
            ));
        }
        PathPattern::parse(path, prefix)
            .map_err(|cause| Problem::new(Reason::InvalidPath, format!("{path}: {cause}")))
    }

    pub fn is_async(&self) -> bool {
        self.invocation_mode == "async"
    }

    /// Fields in use that have no effect.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let reference = &self.functionref;
        let gateway = self
            .route_config
            .as_ref()
            .filter(|it| it.provider == "gateway");
        let has_weights = reference
            .functionweights
            .as_ref()
            .is_some_and(|weights| !weights.is_empty());
        flagged(&[
            (
                "functionref.functionweights, without type function-weights",
                has_weights && !reference.is_weighted(),
            ),
            (
                "routeConfig.tls, which is the Gateway's to set",
                gateway.is_some_and(|it| !it.tls.is_empty()),
            ),
        ])
    }
}

impl HTTPTrigger {
    /// What a canary has made of the weights, unless the spec's have been edited since. A route
    /// that has just been restored has no status, and goes by the outcome that is noted on it.
    pub fn shift(&self) -> Option<Shift> {
        let shift = match &self.status {
            Some(status) => status.canary.clone(),
            None => serde_json::from_str(annotation(&self.metadata, OUTCOME)).ok(),
        };
        shift.filter(|shift| shift.base == self.spec.functionref.weights())
    }

    pub fn live_weights(&self) -> Weights {
        self.shift()
            .map_or_else(|| self.spec.functionref.weights(), |shift| shift.weights)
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
    /// When it first came to this host and path. Of a namespace's routes that match equally well,
    /// the earliest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// The calls that it holds for its namespace: those of its spec, then those that it had before
    /// edits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Vec<Claim>>,
    /// The weights that a CanaryConfig has put in the place of the spec's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Shift>,
    /// Ready, RouteAdmitted, FieldsSupported; Exposed with an Ingress or HTTPRoute; Unshadowed
    /// while it is false.
    pub conditions: Vec<Condition>,
}

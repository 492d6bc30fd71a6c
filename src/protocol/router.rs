//! Messages between a router and the operator.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Uid,
    fetcher::Blob,
    history::{Counted, Question},
};
use crate::{
    api::{function::Executor, record::StartKind},
    support::jwt::Format,
};

/// The name of its Deployment and Service.
pub const ROUTER: &str = "router";
/// The port that callers reach.
pub const PUBLIC_PORT: u16 = 8888;
/// Calls any function by name, as Fission's internal port does. It listens on loopback, so only a
/// port-forward, which Kubernetes authorizes, reaches it.
pub const DIRECT_PORT: u16 = 8889;
pub const DIRECT_PATH: &str = "/fission-function/";
/// On the answer to a direct call that waited for a cold start: its stages in milliseconds.
pub const COLD_START_HEADER: &str = "x-fissile-cold-start";
/// Beside that: the kind of pod that it started on.
pub const START_KIND_HEADER: &str = "x-fissile-start";
/// Present only on the platform's own errors.
pub const COMPONENT_HEADER: &str = "x-fission-component";
/// How often a router sends [`FromRouter::Report`], with or without news.
pub const REPORT_PERIOD: Duration = Duration::from_millis(500);

/// On a fetcher's port, for who shows the function's call token: a [`PodLoad`], or 404 if the
/// runtime does not tell.
pub const LOAD_PATH: &str = "/load";
pub const MAX_LOAD_BYTES: usize = 1024;

/// What a runtime says of itself, so that routers know whether more calls can share it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLoad {
    /// A counter of the time that it has run or waited for a CPU.
    pub busy_micros: u64,
    /// In bytes, without the page cache.
    pub memory: u64,
    pub memory_limit: Option<u64>,
    /// Its calls must not overlap beyond `requestsPerPod`.
    pub alone: bool,
}

/// How these messages name a function. Routers take the namespace from where its record is, so a
/// record that a tenant has written cannot stand for another tenant's function.
pub fn function_id(namespace: &str, uid: &str) -> Uid {
    format!("{namespace}/{uid}").into()
}

/// Where a cold start's time went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    #[serde(default)]
    pub kind: StartKind,
    /// Getting a running pod.
    pub pod: Duration,
    /// Placing the code.
    pub fetch: Duration,
    /// The runtime loading it.
    pub load: Duration,
}

impl Stages {
    pub fn named(self) -> [(&'static str, Duration); 3] {
        [
            ("pod", self.pod),
            ("fetch", self.fetch),
            ("load", self.load),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromRouter {
    /// The pods that the function needs in all, or 0 when no call waits. It is a level, not a
    /// request for one more, so a message that crosses a grant claims no second pod.
    Want { function: Uid, pods: u32 },
    /// This pod must take no more calls.
    Reject { pod: Uid, why: Rejection },
    /// `used`: pods with a call in flight at any time since the last report, or the function itself
    /// for calls through its Service. `drained`: retired pods with none now. `load`: each function
    /// that has calls in flight or waiting now, and how many; calls that share a pod count as
    /// `requestsPerPod`. `called`: the functions to which a
    /// call has come since the last report.
    Report {
        used: Vec<Uid>,
        drained: Vec<Uid>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        load: Vec<(Uid, u32)>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        called: Vec<Uid>,
    },
    /// The router has this generation of these routes and records, or this epoch of these aliases
    /// and releases; 0 says that it has dropped one.
    Knows(Vec<(Uid, i64)>),
    /// Calls since the last such message, on routes that a canary is moving.
    Samples(Vec<Sample>),
    /// How calls have ended since the last such message, for each function that had any.
    Outcomes(Vec<Outcome>),
    /// A token names a key that the JWKS at this address did not have.
    UnknownKey { jwks_url: String },
    /// It has a call for the durable role, which does not answer.
    WantsDurable,
    /// Calls since the last such message, for functions' recent figures.
    Counted(Vec<Counted>),
    /// For a tenant of this namespace.
    Ask {
        id: u64,
        namespace: String,
        question: Question,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub function: Uid,
    /// The pod that answered, if one did.
    pub pod: Option<Uid>,
    /// Calls that the function answered with a status below 500.
    pub answered: u32,
    /// Calls that failed by its own fault: a 5xx, a crash or a timeout.
    pub failed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Or an alias, or a release.
    pub route: Uid,
    /// The canary's step that was in force.
    pub step: String,
    /// For a route, the target that it called. For the others, the record that took the calls.
    pub function: String,
    pub calls: u32,
    pub errors: u32,
}

/// What verifies a route's tokens. Routers may not read Secrets, and fetch nothing for a tenant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteKeys {
    /// Where they come from: they do not hold for a route that now names another source.
    pub source: String,
    /// With none, no token passes.
    pub entries: Vec<(Format, Blob)>,
    /// The names of API keys, by their SHA-256.
    #[serde(default)]
    pub api_keys: BTreeMap<String, String>,
    /// The Unix time after which they are too old to trust.
    pub until: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rejection {
    /// It has had its one call, or an earlier leader has retired it.
    Spent,
    /// A call outlived its deadline and the handler did not come back.
    Unresponsive,
    /// No connection to it could be opened.
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToRouter {
    /// The routers that are Ready, and the secret by which they know each other.
    Routers {
        secret: Blob,
        ready: Vec<(Uid, SocketAddr)>,
    },
    /// Use this pod now; the record will confirm it.
    Grant {
        function: Uid,
        pod: Uid,
        address: SocketAddr,
        #[serde(default)]
        executor: Executor,
        #[serde(default)]
        stages: Stages,
        #[serde(default)]
        revision: String,
    },
    /// Send this pod no new call, and report when it has none.
    Retire { function: Uid, pod: Uid },
    /// With no keys, the route needs none any more.
    Keys { route: Uid, keys: Option<RouteKeys> },
    /// Where the store is, and the secret that signs grants to read logs there.
    LogAccess {
        store_namespace: String,
        secret: Blob,
    },
    /// To [`FromRouter::Ask`].
    Answer { id: u64, json: String },
    /// No pod is coming. Only the reason is sent, as callers see it and a message could quote code.
    Refuse {
        function: Uid,
        reason: String,
        load_failed: bool,
    },
}

//! Messages between a fetcher and the operator, and the layout of the pod that they share.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

pub use super::content::{Blob, Code, Login};
use super::{
    Uid,
    history::Exception,
    layers::{Layer, Primed, Priming, Usage},
    sibling::Pass,
};
use crate::api::common::Problem;

/// The name of its container.
pub const FETCHER: &str = "fetcher";
pub const RUNTIME_PORT: u16 = 8888;
/// The fetcher's HTTP port. Nothing on it assigns the pod or reveals code.
pub const FETCHER_PORT: u16 = 8000;
/// Answers 200 with [`POD_UID_HEADER`] while the runtime holds the code and the pod takes new
/// connections.
pub const SERVING_PATH: &str = "/serving";
/// As [`SERVING_PATH`], but succeeds once in the pod's life: this is what makes `onceOnly` hold
/// across routers.
pub const TAKE_PATH: &str = "/take";
/// The runtime's preStop hook: answers once no connection to the runtime is left.
pub const DRAIN_PATH: &str = "/drain";
pub const POD_UID_HEADER: &str = "x-fissile-pod-uid";

/// The exit code of a runtime that had to stop before the work that its calls left running.
pub const BACKGROUND_WORK_CUT: i32 = 75;

pub const CODE_DIR: &str = "/userfunc";
pub const SECRETS_DIR: &str = "/secrets";
pub const CONFIGS_DIR: &str = "/configs";
/// The fetcher's own volume, which the runtime cannot see.
pub const STATE_DIR: &str = "/var/lib/fissile";
/// The most bytes of Secrets and ConfigMaps that one function may have.
pub const MAX_FILE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToFetcher {
    Assign(std::sync::Arc<Assignment>),
    /// Only for a generic pod whose runtime has said that it can be primed.
    Prime(std::sync::Arc<Priming>),
    /// Once on each connection, when the pod has a function. It is no part of the assignment, which
    /// a Deployment has in its template.
    Pass(Pass),
}

/// All that a pod is specialized with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub claim: Claim,
    pub code: Code,
    pub entry_point: String,
    /// The Environment's version.
    pub interface: u32,
    pub keep_archive: bool,
    /// 0 leaves the deadline to the operator.
    pub timeout_seconds: u32,
    pub secrets: Vec<File>,
    pub configs: Vec<File>,
    /// Docker configurations from pull secrets. They are no part of the revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logins: Vec<Login>,
    /// Variables, for a runtime that has said it takes them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Blob>,
    /// The digest of the token that routers send with this function's calls.
    #[serde(default)]
    pub call_token_sha256: String,
    /// How long the runtime may go on, once it is told to stop, with work that calls have left
    /// running.
    #[serde(default)]
    pub background_seconds: u32,
    /// The code is not loaded until the runtime says that its limit is this many bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<u64>,
    /// An earlier one wins over a later one, and the code over all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// [`Usage::folders`] of an earlier load, to be unpacked first. It is no part of the revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_folders: Vec<Blob>,
}

/// What a pod runs, for the rest of its life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub function: Uid,
    pub namespace: String,
    pub name: String,
    pub revision: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Relative to [`SECRETS_DIR`] or [`CONFIGS_DIR`].
    pub path: String,
    pub content: Blob,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FromFetcher {
    Report(Box<FetcherReport>),
    Exception { exception: Exception },
}

/// Sent on connecting and at every change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FetcherReport {
    pub state: PodState,
    /// The pod is shutting down.
    pub leaving: bool,
    /// The pod's own idea of its address, believed only if the connection comes from there too.
    pub ip: Option<IpAddr>,
    /// How long the last load took to place the code, and the runtime to load it.
    #[serde(default)]
    pub took: (Duration, Duration),
    #[serde(default)]
    pub abilities: Abilities,
    /// The fetcher knows [`Code::Stored`] and layers. A pool that an upgrade has yet to replace does
    /// not, and would load a function without its layers.
    #[serde(default)]
    pub reads_store: bool,
    /// It stays after an assignment, and then says what the pod started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub primed: Option<Primed>,
    /// Known soon after a function with layers has loaded, and added to as it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// What a generic runtime has said of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    /// It takes variables at specialization.
    pub env: bool,
    /// It tells its memory limit, which it sees a second before the pod's status does.
    pub memory_limit: bool,
    /// It refuses calls that lack the function's token.
    pub call_token: bool,
    /// It finds libraries in layers, which stay apart from the code.
    pub layers: bool,
    /// It imports from layers before it has a function, and tells what a function has imported.
    pub prime: bool,
    /// It tells how busy it is.
    pub load: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PodState {
    /// The runtime does not listen yet.
    #[default]
    Starting,
    Generic,
    Loading(Claim),
    Loaded(Claim),
    Failed(Claim, Problem),
    /// The function would have noticed that the pod was primed, for this reason. It is not to blame.
    Declined(Claim, String),
    /// The runtime exited, and the code went with it.
    Lost(Claim),
}

impl PodState {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Starting | Self::Generic => None,
            Self::Loading(claim)
            | Self::Loaded(claim)
            | Self::Failed(claim, _)
            | Self::Declined(claim, _)
            | Self::Lost(claim) => Some(claim),
        }
    }
}

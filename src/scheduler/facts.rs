//! A function pod, reduced to what decisions need.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod, PodStatus},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};

use super::requests::Requests;
use crate::{
    api::{
        common::{Problem, memory_limit},
        function::Executor,
        labels,
        reason::Reason,
    },
    protocol::{
        Uid,
        fetcher::{BACKGROUND_WORK_CUT, FETCHER, RUNTIME_PORT},
        logs::function_container,
    },
    support::kubernetes::{Key, annotation, is_ready, label, uid},
};

/// The kubelet's reasons for a container that waits because its image cannot be pulled.
const PULL_FAILURES: [&str; 4] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
];
/// The kubelet's reasons for a container that has its image but cannot start.
const START_FAILURES: [&str; 3] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];
/// The kubelet's reason for a resize that it accepted but could not carry out.
const RESIZE_FAILED: &str = "Error";

/// Enough for a stack trace, and little enough to keep several in a status.
const LOG_TAIL_BYTES: usize = 2048;
/// Of each exception.
const JVM_FRAMES: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// Still in this pool ReplicaSet.
    Pool { pool: String, runtime: String },
    /// Relabelled out of its pool, or made by the function's own Deployment.
    Claimed { function: Uid, revision: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub reason: Reason,
    pub at: Option<Time>,
    pub code: Option<i32>,
    pub log_tail: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub uid: Uid,
    pub key: Key,
    pub created: Timestamp,
    pub environment: Uid,
    pub executor: Executor,
    pub origin: Origin,
    /// Empty until it is scheduled.
    pub node: String,
    pub ip: Option<IpAddr>,
    pub port: u16,
    /// The opted-in ServiceAccount whose identity it holds, or empty.
    pub account: String,
    /// The runtime's container.
    pub container: String,
    /// Its status does not yet show that the runtime has started, so the kubelet has no log.
    pub starting: bool,
    pub ready: bool,
    /// Its author gave it a readiness probe.
    pub probed: bool,
    pub terminating: bool,
    /// The seconds that it was given when it was deleted.
    pub grace_seconds: Option<i64>,
    /// Evicted, or otherwise over for good.
    pub finished: bool,
    /// How its runtime last ended.
    pub exit: Option<Exit>,
    /// Why it cannot start.
    pub start_problem: Option<Problem>,
    /// It was made for one pool function.
    pub tailored: bool,
    /// The runtime's, in force, in bytes.
    pub memory_limit: Option<u64>,
    /// What its node has set aside for the runtime, if it says.
    pub allocated: Option<Requests>,
    /// Why its node does not give it the resources that it now asks for.
    pub resize_refused: Option<String>,
}

impl PodFacts {
    /// Its runtime's exit, if that was at the end of the time for work that calls had left running.
    pub fn cut_work(&self) -> Option<&Exit> {
        let stopped = self.terminating && self.executor != Executor::Container;
        self.exit
            .as_ref()
            .filter(|exit| stopped && exit.code == Some(BACKGROUND_WORK_CUT))
    }

    pub fn of(pod: &Pod) -> Self {
        let meta = &pod.metadata;
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let finished = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        let evicted = if finished { eviction(status) } else { None };
        let container = function_container(pod).map(str::to_owned);
        let runtime = containers(status).find(|it| Some(&it.name) == container.as_ref());
        Self {
            uid: uid(meta).into(),
            key: Key::of(meta),
            created: meta
                .creation_timestamp
                .as_ref()
                .map_or(Timestamp::UNIX_EPOCH, |time| time.0),
            environment: label(meta, labels::ENVIRONMENT_UID).into(),
            executor: Executor::parse(label(meta, labels::EXECUTOR_TYPE)),
            origin: origin(meta),
            node: pod
                .spec
                .as_ref()
                .and_then(|spec| spec.node_name.clone())
                .unwrap_or_default(),
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            port: annotation(meta, labels::PORT)
                .parse()
                .unwrap_or(RUNTIME_PORT),
            container: container.unwrap_or_default(),
            account: annotation(meta, labels::ACCOUNT).to_owned(),
            starting: runtime.is_none_or(is_yet_to_start),
            ready: is_ready(pod),
            probed: annotation(meta, labels::PROBED) == "true",
            terminating: meta.deletion_timestamp.is_some(),
            grace_seconds: meta.deletion_grace_period_seconds,
            finished,
            exit: evicted.or_else(|| exit(runtime?)).or_else(|| {
                containers(status)
                    .filter(|it| it.name != FETCHER)
                    .find_map(exit)
            }),
            start_problem: unschedulable(status)
                .or_else(|| containers(status).find_map(start_problem)),
            tailored: label(meta, labels::TAILORED) == "true",
            memory_limit: runtime.and_then(|it| memory_limit(it.resources.as_ref()?)),
            allocated: runtime.and_then(|it| it.allocated_resources.as_ref().map(Requests::of)),
            resize_refused: resize_refused(status),
        }
    }
}

fn origin(meta: &ObjectMeta) -> Origin {
    if label(meta, labels::MANAGED) == "true" {
        Origin::Pool {
            pool: label(meta, labels::POOL).to_owned(),
            runtime: label(meta, labels::RUNTIME).to_owned(),
        }
    } else {
        Origin::Claimed {
            function: label(meta, labels::FUNCTION_UID).into(),
            revision: label(meta, labels::REVISION).to_owned(),
        }
    }
}

fn eviction(status: &PodStatus) -> Option<Exit> {
    Some(Exit {
        reason: Reason::parse(status.reason.as_deref()?),
        at: None,
        code: None,
        log_tail: status.message.clone().unwrap_or_default(),
    })
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status
        .container_statuses
        .iter()
        .chain(&status.init_container_statuses)
        .flatten()
}

fn is_yet_to_start(container: &ContainerStatus) -> bool {
    container.restart_count == 0
        && container
            .state
            .as_ref()
            .is_some_and(|state| state.waiting.is_some())
}

fn exit(container: &ContainerStatus) -> Option<Exit> {
    let ended = [&container.state, &container.last_state]
        .into_iter()
        .flatten()
        .find_map(|state| state.terminated.as_ref())?;
    // An init container that has done its work.
    if container.ready && container.restart_count == 0 {
        return None;
    }
    let log = ended.message.as_deref().unwrap_or_default();
    Some(Exit {
        reason: ended
            .reason
            .as_deref()
            .map(Reason::parse)
            .filter(|reason| *reason == Reason::OOMKilled)
            .unwrap_or(Reason::RuntimeExited),
        at: ended.finished_at.clone(),
        code: Some(ended.exit_code),
        log_tail: log_tail(log),
    })
}

pub fn log_tail(log: &str) -> String {
    let mut frames = 0;
    // A JVM prints an exception's message first, and then enough frames to push it out.
    let is_kept = |line: &&str| {
        frames = if line.starts_with("\tat ") {
            frames + 1
        } else {
            0
        };
        frames <= JVM_FRAMES
    };
    let log = String::from_iter(log.split_inclusive('\n').filter(is_kept));
    let start = log.ceil_char_boundary(log.len().saturating_sub(LOG_TAIL_BYTES));
    log[start..].to_owned()
}

fn unschedulable(status: &PodStatus) -> Option<Problem> {
    let refused = status
        .conditions
        .iter()
        .flatten()
        .find(|it| it.reason.as_deref() == Some(Reason::Unschedulable.as_str()))?;
    Some(Problem::new(
        Reason::Unschedulable,
        refused.message.clone().unwrap_or_default(),
    ))
}

fn resize_refused(status: &PodStatus) -> Option<String> {
    let mut conditions = status
        .conditions
        .iter()
        .flatten()
        .filter(|it| it.status == "True");
    let refused = conditions.find(|it| {
        it.type_ == "PodResizePending"
            || (it.type_ == "PodResizeInProgress" && it.reason.as_deref() == Some(RESIZE_FAILED))
    })?;
    Some(
        refused
            .message
            .clone()
            .or_else(|| refused.reason.clone())
            .unwrap_or_default(),
    )
}

fn start_problem(container: &ContainerStatus) -> Option<Problem> {
    let waiting = container
        .state
        .as_ref()
        .and_then(|state| state.waiting.as_ref());
    let name = &container.name;
    let image = &container.image;
    let detail = waiting
        .and_then(|waiting| waiting.message.as_deref())
        .unwrap_or_default();
    match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        Some(reason) if PULL_FAILURES.contains(&reason) => Some(Problem::new(
            Reason::ImagePullFailed,
            format!("image {image} cannot be pulled; check its name and pull secret: {detail}"),
        )),
        Some(reason) if START_FAILURES.contains(&reason) => Some(Problem::new(
            Reason::ContainerCannotStart,
            format!("container {name} cannot start: {detail}"),
        )),
        _ => crash_loop(container),
    }
}

fn crash_loop(container: &ContainerStatus) -> Option<Problem> {
    let is_running = container
        .state
        .as_ref()
        .is_some_and(|state| state.running.is_some());
    if container.restart_count <= 0 || is_running || container.ready {
        return None;
    }
    let exit = exit(container)?;
    let name = &container.name;
    let reason = &exit.reason;
    let code = exit.code.unwrap_or_default();
    let last_line = exit.log_tail.trim().lines().last().unwrap_or_default();
    let mut message = format!("container {name} keeps exiting ({reason}, code {code})");
    if !last_line.is_empty() {
        message = format!("{message}: {last_line}");
    }
    Some(Problem::new(Reason::ContainerCrashing, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_that_a_mesh_puts_first_is_not_taken_for_the_runtime() {
        let status = |name, limit| {
            serde_json::json!({
                "name": name, "image": "", "imageID": "", "ready": true, "restartCount": 0,
                "resources": {"limits": {"memory": limit}},
            })
        };
        let pod = serde_json::json!({
            "metadata": {"annotations": {labels::CONTAINER: "python"}},
            "spec": {"containers": [{"name": "istio-proxy"}, {"name": "python"}]},
            "status": {"containerStatuses": [status("istio-proxy", "1"), status("python", "2")]},
        });
        let facts = PodFacts::of(&serde_json::from_value(pod).unwrap());
        assert_eq!((&*facts.container, facts.memory_limit), ("python", Some(2)));
    }

    #[test]
    fn a_jvms_frames_do_not_push_its_message_out_of_the_tail() {
        let log = format!(
            "Caused by: no database\n{}",
            "\tat a.B.c(B.java:1)\n".repeat(200)
        );
        assert_eq!(
            log_tail(&log),
            "Caused by: no database\n\tat a.B.c(B.java:1)\n\tat a.B.c(B.java:1)\n"
        );
    }
}

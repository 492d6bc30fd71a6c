//! What a process of the local cluster uses, from /proc.

use std::{
    ffi::OsStr,
    fmt::Display,
    fs,
    io::{BufRead, BufReader},
    net::IpAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::harness::{replicas::*, *};

const TICKS_PER_SECOND: f64 = 100.0;

pub struct Process(pub PathBuf);

impl Process {
    /// The pod's main process.
    pub fn of(pod: &Value) -> Self {
        Self(process(container(pod)))
    }

    pub fn with_id(id: impl Display) -> Self {
        Self(format!("/proc/{id}").into())
    }

    /// That of the cluster in whose network this runs.
    pub fn api_server() -> Self {
        let own = std::process::id().to_string();
        let search = ["--ns", &own, "--nslist", "net", "--exact", "kube-apiserver"];
        let found = Command::new("pgrep").args(search).output().unwrap();
        Self::with_id(String::from_utf8(found.stdout).unwrap().trim())
    }

    pub fn fetcher(pod: &Value) -> Self {
        let statuses = ["/status/containerStatuses", "/status/initContainerStatuses"]
            .map(|list| pod.list(list));
        let fetcher = statuses
            .into_iter()
            .flatten()
            .find(|status| status["name"] == "fetcher")
            .unwrap();
        Self(process(
            fetcher
                .text("/containerID")
                .trim_start_matches("containerd://"),
        ))
    }

    pub fn at(ip: IpAddr) -> Self {
        let found = kubectl_json(
            SYSTEM,
            &[
                "get",
                "pods",
                "--all-namespaces",
                &format!("--field-selector=status.podIP={ip}"),
            ],
        );
        Self::of(
            found
                .list("/items")
                .first()
                .unwrap_or_else(|| panic!("{ip} is not a pod's address")),
        )
    }

    /// A command that will run in its network namespace.
    pub fn beside(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={}/ns/net", self.0.display()))
            .arg(program);
        command
    }

    /// In user and kernel mode together.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.0.join("stat")).unwrap();
        let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
        after_name
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
            / TICKS_PER_SECOND
    }

    /// With that of the descendants that it has now.
    pub fn family_seconds(&self) -> f64 {
        let threads = fs::read_dir(self.0.join("task")).unwrap();
        let lists = threads.flat_map(|it| fs::read_to_string(it.unwrap().path().join("children")));
        let children = Vec::from_iter(lists).join(" ");
        let children = children
            .split_whitespace()
            .map(|it| Self::with_id(it).family_seconds());
        self.cpu_seconds() + children.sum::<f64>()
    }

    /// Runs `work`, and counts the system calls that this process makes meanwhile.
    pub fn count_system_calls<T>(&self, work: impl FnOnce() -> T) -> (f64, T) {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut strace = Command::new("strace")
            .args([
                "--follow-forks",
                "--summary-only",
                "--summary-columns=calls,name",
                "--output",
            ])
            .arg(log.path())
            .arg("--attach")
            .arg(self.0.file_name().unwrap())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = BufReader::new(strace.stderr.take().unwrap()).lines();
        let first = said.next().unwrap().unwrap();
        assert!(first.contains("attached"), "{first}");
        let result = work();
        run(&["kill", "-INT", &strace.id().to_string()]);
        strace.wait().unwrap();
        let summary = fs::read_to_string(log.path()).unwrap();
        let total = summary.lines().find_map(|it| it.strip_suffix("total"));
        (total.unwrap().trim().parse().unwrap(), result)
    }

    /// The same as [`Self::cpu_seconds`] to the nanosecond, but only of the threads that it has now.
    pub fn thread_seconds(&self) -> f64 {
        let threads = fs::read_dir(self.0.join("task")).unwrap();
        let stats = threads.flat_map(|it| fs::read_to_string(it.unwrap().path().join("schedstat")));
        let nanoseconds = stats.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap());
        nanoseconds.sum::<f64>() / 1e9
    }

    /// The sum of the lines of `smaps_rollup` that start so, in megabytes of a million bytes.
    pub fn megabytes(&self, prefix: &str) -> f64 {
        let rollup = fs::read_to_string(self.0.join("smaps_rollup")).unwrap();
        let lines = rollup.lines().filter(|line| line.starts_with(prefix));
        lines
            .map(|line| {
                line.split_whitespace()
                    .nth(1)
                    .unwrap()
                    .parse::<f64>()
                    .unwrap()
            })
            .sum::<f64>()
            * 1024.0
            / 1e6
    }
}

/// The working set of the pod's cgroup, in MiB, as the kubelet last saw it.
pub fn working_set(ns: &Namespace, pod: &Value) -> f64 {
    let summary = ns.kubectl(&["get", "--raw", "/api/v1/nodes/node1/proxy/stats/summary"]);
    let summary: Value = serde_json::from_str(&summary).unwrap();
    let stats = summary
        .list("/pods")
        .iter()
        .find(|stats| stats["podRef"]["uid"] == pod["metadata"]["uid"]);
    let bytes = stats
        .and_then(|stats| stats["memory"]["workingSetBytes"].as_f64())
        .filter(|bytes| *bytes > 0.0);
    bytes.expect("the kubelet has no figure for the pod") / f64::from(1 << 20)
}

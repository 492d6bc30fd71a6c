//! The operators and routers one by one, and signals for the local cluster's containers.

use std::{fs, net::SocketAddr, process::Command, sync::LazyLock};

use super::*;

/// A command's output. It must succeed.
#[track_caller]
pub fn run(command: &[&str]) -> String {
    let output = Command::new(command[0])
        .args(&command[1..])
        .output()
        .expect("run this under `hack/cluster exec`");
    assert!(
        output.status.success(),
        "{}: {}",
        command.join(" "),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn address(pod: &Value, port: u16) -> SocketAddr {
    SocketAddr::new(
        pod.text("/status/podIP")
            .parse()
            .expect("the pod has no address"),
        port,
    )
}

/// The ID of the pod's main container, which is the one that is not the fetcher.
pub fn container(pod: &Value) -> &str {
    let main = pod
        .list("/status/containerStatuses")
        .iter()
        .find(|status| status["name"] != "fetcher");
    main.map_or("", |status| {
        status
            .text("/containerID")
            .trim_start_matches("containerd://")
    })
}

/// It goes through the cluster's own containerd, and so can reach no other process.
pub fn signal_command<'a>(pod: &'a Value, signal: &'a str) -> Vec<&'a str> {
    vec!["ctr", "tasks", "kill", "--signal", signal, container(pod)]
}

/// What a node's containerd runs.
fn tasks_on(node: &str) -> String {
    let socket = std::env::var("CONTAINERD_ADDRESS")
        .unwrap()
        .replace("node1", node);
    run(&["ctr", "--address", &socket, "tasks", "list"])
}

/// The folder in /proc of a container's first process.
pub fn process(container: &str) -> std::path::PathBuf {
    let is_it = |path: &std::path::PathBuf| {
        fs::read_to_string(path.join("cgroup")).is_ok_and(|it| it.contains(container))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .find(is_it)
        .expect("the pod has no process")
}

/// The most resident memory that its main process has had, in bytes.
pub fn peak_memory(pod: &Value) -> u64 {
    status_bytes(pod, "VmHWM:")
}

/// As [`peak_memory`], less the pages of the program itself.
pub fn peak_data(pod: &Value) -> u64 {
    peak_memory(pod) - status_bytes(pod, "RssFile:") - status_bytes(pod, "RssShmem:")
}

fn status_bytes(pod: &Value, field: &str) -> u64 {
    let status = fs::read_to_string(process(container(pod)).join("status")).unwrap();
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    value
        .trim()
        .strip_suffix(" kB")
        .unwrap()
        .parse::<u64>()
        .unwrap()
        * 1024
}

/// Forgets the peak, and returns the present value.
pub fn reset_peak_memory(pod: &Value) -> u64 {
    fs::write(process(container(pod)).join("clear_refs"), "5").unwrap();
    peak_memory(pod)
}

/// The token of the scraper in `config/monitoring`, which this installs.
pub static SCRAPER: LazyLock<String> = LazyLock::new(|| {
    let mut objects = documents(&kubectl(
        SYSTEM,
        &["kustomize", &format!("{ROOT}/config/monitoring")],
    ));
    objects.retain(|object| object.name() == "fissile-scraper");
    try_kubectl(
        SYSTEM,
        &["apply", "--filename=-"],
        &objects.iter().map(Value::to_string).collect::<String>(),
    )
    .unwrap();
    let token = || {
        kubectl(
            SYSTEM,
            &[
                "get",
                "secret/fissile-scraper",
                "--template={{or .data.token `` | base64decode}}",
            ],
        )
    };
    until("the scraper has a token", token, |token| !token.is_empty())
});

/// The status and body of an HTTPS call, with curl's options. The status is 0 if there was no
/// answer.
pub fn https(url: &str, options: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--max-time",
        "10",
        "--write-out",
        "\n%{http_code}",
    ])
    .args(options)
    .arg(url);
    let output = String::from_utf8_lossy(&curl.output().unwrap().stdout).into_owned();
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.to_owned())
}

pub fn scrape(pod: &Value, token: &str) -> (u16, String) {
    let header = format!("authorization: Bearer {token}");
    https(
        &format!("https://{}/metrics", address(pod, 8444)),
        &["--insecure", "--header", &header],
    )
}

/// None if the pod does not answer.
pub fn metrics(pod: &Value) -> Option<String> {
    let (status, text) = scrape(pod, &SCRAPER);
    (status == 200).then_some(text)
}

/// The sum of the pod's samples that have this name, and `label` among their labels. None if it
/// does not answer.
pub fn metric(pod: &Value, name: &str, label: &str) -> Option<f64> {
    let text = metrics(pod)?;
    let samples = text
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let matching = samples.filter(|(labels, _)| {
        (labels.is_empty() || labels.starts_with('{')) && labels.contains(label)
    });
    Some(
        matching
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .sum(),
    )
}

pub fn leads(operator: &Value) -> bool {
    metric(operator, "fissile_operator_leader", "") == Some(1.0)
}

/// The pods of both roles, at a moment when all of them work.
#[derive(Debug)]
pub struct Replicas {
    pub leader: Value,
    pub standby: Value,
    pub routers: [Value; 2],
}

impl Replicas {
    #[track_caller]
    pub fn settled() -> Self {
        until(
            "two operators and two routers work",
            Self::observe,
            Result::is_ok,
        )
        .unwrap()
    }

    pub fn observe() -> Result<Self, String> {
        let pods = super::reader::read(SYSTEM, "pods", "fissile.io/role in (operator,router)");
        let pods = pods.ok_or("the API server does not answer")?;
        // A pod's status lags behind the death of its container.
        let nodes = pods
            .list("/items")
            .iter()
            .map(|pod| pod.text("/spec/nodeName"));
        let nodes = std::collections::BTreeSet::from_iter(nodes.filter(|node| !node.is_empty()));
        let tasks = String::from_iter(nodes.into_iter().map(tasks_on));
        let runs = |id: &str| {
            tasks
                .lines()
                .any(|task| task.starts_with(id) && task.contains("RUNNING"))
        };
        let ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let works =
            |pod: &Value| pod.list("/status/conditions").iter().any(ready) && runs(container(pod));
        if let Some(pod) = pods
            .list("/items")
            .iter()
            .find(|pod| pod.is_terminating() || !works(pod))
        {
            return Err(format!("{} is not Ready, or is leaving", pod.name()));
        }
        let pair = |role: &str| {
            let found = pods
                .list("/items")
                .iter()
                .filter(|pod| pod["metadata"]["labels"]["fissile.io/role"] == role);
            <[Value; 2]>::try_from(found.cloned().collect::<Vec<_>>())
                .map_err(|found| format!("there are {} {role} pods", found.len()))
        };
        let [first, second] = pair("operator")?;
        let routers = pair("router")?;
        if !routers
            .iter()
            .all(|router| metric(router, "fissile_router_operator_connected", "") == Some(1.0))
        {
            return Err("a router has not reached the operator".into());
        }
        if routers
            .iter()
            .any(|router| metric(router, "fissile_router_unreachable_routers", "") != Some(0.0))
        {
            return Err("the routers may not agree on each function's home".into());
        }
        match (leads(&first), leads(&second)) {
            (true, false) => Ok(Self {
                leader: first,
                standby: second,
                routers,
            }),
            (false, true) => Ok(Self {
                leader: second,
                standby: first,
                routers,
            }),
            (both, _) => Err(format!(
                "{} operator leads",
                if both { "each" } else { "no" }
            )),
        }
    }

    /// A request to one router's pod, chosen by the parity of `index`.
    pub fn request(&self, index: usize, ns: &Namespace, method: &str, path: &str) -> Call {
        Call::new(method, address(&self.routers[index % 2], 8888), path).header("host", &ns.name)
    }
}

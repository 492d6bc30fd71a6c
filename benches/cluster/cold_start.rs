//! The first call to a Python function on a full pool, beside the least that it could cost and one API write.
//!
//! The floor is what the runtime itself needs: specialize and a first call, with the code already in place and no
//! network in between. The cold call and the floor each open one new connection, with the same client. The three
//! measurements take turns, so that drift in the machine's speed affects them alike.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use kube::api::{Patch, PatchParams};

use crate::{
    api_server::ApiServer,
    harness::*,
    measure::{Report, Series, wait_for_quiet},
};

/// Makes this program time the runtime on its own loopback, print the nanoseconds and exit.
pub const FLOOR_FLAG: &str = "--time-floor";

const FUNCTIONS: usize = 30;
const POOL_SIZE: usize = 3;
const CODE_PATH: &str = "/userfunc/deployarchive";

pub fn run() -> Report {
    let ns = Namespace::exclusive("bench");
    let names: Vec<_> = (0..FUNCTIONS).map(|index| format!("f{index}")).collect();
    let mut objects = Vec::from(["python", "floor"].map(|name| environment(name, json!({"poolsize": POOL_SIZE}))));
    objects.extend(names.iter().map(|name| function(name, json!({"code": code(name)}))));
    ns.deploy(&objects);

    let api = ApiServer::connect();
    let mut cold = Series::new("first call through the router");
    let mut floor = Series::new("floor: specialize and call directly");
    let mut patch = Series::new("one pod PATCH");
    for (done, name) in names.iter().enumerate() {
        eprint!("\rcold_start: {done} of {FUNCTIONS}");
        let pod = wait_for_full_pools(&ns);
        floor.push(time_floor(&ns, &pod, name));
        patch.push(time_patch(&api, &ns, &pod));
        // Last, since it sets off a refill.
        cold.push(time_cold_call(&ns, name));
        ns.kubectl(&["delete", &format!("function/{name}"), &format!("pod/{pod}"), "--wait=false"]);
    }
    eprintln!("\rcold_start: {FUNCTIONS} of {FUNCTIONS}");

    let (median, budget) = (cold.median(), floor.median() + patch.median());
    let target = format!("median first call ({median:.2} ms) <= floor + PATCH ({budget:.2} ms)");
    Report { series: vec![cold, floor, patch], memory: Vec::new(), target, met: median <= budget }
}

fn code(name: &str) -> String {
    format!("def main():\n    return {name:?}\n")
}

/// Waits until both pools are full and no other pod is left. Returns a pod of the floor's pool.
fn wait_for_full_pools(ns: &Namespace) -> String {
    let is_generic = |pod: &Value| {
        let mut conditions = pod.list("/status/conditions").iter();
        let ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        ready && !pod.is_terminating() && pod["metadata"]["labels"]["managed"] == "true"
    };
    let generic = || ns.list("pods", "").iter().map(is_generic).collect::<Vec<_>>();
    until("only the pools' pods are left", generic, |generic| *generic == [true; 2 * POOL_SIZE]);
    let claimable = || ns.list("environments", "").iter().map(|found| found["status"]["readyPods"].clone()).collect();
    until("both pools are full", claimable, |counts: &Vec<_>| *counts == [POOL_SIZE; 2]);
    // The oldest has idled for as long as the pods that the operator chooses from.
    let pods = ns.list("pods", "environmentName=floor");
    pods.iter().min_by_key(|pod| pod.text("/metadata/creationTimestamp")).unwrap().name().to_owned()
}

/// Waits for quiet, then runs the client once, so that neither process counts the paging in of its own code.
fn prepare_client() {
    let server = FileServer::at(Ipv4Addr::LOCALHOST.into(), Vec::new());
    wait_for_quiet();
    Call::new("GET", server.address, "/file").send().text();
}

fn time_cold_call(ns: &Namespace, name: &str) -> Duration {
    let call = ns.request("GET", &format!("/{name}"));
    prepare_client();
    let reply = call.send();
    assert_eq!(reply.text(), name);
    reply.elapsed
}

/// The runtime accepts specialize from loopback only, so this program runs again in the pod's network namespace.
fn time_floor(ns: &Namespace, pod: &str, name: &str) -> Duration {
    let script = format!("cat > {CODE_PATH} && readlink /proc/self/ns/net");
    let exec = ["exec", "--stdin", pod, "--container=floor", "--", "sh", "-c", &script];
    let network = try_kubectl(&ns.name, &exec, &code(name)).unwrap();
    let output = Command::new("nsenter")
        .arg(format!("--net={}", network_namespace(network.trim()).display()))
        .arg(env::current_exe().unwrap())
        .arg(FLOOR_FLAG)
        .output()
        .expect("nsenter did not start");
    assert!(output.status.success(), "timing the floor failed: {}", String::from_utf8_lossy(&output.stderr));
    let timing: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(timing["body"], name);
    Duration::from_nanos(timing["nanoseconds"].as_u64().unwrap())
}

/// A path to the namespace that the kernel calls `identity`, such as `net:[4026532008]`.
fn network_namespace(identity: &str) -> PathBuf {
    let links = fs::read_dir("/proc").unwrap().flatten().map(|process| process.path().join("ns/net"));
    let mut links = links.filter(|link| fs::read_link(link).is_ok_and(|target| target == Path::new(identity)));
    links.next().expect("the pod's processes are not on this machine")
}

pub fn print_floor() {
    let (runtime, connection) = (SocketAddr::from((Ipv4Addr::LOCALHOST, 8888)), client());
    let specialize = Call::new("POST", runtime, "/v2/specialize")
        .header("content-type", "application/json")
        .body(json!({"filepath": CODE_PATH, "functionName": ""}).to_string())
        .via(&connection);
    let call = Call::new("GET", runtime, "/").via(&connection);
    prepare_client();
    let (specialized, reply) = (specialize.send(), call.send());
    assert_eq!(specialized.status, 200, "{specialized:?}");
    println!(
        "{}",
        json!({"nanoseconds": (specialized.elapsed + reply.elapsed).as_nanos() as u64, "body": reply.text()})
    );
}

fn time_patch(api: &ApiServer, ns: &Namespace, pod: &str) -> Duration {
    let label = Patch::Merge(json!({"metadata": {"labels": {"bench": "patched"}}}));
    api.send_when_quiet(ApiServer::pods(ns).patch(pod, &PatchParams::default(), &label).unwrap()).elapsed()
}

//! Waking a newdeploy function from zero, beside the start of a bare pod of the same image; and,
//! with no target, what each executor costs when warm and when idle.
//!
//! The wake runs from the call to its answer. The bare pod runs from the request that creates it
//! until its port accepts, which is well before its status says so. The two take turns, and swap
//! places in each round.

use std::{
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
    sync::mpsc::{Receiver, channel},
    thread,
    time::Duration,
};

use kube::api::PostParams;

use crate::{
    api_server::ApiServer,
    harness::*,
    measure::{Series, in_turn, wait_for_quiet},
    process::working_set,
    report::Report,
    subject::{Subject, home_and_away},
};

const ROUNDS: usize = 15;
const CONTAINER_WAKES: usize = 5;
const WARM_CALLS: usize = 500;
/// A refused connection costs some microseconds, so this takes about a hundredth of a core.
const KNOCK_INTERVAL: Duration = Duration::from_millis(3);

pub fn run(subjects: &[Subject]) -> Report {
    let ns = &subjects[0].ns;
    let mut report = Report::default();
    let hello = json!({"code": "def main():\n    return 'hello'\n", "idletimeout": 600});
    let mut objects = vec![python(1), function("pooled", hello.clone())];
    objects.push(newdeploy("running", json!({"MinScale": 1}), hello.clone()));
    objects
        .extend((0..ROUNDS).map(|round| newdeploy(&format!("f{round}"), json!({}), hello.clone())));
    objects.extend((0..CONTAINER_WAKES).map(|round| httpd(&format!("c{round}"))));
    ns.deploy(&objects);

    let pooled = time_warm_calls(ns, "pooled", "warm call, ms: poolmgr");
    let running = time_warm_calls(ns, "running", "warm call, ms: newdeploy");

    let api = ApiServer::connect();
    let mut wake = Series::new("wake from zero, ms: newdeploy");
    let mut bare = Series::new("bare pod, created to listening, ms");
    for round in 0..ROUNDS {
        let name = format!("f{round}");
        for turn in in_turn(round, 2) {
            if turn == 0 {
                bare.push(time_bare_pod(&api, ns, &name));
            } else {
                wake.push(time_wake(ns, &name));
            }
        }
        ns.kubectl(&[
            "delete",
            &format!("function/{name}"),
            &format!("pod/{name}"),
            "--wait=false",
        ]);
        until(
            "the round's pods are gone",
            || ns.list("pods", &format!("functionName={name}")),
            Vec::is_empty,
        );
        ns.wait(&format!("pod/{name}"), "is gone", Value::is_null);
    }

    // These pods have now idled for longer than the kubelet keeps a sample.
    report.note(
        "idle generic pool pod, MiB",
        working_set_of_one(ns, "managed=true"),
    );
    report.note(
        "idle newdeploy pod, MiB",
        working_set_of_one(ns, "functionName=running"),
    );
    let mut container = Series::new("wake from zero, ms: container (httpd)");
    for round in 0..CONTAINER_WAKES {
        container.push(time_wake(ns, &format!("c{round}")));
    }

    report.at_most(
        "wake / a bare pod's start",
        wake.median() / bare.median(),
        1.1,
    );
    report.series = vec![wake, bare, container, pooled, running];
    report
}

/// A container function whose server starts at once, so that its wake is all the platform's.
fn httpd(name: &str) -> Value {
    let server = json!({
        "name": name,
        "image": BUSYBOX_IMAGE,
        "command": ["sh", "-c", "printf hello > /www/index.html && exec httpd -f -p 8080 -h /www"],
        "ports": [{"containerPort": 8080}],
        "securityContext": {"runAsUser": 65532},
        "volumeMounts": [{"name": "www", "mountPath": "/www"}],
    });
    let podspec = json!({"containers": [server], "volumes": [{"name": "www", "emptyDir": {}}]});
    container_function(name, json!({}), json!({"podspec": podspec}))
}

/// One call after another, on one connection to the router that serves it.
fn time_warm_calls(ns: &Namespace, function: &str, title: &'static str) -> Series {
    ns.call(&format!("/{function}"));
    let connection = client();
    let router = replicas::address(&home_and_away(function)[0], 8888);
    let call = || {
        let reply = Call::new("GET", router, &format!("/{function}"))
            .header("host", &ns.name)
            .via(&connection)
            .send();
        assert_eq!(reply.text(), "hello");
        reply.elapsed
    };
    call();
    until(
        "the pool is full",
        || ns.pods("managed=true").len(),
        |count| *count == 1,
    );
    ns.kubectl(&["wait", "--for=condition=Ready", "pods", "--all"]);
    wait_for_quiet();
    let mut series = Series::new(title);
    for _ in 0..WARM_CALLS {
        series.push(call());
    }
    series
}

fn time_wake(ns: &Namespace, function: &str) -> Duration {
    assert_eq!(ns.pods_of(function), [].into());
    let call = ns.request("GET", &format!("/{function}"));
    wait_for_quiet();
    let reply = call.send();
    assert_eq!(reply.text(), "hello");
    // Else the rest of this pod's start could fall in the next sample.
    ns.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "pods",
        &format!("--selector=functionName={function}"),
    ]);
    reply.elapsed
}

fn time_bare_pod(api: &ApiServer, ns: &Namespace, name: &str) -> Duration {
    let spec = json!({"containers": [{"name": "python", "image": PYTHON_IMAGE}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    let create = ApiServer::pods(ns)
        .create(&PostParams::default(), pod.to_string().into_bytes())
        .unwrap();

    let routes = PodRoutes::watch();
    let start = api.send_when_quiet(create);
    let ip = routes
        .added
        .recv_timeout(seconds(30))
        .expect("the bare pod got no address");
    while TcpStream::connect_timeout(&SocketAddr::new(ip, 8888), Duration::from_millis(20)).is_err()
    {
        assert!(
            start.elapsed() < seconds(30),
            "the bare pod does not listen at {ip}"
        );
        thread::sleep(KNOCK_INTERVAL);
    }
    let elapsed = start.elapsed();

    let pod = ns.wait(&format!("pod/{name}"), "is Running", |pod| {
        pod.phase() == "Running"
    });
    assert!(
        pod.list("/status/podIPs").contains(&json!({"ip": ip})),
        "another pod started meanwhile, at {ip}"
    );
    elapsed
}

/// The addresses of new pods, as the node gains a route to each. That is before any of their
/// containers starts.
struct PodRoutes {
    monitor: Child,
    added: Receiver<IpAddr>,
}

impl PodRoutes {
    fn watch() -> Self {
        let mut monitor = Command::new("ip")
            .args(["monitor", "route"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(monitor.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        // `10.244.0.7 dev veth1a2b3c4d scope host`. Other kinds of change begin with a word or a
        // subnet.
        let addresses = lines.filter_map(|line| line.split_once(" dev veth")?.0.parse().ok());
        let (sender, added) = channel();
        thread::spawn(move || {
            for address in addresses {
                if sender.send(address).is_err() {
                    break;
                }
            }
        });
        Self { monitor, added }
    }
}

impl Drop for PodRoutes {
    fn drop(&mut self) {
        if let Err(error) = self.monitor.kill().and_then(|()| self.monitor.wait()) {
            eprintln!("ip monitor was left running: {error}");
        }
    }
}

/// The working set of the one matching pod's cgroup, in MiB.
fn working_set_of_one(ns: &Namespace, selector: &str) -> f64 {
    let [pod] = &ns.list("pods", selector)[..] else {
        panic!("expected one pod with {selector}")
    };
    working_set(ns, pod)
}

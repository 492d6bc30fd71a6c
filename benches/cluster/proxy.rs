//! What a router costs for a warm call, beside nginx as a keep-alive reverse proxy with one worker
//! and no log. nginx runs in the network namespace of Fissile's router, so that the kernel does the
//! same work for both.

use std::{fs, net::SocketAddr, path::Path};

use crate::{
    harness::{replicas::*, *},
    instructions,
    load::wrk,
    measure::{Series, in_turn, wait_for_quiet},
    process::Process,
    report::Report,
    subject::{Subject, home_and_away},
};

const ROUNDS: usize = 5;
const CONNECTIONS: usize = 32;
const NGINX_PORT: u16 = 8899;
/// A runtime that answers the end of every request's head, without reading it.
const BACKEND: &str = r#"
const answer = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 4\r\n\r\nwarm";
process.on("SIGTERM", () => process.exit());
require("net").createServer({ noDelay: true }, (socket) => {
  socket.on("error", () => {}).on("data", (data) => data.includes("\r\n\r\n") && socket.write(answer));
}).listen(8888);
"#;

fn nginx_config(backend: SocketAddr) -> String {
    format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{
           access_log off; keepalive_requests 1000000000;
           upstream function {{ server {backend}; keepalive {CONNECTIONS}; keepalive_requests 1000000000; }}
           server {{
             listen {NGINX_PORT};
             location / {{ proxy_pass http://function; proxy_http_version 1.1; proxy_set_header Connection ''; }}
           }}
         }}"
    )
}

struct Way {
    address: SocketAddr,
    proxies: Vec<Process>,
    latency: Series,
    efficiency: Series,
}

impl Way {
    fn new(name: &str, address: SocketAddr, proxies: Vec<Process>) -> Self {
        let [latency, efficiency] = ["latency at one connection, µs", "calls per CPU-second"]
            .map(|what| Series::new(format!("{what}: {name}")));
        Self {
            address,
            proxies,
            latency,
            efficiency,
        }
    }

    fn measure(&mut self) {
        wait_for_quiet();
        self.latency
            .samples
            .push(wrk(self.address, "warm", 1, 1).median_micros);
        if !self.proxies.is_empty() {
            let used = || self.proxies.iter().map(Process::cpu_seconds).sum::<f64>();
            let before = used();
            let calls = wrk(self.address, "warm", CONNECTIONS, 2).calls;
            self.efficiency.samples.push(calls / (used() - before));
        }
    }
}

/// Both run on the node. This router has no operator, so it is the function's home.
fn count_instructions(fissile: &Subject, nginx_folder: &Path, report: &mut Report) {
    let folder = nginx_folder.to_str().unwrap();
    let nginx = ["nginx", "-c", "nginx.conf", "-p", folder];
    let router = [
        "fissile",
        "router",
        "--operator=127.0.0.1:1",
        "--durable=https://127.0.0.1:1",
        "--pod-uid=counted",
        "--watch-namespace",
        &fissile.ns.name,
    ];
    for (name, command, port) in [
        ("nginx", &nginx[..], NGINX_PORT),
        ("Fissile", &router, 8888),
    ] {
        report.note(
            format!("instructions for a call, outside the kernel: {name}"),
            instructions::for_a_call(command, SocketAddr::new(*NODE, port)),
        );
    }
}

pub fn run(subjects: &[Subject]) -> Report {
    let container = json!({"name": "python", "command": ["node", "-e", BACKEND]});
    for subject in subjects {
        subject.fill(
            1,
            json!({"runtime": {"image": NODE_IMAGE, "container": container}}),
        );
        subject.add(&["warm".into()], &json!({"requestsPerPod": 1000}));
        subject.call("warm");
    }
    let [home, away] = home_and_away("warm");
    let folder = tempfile::tempdir().unwrap();
    let backend = address(&subjects[0].ns.part_of("warm", "pods"), 8888);
    let proxy = address(&home, NGINX_PORT);
    fs::write(folder.path().join("nginx.conf"), nginx_config(backend)).unwrap();
    let mut command = Process::of(&home).beside("nginx");
    let _nginx = Daemon::start(
        command.args(["-c", "nginx.conf", "-p"]).arg(folder.path()),
        proxy,
    );
    let pid = fs::read_to_string(folder.path().join("nginx.pid")).unwrap();

    let mut ways = vec![
        Way::new("direct", backend, vec![]),
        Way::new("nginx", proxy, vec![Process::with_id(pid.trim())]),
        Way::new("Fissile", address(&home, 8888), vec![Process::of(&home)]),
        Way::new(
            "Fissile, at another router",
            address(&away, 8888),
            vec![Process::of(&home), Process::of(&away)],
        ),
    ];
    ways.extend(
        subjects[1..]
            .iter()
            .map(|peer| Way::new(peer.name, peer.router, vec![Process::at(peer.router.ip())])),
    );
    for round in 0..ROUNDS {
        for turn in in_turn(round, ways.len()) {
            ways[turn].measure();
        }
    }

    let mut report = Report::default();
    let [direct, nginx, own, both, peer @ ..] = &ways[..] else {
        unreachable!()
    };
    let added = |way: &Way| way.latency.median() - direct.latency.median();
    for (name, way) in [("nginx", nginx), ("Fissile", own)] {
        let (made, load) = way.proxies[0].count_system_calls(|| wrk(way.address, "warm", 1, 1));
        report.note(
            format!("system calls for a call at one connection: {name}"),
            made / load.calls,
        );
    }
    count_instructions(&subjects[0], folder.path(), &mut report);
    report.at_most("latency added / nginx's", added(own) / added(nginx), 1.0);
    report.at_least(
        "calls per CPU-second / nginx's",
        own.efficiency.median() / nginx.efficiency.median(),
        1.1,
    );
    report.at_least(
        "the same at another router, with both routers' CPU",
        both.efficiency.median() / nginx.efficiency.median(),
        0.9,
    );
    for peer in peer {
        report.at_least(
            "calls per CPU-second / the peer's",
            own.efficiency.median() / peer.efficiency.median(),
            4.0,
        );
    }
    let (latencies, efficiencies): (Vec<_>, Vec<_>) = ways
        .into_iter()
        .map(|way| (way.latency, way.efficiency))
        .unzip();
    report.series = latencies
        .into_iter()
        .chain(efficiencies)
        .filter(|series| !series.samples.is_empty())
        .collect();
    report
}

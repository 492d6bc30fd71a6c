//! The other tenant's function, and the routers' probes.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::{harness::*, replicas::*};

/// So that a p99 rests on about a thousand calls.
const SHORTEST_SPAN: Duration = Duration::from_secs(10);
const CALL_PAUSE: Duration = Duration::from_millis(5);
const PROBE_PAUSE: Duration = Duration::from_millis(500);
/// The kubelet's default.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Quiet {
    ns: Namespace,
    probed: [SocketAddr; 2],
}

pub struct Seen {
    pub calls: usize,
    pub p99: Duration,
    pub slowest: Duration,
    pub failures: Vec<String>,
}

/// How long a GET took on a connection of its own, or why it did not get 200.
fn time(address: SocketAddr, host: &str, path: &str) -> Result<Duration, String> {
    let request = client()
        .get(format!("http://{address}{path}"))
        .header("host", host);
    let began = Instant::now();
    let reply = request
        .call()
        .and_then(|mut it| Ok((it.status().as_u16(), it.body_mut().read_to_string()?)));
    match reply {
        Ok((200, _)) => Ok(began.elapsed()),
        other => Err(format!("{path}: {other:?}")),
    }
}

fn repeat<T>(done: &AtomicBool, pause: Duration, mut job: impl FnMut() -> T) -> Vec<T> {
    let mut results = Vec::new();
    while !done.load(Ordering::Relaxed) {
        results.push(job());
        thread::sleep(pause);
    }
    results
}

impl Quiet {
    pub fn deploy(replicas: &Replicas) -> Self {
        let ns = Namespace::new("quiet");
        ns.deploy(&[
            python(1),
            function(
                "hello",
                json!({"code": "def main():\n    return 'hello'\n"}),
            ),
        ]);
        ns.call("/hello").text();
        ns.wait_serving("hello", 1);
        until(
            "the pool is full again",
            || ns.pods(""),
            |pods| pods.len() == 2,
        );
        ns.wait_ready("environment/python");
        Self {
            ns,
            probed: replicas
                .routers
                .each_ref()
                .map(|router| address(router, 8080)),
        }
    }

    /// Calls the function and probes the routers while `disturbance`, which must not panic, runs.
    pub fn during(&self, disturbance: impl FnOnce()) -> Seen {
        let done = AtomicBool::new(false);
        let began = Instant::now();
        let probe = |router| match time(router, "router", "/readyz")? {
            took if took > PROBE_TIMEOUT => Err(format!("a probe took {took:?}")),
            took => Ok(took),
        };
        let (calls, probes) = thread::scope(|scope| {
            let calls = scope
                .spawn(|| repeat(&done, CALL_PAUSE, || time(*ROUTER, &self.ns.name, "/hello")));
            let probes = scope.spawn(|| repeat(&done, PROBE_PAUSE, || self.probed.map(probe)));
            disturbance();
            thread::sleep(SHORTEST_SPAN.saturating_sub(began.elapsed()));
            done.store(true, Ordering::Relaxed);
            (calls.join().unwrap(), probes.join().unwrap().concat())
        });
        let mut times: Vec<_> = calls.iter().flatten().copied().collect();
        times.sort();
        Seen {
            calls: calls.len(),
            p99: times
                .get(times.len() * 99 / 100)
                .copied()
                .unwrap_or_default(),
            slowest: times.last().copied().unwrap_or_default(),
            failures: calls
                .into_iter()
                .chain(probes)
                .filter_map(Result::err)
                .collect(),
        }
    }
}

//! More connections, and more unread replies, than a router should keep.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use super::Tenant;
use crate::{harness::*, replicas::*};

const POLLS: u32 = 12_000;
const READERS: u32 = 500;
/// At a pace of 1. An unoptimized router spends over a millisecond on a connection, so at a higher
/// one two cores would have no time left for the quiet function, whatever the routers did.
const POLLS_PER_SECOND: u32 = 200;
/// A reply counts as stalled only after 2 s, so the kernel's memory also depends on this rate.
const READERS_PER_SECOND: u32 = 40;
const REPLY_BYTES: usize = 20 << 20;
/// What stalled readers may add, in MiB: to one router, and to the kernel's TCP memory, both ends
/// included.
const STALLED_ROUTER_MEMORY: u64 = 128;
const STALLED_KERNEL_MEMORY: u64 = 640;
/// What a router may keep afterwards, in MiB.
const KEPT_MEMORY: u64 = 24;

pub fn manifests() -> Vec<Value> {
    let one_pod = |code: &str| {
        let limits = json!({"requestsPerPod": POLLS, "concurrency": 1, "functionTimeout": 120});
        merged(
            json!({"environment": {"name": "node"}, "code": code}),
            limits,
        )
    };
    let poll = "module.exports = async ({ request }) => {
        await new Promise((done) => setTimeout(done, Number(request.url.split('=')[1])));
        return { status: 200, body: 'news' };
    };";
    let large = format!(
        "const body = Buffer.alloc({REPLY_BYTES}); module.exports = async () => ({{ status: 200, body }});"
    );
    vec![
        function("poll", one_pod(poll)),
        function("large", one_pod(&large)),
    ]
}

/// Sends `count` requests, each on its own connection, and reads nothing.
///
/// They go to the routers' pods in turn. The quiet function's caller has the same address, so at the
/// Service they would use up its ports, and for a minute its own `connect` would be what is slow.
fn open(
    tenant: &Tenant,
    path: impl Fn(u32) -> String,
    count: u32,
    per_second: u32,
) -> Vec<TcpStream> {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let began = Instant::now();
    let begin = |index| {
        thread::sleep((seconds(1) * index / per_second).saturating_sub(began.elapsed()));
        let router = address(&tenant.replicas.routers[index as usize % 2], 8888);
        tenant.ns.begin_at(router, "GET", &path(index), &[])
    };
    (0..count).map(begin).collect()
}

/// With the reason, if it is the platform's error.
fn status(mut socket: TcpStream) -> String {
    let mut start = [0; 1024];
    let bytes = socket.read(&mut start).expect("a call got no answer");
    let start = String::from_utf8_lossy(&start[..bytes]);
    let code = start
        .split(' ')
        .nth(1)
        .expect("a connection was closed with no answer");
    match start
        .split_once(r#""reason":""#)
        .and_then(|(_, rest)| rest.split('"').next())
    {
        Some(reason) => format!("{code} {reason}"),
        None => code.to_owned(),
    }
}

/// Closes them one by one, and counts their statuses.
fn statuses(sockets: Vec<TcpStream>) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    for socket in sockets {
        *counts.entry(status(socket)).or_default() += 1;
        thread::sleep(seconds(1) / POLLS_PER_SECOND / 10);
    }
    counts
}

/// What waits in the kernel's queues of the pod's connections, in MiB.
fn queued(pod: &Value) -> u64 {
    let network = process(container(pod)).join("net");
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(network.join(table)).unwrap_or_default())
        .concat();
    let queues = tables
        .lines()
        .filter_map(|line| line.split_whitespace().nth(4)?.split_once(':'));
    queues
        .flat_map(<[_; 2]>::from)
        .map(|bytes| u64::from_str_radix(bytes, 16).unwrap())
        .sum::<u64>()
        >> 20
}

fn has_answer(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let answered = socket.peek(&mut [0]).is_ok();
    socket.set_nonblocking(false).unwrap();
    answered
}

/// In MiB. The figure is the whole machine's, in pages of 4 KiB.
fn tcp_memory() -> u64 {
    let sockets = fs::read_to_string("/proc/net/sockstat").unwrap();
    let line = sockets
        .lines()
        .find(|line| line.starts_with("TCP:"))
        .unwrap();
    line.rsplit(' ').next().unwrap().parse::<u64>().unwrap() / 256
}

/// The routers' resident memory from when this was made, in MiB.
struct Memory<'a> {
    routers: &'a [Value; 2],
    before: [u64; 2],
}

impl<'a> Memory<'a> {
    fn watch(tenant: &'a Tenant) -> Self {
        let routers = &tenant.replicas.routers;
        Self {
            routers,
            before: routers
                .each_ref()
                .map(|router| reset_peak_memory(router) >> 20),
        }
    }

    fn growth(&self, now: [u64; 2]) -> u64 {
        now[0]
            .saturating_sub(self.before[0])
            .max(now[1].saturating_sub(self.before[1]))
    }

    /// Returns the most that either had added.
    fn wait_until_given_back(&self) -> u64 {
        let peak = self
            .routers
            .each_ref()
            .map(|router| peak_memory(router) >> 20);
        println!(
            "         the routers grew from {:?} to {peak:?} MiB",
            self.before
        );
        let resident = || {
            thread::sleep(seconds(1));
            self.routers
                .each_ref()
                .map(|router| reset_peak_memory(router) >> 20)
        };
        let after = within(seconds(20), "memory is given back", resident, |now| {
            self.growth(*now) <= KEPT_MEMORY
        });
        println!("         and came back to {after:?}");
        self.growth(peak)
    }
}

/// Each is either served or refused at once.
pub fn long_polls(tenant: &Tenant) {
    tenant.ns.call("/poll?ms=0").text();
    let memory = Memory::watch(tenant);
    let began = Instant::now();
    // None ends until 3 s after the last has been sent. Then they end three times as fast as they
    // came.
    let per_second = POLLS_PER_SECOND * tenant.pace;
    let path = |index| {
        format!(
            "/poll?ms={}",
            3000 + (POLLS - index * 2 / 3) * 1000 / per_second
        )
    };
    let polls = open(tenant, path, POLLS, per_second);
    thread::sleep(seconds(1));
    let (refused, held): (Vec<_>, Vec<_>) = polls.into_iter().partition(has_answer);
    println!(
        "         {} polls are held and {} refused, after {:.0?}",
        held.len(),
        refused.len(),
        began.elapsed()
    );
    let held = statuses(held);
    let refused = statuses(refused);
    memory.wait_until_given_back();
    assert!(
        refused.keys().all(|status| status == "503 router_full"),
        "at once: {refused:?}"
    );
    assert!(
        held.keys().eq(["200"]) && held["200"] > POLLS / 4,
        "in the end: {held:?}"
    );
}

pub fn stalled_readers(tenant: &Tenant) {
    let read_whole = || {
        let reply = tenant.ns.call("/large");
        assert_eq!(reply.body.len(), REPLY_BYTES);
        reply.elapsed
    };
    let alone = read_whole().min(read_whole());
    let memory = Memory::watch(tenant);
    let before = tcp_memory();
    let readers = open(tenant, |_| "/large".into(), READERS, READERS_PER_SECOND);
    let mut kernel = 0;
    for _ in 0..14 {
        kernel = kernel.max(tcp_memory().saturating_sub(before));
        thread::sleep(Duration::from_millis(500));
    }
    let in_routers: u64 = tenant.replicas.routers.iter().map(queued).sum();
    println!(
        "         the kernel's TCP memory grew by {kernel} MiB, with {in_routers} queued in the \
         routers"
    );
    println!(
        "         a live reader got the reply in {:.0?}, and in {alone:.0?} before",
        read_whole()
    );
    for socket in readers {
        assert_eq!(status(socket), "200");
        thread::sleep(seconds(1) / READERS_PER_SECOND / 4);
    }
    let routers = memory.wait_until_given_back();
    assert!(
        routers <= STALLED_ROUTER_MEMORY && kernel <= STALLED_KERNEL_MEMORY,
        "too much memory was taken"
    );
}

//! Callers that leave, and a router that hangs.

use std::{
    io::{BufRead, BufReader, Read, Write},
    thread,
    time::Instant,
};

use crate::harness::{replicas::*, *};

const SLOW_TO_STOP: &str = include_str!("../harness/slow_to_stop.py");

/// The sum over both routers of the samples that are about the namespace.
fn total(replicas: &Replicas, ns: &Namespace, name: &str) -> f64 {
    replicas
        .routers
        .iter()
        .map(|router| metric(router, name, &ns.name).unwrap())
        .sum()
}

#[test]
fn callers_that_leave_while_a_pod_starts_are_counted_and_logged() {
    let ns = Namespace::new("leave-early");
    ns.deploy(&[
        python(1),
        function(
            "probe",
            json!({"code": probe_with("time.sleep(20)"), "concurrency": 1}),
        ),
    ]);
    let replicas = Replicas::settled();

    let callers = [(); 9].map(|()| ns.begin("GET", "/probe", &[]));
    until(
        "all wait",
        || total(&replicas, &ns, "fissile_router_queue_depth"),
        |waiting| *waiting == 9.0,
    );
    drop(callers);

    until(
        "all are counted",
        || total(&replicas, &ns, "fission_function_calls_total"),
        |calls| *calls == 9.0,
    );
    assert_eq!(total(&replicas, &ns, "fissile_call_failures_total"), 9.0);
    let logged = || {
        let log = kubectl(
            SYSTEM,
            &["logs", "--selector=fissile.io/role=router", "--tail=2000"],
        );
        log.lines()
            .filter(|line| line.contains(&ns.name))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    for line in until("all are logged", logged, |lines: &Vec<Value>| {
        lines.len() == 9
    }) {
        assert_has(
            &line,
            json!({"status": 499, "source": "caller", "reason": "client_disconnect"}),
        );
    }
}

#[test]
fn a_queued_post_is_dropped_if_its_caller_leaves_and_arrives_whole_if_not() {
    let ns = Namespace::new("leave-queue");
    ns.deploy(&[python(1), function("probe", json!({"concurrency": 1}))]);
    let replicas = Replicas::settled();
    let waiting = || total(&replicas, &ns, "fissile_router_queue_depth");
    let busy = ns
        .request("GET", "/probe/events?count=100&gap=0.5")
        .events();

    let body = vec![b'x'; 300_000];
    let post = |_| {
        let mut socket = ns.begin("POST", "/probe/die", &["Content-Length: 300000"]);
        socket.write_all(&body).unwrap();
        socket
    };
    let callers: Vec<_> = (0..20).map(post).collect();
    until("all wait", waiting, |calls| *calls == 20.0);
    drop(callers);
    within(seconds(5), "none waits", waiting, |calls| *calls == 0.0);

    // One is more than is read ahead, and one has no stated length.
    let large: Vec<u8> = (0..=250).cycle().take(10 << 20).collect();
    let mut chunked = ns.begin(
        "POST",
        "/probe/mirror",
        &["Transfer-Encoding: chunked", "Connection: close"],
    );
    chunked
        .write_all(b"6\r\nfirst \r\n6\r\nsecond\r\n0\r\n\r\n")
        .unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| {
            ns.request("POST", "/probe/mirror")
                .body(large.clone())
                .send()
        });
        until("both wait", waiting, |calls| *calls == 2.0);
        drop(busy);
        let reply = call.join().unwrap();
        assert_eq!(
            (reply.status, sha256(reply.body)),
            (201, sha256(large.clone()))
        );
    });
    let mut reply = String::new();
    chunked.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("\r\n\r\nfirst second"), "{reply}");
    assert!(
        ns.get("fsr/probe").list("/status/failures").is_empty(),
        "an abandoned call ran"
    );
}

#[test]
fn a_handler_whose_caller_hangs_up_keeps_its_slot_until_it_ends_or_its_deadline_passes() {
    let ns = Namespace::new("hang-up");
    ns.deploy(&[
        python(1),
        function(
            "slow",
            json!({"code": SLOW_TO_STOP, "concurrency": 1, "functionTimeout": 4}),
        ),
    ]);
    let hang_up = |seconds: f64| {
        let first = ns
            .request("GET", &format!("/slow?seconds={seconds}"))
            .events()
            .next()
            .unwrap()
            .unwrap();
        serde_json::from_str::<Value>(&first).unwrap()
    };

    let first = hang_up(0.5);
    for _ in 0..3 {
        assert_eq!(hang_up(0.5), json!({"pod": first["pod"], "running": 1}));
    }
    ns.hang_up_on_a_stuck_handler("/slow");
    within(
        seconds(15),
        "the stuck pod is deleted",
        || ns.is_live(first.text("/pod")),
        |live| !live,
    );
    assert_ne!(hang_up(0.0)["pod"], first["pod"]);
}

#[test]
fn a_call_passed_to_a_router_that_hangs_fails_within_seconds() {
    let ns = Namespace::exclusive("hung-router");
    ns.deploy(&[python(1), function("probe", json!({}))]);
    let replicas = Replicas::settled();
    ns.call("/probe").text();
    let is_home = |router| metric(router, "fission_function_calls_total", &ns.name) == Some(1.0);
    let home = replicas.routers.iter().position(is_home).unwrap();

    let mut socket =
        std::net::TcpStream::connect(address(&replicas.routers[1 - home], 8888)).unwrap();
    socket.set_read_timeout(Some(seconds(25))).unwrap();
    write!(
        socket,
        "GET /probe/hang HTTP/1.1\r\nHost: {}\r\n\r\n",
        ns.name
    )
    .unwrap();
    let connections = || {
        metric(
            &replicas.routers[home],
            "fissile_router_connections",
            &ns.name,
        )
    };
    until("its home has the call", connections, |open| {
        *open == Some(1.0)
    });
    run(&signal_command(&replicas.routers[home], "SIGSTOP"));
    let paused = Instant::now();
    let status = BufReader::new(socket).lines().next();
    let waited = paused.elapsed();
    let other = &replicas.routers[1 - home];
    let unreachable = metric(other, "fissile_router_unreachable_routers", "");
    run(&signal_command(&replicas.routers[home], "SIGCONT"));

    assert_eq!(status.unwrap().unwrap(), "HTTP/1.1 502 Bad Gateway");
    assert!(
        waited > seconds(8),
        "a short pause must fail no call, but this failed after {waited:?}"
    );
    assert_eq!(unreachable, Some(1.0));
    Replicas::settled();
}

//! The limits that bad input meets: oversized and slow requests, malformed objects and zip bombs.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::TcpStream,
    time::Instant,
};

use crate::{harness::*, replicas::*};

/// A connection to one router, on which these bytes have been sent.
fn sent(router: &Value, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address(router, 8888)).unwrap();
    socket.set_read_timeout(Some(seconds(15))).unwrap();
    socket.write_all(bytes.as_bytes()).unwrap();
    socket
}

#[track_caller]
fn status(socket: &TcpStream) -> u16 {
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line).unwrap();
    line.split(' ')
        .nth(1)
        .and_then(|code| code.parse().ok())
        .expect("the reply has no status")
}

/// Reads until the router closes the connection.
#[track_caller]
fn assert_cut_off(socket: &TcpStream) {
    const MORE_THAN_SOCKETS_HOLD: u64 = 256 << 20;
    match io::copy(&mut socket.take(MORE_THAN_SOCKETS_HOLD), &mut io::sink()) {
        Ok(bytes) => assert!(bytes < MORE_THAN_SOCKETS_HOLD, "the reply goes on"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
}

fn head(ns: &Namespace, line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", ns.name)
}

#[test]
fn a_caller_that_sends_its_whole_body_before_it_reads_gets_the_refusal() {
    let ns = Namespace::new("refused-early");
    // More than the sockets hold, so that the refusal comes while it is being sent.
    let body = "x".repeat(16 << 20);
    let length = format!("Content-Length: {}\r\n", body.len());
    let request = head(&ns, "POST /absent", &length) + &body;
    for router in &Replicas::settled().routers {
        assert_eq!(status(&sent(router, &request)), 404);
    }
}

#[test]
fn oversized_heads_and_bodies_are_refused_by_either_router() {
    let ns = Namespace::new("oversized");
    ns.deploy(&[python(1), function("probe", json!({}))]);
    let padding =
        |count: usize, bytes: usize| format!("X-Padding: {}\r\n", "x".repeat(bytes)).repeat(count);
    // The oversized heads have no route, or the runtime's own refusal would hide a router that let
    // them through.
    let requests = [
        head(&ns, "GET /probe", &padding(1, 30 << 10)),
        head(&ns, "GET /absent", &padding(1, 65 << 10)),
        head(&ns, "GET /probe", &padding(80, 1)),
        head(&ns, "GET /absent", &padding(100, 1)),
        head(
            &ns,
            "POST /probe/mirror",
            &format!("Content-Length: {}\r\n", (1 << 30) + 1),
        ),
    ];
    for router in &Replicas::settled().routers {
        assert_eq!(
            requests
                .each_ref()
                .map(|request| status(&sent(router, request))),
            [200, 431, 200, 431, 413]
        );
    }
}

#[test]
fn slow_clients_and_endless_replies_meet_their_limits_at_either_router() {
    const ENDLESS: &str = "import flask, itertools\ndef main():\n    return flask.Response(itertools.repeat(bytes(65536)))";
    let ns = Namespace::new("bad-input");
    let spec = json!({"functionTimeout": 2, "requestsPerPod": 4});
    ns.deploy(&[
        python(2),
        function("probe", spec.clone()),
        function("endless", merged(spec, json!({"code": ENDLESS}))),
    ]);
    let routers = Replicas::settled().routers;

    in_parallel(2, |index| {
        let router = &routers[index];
        let opened = Instant::now();
        let slow = ["", "GET /probe HTTP/1.1\r\nHo"].map(|bytes| sent(router, bytes));

        // A caller that does not read must hold the function back, not fill the router.
        let memory = || metric(router, "process_resident_memory_bytes", "").unwrap();
        let before = memory();
        let unread = sent(router, &head(&ns, "GET /endless", ""));
        assert_eq!(status(&unread), 200);
        let stalled = Instant::now();
        let upload = sent(
            router,
            &head(&ns, "POST /probe/mirror", "Content-Length: 9\r\n"),
        );
        assert_eq!(status(&upload), 408);
        assert!(
            stalled.elapsed() < seconds(5),
            "the stalled upload lasted {:?}",
            stalled.elapsed()
        );
        throughout(
            seconds(1),
            "the router grows by under 32 MiB",
            memory,
            |now| now - before < f64::from(32 << 20),
        );
        assert_cut_off(&unread);

        for socket in &slow {
            assert_cut_off(socket);
        }
        assert!(
            (9..13).contains(&opened.elapsed().as_secs()),
            "slow clients lasted {:?}",
            opened.elapsed()
        );
    });
}

/// A zip whose directory says that its one file has 3 GiB.
fn zip_bomb() -> Vec<u8> {
    const SIZE_OFFSET: usize = 24;
    let mut archive = zip(&[("main.py", PROBE)]);
    let entry = archive
        .windows(4)
        .rposition(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    archive[entry + SIZE_OFFSET..][..4].copy_from_slice(&(3_u32 << 30).to_le_bytes());
    archive
}

#[test]
fn malformed_objects_and_zip_bombs_harm_only_themselves() {
    let ns = Namespace::new("malformed");
    ns.apply(&[
        environment(
            "malformed",
            json!({"runtime": {"podspec": {"volumes": "none"}}}),
        ),
        ns.trigger("malformed", "probe", json!({"relativeurl": "/{id:(}"})),
    ]);
    let deep = format!("{}main.py", "a/".repeat(101));
    let bombs = [
        ("large", zip_bomb(), "more than 2147483648 bytes"),
        ("deep", zip(&[(&deep, "")]), "more than 100"),
    ];
    let mut objects = vec![python(3), function("probe", json!({}))];
    for (name, archive, _) in &bombs {
        objects.extend([
            package(name, literal(archive)),
            function(name, from_package(name)),
        ]);
    }
    ns.deploy(&objects);

    ns.wait_problem("environment/malformed", "InvalidPodTemplate");
    ns.wait_problem("httptrigger/malformed", "InvalidPath");
    for (name, _, limit) in bombs {
        let reply = ns.call(&format!("/{name}"));
        reply.assert_error(500, "specialization_failed");
        assert!(reply.elapsed < seconds(3), "{reply:?}");
        let failed = ns.wait_problem(&format!("function/{name}"), "FetchFailed");
        assert_mentions(failed.condition("Ready").text("/message"), limit);
    }
    assert_eq!(ns.call("/probe").status, 200);
}

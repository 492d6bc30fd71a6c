//! Bodies that take time: events, uploads and WebSockets, and the limits on them.

use std::{
    io::{BufRead, BufReader, Write},
    time::Instant,
};

use tungstenite::Message;

use crate::harness::*;

#[test]
fn bodies_pass_piece_by_piece_in_both_directions() {
    let ns = Namespace::new("pieces");
    ns.deploy(&[python(1), function("probe", json!({"requestsPerPod": 2}))]);

    let events = ns.request("GET", "/probe/events?count=4").events();
    let arrivals: Vec<_> = events
        .map(|event| event.map(|_| Instant::now()).unwrap())
        .collect();
    assert_eq!(arrivals.len(), 4);
    assert!(
        arrivals
            .windows(2)
            .all(|pair| pair[1] - pair[0] > seconds(1) / 4),
        "events came bunched: {arrivals:?}"
    );

    // Each piece is sent only once the last has come back, so buffering in either direction would
    // stall this.
    let mut socket = ns.begin("POST", "/probe/relay", &["Transfer-Encoding: chunked"]);
    let mut lines = BufReader::new(socket.try_clone().unwrap())
        .lines()
        .map(|line| line.expect("the reply stalled"));
    for piece in ["first", "second", "third"] {
        socket
            .write_all(format!("{:x}\r\n{piece}\r\n", piece.len()).as_bytes())
            .unwrap();
        assert!(
            lines.any(|line| line == piece),
            "the reply ended before {piece:?}"
        );
    }
    socket.write_all(b"0\r\n\r\n").unwrap();
    assert!(lines.any(|line| line == "0"), "the reply has no last chunk");

    let large: Vec<u8> = (0..=250).cycle().take(24 << 20).collect();
    let reply = ns
        .request("POST", "/probe/mirror")
        .body(large.clone())
        .send();
    assert_eq!((reply.status, sha256(reply.body)), (201, sha256(large)));
}

#[test]
fn function_timeout_ends_a_stream_unless_streaming_sets_other_limits() {
    let ns = Namespace::new("stream-limits");
    let streaming =
        |limits| json!({"functionTimeout": 2, "requestsPerPod": 2, "streaming": limits});
    ns.deploy(&[
        python(3),
        function("plain", json!({"functionTimeout": 2})),
        function("silence", streaming(json!({"idleTimeoutSeconds": 3}))),
        function("duration", streaming(json!({"maxDurationSeconds": 4}))),
    ]);
    let cases = [
        ("/plain/events?count=20", 1..=3, false),
        ("/silence/events?count=6", 6..=6, true),
        ("/silence/events?count=2&gap=10", 1..=1, false),
        ("/duration/events?count=20", 4..=5, false),
    ];
    in_parallel(cases.len(), |index| {
        let (path, expected, whole) = &cases[index];
        let mut received = 0;
        let mut ending = Ok(());
        for event in ns.request("GET", path).events() {
            if let Err(error) = event {
                ending = Err(error);
                break;
            }
            received += 1;
        }
        assert!(
            expected.contains(&received) && ending.is_ok() == *whole,
            "{path}: {received} events, then {ending:?}"
        );
    });
    let log = kubectl(
        SYSTEM,
        &[
            "logs",
            "--selector=fissile.io/role=router",
            "--tail=-1",
            "--since=2m",
        ],
    );
    let cuts = log
        .lines()
        .filter(|line| line.contains("the answer was cut short") && line.contains(&ns.name));
    assert_eq!(cuts.count(), 3);
}

#[test]
fn a_silent_websocket_outlasts_the_idle_time_and_the_function_timeout() {
    const CODE: &str = r#"module.exports = (socket) =>
        socket.on("message", (data, binary) => socket.send(binary ? data : require("node:os").hostname()));"#;
    let ns = Namespace::new("websocket");
    let spec = json!({
        "environment": {"name": "node"},
        "code": CODE,
        "idletimeout": 1,
        "functionTimeout": 2,
    });
    ns.deploy(&[node(1), function("socket", spec)]);

    let (mut socket, _) =
        tungstenite::client(format!("ws://{}/socket", ns.name), connect()).unwrap();
    let mut exchange = |message| {
        socket.send(message).unwrap();
        socket.read().unwrap()
    };
    let pod = exchange(Message::text("which pod?")).into_text().unwrap();
    throughout(
        seconds(5),
        "the pod is kept",
        || ns.is_live(&pod),
        |live| *live,
    );
    let binary = Message::binary(vec![0, 255, 128]);
    assert_eq!(exchange(binary.clone()), binary);

    socket.close(None).unwrap();
    drop(socket);
    within(
        seconds(15),
        "the pod is reaped",
        || ns.is_live(&pod),
        |live| !live,
    );
}

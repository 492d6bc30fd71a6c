//! Two operators and two routers: handing over, and limits that hold across replicas. `tests/chaos`
//! has the rest.

use std::{
    net::TcpStream,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use tungstenite::Message;

use crate::{harness::*, replicas::*};

fn lease_holder() -> String {
    kubectl_json(SYSTEM, &["get", "lease/fissile-operator"])
        .text("/spec/holderIdentity")
        .into()
}

/// The last moment at which the operator was seen to lead, to a finer grain than [`until`] gives.
fn end_of_term(operator: &Value) -> Instant {
    let began = Instant::now();
    let mut seen = Instant::now();
    while leads(operator) {
        seen = Instant::now();
        assert!(
            began.elapsed() < seconds(30),
            "{} still leads",
            operator.name()
        );
        thread::sleep(Duration::from_millis(20));
    }
    seen
}

fn delete(pod: &Value) {
    kubectl(SYSTEM, &["delete", "pod", pod.name(), "--wait=false"]);
}

#[test]
fn a_cold_call_waits_under_2_s_for_a_clean_handover_and_under_20_s_after_a_crash() {
    let ns = Namespace::exclusive("handover");
    let warm = function("warm", json!({"requestsPerPod": 8}));
    ns.deploy(&[
        python(3),
        warm,
        function("first", json!({})),
        function("second", json!({})),
    ]);

    let replies = ns.without_a_failed_call("/warm", || {
        let Replicas {
            leader, standby, ..
        } = Replicas::settled();
        assert_eq!(lease_holder(), leader.name());
        assert!(
            TcpStream::connect(address(&standby, 8443)).is_err(),
            "the standby listens"
        );
        delete(&leader);
        let resigned = end_of_term(&leader);
        ns.call("/first").pod();
        let clean = resigned.elapsed();
        assert!(clean < seconds(2), "the handover took {clean:?}");
        assert_eq!(lease_holder(), standby.name());

        // Stopped first, it can neither resign when its pod is deleted, nor be restarted and take
        // its Lease back.
        let Replicas {
            leader, standby, ..
        } = Replicas::settled();
        let crashed = Instant::now();
        run(&signal_command(&leader, "SIGSTOP"));
        let deletion = try_kubectl(
            SYSTEM,
            &["delete", "pod", leader.name(), "--wait=false"],
            "",
        );
        run(&signal_command(&leader, "SIGKILL"));
        deletion.unwrap();
        assert_eq!(lease_holder(), leader.name());
        ns.call("/second").pod();
        let crash = crashed.elapsed();
        assert!(crash < seconds(20), "the takeover took {crash:?}");
        assert_eq!(lease_holder(), standby.name());
        println!(
            "a cold call was answered {clean:?} after a resignation, and {crash:?} after a crash"
        );
    });
    assert_eq!(pods_behind(&replies).len(), 1);
    Replicas::settled();
}

/// A node that loses power closes no connection, so only silence tells routers and fetchers to look
/// for a new leader.
#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_cold_call_waits_under_20_s_for_a_leader_that_falls_silent() {
    let ns = Namespace::exclusive("silent");
    ns.deploy(&[python(1), function("probe", json!({}))]);
    let leader = Replicas::settled().leader;
    run(&signal_command(&leader, "SIGSTOP"));
    let (sender, answer) = mpsc::channel();
    let call = ns.request("GET", "/probe");
    thread::spawn(move || sender.send(call.send()).ok());
    let reply = answer.recv_timeout(seconds(20));
    run(&signal_command(&leader, "SIGCONT"));
    delete(&leader);
    Replicas::settled();
    reply.expect("no new leader served the call").pod();
}

fn most_sharing(replies: &[Reply]) -> u64 {
    replies
        .iter()
        .map(|reply| reply.json()["sharing"].as_u64().unwrap())
        .max()
        .unwrap()
}

#[test]
fn limits_hold_across_routers_and_either_router_can_fill_every_slot() {
    let ns = Namespace::new("across");
    ns.deploy(&[
        python(3),
        function("limited", json!({"requestsPerPod": 2, "concurrency": 2})),
        function("wide", json!({"requestsPerPod": 4, "concurrency": 1})),
        function("once", json!({"onceOnly": true})),
    ]);
    let replicas = Replicas::settled();
    let call = |router, path: &str| replicas.request(router, &ns, "GET", path).send();

    let replies = in_parallel(12, |index| call(index, "/limited/sleep?seconds=0.7"));
    assert_eq!(
        (most_sharing(&replies), pods_behind(&replies).len()),
        (2, 2)
    );

    // Routers that each owned a share of the slots would keep some of these waiting.
    for routers in [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 1]] {
        let replies = in_parallel(4, |index| call(routers[index], "/wide/sleep?seconds=1"));
        assert_eq!(most_sharing(&replies), 4, "through routers {routers:?}");
    }

    assert_eq!(
        pods_behind(&in_parallel(4, |index| call(index, "/once"))).len(),
        4
    );
}

#[test]
fn steady_calls_are_served_by_the_router_that_gets_them_and_a_lent_slot_comes_back_when_needed() {
    let ns = Namespace::new("loans");
    ns.deploy(&[
        python(1),
        function("shared", json!({"requestsPerPod": 4, "concurrency": 1})),
    ]);
    let replicas = Replicas::settled();
    let call = |router, path: &str| replicas.request(router, &ns, "GET", path);
    let served = |router: usize| {
        metric(
            &replicas.routers[router],
            "fission_function_calls_total",
            &ns.name,
        )
        .unwrap_or(0.0)
    };
    assert_eq!(call(0, "/shared").send().status, 200);
    let away = usize::from(served(0) > 0.0);

    let call_steadily = || {
        in_parallel(3, |_| {
            let connection = client();
            for _ in 0..150 {
                assert_eq!(call(away, "/shared").via(&connection).send().status, 200);
            }
        });
        served(away)
    };
    within(seconds(120), "it has borrowed", call_steadily, |calls| {
        *calls > 0.0
    });
    let replies = in_parallel(8, |index| call(index % 2, "/shared/sleep?seconds=1").send());
    assert_eq!(
        (most_sharing(&replies), pods_behind(&replies).len()),
        (4, 1)
    );
}

#[test]
fn websockets_streams_errors_and_the_callers_address_pass_through_either_router() {
    const ECHO: &str =
        r#"module.exports = (socket) => socket.on("message", (data) => socket.send(data));"#;
    let ns = Namespace::new("either");
    ns.deploy(&[
        python(2),
        node(1),
        function("probe", json!({"requestsPerPod": 4, "functionTimeout": 3})),
        function("broken", json!({"code": "raise ValueError"})),
        function(
            "socket",
            json!({"environment": {"name": "node"}, "code": ECHO, "requestsPerPod": 2}),
        ),
    ]);
    let replicas = Replicas::settled();

    // One of the two is each function's home, so one call of each pair is passed on.
    in_parallel(2, |router| {
        let request = |method, path| replicas.request(router, &ns, method, path);
        let stream = TcpStream::connect(address(&replicas.routers[router], 8888)).unwrap();
        stream.set_read_timeout(Some(seconds(30))).unwrap();
        let caller = stream.local_addr().unwrap().ip();
        let (mut socket, _) =
            tungstenite::client(format!("ws://{}/socket", ns.name), stream).unwrap();
        socket.send(Message::binary(vec![0, 255])).unwrap();
        assert_eq!(socket.read().unwrap(), Message::binary(vec![0, 255]));

        let reply = request("GET", "/probe/a%2Fb?c=d")
            .header("x-forwarded-for", "192.0.2.1")
            .send();
        let headers = json!({
            "x-forwarded-for": format!("192.0.2.1, {caller}"),
            "x-forwarded-host": ns.name,
            "x-fission-full-url": "/probe/a%2Fb?c=d",
            "x-fission-request-id": reply.header("x-fission-request-id"),
            "x-fissile-peer": null,
        });
        assert_has(&reply.json()["headers"], headers);

        let body: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
        let reply = request("POST", "/probe/mirror").body(body.clone()).send();
        assert_eq!((reply.status, sha256(reply.body)), (201, sha256(body)));

        let events = request("GET", "/probe/events?count=2").events();
        let arrivals: Vec<_> = events
            .map(|event| event.map(|_| Instant::now()).unwrap())
            .collect();
        assert!(
            arrivals.len() == 2 && arrivals[1] - arrivals[0] > seconds(1) / 4,
            "events came at {arrivals:?}"
        );

        let own = request("GET", "/probe/fail").send();
        assert_eq!((own.status, own.header("x-fission-component")), (500, ""));
        request("GET", "/broken")
            .send()
            .assert_error(500, "specialization_failed");
        request("GET", "/probe/sleep?seconds=4")
            .send()
            .assert_error(504, "function_timeout");
    });
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn new_operators_keep_every_pool_and_warm_pod_of_20_environments_and_write_nothing() {
    let ns = Namespace::exclusive("twenty");
    let name = |index| format!("env-{index}");
    let mut objects: Vec<_> = (0..20)
        .map(|it| environment(&name(it), json!({"poolsize": u32::from(it < 2)})))
        .collect();
    objects.extend((0..2).map(|it| {
        function(
            &format!("warm-{it}"),
            json!({"environment": {"name": name(it)}}),
        )
    }));
    ns.deploy(&objects);
    let warm_pods = || ["/warm-0", "/warm-1"].map(|path| ns.call(path).pod());
    let warm = warm_pods();

    // The count of writes covers the whole cluster, so what earlier tests left must be gone.
    let owners = || {
        ns.kubectl(&[
            "get",
            "fissile",
            "--all-namespaces",
            "--output=jsonpath={..metadata.namespace}",
        ])
    };
    until("no other test has objects", owners, |all| {
        all.split(' ')
            .all(|it| it == ns.name || !it.starts_with("e2e-"))
    });
    let old = Replicas::settled();
    let ready = format!("environment_namespace=\"{}\"", ns.name);
    let generic = |operator: &Value| metric(operator, "fissile_pool_ready_pods", &ready);
    until(
        "the pools refill",
        || generic(&old.leader),
        |pods| *pods == Some(2.0),
    );
    ns.kubectl(&["wait", "--for=condition=Ready", "pods", "--all"]);
    let writes = |operator: &Value| metric(operator, "fissile_api_writes_total", "").unwrap();
    let recent_writes = || {
        let before = writes(&old.leader);
        thread::sleep(seconds(1));
        writes(&old.leader) - before
    };
    until("the operator has settled", recent_writes, |count| {
        *count == 0.0
    });
    let made = || {
        ns.kubectl(&[
            "get",
            "replicasets,pods",
            "--output=jsonpath={.items[*].metadata['name','uid','deletionTimestamp']}",
        ])
    };
    let before = made();

    delete(&old.standby);
    delete(&old.leader);
    let new = Replicas::settled();
    until(
        "the new leader has both pools",
        || generic(&new.leader),
        |pods| *pods == Some(2.0),
    );
    let both = || [&new.leader, &new.standby].map(writes);
    throughout(seconds(3), "neither new operator writes", both, |counts| {
        *counts == [0.0; 2]
    });
    assert_eq!((made(), warm_pods()), (before, warm));

    ns.install(&[environment("one-more", json!({"poolsize": 0}))]);
    assert!(writes(&new.leader) > 0.0, "writes are not counted");
}

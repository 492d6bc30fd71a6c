//! Which calls reach which function, and in what form.

use std::{process::Command, time::Instant};

use crate::harness::*;

#[test]
fn routes_match_and_rewrite_as_in_fission() {
    let ns = Namespace::new("matching");
    let anywhere = format!("/{}", ns.name);
    ns.install(&[
        python(2),
        function("a", json!({})),
        function("b", json!({})),
        ns.trigger("exact", "a", json!({"relativeurl": "/exact"})),
        ns.trigger(
            "methods",
            "a",
            json!({"relativeurl": "/methods", "method": "PUT", "methods": ["DELETE"]}),
        ),
        ns.trigger(
            "other-method",
            "b",
            json!({"relativeurl": "/methods", "methods": ["POST"]}),
        ),
        ns.trigger(
            "template",
            "a",
            json!({"relativeurl": "/users/{id:[0-9]+}/{tab}"}),
        ),
        ns.trigger(
            "prefix",
            "a",
            json!({"prefix": "/api", "relativeurl": "/ignored"}),
        ),
        ns.trigger("longer", "b", json!({"prefix": "/api/v2"})),
        ns.trigger("inside", "b", json!({"relativeurl": "/api/status"})),
        ns.trigger("kept", "a", json!({"prefix": "/kept/", "keepPrefix": true})),
        ns.trigger(
            "any-host",
            "a",
            json!({"relativeurl": anywhere, "host": ""}),
        ),
        ns.trigger("own-host", "b", json!({"prefix": anywhere})),
    ]);

    for (method, path, function, seen) in [
        ("GET", "/exact", "a", "/"),
        ("GET", "/ex%61ct", "a", "/"),
        ("PUT", "/methods", "a", "/"),
        ("DELETE", "/methods", "a", "/"),
        ("POST", "/methods", "b", "/"),
        ("GET", "/users/7/posts", "a", "/"),
        ("GET", "/api", "a", "/"),
        ("GET", "/api/x/y", "a", "/x/y"),
        ("GET", "/api/v2/x", "b", "/x"),
        ("GET", "/api/v22", "a", "/v22"),
        ("GET", "/api/status", "b", "/"),
        ("GET", "/kept/x", "a", "/kept/x"),
        ("GET", &anywhere, "b", "/"),
    ] {
        let reply = ns.request(method, path).send().json();
        let reached = (
            reply.text("/method"),
            reply.text("/headers/x-fission-function-name"),
            reply.text("/path"),
        );
        assert_eq!(reached, (method, function, seen), "{method} {path}");
    }
    let head = ns.request("HEAD", "/exact").send();
    assert!(head.status == 200 && head.body.is_empty(), "{head:?}");
    assert_eq!(
        ns.call("/users/7/a%2Fb").json()["headers"]["x-fission-params-tab"],
        "a/b"
    );
    let from_elsewhere = |path| {
        Call::new("GET", *ROUTER, path)
            .header("host", "elsewhere.test")
            .send()
    };
    assert_eq!(
        from_elsewhere(&anywhere).json()["headers"]["x-fission-function-name"],
        "a"
    );
    from_elsewhere("/exact").assert_error(404, "route_not_found");

    for path in [
        "/exact/",
        "/exact/x",
        "/apix",
        "/ignored",
        "/kept",
        "/users/x/posts",
        "/users/7/a/b",
    ] {
        ns.call(path).assert_error(404, "route_not_found");
    }
    let refused = ns.call("/methods");
    refused.assert_error(405, "method_not_allowed");
    let mut allowed: Vec<_> = refused.header("allow").split(',').map(str::trim).collect();
    allowed.sort_unstable();
    assert_eq!(allowed, ["DELETE", "POST", "PUT"]);
    ns.request("POST", "/exact")
        .send()
        .assert_error(405, "method_not_allowed");
}

#[test]
fn a_function_gets_fissions_headers_which_no_caller_can_forge() {
    let ns = Namespace::new("headers");
    let route = ns.trigger("user", "probe", json!({"relativeurl": "/users/{id}"}));
    ns.install(&[python(1), function("probe", json!({})), route]);

    let forged = [
        "Function-Name",
        "Function-Namespace",
        "Function-Uid",
        "Full-Url",
        "Params-id",
        "Params-admin",
        "Other",
    ];
    let call = ns
        .request("GET", "/users/7?a=1&b=%20")
        .header("x-custom", "kept");
    let call = forged.iter().fold(call, |call, name| {
        call.header(&format!("X-Fission-{name}"), "forged")
    });
    let reply = call
        .header("connection", "x-hop, x-fission-function-name")
        .header("x-hop", "dropped")
        .send();

    let seen = reply.json();
    let headers = json!({
        "x-fission-function-name": "probe",
        "x-fission-function-namespace": ns.name,
        "x-fission-function-uid": ns.get("function/probe")["metadata"]["uid"],
        "x-fission-full-url": "/users/7?a=1&b=%20",
        "x-fission-params-id": "7",
        "x-fission-request-id": reply.header("x-fission-request-id"),
        "x-forwarded-host": ns.name,
        "x-custom": "kept",
        "x-hop": null,
        "user-agent": null,
    });
    assert_has(&seen, json!({"query": "a=1&b=%20", "headers": headers}));
    assert!(!seen.to_string().contains("forged"), "{seen:#}");
    for name in [
        "x-fission-function-resourceversion",
        "x-fission-request-id",
        "x-forwarded-for",
    ] {
        assert_ne!(seen["headers"].text(&format!("/{name}")), "", "{name}");
    }
    assert_mentions(
        seen.text("/headers/forwarded"),
        &format!("host={}", ns.name),
    );
    assert_eq!(seen.text("/headers/host"), ns.name);
}

#[test]
fn no_spelling_of_the_path_reaches_the_specialize_endpoints() {
    let ns = Namespace::new("guard");
    ns.deploy(&[python(1), function("probe", json!({}))]);
    for path in [
        "/specialize",
        "/v2/specialize",
        "/v2/specialize?a=1",
        "/v2/specialize/",
        "/V2/Specialize",
        "/%73pecialize",
        "/v2%2Fspecialize",
        "//v2//specialize",
        "/./specialize",
        "/x/../v2/specialize",
        "/x/%2e%2e/specialize",
    ] {
        let reply = ns.request("POST", &format!("/probe{path}")).send();
        assert_eq!(reply.status, 403, "{path}: {reply:?}");
        reply.assert_error(403, "reserved_path");
    }
    for path in ["/specialized", "/doctors/specialize"] {
        assert_eq!(
            ns.request("POST", &format!("/probe{path}")).send().json()["path"],
            path
        );
    }
}

#[test]
fn a_route_that_cannot_serve_says_why_and_harms_no_other() {
    let ns = Namespace::new("bad-routes");
    let contested = json!({"relativeurl": "/contested"});
    let answering = || ns.call("/contested").json()["headers"]["x-fission-function-name"].take();
    ns.install(&[
        python(1),
        function("a", json!({})),
        function("b", json!({})),
        ns.trigger("first", "a", contested.clone()),
    ]);
    ns.apply(&[
        ns.trigger("second", "b", contested),
        ns.trigger("unbalanced", "a", json!({"relativeurl": "/{id"})),
        ns.trigger("dangling", "absent", json!({"relativeurl": "/dangling"})),
    ]);

    ns.wait_problem("httptrigger/second", "RouteConflict");
    ns.wait_problem("httptrigger/unbalanced", "InvalidPath");
    ns.wait_problem("httptrigger/dangling", "FunctionNotFound");
    assert_eq!(answering(), "a");

    ns.kubectl(&["delete", "httptrigger/first"]);
    ns.wait_ready("httptrigger/second");
    until("the second route takes over", answering, |function| {
        function == "b"
    });
    ns.kubectl(&["delete", "httptrigger/second"]);
    until(
        "the route is gone",
        || ns.call("/contested"),
        |reply| reply.status == 404,
    );
}

#[test]
fn http_2_callers_are_routed_by_their_authority() {
    let ns = Namespace::new("http2");
    ns.deploy(&[python(1), function("probe", json!({}))]);
    let output = Command::new("curl")
        .args([
            "--silent",
            "--show-error",
            "--globoff",
            "--max-time",
            "30",
            "--http2-prior-knowledge",
        ])
        .args([
            "--header",
            &format!("Host: {}", ns.name),
            "--data-binary",
            "payload",
        ])
        .args([
            "--write-out",
            " %{http_version} %{http_code}",
            &format!("http://{}/probe/mirror", *ROUTER),
        ])
        .output()
        .expect("curl did not start");
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "payload 2 201",
        "{output:?}"
    );
}

#[test]
fn five_hundred_clients_on_one_thread_keep_their_pod_and_their_goodput() {
    // Blocks the event loop without using the processor, which the other tests need.
    const CODE: &str = r#"module.exports = async () => {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 6);
        return { status: 200, body: { pod: require("node:os").hostname() } };
    };"#;
    let ns = Namespace::new("crowd");
    let spec = json!({"environment": {"name": "node"}, "code": CODE, "requestsPerPod": 1000});
    ns.deploy(&[node(1), function("slow", spec)]);
    let pod = ns.call("/slow").pod();

    let goodput = |clients, calls_each| {
        let start = Instant::now();
        in_parallel(clients, |_| {
            for _ in 0..calls_each {
                assert_eq!(ns.call("/slow").pod(), pod);
            }
        });
        (clients * calls_each) as f64 / start.elapsed().as_secs_f64()
    };
    let few = goodput(5, 40);
    let many = goodput(500, 2);
    assert!(
        many > few / 2.0,
        "{few:.0} calls a second with 5 clients, {many:.0} with 500"
    );
    assert_eq!(ns.pods_of("slow"), [pod].into());
    assert_eq!(
        ns.get("fsr/slow").list("/status/failures"),
        [] as [Value; 0]
    );
}

//! The project's own runtimes and samples, through the router.

use std::fs;

use ring::hmac;

use crate::harness::*;

/// The sample as shipped, except that its routes get the test's Host: the demo may have installed
/// the same paths.
fn sample(ns: &Namespace, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(format!("{ROOT}/config/samples/{file}")).unwrap();
    let mut objects: Vec<Value> = text
        .split("\n---\n")
        .map(|object| serde_yaml::from_str(object).unwrap())
        .collect();
    for route in objects
        .iter_mut()
        .filter(|object| object["kind"] == "HTTPTrigger")
    {
        route["spec"]["host"] = ns.name.as_str().into();
    }
    objects
}

#[test]
fn the_samples_greet_and_accept_only_signed_webhooks() {
    let ns = Namespace::new("samples");
    let webhook = sample(&ns, "webhook.yaml");
    let key = webhook
        .iter()
        .find_map(|object| object["stringData"]["key"].as_str())
        .unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    ns.install(&[sample(&ns, "hello.yaml"), webhook].concat());
    assert_eq!(ns.get("environment/python")["status"]["readyPods"], 3);
    assert_eq!(ns.call("/hello").text(), "Hello, world!\n");

    // The odd spacing would not survive being parsed and written again.
    let body = r#"{ "action" :"opened" }"#;
    let signature = format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())));
    let post = |body: &str| {
        ns.request("POST", "/webhook")
            .header("content-type", "application/json")
            .body(body)
    };
    let signed = |body| post(body).header("x-hub-signature-256", &signature).send();
    assert_eq!(
        signed(body).json(),
        json!({"accepted": true, "bytes": body.len()})
    );
    assert_eq!(signed(r#"{"action":"closed"}"#).status, 401);
    assert_eq!(post(body).send().status, 401);
}

#[test]
fn both_runtimes_pass_on_bytes_status_and_headers_and_survive_an_exception() {
    const NODE_PROBE: &str = r#"module.exports = async ({ request }) => {
        if (request.path === "/fail") throw new Error("private detail");
        if (request.path === "/") return { status: 200, body: { pod: require("node:os").hostname() } };
        return { status: 201, body: request.rawBody, headers: { "Set-Cookie": ["a=1", "b=2"] } };
    };"#;
    let ns = Namespace::new("runtimes");
    ns.deploy(&[
        python(1),
        node(1),
        function("python", json!({"concurrency": 1})),
        function(
            "node",
            json!({"concurrency": 1, "environment": {"name": "node"}, "code": NODE_PROBE}),
        ),
    ]);

    for runtime in ["python", "node"] {
        let keep_alive = client();
        let call = |method, path| {
            ns.request(method, &format!("/{runtime}{path}"))
                .via(&keep_alive)
        };
        let pod = call("GET", "/").send().pod();

        let bytes: Vec<u8> = (0..=255).collect();
        let reply = call("POST", "/mirror").body(bytes.clone()).send();
        assert_eq!((reply.status, &reply.body), (201, &bytes), "{runtime}");
        assert!(
            reply
                .headers
                .get_all("set-cookie")
                .iter()
                .eq(["a=1", "b=2"]),
            "{runtime}: {reply:?}"
        );

        let failed = call("GET", "/fail").send();
        assert_eq!(
            (failed.status, failed.header("x-fission-component")),
            (500, ""),
            "{runtime}: {failed:?}"
        );
        assert!(
            !format!("{failed:?}").contains("private detail"),
            "{runtime}: {failed:?}"
        );
        let log = || ns.kubectl(&["logs", &pod, "--container", runtime]);
        until("the exception is in the pod's log", log, |log| {
            log.contains("private detail")
        });
        assert_eq!(call("GET", "/").send().pod(), pod);
    }
}

#[test]
fn both_runtimes_know_their_address_their_parameters_and_time_zones() {
    const PYTHON: &str = r#"
import datetime, zoneinfo
from flask import request
def main():
    hour = datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")).hour
    return {"url": request.url, "name": request.headers["X-Fission-Params-Name"], "hour": hour}
"#;
    const NODE: &str = r#"module.exports = ({ request }) => ({
        url: `${request.protocol}://${request.host}${request.originalUrl}`,
        name: request.get("X-Fission-Params-Name"),
        hour: Number(require("node:child_process").execSync("TZ=Asia/Tokyo date -d @0 +%H")),
    });"#;
    let ns = Namespace::new("own-address");
    let route = |name: &str| {
        let path = format!("/items/{name}/{{name}}");
        object(
            "HTTPTrigger",
            &format!("{name}-items"),
            json!({"host": ns.name, "relativeurl": path, "functionref": {"name": name}}),
        )
    };
    ns.install(&[
        python(1),
        node(1),
        function("python", json!({"code": PYTHON, "concurrency": 1})),
        function(
            "node",
            json!({"environment": {"name": "node"}, "code": NODE, "concurrency": 1}),
        ),
        route("python"),
        route("node"),
    ]);

    for runtime in ["python", "node"] {
        let path = format!("/items/{runtime}/tea?a=1");
        let expected =
            json!({"url": format!("http://{}{path}", ns.name), "name": "tea", "hour": 9});
        assert_eq!(ns.call(&path).json(), expected);
        assert_eq!(
            ns.call(&format!("/items/{runtime}/caf%C3%A9")).json()["name"],
            "café",
            "{runtime}"
        );
        assert_eq!(ns.request("HEAD", &path).send().status, 200, "{runtime}");
    }
}

//! What a tenant's user and code cannot do to another tenant.
//!
//! Calls straight to a runtime's port are left to the NetworkPolicy: see `tests/addons/network.rs`.

use std::{thread, time::Instant};

use crate::{harness::*, replicas::*};

/// Sends what the request's body describes from inside a function pod.
const NEIGHBOUR: &str = r#"
import http.client, json, os, socket, ssl, struct
from flask import request

TLS = ssl._create_unverified_context()

def web(host, port, method, path, headers):
    secure = {"context": TLS} if port == 443 else {}
    peer = (http.client.HTTPSConnection if secure else http.client.HTTPConnection)(host, port, timeout=20, **secure)
    peer.request(method, path, headers=headers)
    reply = peer.getresponse()
    return {"status": reply.status, "body": reply.read().decode()}

def frames(host, messages):
    """What the operator says before it hangs up or sends a heartbeat."""
    heard = []
    with TLS.wrap_socket(socket.create_connection((host, 8443), 20)) as link:
        bodies = [json.dumps(message).encode() for message in messages]
        link.sendall(b"".join(struct.pack(">I", len(body)) + body for body in bodies))
        stream = link.makefile("rb")
        while size := int.from_bytes(stream.read(4), "big"):
            heard.append(json.loads(stream.read(size)))
    return {"heard": heard}

def credentials():
    folders = ["/var/run/secrets", "/var/run/fissile", "/var/lib/fissile"]
    return {"found": [folder for folder in folders if os.path.exists(folder)]}

def main():
    action, *arguments = json.loads(request.get_data())
    return globals()[action](*arguments)
"#;

/// A second namespace, and a user who is its `admin` and has no other right.
struct Tenant {
    name: String,
}

impl Tenant {
    fn beside(ns: &Namespace) -> Self {
        let tenant = Self {
            name: format!("{}-tenant", ns.name),
        };
        ns.kubectl(&["create", "namespace", &tenant.name]);
        kubectl(
            &tenant.name,
            &[
                "create",
                "rolebinding",
                "admin",
                "--clusterrole=admin",
                "--user",
                &tenant.name,
            ],
        );
        tenant
    }

    /// Runs kubectl as the user. The command's words are separated by spaces.
    fn try_in(&self, namespace: &str, command: &str, input: &str) -> Result<String, String> {
        try_kubectl(
            namespace,
            &["--as", &self.name]
                .into_iter()
                .chain(command.split(' '))
                .collect::<Vec<_>>(),
            input,
        )
    }

    #[track_caller]
    fn kubectl(&self, command: &str) -> String {
        self.try_in(&self.name, command, "").unwrap()
    }

    #[track_caller]
    fn apply(&self, objects: &[Value]) {
        self.try_in(
            &self.name,
            "apply --filename=-",
            &objects.iter().map(Value::to_string).collect::<String>(),
        )
        .unwrap();
    }

    /// As [`Namespace::deploy`].
    #[track_caller]
    fn deploy(&self, objects: &[Value]) {
        let route = |name: &str| {
            let spec = json!({
                "host": self.name,
                "prefix": format!("/{name}"),
                "methods": ["GET", "POST"],
            });
            trigger(name, name, spec)
        };
        let routes = objects
            .iter()
            .filter(|object| object["kind"] == "Function")
            .map(|it| route(it.name()));
        self.apply(&objects.iter().cloned().chain(routes).collect::<Vec<_>>());
        self.kubectl("wait --for=condition=Ready --timeout=60s environments,httptriggers --all");
    }

    #[track_caller]
    fn wait_problem(&self, object: &str, reason: &str) {
        let ready = || {
            kubectl_json(&self.name, &["get", object])
                .condition("Ready")
                .clone()
        };
        until(&format!("{object} reports {reason}"), ready, |it| {
            it["status"] == "False" && it["reason"] == reason
        });
    }

    fn request(&self, method: &str, path: &str) -> Call {
        Call::new(method, *ROUTER, path).header("host", &self.name)
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if let Err(complaint) = try_kubectl(
            &self.name,
            &["delete", "namespace", &self.name, "--wait=false"],
            "",
        ) {
            eprintln!("namespace {} was left behind: {complaint}", self.name);
        }
    }
}

fn trigger(name: &str, function: &str, spec: Value) -> Value {
    object(
        "HTTPTrigger",
        name,
        merged(json!({"functionref": {"name": function}}), spec),
    )
}

#[test]
fn a_function_cannot_speak_as_a_router_assign_a_pod_or_reach_what_has_no_route() {
    let ns = Namespace::new("neighbour");
    let tenant = Tenant::beside(&ns);
    ns.apply(&[
        python(1),
        function("private", json!({})),
        secret("login", json!({"password": "open sesame"})),
    ]);
    tenant.deploy(&[
        python(1),
        function("inside", json!({"code": NEIGHBOUR, "requestsPerPod": 8})),
    ]);
    ns.deploy(&[function("public", json!({}))]);
    let replicas = Replicas::settled();
    let inside = |action: Value| {
        tenant
            .request("POST", "/inside")
            .body(action.to_string())
            .send()
            .json()
    };
    assert_eq!(inside(json!(["credentials"]))["found"], json!([]));
    let own_pods = || {
        let selector = "--selector=functionName=inside";
        let mut listed = kubectl_json(&tenant.name, &["get", "pods", selector]);
        listed["items"].take()
    };
    let own_pod = until("the function's pod shows its address", own_pods, |pods| {
        pods[0]["status"]["podIP"].is_string()
    })[0]
        .take();

    // The best token that a tenant can make: the right audience and account name, but in its own
    // namespace.
    tenant.kubectl("create serviceaccount fissile-router");
    let token = |options: &str| {
        tenant
            .kubectl(&format!("create token {options}"))
            .trim()
            .to_owned()
    };
    let bound = format!(
        "--audience=fissile.io/operator --bound-object-kind=Pod --bound-object-name={}",
        own_pod.name()
    );
    let pods_own = token(&format!(
        "{} {bound}",
        own_pod.text("/spec/serviceAccountName")
    ));
    let private = format!(
        "{}/{}",
        ns.name,
        ns.wait_ready("function/private").text("/metadata/uid")
    );
    let operator = replicas.leader.text("/status/podIP");
    let greet = |role: &str, token: &str| {
        let hello = json!({"version": 1, "role": role, "token": token});
        let want = json!({"Want": {"function": private, "pods": 1}});
        let report = json!({"Report": {"used": [private], "drained": []}});
        inside(json!(["frames", operator, [hello, want, report]]))["heard"].take()
    };
    for (role, token, cause) in [
        ("Router", "", "the token"),
        ("Fetcher", "", "the token"),
        ("Router", &token("fissile-router"), "not valid"),
        (
            "Router",
            &token("fissile-router --audience=fissile.io/operator"),
            "not bound to a pod",
        ),
        ("Router", &pods_own, "not a router's"),
    ] {
        let heard = greet(role, token);
        assert_eq!(heard.list("").len(), 1, "{heard}");
        assert_mentions(heard.text("/0/Refused"), cause);
    }
    // It may stand in for its own pod's fetcher, which is told nothing of others and cannot ask for
    // capacity.
    assert_eq!(greet("Fetcher", &pods_own), json!(["Accepted"]));

    let web = |host: &str, port: u16, method: &str, path: &str, headers: Value| {
        inside(json!(["web", host, port, method, path, headers]))
    };
    let generic = ns.list("pods", "").remove(0);
    for path in [
        "/specialize",
        "/v2/specialize",
        "/fetch",
        "/userfunc/deployarchive",
    ] {
        assert_eq!(
            web(generic.text("/status/podIP"), 8000, "POST", path, json!({}))["status"],
            404,
            "{path}"
        );
    }
    for path in [
        "/api/v1/namespaces/NS/secrets/login",
        "/apis/fission.io/v1/namespaces/NS/functions/private",
    ] {
        let reply = web(
            "kubernetes.default.svc",
            443,
            "GET",
            &path.replace("NS", &ns.name),
            json!({}),
        );
        assert_eq!(reply["status"], 403, "{reply}");
    }
    let forged = json!({
        "host": ns.name,
        "x-fissile-peer": format!("{} 192.0.2.1", "0".repeat(64)),
        "x-fission-function-name": "private",
        "x-fission-function-namespace": ns.name,
    });
    let routers = replicas
        .routers
        .each_ref()
        .map(|router| router.text("/status/podIP"));
    for router in routers {
        for path in [
            "/private",
            "/fission-function/private",
            &format!("/fission-function/{}/private", ns.name),
        ] {
            let reply = web(router, 8888, "GET", path, forged.clone());
            assert_mentions(reply.text("/body"), "route_not_found");
        }
    }
    assert_eq!(
        (ns.pods_of("private"), ns.get("fsr/private").phase()),
        ([].into(), "Cold")
    );

    for router in routers {
        let seen: Value =
            serde_json::from_str(web(router, 8888, "GET", "/public", forged.clone()).text("/body"))
                .unwrap();
        let truth = json!({
            "x-forwarded-for": own_pod["status"]["podIP"],
            "x-fissile-peer": null,
            "x-fission-function-name": "public",
        });
        assert_has(&seen["headers"], truth);
    }
}

#[test]
fn a_namespaces_admin_cannot_write_records_read_a_neighbour_or_take_its_routes() {
    let ns = Namespace::new("admin");
    let hostless = format!("/{}", ns.name);
    let tenant = Tenant::beside(&ns);
    tenant.deploy(&[
        python(0),
        function("own", json!({})),
        trigger(
            "older",
            "own",
            json!({"host": tenant.name, "prefix": "/older"}),
        ),
    ]);
    thread::sleep(seconds(1));
    ns.deploy(&[
        python(1),
        secret("login", json!({"password": "open sesame"})),
        package("code", literal(PROBE)),
        function("probe", json!({})),
        trigger("hostless", "probe", json!({"relativeurl": hostless})),
    ]);
    let routed = Instant::now();
    let pod = ns.call("/probe").pod();

    let mut record = kubectl_json(&tenant.name, &["get", "fsr/own"]);
    record["metadata"] = json!({"name": "forged"});
    assert_mentions(&tenant.kubectl("get fsr"), "own");
    for (namespace, command) in [
        (tenant.name.as_str(), "create --filename=-"),
        (
            &tenant.name,
            r#"patch fsr/own --type=merge --patch={"spec":{"minPods":5}}"#,
        ),
        (
            &tenant.name,
            concat!(
                "patch fsr/own --subresource=status --type=merge ",
                r#"--patch={"status":{"endpoints":[]}}"#
            ),
        ),
        (&tenant.name, "delete fsr/own"),
        (&ns.name, "get function/probe"),
        (&ns.name, "get package/code"),
        (&ns.name, "get secret/login"),
        (&ns.name, "get fsr/probe"),
        (
            &ns.name,
            &format!("label pod/{pod} functionName=own --overwrite"),
        ),
        (SYSTEM, "get secret/fissile-keys"),
        (SYSTEM, "create token fissile-router"),
    ] {
        let complaint = tenant
            .try_in(namespace, command, &record.to_string())
            .expect_err(command);
        assert_mentions(&complaint.to_lowercase(), "forbidden");
    }

    // Creation times are in whole seconds.
    thread::sleep(seconds(1).saturating_sub(routed.elapsed()));
    let theirs = |name: &str| json!({"name": name, "namespace": ns.name});
    tenant.apply(&[
        function("their-secret", json!({"secrets": [theirs("login")]})),
        function(
            "their-code",
            json!({"package": {"packageref": theirs("code")}}),
        ),
        function("their-pool", json!({"environment": theirs("python")})),
        trigger("older", "own", json!({"host": ns.name, "prefix": "/probe"})),
        trigger("same", "own", json!({"host": ns.name, "prefix": "/probe"})),
        trigger("same-hostless", "own", json!({"relativeurl": hostless})),
    ]);
    for name in ["their-secret", "their-code", "their-pool"] {
        tenant.wait_problem(&format!("function/{name}"), "CrossNamespaceReference");
    }
    for name in ["older", "same", "same-hostless"] {
        tenant.wait_problem(&format!("httptrigger/{name}"), "RouteConflict");
    }
    let answers = || [ns.call("/probe"), ns.call(&hostless)].map(|it| it.pod());
    throughout(seconds(1), "the older routes are served", answers, |pods| {
        pods.iter().all(|it| *it == pod)
    });
}

#[test]
fn a_neighbours_burst_and_broken_functions_do_not_hold_up_a_cold_start() {
    const BURST: usize = 120;
    let ns = Namespace::new("fairness");
    let tenant = Tenant::beside(&ns);
    ns.apply(&[python(1)]);
    let stuck = json!({"ExecutionStrategy": {"SpecializationTimeout": 5}});
    tenant.deploy(&[
        python(2),
        function("burst", json!({"concurrency": 2, "functionTimeout": 5})),
        function("crashes", json!({"code": "import os\nos._exit(1)"})),
        function(
            "hangs",
            json!({"code": "import time\ntime.sleep(600)", "InvokeStrategy": stuck}),
        ),
    ]);
    ns.deploy(&[function("probe", json!({}))]);
    let routers = Replicas::settled().routers;
    let label = format!("function_namespace=\"{}\"", tenant.name);
    let queued = || {
        routers
            .iter()
            .map(|it| metric(it, "fissile_router_queue_depth", &label).unwrap())
            .sum::<f64>()
    };

    let paths = ["/burst/sleep?seconds=1", "/crashes", "/hangs"];
    thread::scope(|scope| {
        let burst = scope.spawn(|| {
            in_parallel(BURST, |index| {
                tenant.request("GET", paths[index % 3]).send().status
            })
        });
        until("the neighbour's calls queue", queued, |calls| {
            *calls >= 40.0
        });
        let cold = ns.call("/probe");
        // Behind the neighbour it would wait for most of those 5 s timeouts.
        assert!(cold.status == 200 && cold.elapsed < seconds(3), "{cold:?}");
        println!("the cold start took {:?}", cold.elapsed);
        assert!(queued() > 0.0, "the burst was over before the cold start");
        let statuses = burst.join().unwrap();
        assert!(
            statuses
                .iter()
                .all(|status| [200, 429, 500, 503].contains(status)),
            "{statuses:?}"
        );
    });
}

//! Calls with no route: by a tenant's CLI, and from one function to another.

use crate::harness::*;

const CALLER: &str = include_str!("caller.py");
/// It calls only some seconds after its runtime has been told to stop.
const NODE_CALLER: &str = r#"module.exports = async ({ waitUntil }) => {
    const call = () => fetch(`${process.env.FISSILE_FUNCTIONS_URL}/worker/note`);
    const late = new Promise((go) => process.once("SIGTERM", () => setTimeout(go, 3000)));
    waitUntil(late.then(call));
    return { status: 200, body: require("node:os").hostname() };
};"#;

#[test]
fn an_editor_invokes_only_the_functions_of_their_own_namespace() {
    let ns = Namespace::new("invoke");
    let other = ns.second("invoke-other");
    ns.install(&[python(1), function("probe", json!({}))]);
    let record = ns.get("functionservicerecord/probe");
    let annotations = &record["metadata"]["annotations"];
    assert_eq!(annotations["fissile.io/installed-in"], SYSTEM);

    let editor = Workspace::of_editor(&ns);
    let ran = editor.fissile("invoke probe --path '/readyz?a=b' -H 'Authorization: Bearer mine'");
    assert_has(
        &serde_json::from_str(ran.ok()).unwrap(),
        json!({"path": "/readyz", "query": "a=b", "headers": {"authorization": "Bearer mine"}}),
    );
    assert_mentions(&ran.err, "200 OK, cold");
    editor.write_noise("large", 5 << 20);
    let mirrored = "fissile invoke probe --path /mirror -d @large | cmp - large";
    editor.shell(mirrored).ok();
    // The first event arrives though the second is far off. The time includes the command's start.
    let streamed = "timeout 15 fissile invoke probe --path '/events?count=2&gap=30' || true";
    assert_eq!(editor.shell(streamed).ok().matches("data: ").count(), 1);

    let viewer = Workspace::of_role(&ns, "view", "viewer");
    let refused = viewer.fissile("invoke probe");
    refused.assert_failed(3, "`create` on `serviceaccounts/token`");

    // Seeing the Function is not enough, and a token of their own namespace leads only there.
    let neighbour = Workspace::of_editor(&other);
    let account = format!("--serviceaccount={}:editor", other.name);
    ns.kubectl(&[
        "create",
        "rolebinding",
        "guest",
        "--clusterrole=view",
        &account,
    ]);
    let refused = neighbour.fissile(&format!("invoke probe -n {}", ns.name));
    refused.assert_failed(3, "`create` on `serviceaccounts/token`");
    other.apply(&[function("own", json!({}))]);
    let path = format!("/fission-function/{}/probe", ns.name);
    let ran = neighbour.fissile(&format!("invoke own --path {path}"));
    ran.assert_failed(1, "from the platform");
}

#[test]
fn a_function_calls_only_those_of_its_own_namespace_until_its_pod_has_stopped() {
    let ns = Namespace::new("siblings");
    let other = ns.second("siblings-other");
    let code = || json!({"code": CALLER});
    other.apply(&[python(1), function("stranger", code())]);
    let pool = json!({"poolsize": 3, "terminationGracePeriod": 30});
    ns.apply(&[
        environment("python", pool),
        merged(node(1), json!({"spec": {"terminationGracePeriod": 30}})),
        function("probe", json!({})),
        function("worker", code()),
    ]);
    ns.deploy(&[
        function("pooled", code()),
        function(
            "script",
            json!({"environment": {"name": "node"}, "code": NODE_CALLER}),
        ),
        newdeploy("deployed", json!({"MinScale": 1}), code()),
    ]);
    ns.wait_ready("function/probe");
    ns.wait_ready("function/worker");

    for caller in ["pooled", "deployed"] {
        let seen = ns.call(&format!("/{caller}/call?to=probe/a/b")).json();
        let headers = json!({"x-fission-caller": caller});
        assert_has(&seen, json!({"path": "/a/b", "headers": headers}));
    }
    let large = "0123456789".repeat(300_000);
    let request = ns.request("POST", "/pooled/call?to=probe/mirror");
    let mirrored = request.body(large.clone()).send();
    assert_eq!(mirrored.status, 201);
    assert!(mirrored.body == large.as_bytes());
    let redirected = ns.call("/pooled/call?to=worker/moved");
    assert_eq!(redirected.json(), json!({"notes": []}));

    let pod = ns.call("/pooled/later?to=worker/note").text();
    let node_pod = ns.call("/script").text();
    ns.kubectl(&["delete", "pod", &pod, &node_pod, "--wait=false"]);

    other.install(&[other.route("stranger")]);
    for path in ["probe".to_owned(), format!("{}/probe", ns.name)] {
        let reply = other.call(&format!("/stranger/call?to={path}"));
        assert_eq!(reply.status, 404);
        let message = String::from_utf8_lossy(&reply.body);
        assert_mentions(&message, "this namespace has no function");
    }

    let notes = || ns.call("/deployed/call?to=worker/notes").json();
    until("the stopping pods have called", notes, |it| {
        it["notes"] == json!(["pooled", "script"])
    });
    let stopping = || {
        let pods = ns.list("pods", "functionName");
        pods.iter().filter(|pod| pod.is_terminating()).count()
    };
    let what = "they have gone well before the end of their grace period";
    within(seconds(15), what, stopping, |count| *count == 0);
}

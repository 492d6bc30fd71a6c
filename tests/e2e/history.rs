//! `fissile top` and `fissile errors`, and the console's port. `make test-console` tests its page.

use std::net::SocketAddr;

use crate::harness::*;

const SHOP: &str = r#"
import time
from flask import request

def lookup(key):
    return {}[key]

def main():
    if request.path == "/slow":
        time.sleep(3)
    if request.path == "/hog":
        return str(len(b"x" * (400 << 20)))
    return lookup(request.args["key"]) if request.args else "fine"
"#;

fn read(workspace: &Workspace, command: &str) -> Value {
    serde_json::from_str(workspace.fissile(&format!("{command} -o json")).ok()).unwrap()
}

#[track_caller]
fn group(workspace: &Workspace, function: &str, type_: &str, count: u32) -> Value {
    let find = || {
        let groups = read(workspace, &format!("errors {function}"));
        groups
            .list("")
            .iter()
            .find(|it| it["type"] == type_)
            .cloned()
            .unwrap_or_default()
    };
    until(&format!("{type_} is counted"), find, |it| {
        it["count"] == count
    })
}

#[test]
fn calls_and_failures_are_counted_and_grouped_for_those_who_may_read_kept_logs() {
    let ns = Namespace::new("history");
    let small = json!({"spec": {"resources": {"limits": {"memory": "128Mi"}}}});
    let shop = json!({"code": SHOP, "functionTimeout": 2, "versioning": {"mode": "auto"}});
    let thrower = "module.exports = function greet() { throw new TypeError('no name') }";
    ns.deploy(&[
        merged(python(1), small),
        node(1),
        function("shop", shop),
        function(
            "greeter",
            json!({"environment": {"name": "node"}, "code": thrower}),
        ),
        function("broken", json!({"code": "import absent"})),
    ]);
    ns.wait("functionservicerecord/shop", "runs a version", |it| {
        it["spec"]["version"] == "shop-v1"
    });
    let editor = Workspace::of_editor(&ns);
    for _ in 0..5 {
        assert_eq!(ns.call("/shop").text(), "fine");
    }
    ns.call("/shop?key=first");
    let failed = ns.call("/shop?key=second");
    assert!(failed.status == 500 && !format!("{failed:?}").contains("KeyError"));

    let raised = group(&editor, "shop", "KeyError", 2);
    let id = failed.header("x-fission-request-id");
    assert_has(
        &raised,
        json!({"place": "lookup", "message": "'second'", "requestId": id, "versions": ["shop-v1"]}),
    );
    assert_mentions(raised.text("/trace"), "in main");
    assert_mentions(
        editor.fissile("errors shop").ok(),
        &format!("--request-id {id}"),
    );
    let top = until(
        "all is counted",
        || read(&editor, "top shop"),
        |it| it["total"]["calls"] == 7 && it["total"]["podSeconds"].as_u64() > Some(0),
    );
    assert_has(
        &top["versions"][0],
        json!({"name": "shop-v1", "calls": 7, "errors": 2}),
    );
    assert!(
        top["total"]["p50"].as_f64() > Some(0.0) && top["total"]["starts"] != json!({}),
        "{top}"
    );
    assert_mentions(editor.fissile("top --day").ok(), "shop");

    ns.call("/greeter");
    assert_eq!(group(&editor, "greeter", "TypeError", 1)["place"], "greet");
    ns.call("/broken");
    assert_eq!(
        group(&editor, "broken", "LoadFailed", 1)["place"],
        "ModuleNotFoundError"
    );
    let late = ns.call("/shop/slow");
    assert_eq!(
        group(&editor, "shop", "Timeout", 1)["requestId"],
        late.header("x-fission-request-id")
    );
    ns.call("/shop/hog");
    group(&editor, "shop", "OOMKilled", 1);

    let viewer = Workspace::of_role(&ns, "view", "viewer");
    viewer
        .fissile("errors shop")
        .assert_failed(3, "the role `edit`");
    let other = ns.second("history-other");
    other.apply(&[function("shop", json!({"code": SHOP}))]);
    let stranger = Workspace::of_editor(&other);
    assert_eq!(read(&stranger, "errors shop"), json!([]));
    assert_eq!(read(&stranger, "top")["functions"], json!([]));
}

#[test]
fn the_console_takes_only_its_token_its_host_and_its_origin() {
    let ns = Namespace::new("console");
    ns.apply(&[function(
        "hello",
        json!({"code": "def main(): return 'hi'"}),
    )]);
    let address = SocketAddr::from(([127, 0, 0, 1], unused_address().port()));
    let editor = Workspace::of_editor(&ns);
    let script = format!(
        "exec fissile console --no-open --port {} >address",
        address.port()
    );
    let _console = Daemon::start(editor.command("sh").args(["-c", &script]), address);
    let printed = editor.path("address");
    let read = || std::fs::read_to_string(&printed).unwrap();
    let line = until("it prints its address", read, |it| it.ends_with('\n'));
    let token = format!("Bearer {}", line.trim().split_once("#token=").unwrap().1);

    let page = Call::new("GET", address, "/n/any/functions").send();
    assert_mentions(page.header("content-security-policy"), "default-src 'none'");
    let ask = |namespace: &str| {
        Call::new(
            "GET",
            address,
            &format!("/api/n/{namespace}/functions/hello/form"),
        )
    };
    let signed = |namespace| ask(namespace).header("authorization", &token);
    assert_eq!(signed(&ns.name).send().json()["form"]["name"], "hello");
    assert_eq!(ask(&ns.name).send().status, 401);
    assert_eq!(
        signed(&ns.name)
            .header("origin", "https://example.com")
            .send()
            .status,
        403
    );
    assert_eq!(
        signed(&ns.name).header("host", "example.com").send().status,
        403
    );
    // RBAC decides.
    assert_eq!(signed(SYSTEM).send().status, 403);
}

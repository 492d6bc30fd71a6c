//! API keys, ServiceAccounts, rules, authorizers and rate limits.

use crate::{harness::*, replicas::Replicas};

const OLD: &str = "0123456789abcdef-old";
const NEW: &str = "0123456789abcdef-new";
const READER: &str = "0123456789abcdef-reader";

fn guarded(ns: &Namespace, auth: Value) -> Value {
    merged(ns.route("probe"), json!({"spec": {"auth": auth}}))
}

#[test]
fn the_page_on_authorization_works() {
    let ns = Namespace::new("auth-page");
    ns.install(&[python(2)]);
    assert_eq!(
        Workspace::of_editor(&ns).follow_page("authorization", ""),
        4
    );
}

#[test]
fn a_key_has_a_name_and_rules_is_rotated_with_no_gap_and_never_reaches_the_function() {
    let ns = Namespace::new("api-keys");
    let rules = json!([{"name": "writers", "methods": ["POST"], "claims": {"sub": ["shop"]}}]);
    ns.apply(&[
        python(1),
        function("probe", json!({})),
        guarded(&ns, json!({"apiKeys": {"secret": "keys"}, "rules": rules})),
    ]);
    ns.wait_problem("httptrigger/probe", "SecretNotFound");
    let with = |method: &str, key: &str| ns.request(method, "/probe").header("x-api-key", key);
    with("GET", OLD)
        .send()
        .assert_error(503, "keys_unavailable");
    let keys = |shop: &str| secret("keys", json!({"shop": shop, "reader": READER}));
    ns.apply(&[keys(&format!("{OLD}\r\n"))]);
    ns.wait_ready("httptrigger/probe");
    until(
        "the routers have the keys",
        || with("POST", READER).send().status,
        |it| *it == 403,
    );
    ns.call("/probe").assert_error(401, "unauthorized");
    with("GET", NEW).send().assert_error(401, "unauthorized");
    assert_mentions(
        &with("POST", READER).send().assert_error(403, "forbidden"),
        r#"rule "writers""#,
    );
    with("POST", READER)
        .header("x-fission-invoke-mode", "async")
        .send()
        .assert_error(403, "forbidden");
    assert!(ns.pods_of("probe").is_empty());

    let seen = with("POST", OLD)
        .header("x-fission-api-key-name", "forged")
        .send()
        .json();
    assert_has(
        &seen["headers"],
        json!({"x-fission-api-key-name": "shop", "x-api-key": null}),
    );
    ns.apply(&[keys(&format!("{OLD}\n{NEW}"))]);
    let both = || [OLD, NEW].map(|key| with("GET", key).send().status);
    until("both pass", both, |[old, new]| {
        assert_eq!(*old, 200);
        *new == 200
    });
    ns.apply(&[keys(NEW)]);
    until("only the new one passes", both, |[old, new]| {
        assert_eq!(*new, 200);
        *old == 401
    });
    assert_mentions(
        &ns.try_apply(&[ns.route("probe")]).unwrap_err(),
        "would drop auth",
    );
}

#[test]
fn only_a_listed_service_account_passes_and_only_with_the_routes_audience() {
    let ns = Namespace::new("accounts");
    let other = ns.second("accounts-other");
    let auth = json!({"serviceAccounts": ["billing", format!("{}/*", other.name)]});
    ns.install(&[python(1), function("probe", json!({})), guarded(&ns, auth)]);
    let own = format!("--audience=fissile.io/routes/{}", ns.name);
    let token = |of: &Namespace, account: &str, audience: &str| {
        of.apply(&[
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}),
        ]);
        format!(
            "Bearer {}",
            of.kubectl(&["create", "token", account, audience]).trim()
        )
    };
    let call = |token: String| {
        ns.request("GET", "/probe")
            .header("authorization", &token)
            .send()
    };
    call(token(&ns, "stranger", &own)).assert_error(403, "forbidden");
    call(token(
        &ns,
        "billing",
        &format!("--audience=fissile.io/routes/{}", other.name),
    ))
    .assert_error(401, "unauthorized");
    call(token(&ns, "billing", "--duration=10m")).assert_error(401, "unauthorized");
    assert!(ns.pods_of("probe").is_empty());
    call(token(&other, "any", &own)).pod();
    let seen = call(token(&ns, "billing", &own)).json();
    assert!(
        seen["headers"]["authorization"].is_null()
            && seen["headers"]["x-fission-jwt-claims"].is_string()
    );
}

#[test]
fn an_authorizer_is_asked_once_for_calls_that_look_the_same_and_only_a_yes_lets_in() {
    const DECIDER: &str = "
from flask import request
asked = []

def main():
    if request.method == 'GET':
        return asked
    asked.append(request.json)
    answers = {'yes': {'allow': True, 'context': {'n': 1}}, 'no': {'allow': False}, 'vague': 'ok', 'broken': ('', 500)}
    return answers[request.json['headers']['authorization']]
";
    let ns = Namespace::new("authorizer");
    ns.apply(&[
        python(2),
        function("probe", json!({})),
        guarded(&ns, json!({"authorizer": {"function": "decider"}})),
    ]);
    ns.wait_problem("httptrigger/probe", "FunctionNotFound");
    let call =
        |path: &str, word: &str| ns.request("GET", path).header("authorization", word).send();
    until(
        "it is closed",
        || call("/probe", "yes").status,
        |it| *it == 503,
    );
    ns.deploy(&[function(
        "decider",
        json!({"code": DECIDER, "concurrency": 1}),
    )]);
    ns.wait_ready("httptrigger/probe");
    call("/probe", "no").assert_error(403, "forbidden");
    let replicas = Replicas::settled();
    for router in 0..2 {
        let dropped = replicas
            .request(router, &ns, "GET", "/probe")
            .header("authorization", "yes")
            .header("connection", "authorization");
        dropped.send().assert_error(403, "forbidden");
    }
    for word in ["vague", "broken"] {
        call("/probe", word).assert_error(503, "authorization_unavailable");
    }
    assert!(ns.pods_of("probe").is_empty());
    for reply in in_parallel(6, |_| call("/probe", "yes")) {
        assert_eq!(
            reply.json()["headers"]["x-fission-authorizer"],
            "eyJuIjoxfQ"
        );
    }
    call("/probe/other?x=1", "yes").pod();
    let asked = ns.call("/decider").json();
    assert_eq!(asked.list("").len(), 5);
    assert_has(
        &asked[4],
        json!({"method": "GET", "path": "/probe/other", "query": "x=1", "host": ns.name}),
    );
}

#[test]
fn a_limit_holds_for_each_key_across_routers_and_for_asynchronous_calls() {
    let ns = Namespace::new("rate-limit");
    let limit = json!({"calls": 6, "seconds": 3600, "by": "sub"});
    ns.install(&[
        python(1),
        secret("keys", json!({"a": OLD, "b": NEW})),
        newdeploy("probe", json!({"MinScale": 1}), json!({"invocation": {}})),
        guarded(
            &ns,
            json!({"apiKeys": {"secret": "keys"}, "rateLimit": limit}),
        ),
    ]);
    let replicas = Replicas::settled();
    for (key, mode, passed) in [(OLD, "", 200), (NEW, "async", 202)] {
        let call = |index: usize| {
            replicas
                .request(index % 2, &ns, "GET", "/probe")
                .header("x-api-key", key)
                .header("x-fission-invoke-mode", mode)
                .send()
        };
        let replies = Vec::from_iter((0..12).map(call));
        assert_eq!(
            Vec::from_iter(replies.iter().map(|it| it.status)),
            [[passed; 6], [429; 6]].concat()
        );
        replies[11].assert_error(429, "rate_limited");
        assert!((500..=600).contains(&replies[11].header("retry-after").parse::<u32>().unwrap()));
    }
}

#[test]
fn a_deploy_closes_the_route_and_its_previews_first_and_a_later_auth_replaces_an_earlier() {
    let ns = Namespace::new("auth-deploy");
    ns.install(&[python(2), secret("keys", json!({"a": OLD}))]);
    let user = Workspace::of_editor(&ns);
    user.write("f.py", "def main(): return 'one'");
    user.fissile(&format!("deploy f.py --host {}", ns.name))
        .ok();
    assert_mentions(user.fissile("status f").ok(), "open to anyone");
    user.write("f.py", "def main(): return 'two'");
    user.fissile("deploy f.py --preview").ok();
    assert_eq!(ns.call("/f-v2").text(), "two");

    user.write("f.py", "import nowhere\ndef main(): pass");
    let defaults = "defaults: {auth: {apiKeys: {secret: keys}, rateLimit: {calls: 100}}}";
    user.write(
        "fissile.yaml",
        format!("{defaults}\nfunctions: {{f: {{path: f.py}}}}\n"),
    );
    user.fissile("deploy").assert_failed(1, "nowhere");
    until(
        "both are closed",
        || ["/f", "/f-v2"].map(|it| ns.call(it).status),
        |it| *it == [401; 2],
    );
    assert!(!user.fissile("status f").out.contains("open to anyone"));

    user.write("f.py", "def main(): return 'three'");
    user.fissile("deploy --auth '{apikeys: {secret: keys}}'")
        .assert_failed(2, "apikeys");
    for (rest, cause) in [
        (
            "rules: [{methods: [POST]}]",
            "a rule needs scopes or claims",
        ),
        ("rules: [{methods: [PSOT], claims: {sub: [a]}}]", "PSOT"),
        ("rules: [{scopes: [a]}]", "no scopes"),
        ("rateLimit: {calls: 1, by: subb}", "only the claim sub"),
    ] {
        user.fissile(&format!(
            "deploy --auth '{{apiKeys: {{secret: keys}}, {rest}}}'"
        ))
        .assert_failed(2, cause);
    }
    user.fissile("deploy --auth '{apiKeys: {secret: typo}}'")
        .assert_failed(2, "typo");
    let changed = user.fissile("deploy --auth '{serviceAccounts: [billing]}'");
    assert_mentions(&changed.err, "httptrigger/f configured");
    user.fissile("deploy --auth '{public: true}'").ok();
    assert_eq!(
        ns.get("httptrigger/f")["spec"]["auth"],
        json!({"public": true})
    );
    assert_eq!(ns.call("/f").text(), "three");
}

#[test]
fn a_closed_route_that_a_deploy_deleted_comes_back_only_with_an_auth() {
    let ns = Namespace::new("auth-reopen");
    ns.install(&[python(1), secret("keys", json!({"a": OLD}))]);
    let user = Workspace::of_editor(&ns);
    user.write("f.py", "def main(): return 'one'");
    let with_route = format!("deploy f.py --host {}", ns.name);
    user.fissile(&format!(
        "{with_route} --auth '{{apiKeys: {{secret: keys}}}}'"
    ))
    .ok();
    user.fissile("deploy f.py --no-route").ok();
    user.fissile("deploy f.py").ok();

    user.fissile(&with_route)
        .assert_failed(2, "deleted a route to f that had `auth`");
    user.fissile(&format!("{with_route} --auth '{{public: true}}'"))
        .ok();
    user.fissile("deploy f.py --no-route").ok();
    user.fissile(&with_route).ok();
    assert_eq!(ns.call("/f").text(), "one");
}

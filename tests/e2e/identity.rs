//! ServiceAccounts that an administrator has opened to functions.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::harness::*;

#[test]
fn functions_have_a_service_account_only_while_it_is_opted_in() {
    let ns = Namespace::new("identity");
    ns.kubectl(&["create", "serviceaccount", "worker"]);
    let podspec = json!({"podspec": {"serviceAccountName": "worker"}});
    let objects = [
        environment("python", json!({"runtime": podspec})),
        function("pooled", json!({})),
        newdeploy("deployed", json!({"MinScale": 1}), json!({})),
        container_function("image", json!({"MinScale": 1}), podspec),
    ];
    let assert_refused = || {
        for object in ["environment/python", "function/image"] {
            let refused = ns.wait_problem(object, "InvalidPodTemplate");
            assert_mentions(
                refused.condition("Ready").text("/message"),
                "fissile.io/allow-functions",
            );
        }
        until(
            "no workload is left",
            || ns.list("deployments,replicasets", "").len(),
            |count| *count == 0,
        );
        until("no pod is left", || ns.pods(""), BTreeSet::is_empty);
    };
    ns.apply(&objects);
    assert_refused();

    ns.kubectl(&[
        "label",
        "serviceaccount/worker",
        "fissile.io/allow-functions=true",
    ]);
    ns.deploy(&objects);
    for function in ["pooled", "deployed", "image"] {
        let token = ns
            .call(&format!(
                "/{function}/read?path=/var/run/secrets/kubernetes.io/serviceaccount/token"
            ))
            .text();
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1).unwrap())
            .unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        assert_eq!(
            claims["sub"],
            format!("system:serviceaccount:{}:worker", ns.name),
            "{function}"
        );
    }

    ns.kubectl(&[
        "label",
        "serviceaccount/worker",
        "fissile.io/allow-functions-",
    ]);
    assert_refused();
}

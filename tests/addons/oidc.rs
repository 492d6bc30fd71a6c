//! Discovery, against oidc-provider, which the OpenID Foundation has certified.

use std::process::Command;

use crate::harness::*;

#[test]
fn an_issuer_that_is_allowed_is_discovered_and_its_scopes_count() {
    let ns = Namespace::exclusive("oidc");
    let address = unused_address();
    let folder = format!(
        "{}/oidc-provider",
        std::env::var("FISSILE_CACHE_DIR").unwrap()
    );
    let mut provider = Command::new("node");
    provider.args([&format!("{ROOT}/tests/addons/oidc.js"), &folder]);
    let _provider = Daemon::start(
        provider.args([address.ip().to_string(), address.port().to_string()]),
        address,
    );
    let issuer = format!("http://{address}");
    let auth = json!({"jwt": {"issuer": issuer, "audiences": ["api"]}, "rules": [{"methods": ["POST"], "scopes": ["write"]}]});
    ns.apply(&[
        python(1),
        function("probe", json!({})),
        merged(ns.route("probe"), json!({"spec": {"auth": auth}})),
    ]);
    ns.wait_problem("httptrigger/probe", "JwksNotAllowed");
    let _settings = Settings::apply(&ns, json!({"jwksUrls": [issuer]}));
    ns.wait_ready("httptrigger/probe");

    let status = |method: &str, scope: &str| {
        let request = Call::new("POST", address, "/token")
            .header("authorization", &format!("Basic {}", base64("shop:secret")))
            .header("content-type", "application/x-www-form-urlencoded");
        let granted = request
            .body(format!("grant_type=client_credentials&scope={scope}"))
            .send()
            .json();
        let bearer = format!("Bearer {}", granted.text("/access_token"));
        ns.request(method, "/probe")
            .header("authorization", &bearer)
            .send()
            .status
    };
    assert_eq!(
        [
            status("GET", "read"),
            status("POST", "read"),
            status("POST", "write")
        ],
        [200, 403, 200]
    );
    ns.call("/probe").assert_error(401, "unauthorized");
}

//! Routes that ask for a token. OpenSSL makes the keys and the signatures.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::hmac;

use crate::{harness::*, replicas::*};

const SHARED: &str = "a shared key of thirty-two bytes";

fn claims() -> Value {
    json!({
        "sub": "someone",
        "iss": "us",
        "aud": "api",
        "exp": jiff::Timestamp::now().as_second() + 600,
    })
}

fn token(header: Value, claims: Value, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> String {
    let text = [header, claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    format!("{text}.{}", BASE64.encode(sign(text.as_bytes())))
}

fn shared_token(key: &str, claims: Value) -> String {
    token(json!({"alg": "HS256"}), claims, |text| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text)
            .as_ref()
            .into()
    })
}

struct Signer(tempfile::TempDir);

impl Signer {
    fn new(algorithm: &str) -> Self {
        let signer = Self(tempfile::tempdir().unwrap());
        signer.openssl(&format!("genpkey -out key -algorithm {algorithm}"));
        signer
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn openssl(&self, words: &str) -> Vec<u8> {
        let output = std::process::Command::new("openssl")
            .args(words.split(' '))
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "openssl {words}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    fn public_pem(&self) -> String {
        String::from_utf8(self.openssl("pkey -in key -pubout")).unwrap()
    }

    /// Of an RSA key.
    fn jwk(&self, id: &str) -> Value {
        let modulus = String::from_utf8(self.openssl("rsa -in key -noout -modulus")).unwrap();
        let n = BASE64.encode(hex::decode(modulus.trim().trim_start_matches("Modulus=")).unwrap());
        json!({"kty": "RSA", "kid": id, "use": "sig", "alg": "RS256", "n": n, "e": "AQAB"})
    }

    fn token(&self, algorithm: &str, id: &str) -> String {
        token(json!({"alg": algorithm, "kid": id}), claims(), |text| {
            fs::write(self.file("text"), text).unwrap();
            match algorithm {
                "EdDSA" => self.openssl("pkeyutl -sign -inkey key -rawin -in text"),
                "PS384" => self.openssl(
                    "dgst -sha384 -sigopt rsa_padding_mode:pss -sigopt \
                     rsa_pss_saltlen:digest -sign key text",
                ),
                "ES256" => {
                    // From two DER integers to two of 32 bytes.
                    let der = self.openssl("dgst -sha256 -sign key text");
                    let (r, s) = der[4..].split_at(der[3].into());
                    [r, &s[2..]]
                        .iter()
                        .flat_map(|part| [&[0; 32], *part].concat().split_off(part.len()))
                        .collect()
                }
                _ => self.openssl("dgst -sha256 -sign key text"),
            }
        })
    }
}

fn call(ns: &Namespace, path: &str, token: &str) -> Reply {
    ns.request("GET", path)
        .header("authorization", &format!("Bearer {token}"))
        .send()
}

fn guarded(ns: &Namespace, jwt: Value) -> Value {
    let jwt = merged(json!({"issuer": "us", "audiences": ["api"]}), jwt);
    ns.trigger(
        "api",
        "probe",
        json!({"prefix": "/api", "auth": {"jwt": jwt}}),
    )
}

#[test]
fn only_a_good_token_passes_and_without_keys_none_does() {
    let ns = Namespace::new("jwt");
    ns.apply(&[
        python(1),
        function("probe", json!({})),
        guarded(&ns, json!({"secret": "keys"})),
    ]);
    ns.wait_problem("httptrigger/api", "SecretNotFound");
    let good = shared_token(SHARED, claims());
    call(&ns, "/api", &good).assert_error(503, "keys_unavailable");
    ns.apply(&[secret("keys", json!({"secret": "short"}))]);
    ns.wait_problem("httptrigger/api", "InvalidKeys");

    let [rsa, curve, edwards] =
        ["RSA", "EC -pkeyopt ec_paramgen_curve:P-256", "ED25519"].map(Signer::new);
    let bundle = (curve.public_pem() + &edwards.public_pem()).replace('\n', "\r\n");
    ns.apply(&[secret(
        "keys",
        json!({"secret": SHARED, "rsa.pub": rsa.public_pem(), "others.pem": bundle}),
    )]);
    ns.wait_ready("httptrigger/api");
    let replicas = Replicas::settled();
    for router in [0, 1] {
        let bare = replicas
            .request(router, &ns, "GET", "/api")
            .header("x-fission-grant", "x")
            .send();
        bare.assert_error(401, "unauthorized");
        assert_eq!(bare.header("www-authenticate"), "Bearer");
    }
    for (bad, cause) in [
        (
            shared_token(SHARED, merged(claims(), json!({"exp": 1000}))),
            "expired",
        ),
        (
            shared_token(SHARED, merged(claims(), json!({"aud": "other"}))),
            "audience",
        ),
        (
            shared_token(SHARED, merged(claims(), json!({"iss": "them"}))),
            "issuer",
        ),
        (shared_token(&rsa.public_pem(), claims()), "no key"),
        (Signer::new("ED25519").token("EdDSA", ""), "no key"),
        (
            token(json!({"alg": "none"}), claims(), |_| Vec::new()),
            "malformed",
        ),
    ] {
        assert_mentions(
            &call(&ns, "/api", &bad).assert_error(401, "unauthorized"),
            cause,
        );
    }
    assert!(
        ns.pods_of("probe").is_empty(),
        "a refused call woke the function"
    );
    for token in [
        good.clone(),
        rsa.token("RS256", "1"),
        rsa.token("PS384", "1"),
        curve.token("ES256", "2"),
        edwards.token("EdDSA", "3"),
    ] {
        assert_eq!(
            call(&ns, "/api", &token).json()["headers"]["x-fission-jwt-claims"],
            token.split('.').nth(1).unwrap()
        );
    }

    ns.apply(&[secret("keys", json!({"secret": SHARED.to_uppercase()}))]);
    until(
        "the old key is withdrawn",
        || call(&ns, "/api", &good).status,
        |status| *status == 401,
    );
    ns.kubectl(&["delete", "secret/keys"]);
    let newer = shared_token(&SHARED.to_uppercase(), claims());
    until(
        "the route is closed",
        || call(&ns, "/api", &newer).status,
        |status| *status == 503,
    );

    let edited =
        |spec| ns.try_apply(&[ns.trigger("api", "probe", merged(json!({"prefix": "/api"}), spec))]);
    assert_mentions(&edited(json!({})).unwrap_err(), "would drop auth");
    assert_mentions(
        &edited(json!({"auth": {"public": false}})).unwrap_err(),
        "either public: true, or one of jwt",
    );
    edited(json!({"auth": {"public": true}})).unwrap();
    until(
        "the route is open",
        || ns.call("/api").status,
        |status| *status == 200,
    );
}

/// The local cluster does not enforce NetworkPolicies.
#[test]
fn a_route_says_when_any_pod_can_call_past_its_token() {
    let ns = Namespace::new("isolated");
    let auth = json!({"jwt": {"secret": "keys"}});
    ns.install(&[
        python(1),
        secret("keys", json!({"secret": SHARED})),
        function("probe", json!({})),
        container_function("open", json!({}), json!({})),
        guarded(&ns, json!({"secret": "keys"})),
        ns.trigger("open", "open", json!({"prefix": "/open", "auth": auth})),
    ]);
    assert_eq!(
        call(&ns, "/api", &shared_token(SHARED, claims())).status,
        200
    );
    ns.wait("httptrigger/api", "is isolated", |it| {
        it.condition("Isolated")["status"] == "True"
    });
    let is_open = |it: &Value| it.condition("Isolated")["reason"] == "NetworkPolicyNotEnforced";
    assert!(
        ns.wait("httptrigger/open", "says that it is not isolated", is_open)
            .is_ready()
    );
}

#[test]
fn a_jwks_is_fetched_only_where_the_platform_allows_and_a_new_router_gets_its_keys() {
    let ns = Namespace::exclusive("jwks");
    let rsa = Signer::new("RSA");
    let key = rsa.jwk("1");
    let server = FileServer::new(json!({"keys": [{"kty": "future"}, key]}).to_string());
    let url = server.url();
    let absent = format!("{}-absent", server.url());
    let good = rsa.token("RS256", "1");
    ns.apply(&[
        python(1),
        function("probe", json!({})),
        guarded(&ns, json!({"jwksUrl": url})),
    ]);
    ns.wait_problem("httptrigger/api", "JwksNotAllowed");
    call(&ns, "/api", &good).assert_error(503, "keys_unavailable");
    assert_eq!(server.requests(), 0);

    let allowed = Settings::apply(&ns, json!({"jwksUrls": [url, absent]}));
    ns.wait_ready("httptrigger/api");
    assert_eq!(
        [&good, &rsa.token("RS256", "2"), &rsa.token("PS384", "1")]
            .map(|token| call(&ns, "/api", token).status),
        [200, 401, 401]
    );
    kubectl(
        SYSTEM,
        &[
            "delete",
            "pod",
            Replicas::settled().routers[0].name(),
            "--wait=false",
        ],
    );
    let replicas = Replicas::settled();
    // A Deployment's calls are checked by whichever router gets them.
    ns.install(&[newdeploy("probe", json!({"MinScale": 1}), json!({}))]);
    for router in [0, 1] {
        replicas
            .request(router, &ns, "GET", "/api")
            .header("authorization", &format!("bearer {good}"))
            .send()
            .pod();
    }

    ns.apply(&[guarded(&ns, json!({"jwksUrl": absent}))]);
    assert_mentions(
        ns.wait_problem("httptrigger/api", "JwksUnavailable")
            .condition("Ready")
            .text("/message"),
        "404",
    );
    call(&ns, "/api", &good).assert_error(503, "keys_unavailable");
    ns.install(&[guarded(&ns, json!({"jwksUrl": url}))]);
    drop(allowed);
    until(
        "the route is closed",
        || call(&ns, "/api", &good).status,
        |status| *status == 503,
    );
}

#[test]
fn the_sample_lets_a_page_read_its_refusal_and_a_token_in() {
    let ns = Namespace::new("edge-sample");
    ns.install_hello();
    ns.install(&[
        secret("api-keys", json!({"secret": SHARED})),
        merged(sample("edge").remove(0), json!({"spec": {"host": ns.name}})),
    ]);
    let refusal = ns
        .request("GET", "/v1")
        .header("origin", "https://app.example.com")
        .send();
    assert_eq!(
        (
            refusal.status,
            refusal.header("access-control-allow-origin")
        ),
        (401, "https://app.example.com")
    );
    assert_eq!(
        call(&ns, "/v1", &shared_token(SHARED, claims())).text(),
        "Hello, world!\n"
    );
    ns.wait("ingress/api", "exists", Value::is_object);
}

#[test]
fn a_token_that_is_signed_with_a_providers_new_key_passes_at_once() {
    let ns = Namespace::exclusive("rotation");
    let signers = [Signer::new("RSA"), Signer::new("RSA")];
    let folder = tempfile::tempdir().unwrap();
    let publish = |index: usize| {
        let key = signers[index].jwk(&index.to_string());
        fs::write(
            folder.path().join("jwks"),
            json!({"keys": [key]}).to_string(),
        )
        .unwrap();
    };
    publish(0);
    let address = unused_address();
    let mut server = std::process::Command::new("busybox");
    server
        .args(["httpd", "-f", "-p", &address.to_string()])
        .current_dir(&folder);
    let _server = Daemon::start(&mut server, address);
    let url = format!("http://{address}/jwks");
    let _allowed = Settings::apply(&ns, json!({"jwksUrls": [url]}));
    ns.install(&[
        python(1),
        function("probe", json!({})),
        guarded(&ns, json!({"jwksUrl": url})),
    ]);
    let status = |index: usize| {
        let token = signers[index].token("RS256", &index.to_string());
        call(&ns, "/api", &token).status
    };
    assert_eq!(status(0), 200);
    publish(1);
    assert_eq!([status(1), status(0)], [200, 401]);
}

//! The access port, between a tenant, a pod and an API server that the tests play.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep},
};

use super::{
    super::review::{Refusal, Reviews},
    Port,
};
use crate::{
    protocol::{
        self,
        access::{AUDIENCE, TOKEN_HEADER},
    },
    router::{
        tests::{record, router},
        watches,
    },
    support::{
        kubernetes::Key,
        net::{self, Listener, Reply, reply},
        websocket::{self, Role},
    },
};

static CLUSTER_KEY: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

fn signed(claims: &Value) -> String {
    let text = [&json!({"alg": "EdDSA"}), claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    let signature = BASE64.encode(CLUSTER_KEY.sign(text.as_bytes()));
    format!("{text}.{signature}")
}

fn claims(namespace: &str) -> Value {
    let user = format!("system:serviceaccount:{namespace}:default");
    json!({"sub": user, "aud": [AUDIENCE], "exp": i32::MAX})
}

/// It vouches for what it has signed, whatever the audience, and counts its reviews.
fn api_server(publishes_keys: bool) -> (Client, Arc<AtomicUsize>) {
    let reviews = Arc::new(AtomicUsize::new(0));
    let counter = reviews.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let counter = counter.clone();
        async move {
            let mut answer = json!({});
            if request.method() == "POST" {
                counter.fetch_add(1, Ordering::Relaxed);
                answer = review(&request.into_body().collect_bytes().await.unwrap());
            } else if publishes_keys {
                let key = BASE64.encode(CLUSTER_KEY.public_key());
                answer = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": key}]});
            }
            Ok::<_, Infallible>(Response::new(Body::from(answer.to_string().into_bytes())))
        }
    });
    (Client::new(service, "system"), reviews)
}

fn review(question: &[u8]) -> Value {
    let mut review: Value = serde_json::from_slice(question).unwrap();
    let token = review["spec"]["token"].as_str().unwrap();
    let claims = BASE64.decode(token.split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    review["status"] = json!({
        "authenticated": signed(&claims) == token,
        "audiences": claims["aud"],
        "user": {"username": claims["sub"], "extra": claims["extra"]},
    });
    review
}

#[tokio::test(start_paused = true)]
async fn only_the_default_accounts_own_token_for_this_audience_counts() {
    for publishes_keys in [true, false] {
        let reviews = Reviews::new(api_server(publishes_keys).0);
        let good = signed(&claims("team"));
        assert_eq!(reviews.namespace_of(&good).await.unwrap(), "team");
        let mut bad = vec![String::new(), "a.b.c".into(), good + "x"];
        for change in [
            json!({"aud": [protocol::AUDIENCE]}),
            json!({"sub": "system:serviceaccount:team:vault"}),
            json!({"sub": "team:default"}),
            json!({"extra": {"authentication.kubernetes.io/pod-uid": ["pod"]}}),
        ] {
            let mut claims = claims("team");
            json_patch::merge(&mut claims, &change);
            bad.push(signed(&claims));
        }
        for token in bad {
            assert_eq!(reviews.namespace_of(&token).await, Err(Refusal::Invalid));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn many_bad_tokens_cost_few_reviews_and_hold_up_no_tenant() {
    let (client, count) = api_server(true);
    let reviews = Arc::new(Reviews::new(client));
    let good = signed(&claims("team"));
    for number in 0..200 {
        let reviews = reviews.clone();
        let bad = format!("{good}{number}");
        tokio::spawn(async move { reviews.namespace_of(&bad).await });
    }
    sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    for _ in 0..20 {
        assert_eq!(reviews.namespace_of(&good).await.unwrap(), "team");
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert!((2..=6).contains(&count.load(Ordering::Relaxed)));
}

type Sender = SendRequest<Full<Bytes>>;

async fn http(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Sender {
    let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection.with_upgrades());
    sender
}

fn echo_after_upgrade(request: Request<Incoming>) -> Reply {
    tokio::spawn(async {
        let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let (mut reader, mut writer) = tokio::io::split(upgraded);
        tokio::io::copy(&mut reader, &mut writer).await
    });
    reply(StatusCode::SWITCHING_PROTOCOLS, "")
}

/// A router on which `team/f` answers with its path, its prefix and the body.
async fn start_port() -> SocketAddr {
    let pod = net::serve_locally(async |request: Request<Incoming>| {
        if request.headers().contains_key("upgrade") {
            return echo_after_upgrade(request);
        }
        let prefix = request.headers().get("x-fission-prefix");
        let head = format!("{} {prefix:?} ", request.uri());
        let body = request.into_body().collect().await.unwrap().to_bytes();
        reply(StatusCode::OK, [head.as_bytes(), &body].concat())
    })
    .await;
    let router = router();
    let function = Key::new("team", "f");
    watches::set_record(&router.directory, &function, Some(&record(pod)));
    let listener = Listener::bind_loopback(0, 16).await.unwrap();
    let address = listener.address();
    tokio::spawn(Port::new(router, api_server(true).0).serve(listener));
    address
}

async fn connect(port: SocketAddr, token: &str) -> Result<Sender, StatusCode> {
    let request = Request::get("/v1/functions/f/connect")
        .header(TOKEN_HEADER, token)
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
        .body(Full::default())
        .unwrap();
    let mut sender = http(TcpStream::connect(port).await.unwrap()).await;
    let response = sender.send_request(request).await.unwrap();
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(response.status());
    }
    let upgraded = hyper::upgrade::on(response).await.unwrap();
    let (stream, carrying) = websocket::stream(TokioIo::new(upgraded), Role::Client);
    tokio::spawn(carrying);
    Ok(http(stream).await)
}

async fn call(sender: &mut Sender, path: &str, body: &str) -> (u16, String) {
    let request = Request::get(path).body(Full::from(body.to_owned()));
    sender.ready().await.unwrap();
    let response = sender.send_request(request.unwrap()).await.unwrap();
    let status = response.status().as_u16();
    let body = response.into_body().collect().await.unwrap().to_bytes();
    (status, String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
async fn a_connection_takes_every_path_unchanged_to_one_function_of_the_tokens_namespace() {
    let port = start_port().await;
    assert_eq!(connect(port, "").await.err(), Some(StatusCode::FORBIDDEN));

    let mut own = connect(port, &signed(&claims("team"))).await.unwrap();
    for path in ["/", "/readyz", "/a%2Fb/?c=d", "/fission-function/other/g"] {
        let expected = format!("{path} None ");
        assert_eq!(call(&mut own, path, "").await, (200, expected));
    }
    let large = "0123456789".repeat(200_000);
    assert!(call(&mut own, "/", &large).await == (200, format!("/ None {large}")));

    let mut other = connect(port, &signed(&claims("other"))).await.unwrap();
    for path in ["/", "/fission-function/team/f"] {
        assert_eq!(call(&mut other, path, "").await.0, 404);
    }
}

#[tokio::test]
async fn a_connection_carries_the_functions_own_websocket() {
    let port = start_port().await;
    let mut sender = connect(port, &signed(&claims("team"))).await.unwrap();
    let request = Request::get("/")
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .body(Full::default());
    let response = sender.send_request(request.unwrap()).await.unwrap();
    let mut socket = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    for byte in 0..3 {
        socket.write_u8(byte).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), byte);
    }
}

#[tokio::test]
async fn connections_count_against_their_namespaces_share() {
    let port = start_port().await;
    let token = signed(&claims("team"));
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push(connect(port, &token).await.unwrap());
    }
    let refusal = connect(port, &token).await.err();
    assert_eq!(refusal, Some(StatusCode::SERVICE_UNAVAILABLE));

    open.pop();
    let began = Instant::now();
    while connect(port, &token).await.is_err() {
        assert!(began.elapsed() < Duration::from_secs(8));
        sleep(Duration::from_millis(10)).await;
    }
    assert!(connect(port, &signed(&claims("other"))).await.is_ok());
}

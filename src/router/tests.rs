//! The router's parts together, between a caller, a pod and an API server that the tests play.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, atomic::AtomicBool},
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client, server,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use ring::hmac;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::TaskTracker;

use super::{
    background::Background,
    caller::{Caller, Via},
    capacity::{Capacity, Tenancy},
    directory::Directory,
    handler,
    metrics::Metrics,
    server::Listeners,
    shared::Router,
    sizes::Sizes,
    table::Route,
    watches,
};
use crate::{
    api::{
        FunctionServiceRecord, HTTPTrigger,
        function::Executor,
        record::{Endpoint, EndpointState, FunctionServiceRecordSpec, RecordStatus},
    },
    protocol::sibling::Holder,
    support::{
        kubernetes::Key,
        net::{self, Listener, reply},
    },
};

/// Well under the wait for a record, and far more than an answer takes on a busy machine.
const PROMPTLY: Duration = Duration::from_secs(3);

/// With four connections, of which one namespace may have three.
pub fn router() -> Arc<Router> {
    router_with("own", 4)
}

pub fn router_with(uid: &str, connections: usize) -> Arc<Router> {
    Arc::new(Router {
        durable: super::durable_client::Client::new(String::new()),
        directory: Arc::new(Directory::new(uid.into(), 10)),
        capacity: Arc::new(Capacity::new(Sizes::new(connections, 1024, usize::MAX))),
        metrics: Metrics::new().unwrap(),
        traces: None,
        access_log: false,
        max_body_bytes: 8 << 20,
        tasks: TaskTracker::new(),
        draining: AtomicBool::new(false),
        close: Default::default(),
        cycles: Default::default(),
        checks: Default::default(),
    })
}

pub fn key() -> Key {
    Key::new("team", "f")
}

pub fn trigger() -> HTTPTrigger {
    let trigger = json!({
        "metadata": {"namespace": "team", "name": "f", "uid": "route", "generation": 1},
        "spec": {"relativeurl": "/f", "methods": ["GET"], "functionref": {"name": "f"}},
    });
    serde_json::from_value(trigger).unwrap()
}

fn set_route_with_deadline(router: &Router, deadline: Instant) {
    let mut route = Route::of(&trigger()).unwrap();
    route.record_deadline = Some(deadline);
    let mut table = router.directory.table.write();
    table.set(&key(), Some(route), trigger().claims());
}

pub fn record(pod: SocketAddr) -> FunctionServiceRecord {
    let spec = FunctionServiceRecordSpec {
        function_uid: "function".into(),
        executor: Executor::Container,
        function_timeout: 60,
        ..Default::default()
    };
    let endpoint = Endpoint {
        uid: "pod".into(),
        address: pod.to_string(),
        executor: Executor::Container,
        state: EndpointState::Serving,
        ..Default::default()
    };
    let mut record = FunctionServiceRecord::new("f", spec);
    record.status = Some(RecordStatus {
        endpoints: vec![endpoint],
        ..Default::default()
    });
    record
}

/// It answers every call with "hello".
async fn start_pod() -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let hello = service_fn(|_| async {
                Ok::<_, Infallible>(Response::new(Full::new(Bytes::from("hello"))))
            });
            let builder = server::conn::http1::Builder::new();
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), hello));
        }
    });
    address
}

/// Calls `/f` on a connection of its own.
async fn call(router: Arc<Router>) -> (StatusCode, String) {
    let (near, far) = tokio::io::duplex(4096);
    let tenancy = Arc::new(Tenancy::default());
    let service = service_fn(move |request| {
        let router = router.clone();
        let tenancy = tenancy.clone();
        let caller = Caller {
            address: Ipv4Addr::LOCALHOST.into(),
            via: Via::Public,
        };
        async move {
            let response = handler::handle(&router, request, caller, &tenancy).await;
            Ok::<_, Infallible>(response)
        }
    });
    tokio::spawn(server::conn::http1::Builder::new().serve_connection(TokioIo::new(far), service));
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(near))
        .await
        .unwrap();
    tokio::spawn(connection);
    let request = Request::get("/f").body(Empty::<Bytes>::new()).unwrap();
    let response = sender.send_request(request).await.unwrap();
    let status = response.status();
    let body = response.into_body().collect().await.unwrap().to_bytes();
    (status, String::from_utf8(body.to_vec()).unwrap())
}

#[tokio::test]
async fn calls_to_a_new_route_wait_for_its_function_within_the_namespaces_share() {
    let router = router();
    let pod = start_pod().await;
    watches::set_route(&router.directory, &key(), Some(&trigger()));
    let mut waiting = Vec::new();
    for _ in 0..3 {
        waiting.push(tokio::spawn(call(router.clone())));
    }
    let all_admitted = async {
        while router.capacity.connections.holdings().get("team") != Some(&3) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PROMPTLY, all_admitted).await.unwrap();

    let (status, body) = timeout(PROMPTLY, call(router.clone())).await.unwrap();
    assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
    assert!(body.contains("router_full"), "{body}");

    watches::set_record(&router.directory, &key(), Some(&record(pod)));
    for call in waiting {
        let answer = timeout(PROMPTLY, call).await.unwrap().unwrap();
        assert_eq!(answer, (StatusCode::OK, "hello".to_owned()));
    }
}

#[tokio::test]
async fn the_wait_for_a_function_ends_and_later_calls_do_not_wait() {
    let router = router();
    let deadline = Instant::now() + Duration::from_millis(200);
    set_route_with_deadline(&router, deadline);
    for _ in 0..2 {
        let (status, body) = timeout(PROMPTLY, call(router.clone())).await.unwrap();
        assert!(Instant::now() >= deadline);
        assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
        assert!(body.contains("FunctionNotFound"), "{body}");
    }
}

#[tokio::test]
async fn a_watch_that_panics_is_a_failure_and_is_not_synced() {
    // The watch's own task reads the body, so that is where the panic happens.
    let api_server = tower::service_fn(|_: Request<kube::client::Body>| async {
        let frames =
            futures::stream::poll_fn(|_| -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
                panic!("a bug")
            });
        Ok::<_, Infallible>(Response::new(StreamBody::new(frames)))
    });
    let client = kube::Client::new(api_server, "default");
    let directory = router().directory.clone();
    let mut background = Background::default();
    watches::start(&mut background, &client, None, &directory);

    let error = timeout(PROMPTLY, background.failure())
        .await
        .unwrap()
        .to_string();
    assert!(
        error.contains("watch on") && error.contains("a bug"),
        "{error}"
    );
    assert!(!directory.is_synced());
}

/// A router on which `team/f`, `team/g` and `other/h` say who called them and how, and the addresses
/// of its public port and its port for siblings.
async fn start_for_siblings() -> (Arc<Router>, [SocketAddr; 2]) {
    let pod = net::serve_locally(async |request: Request<Incoming>| {
        let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok());
        let seen = ["x-fission-caller", "x-fission-prefix", "traceparent"].map(header);
        let mut answer = reply(StatusCode::OK, format!("{} {seen:?}", request.uri()));
        answer
            .headers_mut()
            .insert("location", "/next".parse().unwrap());
        answer
    })
    .await;
    let router = router();
    router.directory.peers.update(b"secret", Vec::new());
    for (namespace, name) in [("team", "f"), ("team", "g"), ("other", "h")] {
        let mut record = record(pod);
        record.spec.function_uid = name.into();
        watches::set_record(&router.directory, &Key::new(namespace, name), Some(&record));
    }
    let addresses = listen(&router).await;
    (router, addresses)
}

/// Returns the addresses of its public port and its port for siblings.
pub async fn listen(router: &Arc<Router>) -> [SocketAddr; 2] {
    let bind = async || Listener::bind_loopback(0, 16).await.unwrap();
    let listeners = Listeners {
        public: bind().await,
        direct: bind().await,
        siblings: bind().await,
    };
    let addresses = [listeners.public.address(), listeners.siblings.address()];
    let never = std::future::pending();
    tokio::spawn(super::server::serve(
        listeners,
        never,
        router.clone(),
        Default::default(),
    ));
    addresses
}

async fn call_as(port: SocketAddr, secret: &[u8], function: &str, path: &str) -> String {
    let holder = Holder::parse(&format!("{function} pod 1")).unwrap();
    let credential = holder.credential(&hmac::Key::new(hmac::HMAC_SHA256, secret));
    send(port, &format!("{credential}\n"), path).await
}

pub async fn send(port: SocketAddr, preface: &str, path: &str) -> String {
    let headers = "host: h\r\nconnection: close\r\nx-fission-caller: x\r\ntraceparent: t";
    let sent = format!("{preface}GET {path} HTTP/1.1\r\n{headers}\r\n\r\n");
    let mut stream = TcpStream::connect(port).await.unwrap();
    stream.write_all(sent.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_function_calls_those_of_its_namespace_for_as_long_as_it_exists() {
    let (router, [_, port]) = start_for_siblings().await;
    let answer = call_as(port, b"secret", "team/f", "/g/a%20b?c").await;
    let seen = r#"/a%20b?c [Some("f"), Some("/g"), Some("t")]"#;
    assert!(answer.ends_with(seen), "{answer}");
    assert!(answer.contains("location: /g/next"), "{answer}");

    for path in [
        "/g",
        "/",
        "/team/g",
        "/team%2Fg",
        "/fission-function/team/g",
    ] {
        let answer = call_as(port, b"secret", "other/h", path).await;
        assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
    }
    let unsigned = call_as(port, b"another", "team/f", "/g").await;
    assert!(unsigned.contains("credential_refused"), "{unsigned}");
    watches::set_record(&router.directory, &key(), None);
    let deleted = call_as(port, b"secret", "team/f", "/g").await;
    assert!(deleted.contains("credential_refused"), "{deleted}");
}

#[tokio::test]
async fn a_public_call_cannot_name_a_calling_function() {
    let (router, [public, _]) = start_for_siblings().await;
    watches::set_route(&router.directory, &key(), Some(&trigger()));
    let answer = send(public, "", "/f").await;
    assert!(
        answer.ends_with(r#"/ [None, Some("/f"), Some("t")]"#),
        "{answer}"
    );
    assert!(send(public, "", "/g").await.starts_with("HTTP/1.1 404"));
}

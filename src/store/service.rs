//! The store's HTTP API: Fission's on the port-forwarded port, and with grants on the open one.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{DefaultBodyLimit, Multipart, Query, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, any, get, post},
};
use futures::{StreamExt, TryStreamExt};
use http::{Method, StatusCode, header::CONTENT_LENGTH};
use ring::hmac;
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{
    archives::{Archives, Destination},
    error::Error,
};
use crate::{
    api::archive::{ArchiveId, STORE_PATH},
    protocol::store::{MAX_ARCHIVE_BYTES, Receipt, Right, SWEEP_PATH},
    support::{sha256, web},
};

/// Room for 200,000 archives.
const MAX_SWEEP_BYTES: usize = 32 << 20;
const SWEEP_BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// With any other value, Fission's CLI writes an address that bypasses the store.
const STORAGE_TYPE: [(&str, &str); 1] = [("x-fission-storagetype", "local")];

pub struct Service {
    pub archives: Archives,
    /// What a shutdown waits for.
    pub transfers: TaskTracker,
    /// The key that signs grants.
    pub key_file: PathBuf,
}

/// The API for anyone who can reach the store. Every request needs a grant.
pub fn granted_api(service: Arc<Service>) -> Router {
    api(service, get(read_with_grant).put(write))
}

/// The API behind a port-forward, which Kubernetes has authorized. It adds what Fission's CLI uses.
pub fn forwarded_api(service: Arc<Service>) -> Router {
    let archive = get(read_or_list).put(write).post(write_form).delete(delete);
    api(service, archive)
}

fn api(service: Arc<Service>, archive: MethodRouter<Arc<Service>>) -> Router {
    Router::new()
        .route("/healthz", any("ok\n"))
        .route(STORE_PATH, archive)
        .route(SWEEP_PATH, post(sweep))
        .fallback(async || Error::NotGranted)
        .method_not_allowed_fallback(async || Error::NotGranted)
        // Uploads are streamed, and have limits of their own.
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(service.clone(), detach))
        .with_state(service)
}

/// Runs a request on a task of its own, so that an upload whose client has gone still clears up.
async fn detach(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    match service.transfers.spawn(next.run(request)).await {
        Ok(response) => response,
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

/// A request's query. What is missing or malformed fails the grant.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    id: String,
    holder: String,
    sha256: String,
    until: String,
    grant: String,
}

impl Params {
    fn id(&self) -> Option<ArchiveId> {
        ArchiveId::parse(&self.id)
    }

    fn until(&self) -> i64 {
        self.until.parse().unwrap_or_default()
    }
}

impl Service {
    /// The key is read each time, because the kubelet renews it if its Secret is made anew.
    fn require(&self, right: Right, grant: &str) -> Result<(), Error> {
        let key = std::fs::read(&self.key_file).map_err(|_| Error::NotGranted)?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        if right.is_granted(grant, &key, jiff::Timestamp::now().as_second()) {
            Ok(())
        } else {
            Err(Error::NotGranted)
        }
    }

    /// Answers a GET or a HEAD.
    async fn read(&self, id: &ArchiveId, method: Method) -> Result<Response, Error> {
        if method == Method::HEAD {
            let size = self.archives.size(id).await?;
            return Ok(archive_response(size, Body::empty()));
        }
        let (size, chunks) = self.archives.get(id).await?;
        // The stream owns the token, so a shutdown waits until the body has been sent.
        let transfer = self.transfers.token();
        let chunks = chunks.map(move |chunk| {
            let _held = &transfer;
            chunk
        });
        Ok(archive_response(size, Body::from_stream(chunks)))
    }
}

fn archive_response(size: u64, body: Body) -> Response {
    ([(CONTENT_LENGTH, size)], STORAGE_TYPE, body).into_response()
}

async fn read_with_grant(
    State(service): State<Arc<Service>>,
    Query(params): Query<Params>,
    method: Method,
) -> Result<Response, Error> {
    let id = params.id().ok_or(Error::NotGranted)?;
    service.require(Right::Read(&id), &params.grant)?;
    service.read(&id, method).await
}

async fn read_or_list(
    State(service): State<Arc<Service>>,
    Query(params): Query<Params>,
    method: Method,
) -> Result<Response, Error> {
    if method == Method::GET && params.id.is_empty() {
        let ids: Vec<ArchiveId> = service.archives.list().await?.into_keys().collect();
        return Ok(Json(ids).into_response());
    }
    let id = params.id().ok_or(Error::NotFound)?;
    service.read(&id, method).await
}

async fn write(
    State(service): State<Arc<Service>>,
    Query(params): Query<Params>,
    body: Body,
) -> Result<Json<Receipt>, Error> {
    let announced = params.id();
    let (right, destination) = match &announced {
        Some(id) => (Right::Write(id), Destination::Exactly(id)),
        None => {
            let holder = &params.holder;
            let until = params.until();
            (
                Right::Deposit { holder, until },
                Destination::Holder(holder),
            )
        }
    };
    service.require(right, &params.grant)?;
    if body.size_hint().lower() > MAX_ARCHIVE_BYTES {
        return Err(Error::TooLarge);
    }
    let chunks = body.into_data_stream().map_err(io::Error::other);
    let id = service.archives.put(destination, chunks).await?;
    Ok(Json(Receipt { id }))
}

async fn write_form(
    State(service): State<Arc<Service>>,
    mut form: Multipart,
) -> Result<Json<Receipt>, Error> {
    while let Some(field) = form
        .next_field()
        .await
        .map_err(|error| Error::BadRequest(error.body_text()))?
    {
        if field.name() == Some("uploadfile") {
            let chunks = field.map_err(|error| io::Error::other(error.body_text()));
            let id = service.archives.put(Destination::Bearer, chunks).await?;
            return Ok(Json(Receipt { id }));
        }
    }
    Err(Error::bad_request("the form has no field named uploadfile"))
}

async fn delete(
    State(service): State<Arc<Service>>,
    Query(params): Query<Params>,
) -> Result<Json<()>, Error> {
    let id = params.id().ok_or(Error::NotFound)?;
    service.archives.delete(&id).await?;
    Ok(Json(()))
}

async fn sweep(
    State(service): State<Arc<Service>>,
    Query(params): Query<Params>,
    body: Body,
) -> Result<Json<Vec<ArchiveId>>, Error> {
    // The grant covers the body's digest, so a stranger's body is never read.
    let right = Right::Sweep {
        sha256: &params.sha256,
        until: params.until(),
    };
    service.require(right, &params.grant)?;
    let body = timeout(SWEEP_BODY_TIMEOUT, web::collect(body, MAX_SWEEP_BYTES))
        .await
        .map_err(Error::bad_request)?
        .map_err(Error::bad_request)?;
    if sha256(&body) != params.sha256 {
        return Err(Error::NotGranted);
    }
    let sweep = serde_json::from_slice(&body).map_err(Error::bad_request)?;
    Ok(Json(service.archives.sweep(sweep).await?))
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_TYPE;
    use object_store::local::LocalFileSystem;
    use reqwest::RequestBuilder;
    use serde_json::json;

    use super::*;
    use crate::{
        store::collector::Limits,
        support::net::{self, Listener},
    };

    const KEY: &[u8] = b"key";

    /// One of the two APIs, on a loopback port.
    struct Server {
        origin: String,
        client: web::Client,
        _key_file: tempfile::NamedTempFile,
        _volume: tempfile::TempDir,
    }

    impl Server {
        async fn start(api: fn(Arc<Service>) -> Router) -> Self {
            let key_file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&key_file, KEY).unwrap();
            let limits = Limits {
                namespace_quota: u64::MAX,
                capacity: u64::MAX,
            };
            let volume = tempfile::tempdir().unwrap();
            let objects = Arc::new(LocalFileSystem::new_with_prefix(&volume).unwrap());
            let service = Service {
                archives: Archives::new(objects, limits, &Default::default()).unwrap(),
                transfers: TaskTracker::new(),
                key_file: key_file.path().to_owned(),
            };
            let listener = Listener::bind_loopback(0, 32).await.unwrap();
            let origin = format!("http://{}", listener.address());
            tokio::spawn(net::serve_router(listener, api(service.into())));
            Self {
                origin,
                client: web::client().unwrap(),
                _key_file: key_file,
                _volume: volume,
            }
        }

        fn request(&self, method: Method, target: &str) -> RequestBuilder {
            let url = format!("{}{target}", self.origin);
            self.client.request(method, url)
        }
    }

    fn target(right: Right) -> String {
        right.target(&right.grant(&hmac::Key::new(hmac::HMAC_SHA256, KEY)))
    }

    fn hello() -> ArchiveId {
        ArchiveId::new(&sha256(b"hello"), "ns").unwrap()
    }

    async fn status(request: RequestBuilder) -> StatusCode {
        request.send().await.unwrap().status()
    }

    async fn text(request: RequestBuilder) -> String {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);
        response.text().await.unwrap()
    }

    #[tokio::test]
    async fn grants_write_and_read_an_archive() {
        let server = Server::start(granted_api).await;
        let read = target(Right::Read(&hello()));
        let head = || server.request(Method::HEAD, &read);
        assert_eq!(status(head()).await, StatusCode::NOT_FOUND);

        let deposit = Right::Deposit {
            holder: "ns",
            until: i64::MAX,
        };
        for right in [Right::Write(&hello()), deposit] {
            let receipt = text(server.request(Method::PUT, &target(right)).body("hello")).await;
            assert_eq!(receipt, json!({"id": hello()}).to_string());
        }
        assert_eq!(text(server.request(Method::GET, &read)).await, "hello");
        let found = head().send().await.unwrap();
        assert_eq!(found.headers()[CONTENT_LENGTH], "5");
        assert_eq!(found.headers()["x-fission-storagetype"], "local");
    }

    #[tokio::test]
    async fn twenty_downloads_go_on_side_by_side() {
        let server = Server::start(granted_api).await;
        // More than the sockets hold, so that none can end before it is read.
        let content = "0123456789abcdef".repeat(1 << 20);
        let id = ArchiveId::new(&sha256(content.as_bytes()), "ns").unwrap();
        let upload = server.request(Method::PUT, &target(Right::Write(&id)));
        text(upload.body(content.clone())).await;

        let read = target(Right::Read(&id));
        let begin_all_then_end_the_last_first = async {
            let mut downloads = Vec::new();
            for _ in 0..20 {
                let mut response = server.request(Method::GET, &read).send().await.unwrap();
                let first = response.chunk().await.unwrap().unwrap();
                downloads.push((first.len(), response));
            }
            while let Some((mut received, mut response)) = downloads.pop() {
                while let Some(chunk) = response.chunk().await.unwrap() {
                    assert!(content.as_bytes()[received..].starts_with(&chunk));
                    received += chunk.len();
                }
                assert_eq!(received, content.len());
            }
        };
        let patience = Duration::from_secs(30);
        timeout(patience, begin_all_then_end_the_last_first)
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn the_open_port_answers_only_probes_without_the_right_grant() {
        let server = Server::start(granted_api).await;
        assert_eq!(text(server.request(Method::GET, "/healthz")).await, "ok\n");
        let ungranted = format!("{STORE_PATH}?id={}", hello());
        let read = target(Right::Read(&hello()));
        for (method, target) in [
            (Method::GET, STORE_PATH),
            (Method::GET, &ungranted),
            (Method::HEAD, &ungranted),
            (Method::PUT, &read),
            (Method::DELETE, &read),
            (Method::POST, STORE_PATH),
            (Method::POST, SWEEP_PATH),
            (Method::GET, SWEEP_PATH),
            (Method::GET, "/other"),
        ] {
            let status = status(server.request(method.clone(), target)).await;
            assert_eq!(status, StatusCode::FORBIDDEN, "{method} {target}");
        }
    }

    #[tokio::test]
    async fn a_sweep_must_be_the_one_that_was_granted() {
        let server = Server::start(granted_api).await;
        let body = json!({"keep": [hello()], "grace_seconds": 60}).to_string();
        let granted = target(Right::Sweep {
            sha256: &sha256(body.as_bytes()),
            until: i64::MAX,
        });
        let other = server.request(Method::POST, &granted).body("{}");
        assert_eq!(status(other).await, StatusCode::FORBIDDEN);
        let missing = text(server.request(Method::POST, &granted).body(body)).await;
        assert_eq!(missing, json!([hello()]).to_string());
    }

    #[tokio::test]
    async fn fissions_cli_uploads_lists_reads_and_deletes_with_no_grant() {
        let server = Server::start(forwarded_api).await;
        // More than axum takes by default.
        let content = "x".repeat(3 << 20);
        let form = format!(
            "--b\r\nContent-Disposition: form-data; name=\"uploadfile\"\r\n\r\n\
             {content}\r\n--b--\r\n"
        );
        let upload = server
            .request(Method::POST, STORE_PATH)
            .header(CONTENT_TYPE, "multipart/form-data; boundary=b")
            .body(form);
        let Receipt { id } = serde_json::from_str(&text(upload).await).unwrap();
        let listed = text(server.request(Method::GET, STORE_PATH)).await;
        assert_eq!(listed, json!([id]).to_string());

        let archive = format!("{STORE_PATH}?id={id}");
        assert!(text(server.request(Method::GET, &archive)).await == content);
        assert_eq!(text(server.request(Method::DELETE, &archive)).await, "null");
        let gone = status(server.request(Method::GET, &archive)).await;
        assert_eq!(gone, StatusCode::NOT_FOUND);
    }
}

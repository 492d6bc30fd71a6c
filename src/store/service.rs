//! The store's HTTP API: Fission's on the port-forwarded door, and the same with grants on the open one.

use std::{collections::HashMap, io, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use ring::hmac;
use serde::Serialize;
use tokio_util::task::TaskTracker;

use super::shelf::{Destination, Error, Shelf};
use crate::{
    api::archive::{ArchiveId, STORE_PATH},
    protocol::store::{KEY, MAX_ARCHIVE_BYTES, Receipt, Right, SWEEP_PATH},
    support::web::{self, Streamed},
};

/// Room for 200,000 archives.
const MAX_SWEEP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Granted,
    Forwarded,
}

pub struct Service {
    pub shelf: Shelf,
    pub transfers: TaskTracker,
}

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound => StatusCode::NOT_FOUND,
            Error::TooLarge | Error::OverQuota(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Broken(_) | Error::WrongDigest(_) => StatusCode::BAD_REQUEST,
            Error::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Error::Storage(_) => {
                tracing::warn!("{error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error.to_string())
    }
}

fn bad(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause.to_string())
}

fn sized(
    size: u64,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Response<Streamed> {
    let mut response = Response::new(web::streamed(chunks));
    response.headers_mut().insert(CONTENT_LENGTH, size.into());
    response
}

fn text(text: String) -> Response<Streamed> {
    sized(text.len() as u64, stream::iter([Ok(text.into())]))
}

fn json(value: impl Serialize) -> Response<Streamed> {
    text(serde_json::json!(value).to_string())
}

struct Query(HashMap<String, String>);

impl Query {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn id(&self) -> Result<ArchiveId, Error> {
        ArchiveId::parse(self.get("id")).ok_or(Error::NotFound)
    }

    fn until(&self) -> i64 {
        self.get("until").parse().unwrap_or_default()
    }

    /// The key is read each time, because the kubelet renews it if its Secret is made anew.
    fn require(&self, right: Right) -> Result<(), Refusal> {
        let key = std::fs::read(Path::new(KEY.1).join(KEY.0))
            .map(|key| hmac::Key::new(hmac::HMAC_SHA256, &key));
        let granted = key.is_ok_and(|key| {
            right.is_granted(self.get("grant"), &key, jiff::Timestamp::now().as_second())
        });
        if granted { Ok(()) } else { Err(ungranted()) }
    }
}

fn ungranted() -> Refusal {
    Refusal(
        StatusCode::FORBIDDEN,
        "this needs a valid grant; use `fissile deploy`, or Fission's CLI".into(),
    )
}

impl Service {
    pub async fn answer(
        self: Arc<Self>,
        door: Door,
        request: Request<Incoming>,
    ) -> Response<Streamed> {
        // On a task of its own, so that an upload whose client has gone still clears up.
        let routed = self
            .clone()
            .transfers
            .spawn(async move { self.route(door, request).await })
            .await;
        let routed = routed.unwrap_or_else(|error| {
            Err(Refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                error.to_string(),
            ))
        });
        routed.unwrap_or_else(|Refusal(status, cause)| {
            let mut response = text(cause + "\n");
            *response.status_mut() = status;
            response
        })
    }

    async fn route(
        &self,
        door: Door,
        request: Request<Incoming>,
    ) -> Result<Response<Streamed>, Refusal> {
        let (head, body) = request.into_parts();
        let query = Query(
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
        );
        let forwarded = door == Door::Forwarded;
        match (&head.method, head.uri.path()) {
            (_, "/healthz") => Ok(text("ok\n".into())),
            (&Method::GET, STORE_PATH) if forwarded && query.get("id").is_empty() => Ok(json(
                self.shelf.list().await?.into_keys().collect::<Vec<_>>(),
            )),
            (&Method::GET | &Method::HEAD, STORE_PATH) => {
                if !forwarded {
                    query.require(Right::Read(&query.id().map_err(|_| ungranted())?))?;
                }
                self.read(&query.id()?, head.method == Method::GET).await
            }
            (&Method::PUT, STORE_PATH) => self.write(&query, body).await,
            (&Method::POST, STORE_PATH) if forwarded => {
                self.write_form(head.headers.get(CONTENT_TYPE), body).await
            }
            (&Method::DELETE, STORE_PATH) if forwarded => {
                Ok(self.shelf.delete(&query.id()?).await.map(json)?)
            }
            (&Method::POST, SWEEP_PATH) => self.sweep(&query, body).await,
            _ => Err(ungranted()),
        }
    }

    async fn read(&self, id: &ArchiveId, with_body: bool) -> Result<Response<Streamed>, Refusal> {
        let mut response = if with_body {
            let ((size, chunks), transfer) = (self.shelf.get(id).await?, self.transfers.token());
            sized(size, chunks.inspect(move |_| _ = &transfer))
        } else {
            sized(self.shelf.size(id).await?, stream::empty())
        };
        // On any other answer, Fission's CLI writes an address that bypasses the store.
        response
            .headers_mut()
            .insert("x-fission-storagetype", HeaderValue::from_static("local"));
        Ok(response)
    }

    async fn write(&self, query: &Query, body: Incoming) -> Result<Response<Streamed>, Refusal> {
        let (id, holder) = (query.id(), query.get("holder"));
        let to = match &id {
            Ok(id) => query
                .require(Right::Write(id))
                .map(|()| Destination::Exactly(id))?,
            Err(_) => query
                .require(Right::Deposit {
                    holder,
                    until: query.until(),
                })
                .map(|()| Destination::Holder(holder))?,
        };
        if body.size_hint().lower() > MAX_ARCHIVE_BYTES {
            return Err(Error::TooLarge.into());
        }
        Ok(json(Receipt {
            id: self
                .shelf
                .put(to, body.into_data_stream().map_err(io::Error::other))
                .await?,
        }))
    }

    async fn write_form(
        &self,
        kind: Option<&HeaderValue>,
        body: Incoming,
    ) -> Result<Response<Streamed>, Refusal> {
        let boundary =
            multer::parse_boundary(kind.and_then(|kind| kind.to_str().ok()).unwrap_or_default())
                .map_err(bad)?;
        let mut form = multer::Multipart::new(body.into_data_stream(), boundary);
        while let Some(field) = form.next_field().await.map_err(bad)? {
            if field.name() == Some("uploadfile") {
                return Ok(json(Receipt {
                    id: self
                        .shelf
                        .put(Destination::Bearer, field.map_err(io::Error::other))
                        .await?,
                }));
            }
        }
        Err(bad("the form has no field named uploadfile"))
    }

    async fn sweep(&self, query: &Query, body: Incoming) -> Result<Response<Streamed>, Refusal> {
        // The grant covers the body's digest, so a stranger's body is never read.
        query.require(Right::Sweep {
            sha256: query.get("sha256"),
            until: query.until(),
        })?;
        let body =
            tokio::time::timeout(Duration::from_secs(30), web::collect(body, MAX_SWEEP_BYTES))
                .await
                .map_err(bad)?
                .map_err(bad)?;
        if crate::support::sha256(&body) != query.get("sha256") {
            return Err(ungranted());
        }
        Ok(json(
            self.shelf
                .sweep(serde_json::from_slice(&body).map_err(bad)?)
                .await?,
        ))
    }
}

//! Tells routers how loaded the runtime is. The runtime itself answers that only over loopback.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use tokio::time::timeout;

use super::runtime::{ASK_HEADER, Runtime};
use crate::{
    protocol::{
        call::{TOKEN_HEADER, token_digest},
        router::MAX_LOAD_BYTES,
    },
    support::{
        net::{Reply, reply},
        web,
    },
};

/// A runtime that takes longer is busy, which a router has concluded by then.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// `digest` is that of the function's call token, if the runtime holds a function and tells its
/// load.
pub async fn answer(runtime: &Runtime, headers: &HeaderMap, digest: Option<&str>) -> Reply {
    let Some(digest) = digest else {
        return reply(StatusCode::NOT_FOUND, "");
    };
    let token = headers.get(TOKEN_HEADER).and_then(|it| it.to_str().ok());
    if token.is_none_or(|token| token_digest(token) != digest) {
        return reply(StatusCode::FORBIDDEN, "");
    }
    match timeout(ANSWER_TIMEOUT, ask(runtime)).await {
        Ok(Ok(load)) => reply(StatusCode::OK, load),
        Ok(Err(_)) | Err(_) => reply(StatusCode::SERVICE_UNAVAILABLE, ""),
    }
}

/// On a connection of its own, since one that was kept would count as a caller's in a drain.
async fn ask(runtime: &Runtime) -> anyhow::Result<Bytes> {
    let request = Request::get("/healthz").header(ASK_HEADER, "load");
    let response = runtime.send(request, String::new()).await?;
    anyhow::ensure!(response.status() == StatusCode::OK, "the runtime refused");
    web::collect(response, MAX_LOAD_BYTES).await
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;
    use crate::support::net::serve_locally;

    #[tokio::test]
    async fn the_runtimes_load_is_told_only_for_the_functions_token() {
        let address = serve_locally(async |request: Request<_>| {
            assert!(!request.headers().contains_key(TOKEN_HEADER));
            let question = request.headers()[ASK_HEADER].as_bytes().to_vec();
            reply(StatusCode::OK, question)
        })
        .await;
        let runtime = Runtime::new(address.port());
        let digest = token_digest("right");
        let told = async |token: Option<&'static str>, digest: Option<&str>| {
            let mut headers = HeaderMap::new();
            if let Some(token) = token {
                headers.insert(TOKEN_HEADER, HeaderValue::from_static(token));
            }
            let response = answer(&runtime, &headers, digest).await;
            let status = response.status().as_u16();
            (status, web::collect(response, 100).await.unwrap())
        };
        assert_eq!(
            told(Some("right"), Some(&digest)).await,
            (200, "load".into())
        );
        assert_eq!(told(Some("wrong"), Some(&digest)).await, (403, "".into()));
        assert_eq!(told(None, Some(&digest)).await, (403, "".into()));
        assert_eq!(told(Some(""), Some("")).await, (403, "".into()));
        assert_eq!(told(Some("right"), None).await, (404, "".into()));
    }
}

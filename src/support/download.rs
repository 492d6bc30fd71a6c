//! Downloads a package. It runs in the tenant's pod with no platform credentials, so it reaches only what the
//! function itself could.

use std::{
    fs::File,
    io::{Seek, Write},
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, Request, Response,
    header::{AUTHORIZATION, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use ring::digest;
use url::Url;

use super::{Backoff, web::Client};
use crate::api::archive::STORE_PATH;

const MAX_BYTES: usize = 1 << 30;
const MAX_REDIRECTS: usize = 10;
const TRIES: usize = 3;
/// There is one store, and it takes a moment to be replaced.
pub const STORE_PATIENCE: Duration = Duration::from_secs(60);

/// An error that another try would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Final(pub String);

/// Tries at least three times, and for at least `patience`.
pub async fn persist<T, Try>(
    patience: Duration,
    mut attempt: impl FnMut() -> Try,
) -> anyhow::Result<T>
where
    Try: Future<Output = anyhow::Result<T>>,
{
    let (began, mut backoff) = (
        Instant::now(),
        Backoff::new(Duration::from_millis(100), Duration::from_secs(1)),
    );
    let mut tries = 1;
    loop {
        match attempt().await {
            Err(error) if (tries < TRIES || began.elapsed() < patience) && !error.is::<Final>() => {
                tries += 1
            }
            result => return result,
        }
        tokio::time::sleep(backoff.next()).await;
    }
}

pub async fn to_file(
    client: &Client,
    url: &str,
    sha256: Option<&str>,
    file: &File,
) -> anyhow::Result<()> {
    fetch(client, &Url::parse(url)?, &HeaderMap::new(), sha256, file).await
}

pub async fn fetch(
    client: &Client,
    url: &Url,
    headers: &HeaderMap,
    sha256: Option<&str>,
    file: &File,
) -> anyhow::Result<()> {
    // The query and the user part may hold credentials, and this text ends up in status.
    let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let patience = if url.path() == STORE_PATH {
        STORE_PATIENCE
    } else {
        Duration::ZERO
    };
    let attempt = || async {
        copy(
            succeeded(get(client, url.clone(), headers.clone()).await?)?.into_body(),
            file,
        )
        .await
    };
    let found = persist(patience, attempt)
        .await
        .with_context(|| format!("downloading {shown}"))?;
    match sha256 {
        Some(wanted) if wanted != found => {
            bail!("{shown} has sha256 checksum {found}, but the Package says {wanted}")
        }
        _ => Ok(()),
    }
}

/// Returns the SHA-256 of what it wrote.
async fn copy(mut body: Incoming, mut file: &File) -> anyhow::Result<String> {
    file.set_len(0)?;
    file.rewind()?;
    let (mut hash, mut bytes) = (digest::Context::new(&digest::SHA256), 0);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        bytes += data.len();
        if bytes > MAX_BYTES {
            bail!(Final(format!("it is larger than {MAX_BYTES} bytes")));
        }
        hash.update(&data);
        file.write_all(&data)?;
    }
    Ok(hex::encode(hash.finish()))
}

pub fn succeeded(response: Response<Incoming>) -> anyhow::Result<Response<Incoming>> {
    let (status, answer) = (
        response.status(),
        format!("the server answered {}", response.status()),
    );
    match status.as_u16() {
        200..300 => Ok(response),
        429 | 500.. => Err(anyhow!(answer)),
        _ => bail!(Final(answer)),
    }
}

/// Follows redirects. Credentials do not follow one to another server.
pub async fn get(
    client: &Client,
    mut url: Url,
    mut headers: HeaderMap,
) -> anyhow::Result<Response<Incoming>> {
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::get(url.as_str()).header(USER_AGENT, "fissile");
        if !url.username().is_empty() {
            let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let user: Vec<u8> = percent_decode_str(&user).collect();
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(user)),
            );
        }
        let mut request = request.body(Full::default())?;
        request.headers_mut().extend(headers.clone());
        let response = client.request(request).await?;
        let Some(location) = response
            .headers()
            .get(LOCATION)
            .filter(|_| response.status().is_redirection())
        else {
            return Ok(response);
        };
        let next = url.join(location.to_str()?)?;
        if next.origin() != url.origin() {
            headers.remove(AUTHORIZATION);
        }
        url = next;
    }
    bail!(Final(format!(
        "it redirects more than {MAX_REDIRECTS} times"
    )))
}

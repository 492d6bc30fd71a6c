//! Downloads a package. It runs in the tenant's pod with no platform credentials, so it reaches only what the
//! function itself could.

use std::{
    fs::File,
    io::{Seek, Write},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    Request, Response,
    header::{AUTHORIZATION, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;

use percent_encoding::percent_decode_str;
use ring::digest;
use url::Url;

use crate::support::{
    Backoff,
    web::{Client, client},
};

const MAX_BYTES: usize = 1 << 30;
const MAX_REDIRECTS: usize = 10;
const TRIES: usize = 3;

/// An error that another try would only repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Final(String);

pub async fn to_file(url: &str, sha256: Option<&str>, file: &mut File) -> anyhow::Result<()> {
    let url = Url::parse(url)?;
    // The query and the user part may hold credentials, and this text ends up in status.
    let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let (client, mut backoff) = (client()?, Backoff::new(Duration::from_millis(100), Duration::from_secs(1)));
    let mut tries = 1;
    let found = loop {
        match copy(&client, url.clone(), file).await {
            Err(error) if tries < TRIES && !error.is::<Final>() => tokio::time::sleep(backoff.next()).await,
            result => break result.with_context(|| format!("downloading {shown}"))?,
        }
        tries += 1;
    };
    match sha256 {
        Some(wanted) if wanted != found => bail!("{shown} has sha256 checksum {found}, but the Package says {wanted}"),
        _ => Ok(()),
    }
}

/// Returns the SHA-256 of what it wrote.
async fn copy(client: &Client, url: Url, file: &mut File) -> anyhow::Result<String> {
    let mut body = get(client, url).await?.into_body();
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

async fn get(client: &Client, mut url: Url) -> anyhow::Result<Response<Incoming>> {
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::get(url.as_str()).header(USER_AGENT, "fissile");
        if !url.username().is_empty() {
            let user = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let user: Vec<u8> = percent_decode_str(&user).collect();
            request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(user)));
        }
        let response = client.request(request.body(Full::default())?).await?;
        let (status, answer) = (response.status(), format!("the server answered {}", response.status()));
        match response.headers().get(LOCATION) {
            _ if status.is_success() => return Ok(response),
            Some(location) if status.is_redirection() => url = url.join(location.to_str()?)?,
            _ if status.is_server_error() || status.as_u16() == 429 => return Err(anyhow!(answer)),
            _ => bail!(Final(answer)),
        }
    }
    bail!(Final(format!("it redirects more than {MAX_REDIRECTS} times")))
}

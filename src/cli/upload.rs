//! Uploads an archive through the API server. Whoever may write a Package can: the operator answers an annotation on it
//! with a grant for those bytes.

use std::{
    io::{IsTerminal, Seek, Write},
    time::Duration,
};

use anyhow::Context;
use futures::TryStreamExt;
use http::{Request, header::CONTENT_LENGTH};
use serde_json::{Value, json};
use tower::ServiceExt;

use super::{
    cluster::{Cluster, text},
    code::Code,
    exit,
    output::note,
    rollout::Deadline,
};
use crate::{
    api::{
        archive::ArchiveId,
        package::{UPLOAD, Upload},
    },
    manifests,
    protocol::store::{Right, STORE},
    support::{
        download::{Final, persist},
        kubernetes, web,
    },
};

/// How long a store that is not ready is given.
const STORE_WAIT: Duration = Duration::from_secs(20);

/// The Package must exist. Its spec need not name the archive yet, so a failed upload harms no running function.
pub async fn upload(cluster: &Cluster, package: &Value, code: &Code, deadline: &Deadline) -> anyhow::Result<()> {
    cluster.patch(package, annotated(json!(code.sha256))).await?;
    let began = std::time::Instant::now();
    let leave = loop {
        let leave: Upload =
            serde_json::from_value(cluster.refresh(package).await?["status"]["upload"].take()).unwrap_or_default();
        match leave.sha256 == code.sha256 {
            true if leave.obstacle.is_empty() => break leave,
            true if began.elapsed() > STORE_WAIT => return Err(exit::Code::Failed.because(leave.obstacle)),
            _ => deadline.pause("the operator to admit the upload").await?,
        }
    };
    let id = ArchiveId::new(&code.sha256, &cluster.key_of(package).namespace)
        .context("the namespace's name is not valid")?;
    let (home, grant) = (manifests::namespace(&leave.store_namespace).map_err(anyhow::Error::msg)?, leave.grant);
    let path = format!("/api/v1/namespaces/{home}/services/{STORE}:http/proxy{}", Right::Write(&id).target(&grant));
    let sent = persist(Duration::ZERO, || send(cluster, &path, code));
    deadline
        .bound("the upload", sent)
        .await?
        .with_context(|| format!("uploading the code of {}", text(package, "/metadata/name")))
}

/// Until the annotation goes, it keeps the archive from being collected.
pub fn annotated(sha256: Value) -> Value {
    json!({"metadata": {"annotations": {UPLOAD: sha256}}})
}

async fn send(cluster: &Cluster, path: &str, code: &Code) -> anyhow::Result<()> {
    let (mut file, size, mut sent) = (code.file.try_clone()?, code.size, 0);
    file.rewind()?;
    let chunks = web::chunks(file).inspect_ok(move |chunk| {
        let before = sent;
        sent += chunk.len() as u64;
        progress(before, sent, size);
    });
    let request = Request::put(path).header(CONTENT_LENGTH, size).body(web::streamed(chunks))?;
    let response = kubernetes::service(&cluster.config)?.oneshot(request).await.map_err(anyhow::Error::from_boxed)?;
    let (status, body) = (response.status(), web::collect(response, 64 << 10).await?);
    let said = serde_json::from_slice::<Value>(&body).ok().and_then(|it| Some(it["message"].as_str()?.to_owned()));
    let answer = format!("{status}: {}", said.unwrap_or_else(|| String::from_utf8_lossy(&body).trim().to_owned()));
    match status.as_u16() {
        200 => Ok(()),
        400..500 => Err(Final(answer).into()),
        _ => Err(anyhow::Error::msg(answer)),
    }
}

/// Each percent on a terminal, and each quarter in a log.
fn progress(before: u64, sent: u64, size: u64) {
    let line = format!("uploading {:.1} MB: {}%", size as f64 / 1e6, sent * 100 / size);
    let passed = |steps| before * steps / size != sent * steps / size;
    if std::io::stderr().is_terminal() && passed(100) {
        let _ = write!(std::io::stderr(), "\r{line}{}", if sent == size { "\n" } else { "" });
    } else if passed(4) {
        note(line);
    }
}

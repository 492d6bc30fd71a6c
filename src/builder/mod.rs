//! Runs one build inside the Environment's builder image, under Fission's contract.
//!
//! Fetching, building and uploading share a container, so every file has one owner whatever UID the image runs as.

mod command;

use std::{
    fs::{self, File},
    io::Seek,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use http::header::CONTENT_LENGTH;
use ignore::gitignore::Gitignore;

use self::command::Tail;
use crate::{
    api::{archive::ArchiveId, common::Problem},
    protocol::{
        build::{Order, REPORT_FILE, Report, TOOL_DIR, WORK_DIR},
        obtain::obtain,
        store::{MAX_ARCHIVE_BYTES, Receipt, STORE_PATIENCE},
    },
    support::{
        download::{Final, persist},
        pack::Listing,
        seconds, web,
    },
};

#[derive(Debug, clap::Subcommand)]
pub enum Task {
    /// Copy this binary to where the builder's container finds it.
    Install,
    /// Fetch, build and upload.
    Run {
        /// What to build, in JSON.
        #[arg(value_parser = |json: &str| serde_json::from_str::<Order>(json))]
        order: Order,
    },
}

pub async fn run(task: Task) -> anyhow::Result<()> {
    let Task::Run { order } = task else {
        return Ok(fs::copy(
            std::env::current_exe()?,
            Path::new(TOOL_DIR).join("fissile"),
        )
        .map(drop)?);
    };
    let (tail, limit) = (Tail::default(), order.timeout_seconds);
    let result = tokio::time::timeout(seconds(limit), build(&order, &tail))
        .await
        .unwrap_or_else(|_| {
            Err(Problem::new(
                "BuildTimeout",
                format!("the build took more than builder.timeoutSeconds ({limit} s)"),
            ))
        });
    let report = Report {
        result,
        log: tail.text(),
    };
    fs::write(REPORT_FILE, report.render()).context("writing the report")?;
    Ok(report.result.map(drop)?)
}

async fn build(order: &Order, tail: &Tail) -> Result<ArchiveId, Problem> {
    let failed = |reason| move |error: anyhow::Error| Problem::new(reason, format!("{error:#}"));
    let (source, output) = (
        Path::new(WORK_DIR).join("source"),
        Path::new(WORK_DIR).join("deploy"),
    );
    obtain(&order.source, &order.store_ca, &source, false)
        .await
        .map_err(failed("FetchFailed"))?;
    command::run(&order.command, &source, &output, tail)
        .await
        .map_err(failed("BuildFailed"))?;
    let archive = async { tokio::task::spawn_blocking(move || one_file(output)).await? };
    let archive = archive.await.map_err(failed("BuildFailed"))?;
    let upload = persist(STORE_PATIENCE, || deposit(order, &archive)).await;
    upload
        .context("uploading the result to the store")
        .map_err(failed("UploadFailed"))
}

/// A folder's contents go at the top of a zip. A file, such as a jar or a plugin, stays as it is.
fn one_file(output: PathBuf) -> anyhow::Result<File> {
    ensure!(
        output.exists(),
        "the build command succeeded, but wrote nothing to $DEPLOY_PKG"
    );
    let file = if output.is_dir() {
        let (mut listing, file) = (Listing::default(), tempfile::tempfile_in(WORK_DIR)?);
        listing
            .add(&output, "", &Gitignore::empty())
            .and_then(|()| listing.zip(&file, 2))
            .context("zipping $DEPLOY_PKG")?;
        file
    } else {
        File::open(output)?
    };
    ensure!(
        file.metadata()?.len() <= MAX_ARCHIVE_BYTES,
        "the result is over the limit of {MAX_ARCHIVE_BYTES} bytes"
    );
    Ok(file)
}

async fn deposit(order: &Order, mut archive: &File) -> anyhow::Result<ArchiveId> {
    archive.rewind()?;
    let request = web::client_trusting(&order.store_ca)?
        .put(&order.deposit)
        .header(CONTENT_LENGTH, archive.metadata()?.len())
        .body(reqwest::Body::wrap_stream(web::chunks(
            archive.try_clone()?,
        )));
    let response = web::send(request).await?;
    let (status, body) = (response.status(), web::collect(response, 4096).await?);
    let answer = format!(
        "it answered {status}: {}",
        String::from_utf8_lossy(&body).trim()
    );
    match status.as_u16() {
        200 => Ok(serde_json::from_slice::<Receipt>(&body)?.id),
        400..500 => bail!(Final(answer)),
        _ => bail!(answer),
    }
}

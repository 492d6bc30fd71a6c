//! Gets the file or zip that a [`Code`] names to a path, for a runtime or for a builder.
//!
//! It runs in the tenant's pod with no platform credentials, so it reaches only what the function
//! itself could.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::Duration,
};

use anyhow::bail;
use http::HeaderMap;
use url::Url;

use super::{fetcher::Code, store::STORE_PATIENCE};
use crate::{
    api::archive::STORE_PATH,
    support::{archive, download::Download, web},
};

const STAGED: &str = ".staged";
const UNPACKED: &str = ".unpacked";

/// The code is staged beside `target` and then renamed, so a path that exists is whole. `store_ca`
/// is in PEM.
pub async fn obtain(
    code: &Code,
    store_ca: &str,
    target: &Path,
    keep_archive: bool,
) -> anyhow::Result<()> {
    let staged = target.with_file_name(STAGED);
    let _ = fs::remove_file(&staged);
    let folder = target.parent().unwrap_or(target);
    let file = archive::create(folder, STAGED, archive::EXECUTABLE)?;
    write(code, store_ca, file).await?;
    if keep_archive || !archive::is_zip(&staged)? {
        return Ok(fs::rename(staged, target)?);
    }
    let unpacked = target.with_file_name(UNPACKED);
    let target = target.to_owned();
    tokio::task::spawn_blocking(move || {
        archive::unzip(File::open(&staged)?, &unpacked, archive::LIMITS)?;
        fs::remove_file(staged)?;
        Ok(fs::rename(unpacked, target)?)
    })
    .await?
}

async fn write(code: &Code, store_ca: &str, mut file: File) -> anyhow::Result<()> {
    match code {
        Code::Inline(content) => Ok(file.write_all(&content.0)?),
        Code::Mounted(path) => {
            io::copy(&mut File::open(path)?, &mut file)?;
            Ok(())
        }
        Code::Url { url, sha256 } => {
            let client = web::client()?;
            download(url, sha256.as_deref())?
                .to_file(&client, &file)
                .await
        }
        Code::Stored { url, sha256 } => {
            let client = web::client_trusting(store_ca)?;
            download(url, Some(sha256))?.to_file(&client, &file).await
        }
        Code::Oci { .. } => bail!("an image is not one file"),
    }
}

fn download<'a>(url: &str, sha256: Option<&'a str>) -> anyhow::Result<Download<'a>> {
    let url = Url::parse(url)?;
    let patience = if url.path() == STORE_PATH {
        STORE_PATIENCE
    } else {
        Duration::ZERO
    };
    Ok(Download {
        url,
        headers: HeaderMap::new(),
        sha256,
        patience,
    })
}

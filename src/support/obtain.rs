//! Gets one file or a zip to a path, for a runtime or for a builder.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::bail;

use super::{archive, download, web};
use crate::protocol::fetcher::Code;

/// The code is staged beside `target` and then renamed, so a path that exists is whole. `store_ca` is in PEM.
pub async fn obtain(
    code: &Code,
    store_ca: &str,
    target: &Path,
    keep_archive: bool,
) -> anyhow::Result<()> {
    let (staged, unpacked, target) = (
        target.with_file_name(".staged"),
        target.with_file_name(".unpacked"),
        target.to_owned(),
    );
    let _ = fs::remove_file(&staged);
    let mut file = archive::create(
        target.parent().unwrap_or(&target),
        ".staged",
        archive::EXECUTABLE,
    )?;
    match code {
        Code::Inline(content) => file.write_all(&content.0)?,
        Code::Mounted(path) => _ = io::copy(&mut fs::File::open(path)?, &mut file)?,
        Code::Url { url, sha256 } => {
            download::to_file(&web::client()?, url, sha256.as_deref(), &file).await?
        }
        Code::Stored { url, sha256 } => {
            download::to_file(&web::client_trusting(store_ca)?, url, Some(sha256), &file).await?
        }
        Code::Oci { .. } => bail!("an image is not one file"),
    }
    drop(file);
    if keep_archive || !archive::is_zip(&staged)? {
        return Ok(fs::rename(staged, target)?);
    }
    tokio::task::spawn_blocking(move || {
        archive::unzip(fs::File::open(&staged)?, &unpacked, archive::LIMITS)?;
        fs::remove_file(staged)?;
        Ok(fs::rename(unpacked, target)?)
    })
    .await?
}

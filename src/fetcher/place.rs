//! Puts code, Secrets and ConfigMaps where Fission's runtimes look for them, readable by any UID.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{archive, download};
use crate::{
    api::common::Problem,
    protocol::fetcher::{Assignment, CODE_DIR, CONFIGS_DIR, Code, File, SECRETS_DIR},
};

/// Returns the path of the code.
pub async fn everything(assignment: &Assignment) -> Result<PathBuf, Problem> {
    let placed = async {
        files(Path::new(SECRETS_DIR), &assignment.secrets)?;
        files(Path::new(CONFIGS_DIR), &assignment.configs)?;
        code(assignment).await
    };
    placed.await.map_err(|error| Problem::new("FetchFailed", format!("{error:#}")))
}

/// The one folder that holds all of the unpacked code: the usual result of zipping a folder instead of its contents.
pub fn wrapping_folder(code: &Path) -> Option<String> {
    let mut entries = fs::read_dir(code).ok()?.flatten().filter(|entry| entry.file_name() != "__MACOSX");
    let only = entries.next().filter(|entry| entry.path().is_dir() && entries.next().is_none())?;
    only.file_name().into_string().ok()
}

fn files(root: &Path, files: &[File]) -> anyhow::Result<()> {
    for file in files {
        let mut written = archive::create(root, &file.path, archive::READABLE)?;
        io::copy(&mut file.content.0.as_ref(), &mut written)?;
    }
    Ok(())
}

/// The code is staged and then renamed, so a path that exists is whole.
async fn code(assignment: &Assignment) -> anyhow::Result<PathBuf> {
    let root = Path::new(CODE_DIR);
    let target = root.join(if assignment.interface == 1 { "user" } else { "deployarchive" });
    if target.exists() {
        return Ok(target);
    }
    let (staged, unpacked) = (root.join(".staged"), root.join(".unpacked"));
    let _ = fs::remove_file(&staged);
    let mut file = archive::create(root, ".staged", archive::EXECUTABLE)?;
    match &assignment.code {
        Code::Inline(content) => io::Write::write_all(&mut file, &content.0)?,
        Code::Mounted(path) => _ = io::copy(&mut fs::File::open(path)?, &mut file)?,
        Code::Url { url, sha256 } => download::to_file(url, sha256.as_deref(), &mut file).await?,
    }
    drop(file);
    if assignment.keep_archive || !archive::is_zip(&staged)? {
        fs::rename(staged, &target)?;
        return Ok(target);
    }
    tokio::task::spawn_blocking(move || {
        let _ = fs::remove_dir_all(&unpacked);
        archive::unzip(fs::File::open(&staged)?, &unpacked, archive::LIMITS)?;
        fs::remove_file(staged)?;
        fs::rename(unpacked, &target)?;
        Ok(target)
    })
    .await?
}

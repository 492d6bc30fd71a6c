//! Puts code, Secrets and ConfigMaps where Fission's runtimes look for them, readable by any UID.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::oci;
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        CREDENTIALS_DIR,
        fetcher::{Assignment, CODE_DIR, CONFIGS_DIR, Code, File, SECRETS_DIR},
        obtain::obtain,
    },
    support::archive,
};

/// Returns the path of the code.
pub async fn everything(assignment: &Assignment) -> Result<PathBuf, Problem> {
    let placed = async {
        files(Path::new(SECRETS_DIR), &assignment.secrets)?;
        files(Path::new(CONFIGS_DIR), &assignment.configs)?;
        code(assignment).await
    };
    placed
        .await
        .map_err(|error| Problem::new(Reason::FetchFailed, format!("{error:#}")))
}

/// The one folder that holds all of the unpacked code: the usual result of zipping a folder instead
/// of its contents.
pub fn wrapping_folder(code: &Path) -> Option<String> {
    let mut entries = fs::read_dir(code)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name() != "__MACOSX");
    let only = entries.next()?;
    if entries.next().is_some() || !only.path().is_dir() {
        return None;
    }
    only.file_name().into_string().ok()
}

fn files(root: &Path, files: &[File]) -> anyhow::Result<()> {
    for file in files {
        let mut written = archive::create(root, &file.path, archive::READABLE)?;
        written.write_all(&file.content.0)?;
    }
    Ok(())
}

/// It is read each time, because the kubelet renews it.
fn store_ca(code: &Code) -> io::Result<String> {
    match code {
        Code::Stored { .. } => fs::read_to_string(Path::new(CREDENTIALS_DIR).join("ca.crt")),
        _ => Ok(String::new()),
    }
}

/// The code is staged and then renamed, so a path that exists is whole.
async fn code(assignment: &Assignment) -> anyhow::Result<PathBuf> {
    let root = Path::new(CODE_DIR);
    let name = if assignment.interface == 1 {
        "user"
    } else {
        "deployarchive"
    };
    let target = root.join(name);
    if target.exists() {
        return Ok(target);
    }
    if let Code::Oci {
        image,
        sub_path,
        plain_http,
    } = &assignment.code
    {
        let unpacked = root.join(".unpacked");
        oci::pull(
            image,
            sub_path,
            *plain_http,
            &assignment.logins,
            unpacked.clone(),
        )
        .await?;
        fs::rename(unpacked, &target)?;
    } else {
        obtain(
            &assignment.code,
            &store_ca(&assignment.code)?,
            &target,
            assignment.keep_archive,
        )
        .await?;
    }
    Ok(target)
}

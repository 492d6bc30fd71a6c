//! Puts code, Secrets and ConfigMaps where Fission's runtimes look for them, readable by any UID.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{oci, volumes::Volumes};
use crate::{
    protocol::{
        CREDENTIALS_DIR,
        fetcher::{Assignment, Code, File, Login},
        obtain::{Unpacking, obtain, staging_path},
    },
    support::{archive, layer::Unpacked},
};

/// All but the layers. Returns the path of the code.
pub async fn function(volumes: &Volumes, assignment: &Assignment) -> anyhow::Result<PathBuf> {
    files(&volumes.secrets, &assignment.secrets)?;
    files(&volumes.configs, &assignment.configs)?;
    let name = if assignment.interface == 1 {
        "user"
    } else {
        "deployarchive"
    };
    let unpacking = if assignment.keep_archive {
        Unpacking::KeepZip
    } else {
        Unpacking::All
    };
    let target = volumes.code.join(name);
    package(&assignment.code, &assignment.logins, &target, unpacking).await?;
    Ok(target)
}

/// The one folder that holds all of the unpacked code: the usual result of zipping a folder instead
/// of its contents.
pub fn wrapping_folder(code: &Path) -> Option<String> {
    let mut entries = fs::read_dir(code)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name() != "__MACOSX" && !entry.path().is_symlink());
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

/// A Package's content is staged and then renamed, so a `target` that exists is left as it is. The
/// result is that of [`obtain`].
pub async fn package(
    code: &Code,
    logins: &[Login],
    target: &Path,
    unpacking: Unpacking,
) -> anyhow::Result<Option<Unpacked>> {
    if target.exists() {
        return Ok(None);
    }
    let Code::Oci {
        image,
        sub_path,
        plain_http,
    } = code
    else {
        return obtain(code, &store_ca(code)?, target, unpacking).await;
    };
    let staged = staging_path(target);
    oci::pull(image, sub_path, *plain_http, logins, staged.clone()).await?;
    fs::rename(staged, target)?;
    Ok(None)
}

//! Gets the file or archive that a [`Code`] names to a path, for a runtime or for a builder.
//!
//! It runs in the tenant's pod with no platform credentials, so it reaches only what the function
//! itself could.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use http::HeaderMap;
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use url::Url;

use super::{fetcher::Code, store::STORE_PATIENCE};
use crate::{
    api::archive::STORE_PATH,
    support::{
        archive::{self, EXECUTABLE, LIMITS, READ_BUFFER_BYTES},
        download::Download,
        layer::{self, Deferral, Unpacked},
        web,
    },
};

/// How the name of whatever is staged begins.
const STAGED: &str = ".staged-";
// In a scratch folder.
const RECEIVED: &str = "received";
const UNZIPPED: &str = "unzipped";

#[derive(Clone)]
pub enum Unpacking {
    All,
    /// A zip stays one file.
    KeepZip,
    /// Of an archive in the layer format, some files may be left for later.
    Deferring(Deferral),
}

/// The code is staged beside `target`, checked and then renamed, so nothing that is cut short or
/// wrong is ever there. `store_ca` is in PEM. Only the layer format gives a result.
pub async fn obtain(
    code: &Code,
    store_ca: &str,
    target: &Path,
    unpacking: Unpacking,
) -> anyhow::Result<Option<Unpacked>> {
    let destination = Destination {
        target: target.to_owned(),
        unpacking,
    };
    let (client, download) = match code {
        Code::Inline(content) if is_archive(&content.0) => {
            return destination.copy_from(Cursor::new(content.0.clone())).await;
        }
        Code::Inline(content) => {
            destination.write_plain(&content.0)?;
            return Ok(None);
        }
        Code::Mounted(path) => {
            let file = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(path)?);
            return destination.copy_from(file).await;
        }
        Code::Url { url, sha256 } => (web::client()?, download(url, sha256.as_deref())?),
        Code::Stored { url, sha256 } => (
            web::client_trusting(store_ca)?,
            download(url, Some(sha256))?,
        ),
        Code::Oci { .. } => bail!("an image is not one file"),
    };
    let receiver = destination.clone();
    let staged = download
        .through(&client, move |pipe| receiver.stage(pipe))
        .await?;
    spawn_blocking(move || destination.commit(staged)).await?
}

/// Where to make something that will be renamed to `target`.
pub fn staging_path(target: &Path) -> PathBuf {
    let name = target.file_name().unwrap_or_default();
    target.with_file_name(format!("{STAGED}{}", name.display()))
}

/// Removes the folders that a process had staged in `folder` when it was killed.
pub fn remove_staged(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(STAGED) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn is_archive(content: &[u8]) -> bool {
    archive::starts_as_zip(content) || layer::is_layer(content)
}

#[derive(Clone)]
struct Destination {
    target: PathBuf,
    unpacking: Unpacking,
}

/// What one try has received. Dropping it removes that.
struct Staged {
    scratch: TempDir,
    is_zip: bool,
    layer: Option<Unpacked>,
}

impl Destination {
    /// The cold path of a small function, which needs no other thread.
    fn write_plain(&self, content: &[u8]) -> io::Result<()> {
        let staged = staging_path(&self.target);
        archive::create_file(&staged, EXECUTABLE)?.write_all(content)?;
        fs::rename(staged, &self.target)
    }

    async fn copy_from(
        self,
        source: impl BufRead + Send + 'static,
    ) -> anyhow::Result<Option<Unpacked>> {
        spawn_blocking(move || self.commit(self.stage(source)?)).await?
    }

    /// Each try has a folder of its own, as the threads of one that was given up may still write.
    fn scratch(&self) -> io::Result<TempDir> {
        TempDir::with_prefix_in(STAGED, self.target.parent().unwrap_or(&self.target))
    }

    /// Unpacks the layer format as it comes. A zip has its index at its end, so it must wait.
    fn stage(&self, mut source: impl BufRead + Send) -> anyhow::Result<Staged> {
        let mut start = Vec::new();
        let mut first_bytes = source.by_ref().take(layer::MAGIC.len() as u64);
        first_bytes.read_to_end(&mut start)?;
        let whole = start.as_slice().chain(source);
        let scratch = self.scratch()?;
        let layer = if layer::is_layer(&start) {
            let deferral = match &self.unpacking {
                Unpacking::Deferring(deferral) => Some(deferral),
                Unpacking::All | Unpacking::KeepZip => None,
            };
            let folder = scratch.path().join(RECEIVED);
            Some(layer::unpack(whole, &folder, LIMITS, deferral)?)
        } else {
            let mut file = archive::create(scratch.path(), RECEIVED, EXECUTABLE)?;
            let mut buffered = BufReader::with_capacity(READ_BUFFER_BYTES, whole);
            io::copy(&mut buffered, &mut file)?;
            None
        };
        Ok(Staged {
            scratch,
            is_zip: archive::starts_as_zip(&start),
            layer,
        })
    }

    fn commit(&self, staged: Staged) -> anyhow::Result<Option<Unpacked>> {
        let mut ready = staged.scratch.path().join(RECEIVED);
        if staged.is_zip && !matches!(self.unpacking, Unpacking::KeepZip) {
            let zip = File::open(&ready)?;
            ready.set_file_name(UNZIPPED);
            archive::unzip(zip, &ready, LIMITS)?;
        }
        fs::rename(ready, &self.target)?;
        Ok(staged.layer)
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

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;
    use crate::{
        protocol::fetcher::Blob,
        support::{
            sha256,
            testing::{layer_of, zip_of},
        },
    };

    /// Its answers announce all of `content`, and break off after each of `lengths` in turn.
    async fn server(content: Vec<u8>, lengths: Vec<usize>) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            for length in lengths {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
                let head = format!(
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
                    content.len()
                );
                stream.write_all(head.as_bytes()).await.unwrap();
                stream.write_all(&content[..length]).await.unwrap();
            }
        });
        address
    }

    fn url(address: SocketAddr, sha256: String) -> Code {
        Code::Url {
            url: format!("http://{address}/code"),
            sha256: Some(sha256),
        }
    }

    fn names(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    #[tokio::test]
    async fn the_bytes_decide_what_is_unpacked_wherever_they_come_from() {
        let files = [("a/b.py", "text")];
        let zip = zip_of(&files);
        for (content, unpacking, inner, expected) in [
            (
                layer_of(&files),
                Unpacking::All,
                "code/a/b.py",
                &b"text"[..],
            ),
            (layer_of(&files), Unpacking::KeepZip, "code/a/b.py", b"text"),
            (zip.clone(), Unpacking::All, "code/a/b.py", b"text"),
            (zip.clone(), Unpacking::KeepZip, "code", &zip),
            (b"x".to_vec(), Unpacking::All, "code", b"x"),
            (Vec::new(), Unpacking::All, "code", b""),
        ] {
            let mounted = tempfile::NamedTempFile::new().unwrap();
            fs::write(&mounted, &content).unwrap();
            let address = server(content.clone(), vec![content.len()]).await;
            for code in [
                url(address, sha256(&content)),
                Code::Mounted(mounted.path().to_owned()),
                Code::Inline(Blob(content.into())),
            ] {
                let folder = tempfile::tempdir().unwrap();
                let target = folder.path().join("code");
                obtain(&code, "", &target, unpacking.clone()).await.unwrap();
                assert_eq!(fs::read(folder.path().join(inner)).unwrap(), expected);
                assert_eq!(names(folder.path()), ["code"]);
            }
        }
    }

    #[tokio::test]
    async fn a_download_that_breaks_off_starts_afresh_and_leaves_nothing_behind() {
        let large = "0123456789".repeat(400_000);
        let content = layer_of(&[("large", &large), ("small", "text")]);
        let lengths = vec![3, content.len() - 20, content.len()];
        let code = url(server(content.clone(), lengths).await, sha256(&content));
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("code");
        obtain(&code, "", &target, Unpacking::All).await.unwrap();
        assert!(fs::read_to_string(target.join("large")).unwrap() == large);
        assert_eq!(names(folder.path()), ["code"]);
    }

    #[tokio::test]
    async fn nothing_stays_of_an_archive_with_the_wrong_digest() {
        let sound = layer_of(&[("a.py", "text")]);
        let damaged = sound[..sound.len() - 1].to_vec();
        for content in [sound, damaged] {
            let address = server(content.clone(), vec![content.len()]).await;
            let code = url(address, sha256(b"other"));
            let folder = tempfile::tempdir().unwrap();
            let result = obtain(&code, "", &folder.path().join("code"), Unpacking::All).await;
            let error = result.err().unwrap().to_string();
            assert!(error.contains("has sha256 checksum"), "{error}");
            assert!(names(folder.path()).is_empty());
        }
    }
}

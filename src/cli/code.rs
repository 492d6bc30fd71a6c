//! Local code as one file, and the Archive that stands for it in a Package.

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest;
use serde_json::{Value, json};

use super::output::note;
use crate::{
    api::archive::{MAX_LITERAL_BYTES, STORE_SCHEME},
    protocol::store::MAX_ARCHIVE_BYTES,
    support::{archive, pack::Listing},
};

/// zlib's default: an upload is slower than compressing.
const ZIP_LEVEL: i64 = 6;
const READ_BUFFER_BYTES: usize = 256 << 10;
/// `kubectl apply` copies a manifest into an annotation. Those hold 256 KiB, and base64 adds a
/// third.
const MAX_CLIENT_SIDE_APPLY_BYTES: u64 = 190_000;

pub struct Code {
    pub file: File,
    pub size: u64,
    pub sha256: String,
    /// All of it, if it fits in a manifest.
    pub literal: Option<Vec<u8>>,
}

impl Code {
    /// A zip that a pod would refuse to unpack is refused here.
    pub fn of_file(path: &Path) -> anyhow::Result<Self> {
        Self::open(path).with_context(|| format!("reading {}", path.display()))
    }

    fn open(path: &Path) -> anyhow::Result<Self> {
        ensure!(
            path.metadata()?.is_file(),
            "it is neither a file nor a folder"
        );
        if archive::is_zip(path)? {
            archive::check(File::open(path)?, archive::LIMITS)?;
        }
        Self::read(File::open(path)?)
    }

    pub fn of_files(listing: &Listing) -> anyhow::Result<Self> {
        if let Some(size) = listing.estimate_over(MAX_ARCHIVE_BYTES)? {
            bail!(
                "the files would zip to about {size} bytes, over the limit of {MAX_ARCHIVE_BYTES}; \
                 list some in .fissileignore"
            );
        }
        let file = tempfile::tempfile().context("making a temporary file")?;
        listing.zip(&file, ZIP_LEVEL)?;
        Self::read(file).context("the zip of the files")
    }

    fn read(mut file: File) -> anyhow::Result<Self> {
        let size = file.metadata()?.len();
        ensure!(size > 0, "it is empty");
        ensure!(
            size <= MAX_ARCHIVE_BYTES,
            "it takes {size} bytes, over the limit of {MAX_ARCHIVE_BYTES}"
        );
        let mut hash = digest::Context::new(&digest::SHA256);
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut literal = (size <= MAX_LITERAL_BYTES as u64).then(Vec::new);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
            if let Some(literal) = &mut literal {
                literal.extend(&buffer[..count]);
            }
        }
        file.rewind()?;
        Ok(Self {
            file,
            size,
            sha256: hex::encode(hash.finish()),
            literal,
        })
    }

    pub fn archive(&self) -> Value {
        match &self.literal {
            Some(bytes) => json!({"type": "literal", "literal": BASE64_STANDARD.encode(bytes)}),
            None => json!({"type": "url", "url": format!("{STORE_SCHEME}{}", self.sha256)}),
        }
    }

    /// A manifest that named a stored archive would not work in another cluster, nor once the store
    /// has collected it.
    pub fn require_literal(&self, what: &str) -> anyhow::Result<()> {
        ensure!(
            self.literal.is_some(),
            "{what} takes {} bytes, and a manifest holds {MAX_LITERAL_BYTES}; leave dependencies \
             to the builder, or publish the code as an OCI image or at a URL and name that in a \
             Package",
            self.size
        );
        if self.size > MAX_CLIENT_SIDE_APPLY_BYTES {
            note(format!(
                "warning: {what} is large; apply it with `kubectl apply --server-side`"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use zip::{ZipWriter, write::SimpleFileOptions};

    use super::*;

    #[test]
    fn a_zip_that_no_pod_would_unpack_is_refused() {
        // Each of these names implies a hundred files and folders.
        let many = (0..2001)
            .map(|top| format!("{top}/{}f", "d/".repeat(98)))
            .collect();
        for (names, cause) in [
            (many, "more than 200000 files"),
            (vec!["d/".repeat(105) + "f"], "more than 100 folders"),
            (vec!["../f".into()], "leaves its folder"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut zip = ZipWriter::new(file.as_file());
            for name in names {
                zip.start_file(name, SimpleFileOptions::default()).unwrap();
            }
            zip.finish().unwrap();
            let error = format!("{:#}", Code::of_file(file.path()).err().expect(cause));
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Local code as one file, and the Archive that stands for it in a Package.

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest;
use serde_json::{Value, json};

use crate::{
    api::archive::{MAX_LITERAL_BYTES, STORE_SCHEME},
    protocol::store::MAX_ARCHIVE_BYTES,
    support::pack::Listing,
};

pub struct Code {
    pub file: File,
    pub size: u64,
    pub sha256: String,
    /// All of it, if it fits in a manifest.
    pub literal: Option<Vec<u8>>,
}

impl Code {
    pub fn of_file(path: &Path) -> anyhow::Result<Self> {
        File::open(path).map_err(Into::into).and_then(Self::read).with_context(|| format!("reading {}", path.display()))
    }

    pub fn of_files(listing: &Listing) -> anyhow::Result<Self> {
        let file = tempfile::tempfile().context("making a temporary file")?;
        listing.zip(&file, 6)?;
        Self::read(file)
    }

    fn read(mut file: File) -> anyhow::Result<Self> {
        let size = file.metadata()?.len();
        anyhow::ensure!(size > 0, "it is empty");
        anyhow::ensure!(size <= MAX_ARCHIVE_BYTES, "it takes {size} bytes, over the limit of {MAX_ARCHIVE_BYTES}");
        let (mut hash, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 256 << 10]);
        let mut literal = (size <= MAX_LITERAL_BYTES as u64).then(Vec::new);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
            literal.iter_mut().for_each(|literal| literal.extend(&buffer[..count]));
        }
        file.rewind()?;
        Ok(Self { file, size, sha256: hex::encode(hash.finish()), literal })
    }

    pub fn archive(&self) -> Value {
        match &self.literal {
            Some(bytes) => json!({"type": "literal", "literal": BASE64_STANDARD.encode(bytes)}),
            None => json!({"type": "url", "url": format!("{STORE_SCHEME}{}", self.sha256)}),
        }
    }

    /// The store forgets what nothing refers to, so a manifest that named a stored archive would not survive a revert.
    pub fn require_literal(&self, what: &str) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.literal.is_some(),
            "{what} takes {} bytes, and a manifest holds {MAX_LITERAL_BYTES}; leave dependencies to the builder, \
             or publish the code as an OCI image or at a URL and name that in a Package",
            self.size
        );
        // kubectl would copy it into an annotation, and those hold less.
        if self.size > 190_000 {
            super::output::note(format!("warning: {what} is large; apply it with `kubectl apply --server-side`"));
        }
        Ok(())
    }
}

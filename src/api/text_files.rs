//! An archive that is written out in a manifest, as the names and texts of its files.

use std::{
    collections::BTreeMap,
    io::{Cursor, Write},
};

use zip::{CompressionMethod, DateTime, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use crate::support::archive::READABLE;

pub type TextFiles = BTreeMap<String, String>;

pub const MAX_FILES: usize = 64;
/// Of names and texts together. With its headers, their zip is then no larger than a literal.
pub const MAX_BYTES: usize = 200_000;
const MAX_NAME_BYTES: usize = 150;

/// The error continues a sentence that starts with the field's name.
pub fn check(files: &TextFiles) -> Result<(), String> {
    if files.len() > MAX_FILES {
        return Err(format!(
            "has {} files, over the limit of {MAX_FILES}; use a zip",
            files.len()
        ));
    }
    let bytes: usize = files
        .iter()
        .map(|(name, text)| name.len() + text.len())
        .sum();
    if bytes > MAX_BYTES {
        return Err(format!(
            "holds {bytes} bytes, over the limit of {MAX_BYTES}; use a zip"
        ));
    }
    for name in files.keys() {
        if !is_plain_path(name) {
            return Err(format!(
                "has the name {name:?}; give a relative path such as lib/a.txt, of at most \
                 {MAX_NAME_BYTES} bytes"
            ));
        }
        for (end, _) in name.match_indices('/') {
            if files.contains_key(&name[..end]) {
                return Err(format!("has {:?} as a file and as a folder", &name[..end]));
            }
        }
    }
    Ok(())
}

fn is_plain_path(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && !name.contains(|it: char| it == '\\' || it.is_control())
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The same files always give the same bytes, since builds and revisions are named by them. Nothing
/// is compressed, because every step that reads the Package does this.
pub fn zip(files: &TextFiles) -> Result<Vec<u8>, String> {
    check(files)?;
    write_zip(files).map_err(|error| format!("cannot be zipped: {error}"))
}

fn write_zip(files: &TextFiles) -> ZipResult<Vec<u8>> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .last_modified_time(DateTime::default())
        .unix_permissions(READABLE);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        zip.start_file(name, options)?;
        zip.write_all(text.as_bytes())?;
    }
    Ok(zip.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;

    use super::*;
    use crate::{
        api::archive::MAX_LITERAL_BYTES,
        support::archive::{LIMITS, unzip},
    };

    fn named(names: &[&str]) -> TextFiles {
        let entries = names.iter().map(|name| (name.to_string(), "x".into()));
        entries.collect()
    }

    proptest::proptest! {
        #[test]
        fn files_that_pass_unpack_to_themselves(files in btree_map("[aé./]{1,5}", ".{0,9}", 1..3)) {
            if let Ok(bytes) = zip(&files) {
                let folder = tempfile::tempdir().unwrap();
                let out = folder.path().join("out");
                unzip(Cursor::new(bytes), &out, LIMITS).unwrap();
                for (name, text) in &files {
                    assert_eq!(std::fs::read_to_string(out.join(name)).unwrap(), *text);
                }
            }
        }
    }

    #[test]
    fn a_bad_name_or_size_says_why() {
        let many = (0..=MAX_FILES).map(|it| (it.to_string(), String::new()));
        for (files, cause) in [
            (named(&["../a"]), "relative path"),
            (named(&["/a"]), "relative path"),
            (named(&["a\\b"]), "relative path"),
            (named(&["a", "a/b"]), "as a file and as a folder"),
            (many.collect(), "65 files"),
            ([("a".into(), "x".repeat(MAX_BYTES))].into(), "200001 bytes"),
        ] {
            let message = zip(&files).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn the_largest_zip_fits_where_a_literal_does() {
        let text = "x".repeat(MAX_BYTES / MAX_FILES - MAX_NAME_BYTES);
        let files = (0..MAX_FILES).map(|it| (format!("{it:MAX_NAME_BYTES$}"), text.clone()));
        assert!(zip(&files.collect()).unwrap().len() <= MAX_LITERAL_BYTES);
    }
}

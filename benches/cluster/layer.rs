//! A pod's first layer, read from outside the pod.

use std::{
    fs,
    io::{self, Cursor, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use ::zip::{ZipWriter, write::SimpleFileOptions};

use crate::{examples::Example, harness::*, process::Process};

/// Where the pod has it.
pub const LAYER: &str = "/userfunc/layers/0";
const PENDING: &str = "/userfunc/layers/pending.json";
const BLOCK_BYTES: u64 = 512;

pub struct Layer(PathBuf);

fn inside(pod: &Value, path: &str) -> PathBuf {
    PathBuf::from(format!("{}/root{path}", Process::of(pod).0.display()))
}

impl Layer {
    pub fn is_in(pod: &Value) -> bool {
        inside(pod, LAYER).is_dir()
    }

    /// Waits until all of its files are there.
    pub fn of(pod: &Value) -> Self {
        assert!(Self::is_in(pod), "{} has no layer", pod.name());
        let pending = inside(pod, PENDING);
        until("the layer is whole", || !pending.exists(), |whole| *whole);
        Self(inside(pod, LAYER))
    }

    /// Links are left out.
    fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![self.0.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let kind = entry.file_type().unwrap();
                if kind.is_dir() {
                    folders.push(entry.path());
                } else if kind.is_file() {
                    files.push(entry.path());
                }
            }
        }
        files
    }

    pub fn mebibytes_on_disk(&self) -> f64 {
        let files = self.files().into_iter();
        let blocks: u64 = files.map(|file| file.metadata().unwrap().blocks()).sum();
        (blocks * BLOCK_BYTES) as f64 / f64::from(1 << 20)
    }

    /// The example's code beside these files, bytecode included, as a build without layers has it.
    pub fn zip_with(&self, example: &Example) -> Vec<u8> {
        let options = SimpleFileOptions::default();
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        archive
            .start_file(example.language.main_file(), options)
            .unwrap();
        archive.write_all(example.code().as_bytes()).unwrap();
        for file in self.files() {
            let name = file.strip_prefix(&self.0).unwrap().to_str().unwrap();
            archive.start_file(name, options).unwrap();
            io::copy(&mut fs::File::open(&file).unwrap(), &mut archive).unwrap();
        }
        archive.finish().unwrap().into_inner()
    }
}

//! Packs a folder. The same names and contents give the same bytes, whenever and wherever they were
//! saved.

use std::{
    fs,
    io::{BufWriter, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::Context;

use super::{
    frame::{self, MAX_FRAME_BYTES},
    header,
    index::{self, File},
    listing::Listing,
    unpack::MAX_THREADS,
};
use crate::support::archive::LIMITS;

/// A frame that holds this much ends with its group of files. Smaller ones would compress badly.
const ENOUGH_BYTES: u64 = 128 << 10;

pub fn pack(folder: &Path, into: impl Write) -> anyhow::Result<()> {
    let Listing {
        mut index,
        mut files,
        ..
    } = Listing::of(folder)?;
    files.sort_by(|a, b| group(&a.name, a.folder).cmp(&group(&b.name, b.folder)));
    for file in &files {
        index.add_file(file.folder, &file.name, file.executable, file.size, LIMITS)?;
    }
    index.frames = interleaved(&cut(&index.files));

    let mut into = BufWriter::new(into);
    header::write(&mut into, &index)?;
    let mut compressor = frame::compressor()?;
    let mut buffer = vec![0; MAX_FRAME_BYTES];
    for frame in &index.frames {
        let content = &mut buffer[..index::length(frame)];
        for (number, file) in index.files_in(frame) {
            let source = &files[number].source;
            let (offset, place) = file.part_in(frame);
            fs::File::open(source)
                .and_then(|source| source.read_exact_at(&mut content[place], offset))
                .with_context(|| format!("reading {}", source.display()))?;
        }
        frame::write(&mut into, &mut compressor, content)?;
    }
    Ok(into.flush()?)
}

/// Files are left for later by their suffix and their folder. With such groups kept together, most
/// frames are either needed whole or not at all.
fn group(name: &str, folder: usize) -> (&str, usize) {
    let suffix = name.rsplit_once('.').map_or("", |(_, suffix)| suffix);
    (suffix, folder)
}

/// Only a file that is larger than a frame lies in more than one.
fn cut(files: &[File]) -> Vec<Range<u64>> {
    let full = MAX_FRAME_BYTES as u64;
    let mut frames = Vec::new();
    let mut open = 0..0;
    let mut last_group = None;
    for file in files {
        let group = Some(group(&file.name, file.folder));
        let has_enough = open.end - open.start >= ENOUGH_BYTES && group != last_group;
        let has_room = file.content.end - open.start <= full;
        if !open.is_empty() && (has_enough || !has_room) {
            frames.push(open.clone());
            open.start = open.end;
        }
        open.end = file.content.end;
        while open.end - open.start > full {
            frames.push(open.start..open.start + full);
            open.start += full;
        }
        last_group = group;
    }
    if !open.is_empty() {
        frames.push(open);
    }
    frames
}

/// The kernel lets one thread at a time write to a file or add to a folder. So frames that are
/// unpacked at the same time come from parts of the layer that lie far apart.
fn interleaved(frames: &[Range<u64>]) -> Vec<Range<u64>> {
    let stride = frames.len().div_ceil(MAX_THREADS);
    (0..stride)
        .flat_map(|first| frames.iter().skip(first).step_by(stride))
        .cloned()
        .collect()
}

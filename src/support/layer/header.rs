//! The start of an archive: the magic bytes, the version and the index.

use std::io::{Read, Write};

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut};
use zstd::bulk::Decompressor;

use super::{
    frame::{self, MAX_FRAME_BYTES},
    index::{self, Index, MAX_INDEX_BYTES},
};
use crate::support::archive::Limits;

/// No text starts so.
pub const MAGIC: [u8; 7] = *b"\x89FSLAYR";
const VERSION: u8 = 1;

/// As with a zip, the bytes decide, not a name or a field.
pub fn is_layer(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

pub fn write(into: &mut impl Write, index: &Index) -> anyhow::Result<()> {
    let encoded = encode(index)?;
    ensure!(
        encoded.len() <= MAX_INDEX_BYTES,
        "the names of the files take more than {MAX_INDEX_BYTES} bytes"
    );
    into.write_all(&MAGIC)?;
    into.write_all(&[VERSION])?;
    into.write_all(&u32::try_from(encoded.len())?.to_le_bytes())?;
    frame::write(into, &mut frame::compressor()?, &encoded)
}

/// Refuses all that is past a limit or could leave the folder, before a file is written.
pub fn read(from: &mut impl Read, limits: Limits) -> anyhow::Result<Index> {
    ensure!(frame::read_array(from)? == MAGIC, "it is no layer archive");
    let [version] = frame::read_array(from)?;
    ensure!(
        version == VERSION,
        "the archive has version {version} of the layer format, and this Fissile reads {VERSION}"
    );
    let length = u32::from_le_bytes(frame::read_array(from)?) as usize;
    ensure!(
        length <= MAX_INDEX_BYTES,
        "the archive's index takes more than {MAX_INDEX_BYTES} bytes"
    );
    let mut encoded = vec![0; length];
    frame::decode(
        &mut Decompressor::new()?,
        frame::read(from, &mut frame::buffer(length))?,
        &mut encoded,
    )?;
    decode(&encoded, limits)
}

pub fn encode(index: &Index) -> anyhow::Result<Vec<u8>> {
    let mut out = Vec::new();
    put_number(&mut out, index.folders.len() - 1)?;
    for folder in index.folders.iter().skip(1) {
        put_number(&mut out, folder.parent)?;
        put_text(&mut out, folder.name())?;
    }
    put_number(&mut out, index.files.len())?;
    for file in &index.files {
        put_number(&mut out, file.folder)?;
        put_text(&mut out, &file.name)?;
        out.put_u8(file.executable.into());
        put_number(&mut out, file.content.end - file.content.start)?;
    }
    put_number(&mut out, index.links.len())?;
    for link in &index.links {
        put_number(&mut out, link.folder)?;
        put_text(&mut out, &link.name)?;
        put_text(&mut out, &link.target)?;
    }
    put_number(&mut out, index.frames.len())?;
    for frame in &index.frames {
        put_number(&mut out, frame.start)?;
        put_number(&mut out, index::length(frame))?;
    }
    Ok(out)
}

fn put_number(out: &mut Vec<u8>, number: impl TryInto<u32>) -> anyhow::Result<()> {
    let number = number.try_into().ok().context("a size is too large")?;
    out.put_u32_le(number);
    Ok(())
}

fn put_text(out: &mut Vec<u8>, text: &str) -> anyhow::Result<()> {
    out.put_u16_le(text.len().try_into()?);
    out.put_slice(text.as_bytes());
    Ok(())
}

pub fn decode(encoded: &[u8], limits: Limits) -> anyhow::Result<Index> {
    let mut fields = Fields(encoded);
    let mut index = Index::empty();
    for _ in 0..fields.number()? {
        index.add_folder(fields.number()?, fields.text()?, limits)?;
    }
    for _ in 0..fields.number()? {
        let folder = fields.number()?;
        let name = fields.text()?;
        let executable = fields.flag()?;
        index.add_file(folder, name, executable, fields.size()?, limits)?;
    }
    for _ in 0..fields.number()? {
        index.add_link(fields.number()?, fields.text()?, fields.text()?, limits)?;
    }
    // A frame ends with a file, or is full.
    let most_frames = index.files.len() + index.content_bytes() as usize / MAX_FRAME_BYTES;
    let frames = fields.number()?;
    ensure!(frames <= most_frames, "the archive has too many frames");
    for _ in 0..frames {
        let start = fields.size()?;
        index.frames.push(start..start + fields.size()?);
    }
    ensure!(fields.0.is_empty(), DAMAGED);
    index.check()?;
    Ok(index)
}

const DAMAGED: &str = "the archive's index is damaged";

/// What is left to read of an index.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn flag(&mut self) -> anyhow::Result<bool> {
        Ok(self.0.try_get_u8().context(DAMAGED)? != 0)
    }

    fn size(&mut self) -> anyhow::Result<u64> {
        Ok(self.0.try_get_u32_le().context(DAMAGED)?.into())
    }

    fn number(&mut self) -> anyhow::Result<usize> {
        Ok(self.size()? as usize)
    }

    fn text(&mut self) -> anyhow::Result<&'a str> {
        let length = self.0.try_get_u16_le().context(DAMAGED)?;
        let (text, rest) = self.0.split_at_checked(length.into()).context(DAMAGED)?;
        self.0 = rest;
        str::from_utf8(text).context(DAMAGED)
    }
}

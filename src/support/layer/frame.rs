//! A frame: its stored length, then one zstd frame that needs no other.

use std::io::{self, Read, Write};

use anyhow::{Context, ensure};
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::compress_bound,
};

/// The most content in one frame. A thread that unpacks holds about twice this.
pub const MAX_FRAME_BYTES: usize = 1 << 20;
/// Higher levels unpack no faster, and a build waits for the packing.
const LEVEL: i32 = 3;

pub fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(LEVEL)?;
    // An archive from a URL may come with no digest.
    compressor.include_checksum(true)?;
    Ok(compressor)
}

pub fn write(
    into: &mut impl Write,
    compressor: &mut Compressor,
    content: &[u8],
) -> anyhow::Result<()> {
    let stored = compressor.compress(content)?;
    into.write_all(&u32::try_from(stored.len())?.to_le_bytes())?;
    Ok(into.write_all(&stored)?)
}

/// Room for any stored frame with this much content.
pub fn buffer(content_bytes: usize) -> Vec<u8> {
    vec![0; compress_bound(content_bytes)]
}

pub fn read<'a>(from: &mut impl Read, buffer: &'a mut [u8]) -> anyhow::Result<&'a [u8]> {
    let length = u32::from_le_bytes(read_array(from)?);
    let stored = buffer
        .get_mut(..length as usize)
        .context("the archive has a frame that is too long")?;
    fill(from, stored)?;
    Ok(stored)
}

/// The frame must hold exactly as much as `content` does.
pub fn decode(
    decompressor: &mut Decompressor,
    stored: &[u8],
    content: &mut [u8],
) -> anyhow::Result<()> {
    let length = decompressor
        .decompress_to_buffer(stored, content)
        .context("the archive has a damaged frame")?;
    ensure!(
        length == content.len(),
        "the archive has a frame that holds less than its index says"
    );
    Ok(())
}

pub fn read_array<const N: usize>(from: &mut impl Read) -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(from, &mut bytes)?;
    Ok(bytes)
}

fn fill(from: &mut impl Read, bytes: &mut [u8]) -> anyhow::Result<()> {
    from.read_exact(bytes).context("the archive is cut short")
}

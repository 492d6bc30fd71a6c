//! Text files as editors really save them.

use std::path::Path;

use anyhow::Context;

pub fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("reading {}", path.display()))?;
    decode(&bytes).with_context(|| format!("{} is not UTF-8; save it so", path.display()))
}

/// UTF-8, or UTF-16 with a byte order mark, as PowerShell writes. Marks go, also where files have been joined.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    Some(
        text?
            .trim_start_matches('\u{feff}')
            .replace("\n\u{feff}", "\n"),
    )
}

/// PEM with the line ends and margins that every reader takes.
pub fn tidy_pem(text: &str) -> String {
    text.split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

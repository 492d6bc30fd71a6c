//! Text files as editors really save them.

use std::path::Path;

use anyhow::Context;
use encoding_rs::{Encoding, UTF_8};

pub fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("reading {}", path.display()))?;
    decode(&bytes).with_context(|| format!("{} is not UTF-8; save it so", path.display()))
}

/// UTF-8, or UTF-16 with a byte order mark, as PowerShell writes. Marks go, also where files have
/// been joined.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let encoding = Encoding::for_bom(bytes).map_or(UTF_8, |(encoding, _)| encoding);
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    Some(text.replace("\n\u{feff}", "\n"))
}

/// PEM with the line ends and margins that every reader takes.
pub fn tidy_pem(text: &str) -> String {
    text.split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding_and_goes() {
        let joined = "\u{feff}é\n\u{feff}b";
        let little: Vec<u8> = joined.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = joined.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["é\nb".as_bytes(), joined.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "é\nb");
        }
    }

    #[test]
    fn damaged_text_is_refused() {
        let latin_1 = b"caf\xe9".as_slice();
        let half_a_unit = b"\xff\xfea\0b".as_slice();
        let lone_surrogate = b"\xff\xfe\0\xd8".as_slice();
        for bytes in [latin_1, half_a_unit, lone_surrogate] {
            assert_eq!(decode(bytes), None, "{bytes:?}");
        }
    }
}

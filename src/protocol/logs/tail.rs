//! Merges lines, bounds them, and writes them down.

use std::{cmp::Reverse, fmt::Write};

use super::line::{Line, OVERHEAD_BYTES};

/// The bound on one function's kept log.
pub const MAX_TAIL_BYTES: usize = 256 << 10;
/// No more lines than this fit in it, however short.
pub const MAX_TAIL_LINES: usize = MAX_TAIL_BYTES / OVERHEAD_BYTES;

pub fn size(lines: &[Line]) -> usize {
    lines.iter().map(Line::size).sum()
}

/// Puts the lines in the order of their times, each once. If a read began among lines that share a
/// time, and some of those are alike, their order among themselves may change.
pub fn merge(lines: &mut Vec<Line>) {
    // Of two copies, the better one was read from further back, and was not cut.
    let rank = |line: &Line| Reverse((line.position, line.text.len(), line.version.len()));
    lines.sort_by(|a, b| (a.identity(), rank(a)).cmp(&(b.identity(), rank(b))));
    lines.dedup_by(|a, b| a.identity() == b.identity());
    lines.sort_by(|a, b| (a.time, &a.pod, a.position).cmp(&(b.time, &b.pod, b.position)));
}

/// Drops the first lines until the rest fit. Says whether it dropped any.
pub fn trim(lines: &mut Vec<Line>, max_bytes: usize) -> bool {
    let mut bytes = size(lines);
    let mut dropped = 0;
    for line in lines.iter() {
        if bytes <= max_bytes {
            break;
        }
        bytes -= line.size();
        dropped += 1;
    }
    lines.drain(..dropped);
    dropped > 0
}

/// `TIME POD[@VERSION] POSITION REPEAT TEXT` for each line. It is no longer than their [`size`]. The
/// store keeps this, so it must not change.
pub fn encode(lines: &[Line]) -> String {
    let mut encoded = String::new();
    for line in lines {
        let Line {
            time,
            pod,
            version,
            position,
            repeat,
            text,
        } = line;
        let at = if version.is_empty() { "" } else { "@" };
        // Writing to a String cannot fail.
        let _ = writeln!(
            encoded,
            "{time} {pod}{at}{version} {position} {repeat} {text}"
        );
    }
    encoded
}

/// A damaged line costs only itself.
pub fn decode(encoded: &[u8]) -> Vec<Line> {
    let text = String::from_utf8_lossy(encoded);
    text.split('\n').filter_map(decode_line).collect()
}

fn decode_line(encoded: &str) -> Option<Line> {
    let mut fields = encoded.splitn(5, ' ');
    let time = fields.next()?.parse().ok()?;
    let source = fields.next()?;
    let (pod, version) = source.split_once('@').unwrap_or((source, ""));
    Some(Line {
        time,
        pod: pod.into(),
        version: version.into(),
        position: fields.next()?.parse().ok()?,
        repeat: fields.next()?.parse().ok()?,
        text: fields.next()?.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn pods_are_interleaved_and_the_oldest_lines_go_first() {
        let first = Line::at(1, "b", "first");
        let second = Line::at(2, "a", "second");
        let third = Line::at(3, "b", "third");
        let mut lines = vec![first.clone(), third.clone(), second.clone(), third.clone()];
        merge(&mut lines);
        assert_eq!(lines, [first, second.clone(), third.clone()]);
        assert!(trim(&mut lines, second.size() + third.size()));
        assert!(!trim(&mut lines, second.size() + third.size()));
        assert_eq!(lines, [second, third]);
    }

    #[test]
    fn a_whole_line_replaces_its_cut_copy() {
        let whole = Line::at(1, "a", &"x".repeat(5000));
        let mut lines = vec![Line::at(1, "a", &"x".repeat(2000)), whole.clone()];
        merge(&mut lines);
        assert_eq!(lines, [whole]);
    }

    #[test]
    fn format_1_opens_and_damage_costs_only_its_line() {
        let stored = b"1970-01-01T00:00:01Z a 0 0 one two\n\xff\0\n1970-01-01T00:00:02Z b 0 0 \n";
        assert_eq!(
            decode(stored),
            [Line::at(1, "a", "one two"), Line::at(2, "b", "")]
        );
    }

    proptest::proptest! {
        #[test]
        fn any_line_survives_encoding_within_its_size(
            nanoseconds: i64,
            position: u32,
            repeat: u32,
            text in "[^\n]{0,40}",
        ) {
            let time = Timestamp::from_nanosecond(nanoseconds.into()).unwrap();
            let lines = [Line { time, position, repeat, ..Line::at(0, "pod", &text) }];
            let encoded = encode(&lines);
            assert!(encoded.len() <= size(&lines));
            assert_eq!(decode(encoded.as_bytes()), lines);
        }
    }
}

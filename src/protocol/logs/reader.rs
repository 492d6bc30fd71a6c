//! Reads the lines of a container's log, as the API server sends it with `timestamps=true`.

use std::{collections::HashMap, io, sync::Arc};

use futures::{AsyncBufRead, AsyncBufReadExt};
use jiff::Timestamp;

use super::line::{Line, compared};

/// What ends a line that was too long.
const CUT: &str = " [line cut]";
/// Bounds the memory for lines that share a time. Runtimes stamp a few kilobytes at once at most.
const MAX_TEXTS_AT_ONE_TIME: usize = 4096;

pub struct Reader<R> {
    source: R,
    pod: Arc<str>,
    version: Arc<str>,
    max_line_bytes: usize,
    /// How many more bytes may be read.
    budget: usize,
    /// The time of the last line, how many lines have had it, and how often each text has.
    time: Timestamp,
    position: u32,
    repeats: HashMap<Vec<u8>, u32>,
}

impl<R: AsyncBufRead + Unpin> Reader<R> {
    pub fn new(source: R, pod: &str, max_line_bytes: usize) -> Self {
        Self {
            source,
            pod: pod.into(),
            version: Arc::default(),
            max_line_bytes,
            budget: usize::MAX,
            time: Timestamp::MIN,
            position: 0,
            repeats: HashMap::new(),
        }
    }

    /// The version that the pod runs.
    pub fn of_version(self, version: &str) -> Self {
        let version = version.into();
        Self { version, ..self }
    }

    /// After this many bytes, reading fails with [`io::ErrorKind::QuotaExceeded`].
    pub fn with_budget(self, budget: usize) -> Self {
        Self { budget, ..self }
    }

    /// `None` at the end. A line with no time is the kubelet's own, such as its excuse for a
    /// container that has gone, and is skipped.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        while let Some(bytes) = self.next_bytes().await? {
            if let Some(line) = self.parse(&bytes) {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// Up to the next line feed. What is over the limit is read, but not held.
    async fn next_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let mut is_cut = false;
        loop {
            let buffer = self.source.fill_buf().await?;
            if buffer.is_empty() {
                if bytes.is_empty() {
                    return Ok(None);
                }
                break;
            }
            let end = buffer.iter().position(|byte| *byte == b'\n');
            let length = end.unwrap_or(buffer.len());
            let room = self.max_line_bytes.saturating_sub(bytes.len());
            bytes.extend_from_slice(&buffer[..length.min(room)]);
            is_cut |= length > room;

            let used = length + usize::from(end.is_some());
            self.source.consume_unpin(used);
            let left = self.budget.checked_sub(used);
            self.budget = left.ok_or(io::ErrorKind::QuotaExceeded)?;
            if end.is_some() {
                break;
            }
        }
        if is_cut {
            bytes.extend_from_slice(CUT.as_bytes());
        }
        Ok(Some(bytes))
    }

    fn parse(&mut self, bytes: &[u8]) -> Option<Line> {
        let stamped = String::from_utf8_lossy(bytes);
        let (time, text) = stamped.split_once(' ')?;
        let time = time.parse().ok()?;
        if time != self.time || self.repeats.len() >= MAX_TEXTS_AT_ONE_TIME {
            self.repeats.clear();
        }
        if time != self.time {
            self.time = time;
            self.position = 0;
        }
        let repeat = self.repeats.entry(compared(text).to_vec()).or_default();
        let line = Line {
            time,
            pod: self.pod.clone(),
            version: self.version.clone(),
            position: self.position,
            repeat: *repeat,
            text: text.to_owned(),
        };
        *repeat = repeat.saturating_add(1);
        self.position = self.position.saturating_add(1);
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use futures::{executor::block_on, io::BufReader};

    use super::*;
    use crate::protocol::logs::merge;

    const TIME: &str = "2030-01-02T03:04:05.000000006Z";

    /// The log arrives `chunk` bytes at a time.
    fn read(log: &[u8], chunk: usize) -> Vec<Line> {
        let mut reader = Reader::new(BufReader::with_capacity(chunk, log), "pod", 40);
        let mut lines = Vec::new();
        while let Some(line) = block_on(reader.next()).unwrap() {
            lines.push(line);
        }
        lines
    }

    fn texts(lines: &[Line]) -> Vec<&str> {
        lines.iter().map(|line| line.text.as_str()).collect()
    }

    #[test]
    fn long_blank_and_unfinished_lines_are_read_and_the_kubelets_own_are_not() {
        let log = format!("{TIME} 123456789abcdef\n{TIME} \nunable to retrieve logs\n{TIME}  end");
        for chunk in [1, 7, 4096] {
            let lines = read(log.as_bytes(), chunk);
            assert_eq!(texts(&lines), ["123456789 [line cut]", "", " end"]);
            assert_eq!(lines[0].time, TIME.parse().unwrap());
        }
    }

    #[test]
    fn a_line_that_never_ends_uses_up_the_budget() {
        let endless = BufReader::new(futures::io::repeat(b'x'));
        let mut reader = Reader::new(endless, "pod", 40).with_budget(100_000);
        let error = block_on(reader.next()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::QuotaExceeded);
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_bounded_lines(bytes: Vec<u8>, chunk in 1..50_usize) {
            for line in read(&[TIME.as_bytes(), b" ", &bytes].concat(), chunk) {
                assert!(line.text.chars().count() <= 40 && !line.text.contains('\n'));
            }
        }

        #[test]
        fn a_second_read_of_a_part_adds_no_line_and_loses_none(
            printed in proptest::collection::vec((0..2_i64, "[ab]"), 1..20),
            bounds: [proptest::sample::Index; 2],
        ) {
            let mut second = 0;
            let mut log = Vec::new();
            for (pause, text) in &printed {
                second += pause;
                log.push(format!("{} {text}\n", Timestamp::from_second(second).unwrap()));
            }
            let mut bounds = bounds.map(|bound| bound.index(log.len() + 1));
            bounds.sort();
            let whole = read(log.concat().as_bytes(), 64);
            let mut both = read(log[bounds[0]..bounds[1]].concat().as_bytes(), 64);
            both.extend(whole.clone());
            merge(&mut both);
            let identities = |lines: &[Line]| {
                let mut all: Vec<_> = lines.iter().map(|it| format!("{:?}", it.identity())).collect();
                all.sort();
                all
            };
            assert_eq!(identities(&both), identities(&whole));
            // The order is exact too, but for the one case that `merge` names.
            let first = whole.get(bounds[0]).filter(|line| line.position > 0);
            let is_repeat_there = |it: &Line| it.repeat > 0 && first.is_some_and(|first| first.time == it.time);
            if !whole.iter().any(is_repeat_there) {
                assert_eq!(both, whole);
            }
        }
    }
}

//! One line of a function's log.

use std::sync::Arc;

use jiff::Timestamp;

/// Lines are told apart by this much of their text, so one that was cut still equals the whole.
const COMPARED_BYTES: usize = 1024;
/// At least what an encoded line takes besides its pod's name, its version and its text.
pub(super) const OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// By the clock of its pod's node.
    pub time: Timestamp,
    pub pod: Arc<str>,
    /// The version that the pod ran, or empty.
    pub version: Arc<str>,
    /// How many lines with the same time came just before it. CRI-O gives one time to all that it
    /// reads at once.
    pub position: u32,
    /// How many of those have the same text too.
    pub repeat: u32,
    /// It has no line feed.
    pub text: String,
}

pub(super) fn compared(text: &str) -> &[u8] {
    &text.as_bytes()[..text.len().min(COMPARED_BYTES)]
}

impl Line {
    /// The same for one line however often it is read. Its position is not, since a read may begin
    /// among lines that share a time.
    pub fn identity(&self) -> (Timestamp, &str, &[u8], u32) {
        (self.time, &self.pod, compared(&self.text), self.repeat)
    }

    /// What it counts for against a bound.
    pub fn size(&self) -> usize {
        OVERHEAD_BYTES + self.pod.len() + self.version.len() + self.text.len()
    }

    #[cfg(test)]
    pub fn at(second: i64, pod: &str, text: &str) -> Self {
        Self {
            time: Timestamp::from_second(second).unwrap(),
            pod: pod.into(),
            version: Arc::default(),
            position: 0,
            repeat: 0,
            text: text.into(),
        }
    }
}

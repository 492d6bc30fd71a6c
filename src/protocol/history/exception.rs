//! One kind of failure, as it is reported.

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 200;
const MAX_MESSAGE_BYTES: usize = 500;
/// With its escapes, a report then fits in a fetcher's frame.
const MAX_TRACE_BYTES: usize = 4096;
const GAP: &str = "\n[...]\n";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exception {
    #[serde(rename = "type")]
    pub type_: String,
    /// The file and the function, with no line number: an edit above it makes no new group.
    pub place: String,
    pub message: String,
    pub trace: String,
    pub request_id: String,
    /// How often it has happened. The other fields are of the last time.
    pub count: u64,
}

fn line(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace(char::is_control, " ")
}

/// Some languages put the cause first, and some last, so the middle goes.
fn trace(text: &str) -> String {
    let text = text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "");
    if text.len() <= MAX_TRACE_BYTES {
        return text;
    }
    let half = (MAX_TRACE_BYTES - GAP.len()) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    let end = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{start}{GAP}{end}")
}

impl Exception {
    /// A function's own code can report anything.
    pub fn bounded(self) -> Self {
        Self {
            type_: line(&self.type_, MAX_NAME_BYTES),
            place: line(&self.place, MAX_NAME_BYTES),
            message: line(&self.message, MAX_MESSAGE_BYTES),
            trace: trace(&self.trace),
            request_id: line(&self.request_id, MAX_NAME_BYTES),
            count: self.count,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.type_ == other.type_ && self.place == other.place
    }

    pub fn add(&mut self, later: Self) {
        let count = self.count.saturating_add(later.count);
        *self = Self { count, ..later };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_report_fits_a_fetchers_frame_and_keeps_both_ends_of_its_trace() {
        for filler in ["\u{1b}", "\"", "\n", "é", "😀"] {
            let text = format!("first{}last", filler.repeat(50_000));
            let [type_, place, message, trace, request_id] = [(); 5].map(|()| text.clone());
            let bounded = Exception {
                type_,
                place,
                message,
                trace,
                request_id,
                count: 1,
            }
            .bounded();
            assert!(serde_json::to_vec(&bounded).unwrap().len() < 16 << 10);
            assert!(bounded.trace.starts_with("first") && bounded.trace.ends_with("last"));
            assert!(!bounded.message.contains(char::is_control));
            assert_eq!(bounded.clone().bounded(), bounded);
        }
    }
}

//! Prints lines, and remembers how far it has come in each pod's log.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    cli::output::print,
    protocol::logs::{Line, MAX_TAIL_LINES, merge},
};

/// A kept log cannot have lines of more pods than it has lines.
const MAX_PODS: usize = 2 * MAX_TAIL_LINES;

/// The lines with the latest time that has been seen of one pod.
#[derive(Clone, Default)]
pub struct Mark(Vec<Line>);

impl Mark {
    pub fn time(&self) -> Option<Timestamp> {
        self.0.first().map(|line| line.time)
    }

    /// Whether the line was among those seen, or before them.
    pub fn covers(&self, line: &Line) -> bool {
        Some(line.time) < self.time() || self.0.iter().any(|it| it.identity() == line.identity())
    }

    fn advance(&mut self, line: Line) {
        if Some(line.time) > self.time() {
            self.0.clear();
        }
        if Some(line.time) >= self.time() && self.0.len() < MAX_TAIL_LINES {
            self.0.push(line);
        }
    }
}

type Sink = Box<dyn Fn(&Line) -> anyhow::Result<()> + Send + Sync>;

pub struct Printer {
    sink: Sink,
    marks: Mutex<HashMap<Arc<str>, Mark>>,
}

fn format(line: &Line, with_timestamps: bool) -> String {
    let Line {
        time,
        pod,
        version,
        text,
        ..
    } = line;
    let source = match &**version {
        "" => format!("[{pod}]"),
        version => format!("[{pod} {version}]"),
    };
    if with_timestamps {
        format!("{time:.3} {source} {text}\n")
    } else {
        format!("{source} {text}\n")
    }
}

impl Printer {
    /// To standard output.
    pub fn new(with_timestamps: bool) -> Self {
        Self::to(Box::new(move |line| print(format(line, with_timestamps))))
    }

    pub fn to(sink: Sink) -> Self {
        Self {
            sink,
            marks: Mutex::default(),
        }
    }

    /// A source is checked against the mark as it was when the source was opened. Checking each
    /// line against the one before would lose some, as standard output and standard error are
    /// stamped apart and may be slightly out of order.
    pub fn mark(&self, pod: &str) -> Mark {
        self.marks.lock().get(pod).cloned().unwrap_or_default()
    }

    fn note_seen(&self, line: Line) {
        let mut marks = self.marks.lock();
        marks.entry(line.pod.clone()).or_default().advance(line);
        if marks.len() > MAX_PODS
            && let Some((stalest, _)) = marks.iter().min_by_key(|(_, mark)| mark.time())
        {
            let stalest = stalest.clone();
            marks.remove(&stalest);
        }
    }

    pub fn print(&self, line: Line) -> anyhow::Result<()> {
        (self.sink)(&line)?;
        self.note_seen(line);
        Ok(())
    }

    /// The lines before the tail count as seen, so that following does not bring them back.
    pub fn print_history(&self, mut lines: Vec<Line>, tail: Option<u32>) -> anyhow::Result<()> {
        merge(&mut lines);
        let hidden = tail.map_or(0, |tail| lines.len().saturating_sub(tail as usize));
        for (index, line) in lines.into_iter().enumerate() {
            if index < hidden {
                self.note_seen(line);
            } else {
                self.print(line)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ends_in_its_pod_and_text_with_or_without_its_time() {
        let line = Line::at(1, "pod", "hello");
        let stamped = format(&line, true);
        assert_eq!(stamped, "1970-01-01T00:00:01.000Z [pod] hello\n");
        assert_eq!(format(&line, false), "[pod] hello\n");
    }

    #[test]
    fn what_the_tail_left_out_is_not_new_but_a_further_line_with_the_same_time_is() {
        let printer = Printer::new(true);
        let history = vec![Line::at(2, "a", "second"), Line::at(1, "a", "first")];
        printer.print_history(history.clone(), Some(0)).unwrap();
        let mark = printer.mark("a");
        assert!(history.iter().all(|line| mark.covers(line)));
        let again = Line {
            repeat: 1,
            ..history[0].clone()
        };
        assert!(!mark.covers(&again));
        assert!(!mark.covers(&Line::at(3, "a", "third")));
        assert!(!printer.mark("b").covers(&Line::at(1, "b", "first")));
    }
}

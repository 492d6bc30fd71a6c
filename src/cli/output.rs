//! Results go to standard output, and all else to standard error.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::object::text;
use crate::support::yaml;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
    Name,
}

static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// For the console, which shows results on its page, and must not end halfway through a change.
pub fn mute_results() {
    IS_MUTED.store(true, Ordering::Relaxed);
}

/// A reader that has gone, as `head` does, ends the program quietly.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    if IS_MUTED.load(Ordering::Relaxed) {
        return Ok(());
    }
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

/// The notes so far, if each is to be said only once.
static SAID: Mutex<Option<BTreeSet<String>>> = Mutex::new(None);

/// For a command that does the same again and again.
pub fn leave_out_repeated_notes() {
    *SAID.lock() = Some(BTreeSet::new());
}

pub fn note(line: impl AsRef<str>) {
    let line = line.as_ref();
    let mut said = SAID.lock();
    if said.as_mut().is_none_or(|said| said.insert(line.into())) {
        report(line);
    }
}

/// A note that is news each time.
pub fn report(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", line.as_ref());
}

/// The lines of a log, set off from the command's own. A function's words must not drive the
/// terminal.
pub fn quoted(log: &str) -> impl Iterator<Item = String> {
    log.trim_end().lines().map(|line| {
        let printable = line.replace(|it: char| it.is_control() && it != '\t', "");
        format!("  | {printable}")
    })
}

pub fn note_log(log: &str) {
    for line in quoted(log) {
        report(line);
    }
}

/// Columns as kubectl sets them. Whoever wrote an object must not drive the reader's terminal.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    const GAP: usize = 3;

    let mut lines = vec![headings.map(String::from)];
    lines.extend(rows);
    let mut widths = [0; N];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = (*width).max(cell.chars().count() + GAP);
        }
    }
    let mut table = String::new();
    for cells in lines {
        let mut line = String::new();
        for (cell, width) in cells.iter().zip(widths) {
            let cell = cell.replace(char::is_control, " ");
            line.push_str(&format!("{cell:width$}"));
        }
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
}

/// As kubectl names it: `function/hello`.
pub fn name(object: &Value) -> String {
    let kind = text(object, "/kind").to_lowercase();
    format!("{kind}/{}", text(object, "/metadata/name"))
}

pub fn print_value(value: &Value, format: Format) -> anyhow::Result<()> {
    if format == Format::Json {
        print(format!("{value:#}\n"))
    } else {
        print(yaml::documents(std::slice::from_ref(value))?)
    }
}

/// For kubectl, which leaves alone the fields that `fissile` wrote. So the other ways to give code
/// are spelt out as empty, and so is the layer that an earlier deploy's code required.
pub fn print_manifests(mut objects: Vec<Value>, format: Option<Format>) -> anyhow::Result<()> {
    for object in &mut objects {
        let mut spec = match object["kind"].as_str() {
            Some("Package") => json!({
                "source": {"literal": "", "url": ""},
                "deployment": {"literal": "", "url": ""},
                "requiredLayers": [],
            }),
            Some("Function") => json!({"code": "", "package": {"packageref": {"name": ""}}}),
            _ => continue,
        };
        json_patch::merge(&mut spec, &object["spec"]);
        object["spec"] = spec;
    }
    print_objects(&objects, format.unwrap_or(Format::Yaml))
}

pub fn print_objects(objects: &[Value], format: Format) -> anyhow::Result<()> {
    let printed = match format {
        Format::Yaml => yaml::documents(objects)?,
        Format::Json => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            format!("{list:#}\n")
        }
        Format::Name => objects.iter().map(|object| name(object) + "\n").collect(),
    };
    print(printed)
}

//! What the operator asks of a build's pod, and what it hears back.

use serde::{Deserialize, Serialize};

use super::fetcher::Code;
use crate::api::{archive::ArchiveId, common::Problem};

/// The container that runs the command.
pub const BUILDER: &str = "builder";
/// The volume that holds `SRC_PKG` and `DEPLOY_PKG`, as in Fission.
pub const WORK_DIR: &str = "/packages";
/// Where an init container puts Fissile's binary, which then runs in the builder's image.
pub const TOOL_DIR: &str = "/var/run/fissile-build";
pub const REPORT_FILE: &str = "/dev/termination-log";
/// The kubelet keeps 4,096 bytes.
const MAX_REPORT_BYTES: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub source: Code,
    /// Empty for the image's own.
    pub command: Vec<String>,
    pub timeout_seconds: u32,
    /// Where to PUT the result.
    pub deposit: String,
    /// The CAs of the store's certificate, in PEM.
    pub store_ca: String,
    /// The result is packed in the layer format, not as a zip.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub layer: bool,
}

/// The builder container's termination message: a line of JSON, then the log, so that cutting it
/// short loses only log.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub result: Result<ArchiveId, Problem>,
    pub log: String,
}

impl Report {
    pub fn render(&self) -> String {
        let head = serde_json::json!(self.result).to_string();
        let room = MAX_REPORT_BYTES.saturating_sub(head.len());
        let excess = self.log.len().saturating_sub(room);
        let tail = &self.log[self.log.ceil_char_boundary(excess)..];
        format!("{head}\n{tail}")
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (head, log) = text.split_once('\n').unwrap_or((text, ""));
        Some(Self {
            result: serde_json::from_str(head).ok()?,
            log: log.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::reason::Reason;

    #[test]
    fn a_long_log_loses_its_start_and_never_the_result() {
        let report = Report {
            result: Err(Problem::new(Reason::BuildFailed, "a\nb")),
            log: "é".repeat(9000) + "end",
        };
        let text = report.render();
        let read = Report::parse(&text).unwrap();
        assert!(text.len() < 4096);
        assert!(read.log.ends_with("éend"));
        assert_eq!(read.result, report.result);
    }
}

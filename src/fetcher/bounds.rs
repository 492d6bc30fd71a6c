//! Cuts what a runtime says to fit a report. The operator hangs up on one of more than 32 KiB.

use serde_json::json;

use crate::protocol::layers::MAX_IMPORTS_BYTES;

const MAX_LINE_BYTES: usize = 500;

/// With no control characters, JSON at most doubles its size.
pub fn line(text: &str) -> String {
    let mut line = text.trim().replace(char::is_control, " ");
    line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
    line
}

/// The first ones. Their order may matter, so none is skipped.
pub fn imports(mut imports: Vec<String>) -> Vec<String> {
    // One bracket, and after each import a comma or the other bracket.
    let mut bytes = 1;
    let mut fitting = 0;
    for import in &imports {
        bytes += json!(import).to_string().len() + 1;
        if bytes > MAX_IMPORTS_BYTES {
            break;
        }
        fitting += 1;
    }
    imports.truncate(fitting);
    imports
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::{common::Problem, reason::Reason},
        protocol::{
            fetcher::{Blob, Claim, FetcherReport, PodState},
            layers::{MAX_FOLDERS_BYTES, Primed, Progress, Usage},
        },
    };

    #[test]
    fn the_largest_report_fits_a_small_frame() {
        let many = imports(vec!["a\u{1}\"".to_owned(); 5000]);
        let size = json!(many).to_string().len();
        assert!((MAX_IMPORTS_BYTES - 20..=MAX_IMPORTS_BYTES).contains(&size));
        let long = line(&"\"".repeat(9000));
        let claim = Claim {
            namespace: "n".repeat(63),
            name: "n".repeat(253),
            revision: "r".repeat(64),
            ..Default::default()
        };
        let problem = Problem::new(Reason::LoadFailed, "\u{1}".repeat(9000));
        let report = FetcherReport {
            state: PodState::Failed(claim, problem),
            primed: Some(Primed {
                stack: vec!["s".repeat(64); 5].join("+"),
                imports: many.clone(),
                progress: Progress::Spoiled {
                    import: Some(long.clone()),
                    placed: true,
                    cause: long,
                },
            }),
            usage: Some(Usage {
                imports: many,
                folders: vec![Blob(vec![0; MAX_FOLDERS_BYTES].into()); 5],
            }),
            ..Default::default()
        };
        assert!(json!(report).to_string().len() < 31 << 10);
    }
}

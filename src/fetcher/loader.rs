//! One load: places all that an assignment names, and has the runtime load it.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures::future::try_join;
use http::StatusCode;

use super::{
    bounds, place,
    priming::Primer,
    runtime::{Offer, Runtime},
    specialize,
    stack::{Hints, Stack},
    volumes::Volumes,
};
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::fetcher::Assignment,
};

pub struct Loader<'a> {
    pub volumes: &'a Volumes,
    pub runtime: &'a Runtime,
    pub primer: &'a Primer,
    pub offer: &'a Offer,
    /// Whether files may be left for later. A restart of the fetcher loses those, so only a pod
    /// that the operator can replace may.
    pub may_defer: bool,
}

pub struct Loaded {
    pub stack: Stack,
    /// To place the code, which includes any wait for priming, and for the runtime to load it.
    pub took: (Duration, Duration),
}

pub enum NotLoaded {
    Failed(Problem),
    /// It would load on a pod that was not primed, or not so.
    Declined(String),
}

impl From<Problem> for NotLoaded {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

fn fetch_failed(error: anyhow::Error) -> Problem {
    Problem::new(Reason::FetchFailed, format!("{error:#}"))
}

impl Loader<'_> {
    pub async fn load(&self, assignment: &Assignment) -> Result<Loaded, NotLoaded> {
        let began = Instant::now();
        let primed = self.primer.take_stack(&assignment.layers).await;
        let primed = primed.map_err(|why| NotLoaded::Declined(bounds::line(&why)))?;
        let is_primed = primed.is_some();
        let (code, mut stack) = self.place(assignment, primed).await?;
        if let Some(bytes) = assignment.memory_limit {
            self.runtime.memory_limit_becomes(bytes).await;
        }
        let placing = began.elapsed();

        let told = self.offer.abilities.layers.then_some(&stack);
        let body = specialize::body(assignment, &code, told)?;
        let answer = tokio::select! {
            answer = specialize::post(self.runtime, assignment, body) => answer,
            // The runtime may be waiting for a file that will never come.
            error = stack.finishing.failure() => return Err(fetch_failed(error).into()),
        };
        let problem = match answer {
            Ok((status, _)) if status.as_u16() < 300 => {
                let took = (placing, began.elapsed().saturating_sub(placing));
                return Ok(Loaded { stack, took });
            }
            Ok((StatusCode::CONFLICT, why)) if is_primed => {
                return Err(NotLoaded::Declined(bounds::line(&why)));
            }
            Ok((status, text)) => {
                let status = status.as_u16();
                let message = format!("the runtime refused the code ({status}): {}", gist(&text));
                Problem::new(Reason::LoadFailed, message)
            }
            Err(error) => {
                let message = format!("the runtime hung up while loading the code: {error}");
                Problem::new(Reason::RuntimeExited, message)
            }
        };
        Err(with_hint(problem, &code).into())
    }

    async fn place(
        &self,
        assignment: &Assignment,
        primed: Option<Stack>,
    ) -> Result<(PathBuf, Stack), Problem> {
        if assignment.interface == 1 {
            refuse_layers(assignment, "the Environment's version is 1; use 2 or 3")?;
        }
        let layers = async {
            if let Some(stack) = primed {
                return Ok(stack);
            }
            let hints = self.hints(assignment);
            Stack::place(self.volumes, &assignment.layers, &assignment.logins, hints).await
        };
        let (stack, code) = try_join(layers, place::function(self.volumes, assignment))
            .await
            .map_err(fetch_failed)?;
        let finds_layers = self.offer.abilities.layers;
        if !finds_layers && !code.is_dir() {
            let cause = "this runtime finds them only in the code's folder, and the code is a \
                single file; give the code as a zip, in an Environment without keeparchive";
            refuse_layers(assignment, cause)?;
        }
        let code = if finds_layers {
            place::unwrapped(code, &assignment.entry_point, &stack.folders)
        } else {
            code
        };
        stack.link_into(&code, finds_layers).map_err(fetch_failed)?;
        Ok((code, stack))
    }

    fn hints<'a>(&'a self, assignment: &'a Assignment) -> Hints<'a> {
        if !self.may_defer {
            return Hints::default();
        }
        Hints {
            first_folders: &assignment.first_folders,
            waits_for: &self.offer.waits_for,
        }
    }
}

/// An error, if the function has any layer.
fn refuse_layers(assignment: &Assignment, cause: &str) -> Result<(), Problem> {
    if assignment.layers.is_empty() {
        return Ok(());
    }
    let names: Vec<&str> = assignment.layers.iter().map(|it| &*it.package).collect();
    let message = format!("cannot use the layers ({}): {cause}", names.join(", "));
    Err(Problem::new(Reason::LoadFailed, message))
}

/// Jetty answers with a whole page, whose title has the message.
fn gist(answer: &str) -> &str {
    let answer = answer.trim();
    let title = answer
        .split_once("<title>")
        .and_then(|(_, rest)| rest.split_once("</title>"));
    match title {
        Some((title, _)) if answer.starts_with('<') => title.trim(),
        _ => answer,
    }
}

fn with_hint(problem: Problem, code: &Path) -> Problem {
    if code.join("META-INF/MANIFEST.MF").is_file() {
        let hint = "the jar was unpacked; set keeparchive: true on the Environment";
        let message = format!("({hint}) {problem}");
        return Problem::new(problem.reason, message);
    }
    let Some(name) = place::wrapping_folder(code) else {
        return problem;
    };
    let message = format!("(all of the zip is in the folder {name:?}) {problem}");
    Problem::new(problem.reason, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jvms_refusal_is_one_line_and_names_keeparchive() {
        let page = "<html>\n<head>\n<title>Error 500 Request failed.</title>\n</head></html>";
        assert_eq!(gist(page), "Error 500 Request failed.");
        assert_eq!(gist("no <title>x</title>\n"), "no <title>x</title>");
        let code = tempfile::tempdir().unwrap();
        std::fs::create_dir(code.path().join("META-INF")).unwrap();
        std::fs::write(code.path().join("META-INF/MANIFEST.MF"), "").unwrap();
        let problem = with_hint(Problem::new(Reason::LoadFailed, "refused"), code.path());
        assert!(problem.message.contains("keeparchive"));
    }
}

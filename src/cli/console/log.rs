//! Streams a function's log to the page, as `fissile logs --follow` prints it.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;
use url::form_urlencoded;

use super::{
    reply::{self, Lines, Reply},
    state::Console,
};
use crate::cli::{
    cluster::Cluster,
    logs::{self, Filter, Printer, Reading, Remark},
};

const FIRST_LINES: u32 = 2000;
const MAX_LINE_BYTES: usize = 8 << 10;

pub async fn follow(
    console: &Console,
    cluster: &Cluster,
    name: &str,
    query: Option<&str>,
) -> anyhow::Result<Reply> {
    let function = cluster.function(name).await?;
    let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    let request = pairs.find(|(name, id)| name == "request" && !id.is_empty());
    let filter = Filter {
        request_id: request.map(|(_, id)| id.into_owned()),
        ..Filter::default()
    };
    let (cluster, installation) = (cluster.clone(), console.installation.clone());
    Ok(reply::stream(|lines| async move {
        let reading = Reading {
            filter,
            tail: Some(FIRST_LINES),
            follow: true,
            printer: printer(lines.clone()),
        };
        let say = |remark| {
            let _ = lines.try_send(match remark {
                Remark::OnlyLive(cause) => json!({"onlyLive": cause}),
                Remark::CaughtUp { .. } => json!({"caughtUp": true}),
            });
        };
        if let Err(error) = logs::read(&cluster, &installation, &function, reading, say).await {
            let _ = lines
                .send(json!({"failure": reply::failure_line(&error)}))
                .await;
        }
    }))
}

/// A page that cannot keep up misses lines, and is told how many.
fn printer(lines: Lines) -> Printer {
    let missed = AtomicU64::new(0);
    Printer::to(Box::new(move |line| {
        let text = &line.text[..line.text.floor_char_boundary(MAX_LINE_BYTES)];
        let before = missed.swap(0, Ordering::Relaxed);
        let sent = json!({"time": line.time, "pod": line.pod, "version": line.version, "text": text, "missed": before});
        if lines.try_send(sent).is_err() {
            missed.store(before + 1, Ordering::Relaxed);
        }
        Ok(())
    }))
}

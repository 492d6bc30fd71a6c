//! Reads calls for those who may see them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::settle::Outcome;
use crate::{
    durable::{
        error::{Error, Result},
        lanes::target_of,
        queue::Work,
        sql::{Row, Sql},
        transaction::{optional_timestamp, timestamp},
    },
    protocol::durable::{BodyView, CallView, RequestView, ResponseView},
};

pub const STATES: [&str; 5] = ["queued", "running", "succeeded", "failed", "cancelled"];
const COLUMNS: &str = "id, namespace, lane, state, attempts, created, due, finished, outcome";

fn summary(row: &mut Row) -> anyhow::Result<(CallView, Outcome)> {
    let mut view = CallView {
        id: row.text()?,
        namespace: row.text()?,
        function: target_of(&row.text()?).to_owned(),
        state: row.text()?,
        attempts: row.count()?,
        enqueued_at: timestamp(row.int()?),
        due_at: optional_timestamp(row.int()?),
        finished_at: optional_timestamp(row.int()?),
        ..CallView::default()
    };
    view.due_at.take_if(|_| view.state != "queued");
    let outcome: Outcome = row.json()?;
    view.reason.clone_from(&outcome.reason);
    view.message.clone_from(&outcome.message);
    Ok((view, outcome))
}

fn body_view(bytes: Vec<u8>) -> BodyView {
    match String::from_utf8(bytes) {
        Ok(text) => BodyView::Body(text),
        Err(error) => BodyView::BodyBase64(BASE64_STANDARD.encode(error.as_bytes())),
    }
}

/// With its request and its answer. Headers are never shown: they hold the caller's credentials.
/// With no namespace, it may be in any.
pub fn show(sql: &mut dyn Sql, namespace: Option<&str>, id: &str) -> Result<CallView> {
    let query =
        format!("SELECT {COLUMNS}, request, body, response FROM calls WHERE id = ?1 AND run = ''");
    let found = sql.one(&query, &[&id], |row| {
        let (mut view, outcome) = summary(row)?;
        let work = row.json();
        let body = body_view(row.bytes()?);
        if let Ok(Work::Call { method, path, .. }) = work {
            view.request = Some(RequestView { method, path, body });
        }
        if view.finished_at.is_some() && outcome.status != 0 {
            view.response = Some(ResponseView {
                status_code: outcome.status,
                content_type: outcome.content_type,
                truncated: outcome.truncated,
                body: body_view(row.bytes()?),
            });
        }
        Ok(view)
    })?;
    let found = found.filter(|it| namespace.is_none_or(|own| it.namespace == own));
    found.ok_or_else(|| Error::not_found("call; one that has ended is kept only for a time"))
}

/// Which of a namespace's calls are meant. An empty field takes all.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
pub struct Filter {
    pub function: String,
    pub state: String,
}

/// SQL for "`?3` is empty, or is the lane less any alias or version".
const OF_FUNCTION: &str =
    "(?3 = '' OR lane = namespace || '/' || ?3 OR lane LIKE namespace || '/' || ?3 || ':%')";

/// The newest first.
pub fn list(
    sql: &mut dyn Sql,
    namespace: &str,
    filter: &Filter,
    most: u32,
) -> anyhow::Result<Vec<CallView>> {
    let query = format!(
        "SELECT {COLUMNS} FROM calls WHERE run = '' AND namespace = ?1 AND state = ?2 AND {OF_FUNCTION}
         ORDER BY id DESC LIMIT ?4"
    );
    let mut all = Vec::new();
    for state in STATES
        .iter()
        .filter(|it| filter.state.is_empty() || filter.state == **it)
    {
        all.extend(sql.all(
            &query,
            &[&namespace, state, &filter.function, &most],
            |row| Ok(summary(row)?.0),
        )?);
    }
    all.sort_by(|a, b| b.id.cmp(&a.id));
    all.truncate(most as usize);
    Ok(all)
}

/// How many calls wait, run and are dead letters. Counting stops at 100,000, so that it stays quick.
pub fn backlog(sql: &mut dyn Sql, namespace: &str) -> anyhow::Result<BTreeMap<&'static str, i64>> {
    let query = "SELECT COUNT(*) FROM
        (SELECT 1 FROM calls WHERE run = '' AND namespace = ?1 AND state = ?2 LIMIT 100000) AS found";
    let mut counts = BTreeMap::new();
    for state in ["queued", "running", "failed"] {
        let count = sql.one(query, &[&namespace, &state], Row::int)?;
        counts.insert(state, count.unwrap_or_default());
    }
    Ok(counts)
}

/// The first ids after this one, of calls in one state.
pub fn ids(
    sql: &mut dyn Sql,
    namespace: &str,
    filter: &Filter,
    after: &str,
    most: i64,
) -> anyhow::Result<Vec<String>> {
    let query = format!(
        "SELECT id FROM calls WHERE run = '' AND namespace = ?1 AND state = ?2 AND {OF_FUNCTION}
         AND id > ?4 ORDER BY id LIMIT ?5"
    );
    sql.all(
        &query,
        &[&namespace, &filter.state, &filter.function, &after, &most],
        Row::text,
    )
}

/// The oldest first, from after this id. An empty namespace takes all.
pub fn dead_letters(
    sql: &mut dyn Sql,
    namespace: &str,
    after: &str,
    most: u32,
) -> anyhow::Result<Vec<CallView>> {
    let query = format!(
        "SELECT {COLUMNS} FROM calls WHERE state = 'failed' AND id > ?1 AND (?2 = '' OR namespace = ?2)
         ORDER BY id LIMIT ?3"
    );
    sql.all(&query, &[&after, &namespace, &most], |row| {
        Ok(summary(row)?.0)
    })
}

//! A copy of all calls and runs at one moment, which either kind of database can take in.
//!
//! It is lines of JSON: `{"schema": N}`, then `{"row": [TABLE, CELLS]}` for each row, then
//! `{"end": ROWS}`. Bytes are `{"base64": TEXT}`.

use std::{
    collections::HashSet,
    io::{BufRead, Write},
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{
    runs::{ending, rows::Run},
    sql::{Access, Cell, Sql, ToParam, schema},
    transaction::{LEFT, Limits, Transaction},
};
use crate::protocol::durable::Restored;

/// Each with the indexes of its cells that name a run and a namespace. Runs come first.
const TABLES: [(&str, Option<usize>, Option<usize>); 7] = [
    ("runs", Some(0), Some(1)),
    ("plans", Some(0), None),
    ("threads", Some(0), None),
    ("events", Some(0), None),
    ("signals", Some(0), None),
    ("calls", Some(1), Some(2)),
    ("dedup_keys", None, Some(2)),
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Schema(usize),
    Row(String, Vec<Saved>),
    End(i64),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Int(i64),
    Text(String),
    Bytes { base64: String },
}

impl Saved {
    fn of(cell: Cell) -> Self {
        match cell {
            Cell::Int(number) => Self::Int(number),
            Cell::Text(text) => Self::Text(text),
            Cell::Bytes(bytes) => Self::Bytes {
                base64: BASE64_STANDARD.encode(bytes),
            },
        }
    }

    fn into_cell(self) -> anyhow::Result<Cell> {
        Ok(match self {
            Self::Int(number) => Cell::Int(number),
            Self::Text(text) => Cell::Text(text),
            Self::Bytes { base64 } => Cell::Bytes(BASE64_STANDARD.decode(base64)?),
        })
    }
}

pub fn write(sql: &mut dyn Sql, mut out: impl Write) -> anyhow::Result<()> {
    let mut put = |line: Line| {
        serde_json::to_writer(&mut out, &line)?;
        anyhow::Ok(out.write_all(b"\n")?)
    };
    sql.begin(Access::Snapshot)?;
    put(Line::Schema(schema::VERSION))?;
    let mut rows = 0;
    for (table, ..) in TABLES {
        sql.each(&format!("SELECT * FROM {table}"), &[], &mut |row| {
            rows += 1;
            put(Line::Row(table.into(), row.0.map(Saved::of).collect()))
        })?;
    }
    put(Line::End(rows))?;
    Ok(out.flush()?)
}

/// Adds the calls and runs that the database lacks, all or none. One that its data has left is
/// emptied first. What belongs to no namespace would go to the next tenant of that name.
pub fn restore(
    sql: &mut dyn Sql,
    now: i64,
    limits: Limits,
    has_namespace: &dyn Fn(&str) -> bool,
    input: impl BufRead,
) -> anyhow::Result<Restored> {
    sql.begin(Access::Write)?;
    let mut tx = Transaction::new(sql, now, limits, "")?;
    if tx.has_left {
        for (table, ..) in TABLES {
            tx.sql.script(&format!("DELETE FROM {table}"))?;
        }
        tx.sql.script("UPDATE pins SET runs = 0")?;
        tx.sql
            .execute("DELETE FROM facts WHERE name = ?1", &[&LEFT])?;
    }
    let mut restore = Restore {
        has_namespace,
        skipped_runs: HashSet::new(),
        done: Restored::default(),
    };
    for (index, line) in (0..).zip(input.lines()) {
        let line = line?;
        let line = serde_json::from_str(line.trim_start_matches('\u{feff}'));
        match line.with_context(|| format!("line {} is no part of a backup", index + 1))? {
            Line::Schema(version) if index == 0 => {
                ensure!(
                    version == schema::VERSION,
                    "it has schema {version}, and this Fissile reads {}",
                    schema::VERSION
                );
            }
            Line::Row(table, cells) if index > 0 => restore.add(&mut tx, &table, cells)?,
            Line::End(rows) if rows == index - 1 => {
                count_again(&mut tx)?;
                tx.commit()?;
                return Ok(restore.done);
            }
            _ => break,
        }
    }
    bail!("it is not a whole backup")
}

struct Restore<'a> {
    has_namespace: &'a dyn Fn(&str) -> bool,
    /// Also those that are there already: they have moved on, and take none of their old rows.
    skipped_runs: HashSet<String>,
    done: Restored,
}

impl Restore<'_> {
    fn add(&mut self, tx: &mut Transaction, table: &str, cells: Vec<Saved>) -> anyhow::Result<()> {
        let known = TABLES.iter().find(|(name, ..)| *name == table);
        let (table, run_cell, namespace_cell) = *known.context("it has an unknown table")?;
        let cells: Vec<_> = cells
            .into_iter()
            .map(Saved::into_cell)
            .collect::<anyhow::Result<_>>()?;
        let text = |index: Option<usize>| match cells.get(index?)? {
            Cell::Text(text) => Some(text.as_str()),
            _ => None,
        };
        let run = text(run_cell).unwrap_or_default();
        if self.skipped_runs.contains(run) {
            return Ok(());
        }
        let mut is_new = false;
        match text(namespace_cell) {
            Some(gone) if !(self.has_namespace)(gone) => {
                _ = self.done.skipped_namespaces.insert(gone.to_owned())
            }
            _ => is_new = insert(tx, table, &cells)?,
        }
        self.done.rows += i64::from(is_new);
        if table == "runs" && !is_new {
            self.skipped_runs.insert(run.to_owned());
        } else if table == "runs"
            && let Some(run) = Run::load(tx.sql, run)?.filter(ending::holds_versions)
        {
            ending::hold_versions(tx, &run, 1)?;
        }
        Ok(())
    }
}

/// False if it is there already.
fn insert(tx: &mut Transaction, table: &str, cells: &[Cell]) -> anyhow::Result<bool> {
    let places = Vec::from_iter((1..=cells.len()).map(|number| format!("?{number}"))).join(", ");
    let params = Vec::from_iter(cells.iter().map(|it| it as &dyn ToParam));
    let statement = format!("INSERT INTO {table} VALUES ({places}) ON CONFLICT DO NOTHING");
    Ok(tx.sql.execute(&statement, &params)? > 0)
}

fn count_again(tx: &mut Transaction) -> anyhow::Result<()> {
    tx.sql
        .script("UPDATE namespaces SET pending = 0, bytes = 0")?;
    for (pending, rows) in [
        ("finished = 0", "calls WHERE run = ''"),
        ("finished = 0", "runs"),
        ("1 = 0", "dedup_keys"),
    ] {
        let query = format!(
            "SELECT namespace, COUNT(*) FILTER (WHERE {pending}), CAST(SUM(size) AS BIGINT) FROM {rows} GROUP BY namespace"
        );
        for (namespace, pending, bytes) in tx
            .sql
            .all(&query, &[], |row| Ok((row.text()?, row.int()?, row.int()?)))?
        {
            tx.count(&namespace, pending, bytes);
        }
    }
    Ok(())
}

//! SQLite, in one file with a write-ahead log.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use rusqlite::{
    Connection, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use super::connection::{Access, Cell, Param, Params, Row, Sql};

/// The part of the capacity that is kept for results, and for the log.
const RESERVE_SHARE: u64 = 10;
const MAX_RESERVE_BYTES: u64 = 256 << 20;
const PAGE_BYTES: u64 = 4096;
/// A restore writes on a connection of its own.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 128;

pub struct Sqlite {
    connection: Connection,
    file: PathBuf,
    capacity: u64,
}

impl Sqlite {
    pub fn open(file: &Path, capacity: u64) -> anyhow::Result<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        // The pod has no folder for temporary files.
        connection.execute_batch(
            "PRAGMA page_size = 4096; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -16384;
             PRAGMA temp_store = MEMORY;",
        )?;
        Ok(Self {
            connection,
            file: file.to_owned(),
            capacity,
        })
    }

    fn bytes_in(&self, pragma: &str) -> anyhow::Result<u64> {
        let mut statement = self.connection.prepare_cached(pragma)?;
        let pages: i64 = statement.query_row([], |row| row.get(0))?;
        Ok(pages.unsigned_abs() * PAGE_BYTES)
    }
}

fn values<'a>(params: Params<'a>) -> impl rusqlite::Params + 'a {
    params_from_iter(params.iter().map(|param| {
        ToSqlOutput::Borrowed(match param.to_param() {
            Param::Int(number) => ValueRef::Integer(number),
            Param::Text(text) => ValueRef::Text(text.as_bytes()),
            Param::Bytes(bytes) => ValueRef::Blob(bytes),
        })
    }))
}

impl Sql for Sqlite {
    fn begin(&mut self, access: Access) -> anyhow::Result<()> {
        self.script(match access {
            Access::Write => "BEGIN IMMEDIATE",
            Access::Snapshot => "BEGIN",
        })
    }

    fn script(&mut self, statements: &str) -> anyhow::Result<()> {
        Ok(self.connection.execute_batch(statements)?)
    }

    fn execute(&mut self, statement: &str, params: Params) -> anyhow::Result<u64> {
        let mut statement = self.connection.prepare_cached(statement)?;
        Ok(statement.execute(values(params))? as u64)
    }

    fn each(
        &mut self,
        query: &str,
        params: Params,
        visit: &mut dyn FnMut(Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut statement = self.connection.prepare_cached(query)?;
        let columns = statement.column_count();
        let mut rows = statement.query(values(params))?;
        while let Some(row) = rows.next()? {
            let mut cells = Vec::with_capacity(columns);
            for index in 0..columns {
                cells.push(match row.get_ref(index)? {
                    ValueRef::Integer(number) => Cell::Int(number),
                    ValueRef::Text(text) => Cell::Text(str::from_utf8(text)?.to_owned()),
                    ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
                    ValueRef::Null | ValueRef::Real(_) => bail!("column {index} has no known type"),
                });
            }
            visit(Row(cells.into_iter()))?;
        }
        Ok(())
    }

    /// The file never shrinks, but pages that are free within it are used again.
    fn has_room(&mut self) -> anyhow::Result<bool> {
        let disk = rustix::fs::statvfs(&self.file)?;
        let on_disk = disk.f_bavail.saturating_mul(disk.f_frsize);
        let allowed = self
            .capacity
            .saturating_sub(self.bytes_in("PRAGMA page_count")?);
        let room = on_disk.min(allowed) + self.bytes_in("PRAGMA freelist_count")?;
        Ok(room > (self.capacity / RESERVE_SHARE).min(MAX_RESERVE_BYTES))
    }
}

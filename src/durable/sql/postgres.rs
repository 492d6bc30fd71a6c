//! PostgreSQL. Replicas take turns by one lock, so a transaction means what it does in SQLite.

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::Context;
use futures::TryStreamExt;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Client, Config, Statement,
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Access, Cell, Param, Params, Row, Sql};
use crate::support::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Finds a server that has vanished.
const SILENCE: Duration = Duration::from_secs(10);
/// The number is "fissile" in ASCII. A replica that vanishes with the lock loses it after 10 s, and
/// a commit is on disk whatever the server's default is.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock(28826292261973093)";

pub struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    /// Drives the connection on the caller's own thread.
    runtime: Runtime,
}

impl Postgres {
    pub fn connect(uri: &str, ca: Option<&str>) -> anyhow::Result<Self> {
        // Under TLS the server's certificate and name are always checked.
        let uri = uri.trim().replace("sslmode=verify-full", "sslmode=require");
        let mut config: Config = uri.parse().context("the Secret's `uri` cannot be read")?;
        config
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_user_timeout(SILENCE)
            .keepalives_idle(SILENCE)
            .keepalives_interval(CONNECT_TIMEOUT);
        let tls = MakeRustlsConnect::new(tls::from_pem(ca.map(str::as_bytes), None)?);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connected = runtime.block_on(config.connect(tls));
        let (client, connection) = connected.context("connecting to PostgreSQL")?;
        runtime.spawn(connection);
        Ok(Self {
            client,
            statements: HashMap::new(),
            runtime,
        })
    }

    fn prepare(&mut self, text: &str) -> anyhow::Result<Statement> {
        if let Some(statement) = self.statements.get(text) {
            return Ok(statement.clone());
        }
        let statement = self
            .runtime
            .block_on(self.client.prepare(&text.replace('?', "$")))?;
        self.statements.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }
}

fn values<'a>(params: Params<'a>) -> Vec<Box<dyn ToSql + Sync + 'a>> {
    let boxed = |param: Param<'a>| -> Box<dyn ToSql + Sync + 'a> {
        match param {
            Param::Int(number) => Box::new(number),
            Param::Text(text) => Box::new(text),
            Param::Bytes(bytes) => Box::new(bytes),
        }
    };
    params.iter().map(|it| boxed(it.to_param())).collect()
}

fn cells(row: &tokio_postgres::Row) -> anyhow::Result<Row> {
    let mut cells = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        cells.push(match *column.type_() {
            Type::INT8 => Cell::Int(row.try_get(index)?),
            Type::BYTEA => Cell::Bytes(row.try_get(index)?),
            _ => Cell::Text(row.try_get(index)?),
        });
    }
    Ok(Row(cells.into_iter()))
}

impl Sql for Postgres {
    fn begin(&mut self, access: Access) -> anyhow::Result<()> {
        self.script(match access {
            Access::Write => BEGIN_WRITE,
            Access::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        })
    }

    fn script(&mut self, statements: &str) -> anyhow::Result<()> {
        Ok(self
            .runtime
            .block_on(self.client.batch_execute(statements))?)
    }

    fn execute(&mut self, statement: &str, params: Params) -> anyhow::Result<u64> {
        let statement = self.prepare(statement)?;
        Ok(self
            .runtime
            .block_on(self.client.execute_raw(&statement, values(params)))?)
    }

    fn each(
        &mut self,
        query: &str,
        params: Params,
        visit: &mut dyn FnMut(Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let statement = self.prepare(query)?;
        let rows = self
            .runtime
            .block_on(self.client.query_raw(&statement, values(params)))?;
        let mut rows = pin!(rows);
        while let Some(row) = self.runtime.block_on(rows.try_next())? {
            visit(cells(&row)?)?;
        }
        Ok(())
    }

    /// Its disk cannot be seen from here.
    fn has_room(&mut self) -> anyhow::Result<bool> {
        Ok(true)
    }
}

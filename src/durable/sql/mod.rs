//! One connection to a database. All statements are written once, in what SQLite and PostgreSQL
//! share, with `?1` for the first value. No column is ever null.

mod connection;
mod postgres;
pub mod schema;
mod sqlite;

use std::path::PathBuf;

pub use self::connection::{Access, Cell, NO_BYTES, Params, Row, Sql, ToParam};

/// Where the data is.
#[derive(Clone)]
pub enum Source {
    Sqlite {
        file: PathBuf,
        /// Some volumes do not hold a writer to their size.
        capacity: u64,
    },
    Postgres {
        uri: String,
        ca: Option<String>,
    },
}

impl Source {
    pub fn connect(&self) -> anyhow::Result<Box<dyn Sql>> {
        Ok(match self {
            Self::Sqlite { file, capacity } => Box::new(sqlite::Sqlite::open(file, *capacity)?),
            Self::Postgres { uri, ca } => {
                Box::new(postgres::Postgres::connect(uri, ca.as_deref())?)
            }
        })
    }

    /// Whether other replicas may use it too.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres { .. })
    }
}

//! What either database can be asked, and the values that pass.

use anyhow::bail;
use serde::de::DeserializeOwned;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub trait ToParam {
    fn to_param(&self) -> Param<'_>;
}

impl ToParam for i64 {
    fn to_param(&self) -> Param<'_> {
        Param::Int(*self)
    }
}

impl ToParam for u32 {
    fn to_param(&self) -> Param<'_> {
        Param::Int((*self).into())
    }
}

impl ToParam for &str {
    fn to_param(&self) -> Param<'_> {
        Param::Text(self)
    }
}

impl ToParam for String {
    fn to_param(&self) -> Param<'_> {
        Param::Text(self)
    }
}

impl ToParam for &[u8] {
    fn to_param(&self) -> Param<'_> {
        Param::Bytes(self)
    }
}

impl ToParam for Cell {
    fn to_param(&self) -> Param<'_> {
        match self {
            Self::Int(number) => Param::Int(*number),
            Self::Text(text) => Param::Text(text),
            Self::Bytes(bytes) => Param::Bytes(bytes),
        }
    }
}

/// The two databases spell this differently, so it is passed as a value.
pub const NO_BYTES: &[u8] = &[];

pub type Params<'a> = &'a [&'a dyn ToParam];

/// Its cells are taken in the order of the query's columns.
pub struct Row(pub std::vec::IntoIter<Cell>);

impl Row {
    pub fn int(&mut self) -> anyhow::Result<i64> {
        match self.0.next() {
            Some(Cell::Int(number)) => Ok(number),
            _ => bail!("a column is not an integer"),
        }
    }

    pub fn count(&mut self) -> anyhow::Result<u32> {
        Ok(self.int()?.try_into()?)
    }

    pub fn text(&mut self) -> anyhow::Result<String> {
        match self.0.next() {
            Some(Cell::Text(text)) => Ok(text),
            _ => bail!("a column is not text"),
        }
    }

    pub fn bytes(&mut self) -> anyhow::Result<Vec<u8>> {
        match self.0.next() {
            Some(Cell::Bytes(bytes)) => Ok(bytes),
            _ => bail!("a column is not bytes"),
        }
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        Ok(serde_json::from_str(&self.text()?)?)
    }
}

#[derive(Clone, Copy)]
pub enum Access {
    /// Alone among the transactions of every replica.
    Write,
    /// Sees one moment, and holds nobody up.
    Snapshot,
}

/// Every method blocks.
pub trait Sql: Send {
    fn begin(&mut self, access: Access) -> anyhow::Result<()>;
    /// Statements with no values, such as `COMMIT`. That one returns once all is on disk.
    fn script(&mut self, statements: &str) -> anyhow::Result<()>;
    /// Returns how many rows it changed.
    fn execute(&mut self, statement: &str, params: Params) -> anyhow::Result<u64>;
    fn each(
        &mut self,
        query: &str,
        params: Params,
        visit: &mut dyn FnMut(Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()>;
    /// Whether it can take new work, and still finish what it has.
    fn has_room(&mut self) -> anyhow::Result<bool>;
}

impl dyn Sql + '_ {
    pub fn all<T>(
        &mut self,
        query: &str,
        params: Params,
        read: impl Fn(&mut Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(query, params, &mut |mut row| {
            all.push(read(&mut row)?);
            Ok(())
        })?;
        Ok(all)
    }

    pub fn one<T>(
        &mut self,
        query: &str,
        params: Params,
        read: impl Fn(&mut Row) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        Ok(self.all(query, params, read)?.pop())
    }
}

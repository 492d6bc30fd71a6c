//! What the jobs of one transaction share: the connection, the time, the quotas, and what is to be
//! told once it has been committed.

use std::{collections::BTreeMap, time::Duration};

use http::StatusCode;
use jiff::Timestamp;

use super::{
    error::{Error, Result},
    sql::{Sql, schema},
};

/// A fact: the data has been taken elsewhere, so nothing may start here.
pub const LEFT: &str = "left";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// The most unfinished calls and runs of one namespace.
    #[arg(long, default_value_t = 1_000_000)]
    pub namespace_pending: i64,
    /// The most bytes that one namespace may take.
    #[arg(long, default_value_t = 2 << 30)]
    pub namespace_quota: i64,
    /// How long what has succeeded or was cancelled is kept.
    #[arg(long, default_value_t = 24 * 3600)]
    pub keep_seconds: u64,
    /// How long what has failed is kept.
    #[arg(long, default_value_t = 14 * 24 * 3600)]
    pub keep_failed_seconds: u64,
}

/// A namespace's unfinished calls and runs, and the bytes of all that it has.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub pending: i64,
    pub bytes: i64,
}

pub struct Transaction<'a> {
    pub sql: &'a mut dyn Sql,
    /// In Unix milliseconds.
    pub now: i64,
    pub limits: Limits,
    /// This process.
    pub replica: &'a str,
    pub has_left: bool,
    /// Lanes that have got a call, and when that is due.
    pub queued: Vec<(String, i64)>,
    /// The ids of calls and runs that have ended.
    pub ended: Vec<String>,
    has_room: Option<bool>,
    /// Written once, at the end.
    changes: BTreeMap<String, Usage>,
}

/// Far enough, and a time that every library can print.
const LAST_TIME: i64 = 250_000_000_000_000;

pub fn later(time: i64, span: Duration) -> i64 {
    let span = i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
    time.saturating_add(span).min(LAST_TIME)
}

pub fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or_default()
}

/// `None` for 0.
pub fn optional_timestamp(time: i64) -> Option<Timestamp> {
    (time > 0).then(|| timestamp(time))
}

/// What a row of these bytes takes, with its other columns and its indexes.
pub fn size_of_row(bytes: usize) -> i64 {
    const OVERHEAD: i64 = 256;
    i64::try_from(bytes)
        .unwrap_or(i64::MAX)
        .saturating_add(OVERHEAD)
}

impl<'a> Transaction<'a> {
    /// `sql` has begun one.
    pub fn new(
        sql: &'a mut dyn Sql,
        now: i64,
        limits: Limits,
        replica: &'a str,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            has_left: schema::fact(sql, LEFT)?.is_some(),
            sql,
            now,
            limits,
            replica,
            queued: Vec::new(),
            ended: Vec::new(),
            has_room: None,
            changes: BTreeMap::new(),
        })
    }

    pub fn commit(&mut self) -> anyhow::Result<()> {
        for (namespace, Usage { pending, bytes }) in std::mem::take(&mut self.changes) {
            self.sql.execute(
                "INSERT INTO namespaces VALUES (?1, '', ?2, ?3) ON CONFLICT (name) DO UPDATE
                 SET pending = namespaces.pending + ?2, bytes = namespaces.bytes + ?3",
                &[&namespace, &pending, &bytes],
            )?;
        }
        self.sql.script("COMMIT")
    }

    pub fn count(&mut self, namespace: &str, pending: i64, bytes: i64) {
        let change = self.changes.entry(namespace.to_owned()).or_default();
        change.pending += pending;
        change.bytes += bytes;
    }

    pub fn forget_usage(&mut self, namespace: &str) -> anyhow::Result<()> {
        self.changes.remove(namespace);
        self.sql
            .execute("DELETE FROM namespaces WHERE name = ?1", &[&namespace])?;
        Ok(())
    }

    pub fn usage(&mut self, namespace: &str) -> anyhow::Result<Usage> {
        let query = "SELECT pending, bytes FROM namespaces WHERE name = ?1";
        let stored = self
            .sql
            .one(query, &[&namespace], |row| Ok((row.int()?, row.int()?)))?;
        let (pending, bytes) = stored.unwrap_or_default();
        let change = self.changes.get(namespace).copied().unwrap_or_default();
        Ok(Usage {
            pending: pending + change.pending,
            bytes: bytes + change.bytes,
        })
    }

    pub fn require_open(&self) -> Result<()> {
        if self.has_left {
            let cause = "the durable role's data is being moved to another database";
            return Err(Error::Refused(
                StatusCode::SERVICE_UNAVAILABLE,
                cause.into(),
            ));
        }
        Ok(())
    }

    /// For new work of this size. A destination or a step follows from accepted work, and does not ask.
    pub fn admit(&mut self, namespace: &str, bytes: i64) -> Result<()> {
        let most = self.limits.namespace_pending;
        if self.usage(namespace)?.pending >= most {
            let cause = format!(
                "the namespace has its {most} unfinished calls and runs (durable.namespacePending)"
            );
            return Err(Error::Refused(StatusCode::TOO_MANY_REQUESTS, cause));
        }
        self.admit_bytes(namespace, bytes)
    }

    pub fn admit_bytes(&mut self, namespace: &str, bytes: i64) -> Result<()> {
        self.require_open()?;
        if !self.has_room()? {
            let cause = "the durable role's volume is full; raise the Platform's durable.size";
            return Err(Error::Refused(
                StatusCode::INSUFFICIENT_STORAGE,
                cause.into(),
            ));
        }
        let most = self.limits.namespace_quota;
        if self.usage(namespace)?.bytes + bytes > most {
            let cause = format!(
                "the namespace's calls and runs take its {most} bytes (durable.namespaceQuota)"
            );
            return Err(Error::Refused(StatusCode::TOO_MANY_REQUESTS, cause));
        }
        Ok(())
    }

    pub fn has_room(&mut self) -> anyhow::Result<bool> {
        match self.has_room {
            Some(known) => Ok(known),
            None => Ok(*self.has_room.insert(self.sql.has_room()?)),
        }
    }

    /// When something that ends now is deleted.
    pub fn expiry(&self, has_failed: bool) -> i64 {
        let seconds = if has_failed {
            self.limits.keep_failed_seconds
        } else {
            self.limits.keep_seconds
        };
        later(self.now, Duration::from_secs(seconds))
    }
}

//! A database with a clock of the test's own, and the worker's part played by hand.

use bytes::Bytes;
use http::StatusCode;
use tempfile::TempDir;

use crate::{
    api::invocation::Policy,
    delivery::{Answer, Heard},
    durable::{
        backup,
        calls::{self, verdict::Tried},
        lanes::Room,
        queue::{self, Claim},
        runs::settle,
        sql::{Access, Row, Source, Sql, schema},
        sweep,
        transaction::{Limits, Transaction},
    },
    protocol::durable::{Restored, new_id},
};

pub struct Bench {
    pub source: Source,
    sql: Box<dyn Sql>,
    pub now: i64,
    pub limits: Limits,
    _folder: TempDir,
}

pub fn heard(status: u16, body: &str) -> Heard {
    let answer = Answer {
        status: StatusCode::from_u16(status).unwrap(),
        headers: Default::default(),
        body: Bytes::from(body.to_owned()),
    };
    Heard {
        answer,
        is_cut: false,
    }
}

impl Bench {
    pub fn new() -> Self {
        let Ok(uri) = std::env::var("TEST_POSTGRES_URI") else {
            return Self::on_sqlite(u64::MAX);
        };
        let name = format!("t{}", new_id());
        let server = Source::Postgres {
            uri: uri.clone(),
            ca: None,
        };
        server
            .connect()
            .unwrap()
            .script(&format!("CREATE SCHEMA {name}"))
            .unwrap();
        let uri = format!("{uri} options='-c search_path={name}'");
        Self::on(Source::Postgres { uri, ca: None }, TempDir::new().unwrap())
    }

    pub fn on_sqlite(capacity: u64) -> Self {
        let folder = TempDir::new().unwrap();
        Self::on(
            Source::Sqlite {
                file: folder.path().join("db"),
                capacity,
            },
            folder,
        )
    }

    fn on(source: Source, folder: TempDir) -> Self {
        let mut sql = source.connect().unwrap();
        schema::migrate(&mut *sql).unwrap();
        let limits = Limits {
            namespace_pending: 1000,
            namespace_quota: 1 << 30,
            keep_seconds: 60,
            keep_failed_seconds: 600,
        };
        Self {
            source,
            sql,
            now: 1_000_000,
            limits,
            _folder: folder,
        }
    }

    pub fn run<T>(&mut self, job: impl FnOnce(&mut Transaction) -> T) -> T {
        self.sql.begin(Access::Write).unwrap();
        let mut tx = Transaction::new(&mut *self.sql, self.now, self.limits, "here").unwrap();
        let outcome = job(&mut tx);
        tx.commit().unwrap();
        outcome
    }

    /// Into a cluster that has this one namespace.
    pub fn restore(&self, saved: &[u8], namespace: &str) -> anyhow::Result<Restored> {
        let mut sql = self.source.connect()?;
        backup::restore(
            &mut *sql,
            self.now,
            self.limits,
            &|it| it == namespace,
            saved,
        )
    }

    /// All that is due.
    pub fn claim(&mut self) -> Vec<Claim> {
        self.run(|tx| {
            let lanes = queue::lanes(tx.sql).unwrap();
            lanes
                .iter()
                .flat_map(|(lane, _)| {
                    queue::claim(
                        tx,
                        lane,
                        Room {
                            calls: 10_000,
                            slots: 10_000,
                        },
                    )
                    .unwrap()
                    .0
                })
                .collect()
        })
    }

    pub fn settle(&mut self, claim: &Claim, tried: Tried) {
        self.run(|tx| calls::settle::settle(tx, claim, &tried, &|_| Policy::default()).unwrap());
    }

    /// Answers each step, and fires each timer, until nothing is due.
    pub fn work(&mut self, mut answer: impl FnMut(&Claim) -> Heard) {
        while let claims @ [_, ..] = &self.claim()[..] {
            self.run(|tx| {
                for claim in claims {
                    let input = (!claim.lane.ends_with('/'))
                        .then(|| settle::input_of_answer(&answer(claim)));
                    settle::settle(tx, claim, input).unwrap();
                }
            });
        }
    }

    /// Once all has had its time, no row is left and nothing counts against a quota.
    pub fn assert_all_goes(&mut self) {
        self.now += 30 * 24 * 3_600_000;
        while self.run(|tx| sweep::sweep(tx).unwrap()) > 0 {}
        for rows in [
            "calls",
            "dedup_keys",
            "runs",
            "plans",
            "threads",
            "events",
            "signals",
            "pins WHERE runs <> 0",
            "namespaces WHERE pending <> 0 OR bytes <> 0",
        ] {
            let count = self.run(|tx| {
                tx.sql
                    .one(&format!("SELECT COUNT(*) FROM {rows}"), &[], Row::int)
                    .unwrap()
            });
            assert_eq!(count, Some(0), "{rows}");
        }
    }
}

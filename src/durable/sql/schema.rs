//! The tables, and how an older database gets to them.

use anyhow::ensure;

use super::connection::{Access, Row, Sql};

/// Each takes the database from the version before to its own. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];
pub const VERSION: usize = MIGRATIONS.len();

pub fn migrate(sql: &mut dyn Sql) -> anyhow::Result<()> {
    sql.begin(Access::Write)?;
    sql.script("CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)")?;
    let found: usize = fact(sql, "schema")?.map_or(Ok(0), |it| it.parse())?;
    ensure!(
        found <= VERSION,
        "the database has schema {found}, and this Fissile knows only up to {VERSION}; upgrade it"
    );
    for migration in &MIGRATIONS[found..] {
        sql.script(migration)?;
    }
    if found < VERSION {
        set_fact(sql, "schema", &VERSION.to_string())?;
    }
    sql.script("COMMIT")
}

pub fn fact(sql: &mut dyn Sql, name: &str) -> anyhow::Result<Option<String>> {
    sql.one(
        "SELECT value FROM facts WHERE name = ?1",
        &[&name],
        Row::text,
    )
}

pub fn set_fact(sql: &mut dyn Sql, name: &str, value: &str) -> anyhow::Result<()> {
    let upsert = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
    sql.execute(upsert, &[&name, &value])?;
    Ok(())
}

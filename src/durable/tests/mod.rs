//! One suite for both databases. With `TEST_POSTGRES_URI` it runs on that server, in a schema for
//! each test, and otherwise on SQLite.

mod bench;
mod calls;
mod runs;

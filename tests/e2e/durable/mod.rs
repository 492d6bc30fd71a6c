//! Asynchronous calls and workflows.

mod calls;
mod fixtures;
mod storage;
mod workflows;

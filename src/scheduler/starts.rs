//! How a function's pods have started.

use crate::api::record::Start;

#[derive(Default)]
pub(super) struct Starts {
    pub last: Option<Start>,
}

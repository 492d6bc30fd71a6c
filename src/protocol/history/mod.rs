//! Functions' recent figures and exceptions.
//!
//! Routers count calls, and fetchers pass on what their runtimes report. The leader keeps both in
//! memory, and answers the questions that routers put to it for tenants.

mod exception;
mod tally;
mod views;

pub use self::{
    exception::Exception,
    tally::{Counted, Tally},
    views::{Detail, Figures, Group, Overview, Point, Question, Row, Span},
};

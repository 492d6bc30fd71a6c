//! Pods that a function has ahead of its calls, and the history that it learns from.

use std::ops::Range;

use jiff::Timestamp;

use super::{lead_time::StartTimes, pauses::Pauses};

/// What a Function's step asks for besides its plan. It changes with the time, and is stored
/// nowhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Warmth {
    /// The function is to have this many pods, though no call waits.
    pub start: u32,
    /// This many are spared when idle.
    pub keep: u32,
    /// For onceOnly: the tick that the pods are started for. None replaces one that has been spent.
    pub single_use_for: Option<Timestamp>,
    /// Whether a history of its calls is kept.
    pub learns: bool,
    /// While it keeps pods: the measurements by which they were started.
    pub times: Option<StartTimes>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub pauses: Pauses,
    /// [`Pauses::expected`] as it was at `summarized`.
    pub summary: Vec<Range<f64>>,
    pub(super) summarized: Timestamp,
}

#[derive(Default)]
pub(super) struct Warm {
    pub asked: Warmth,
    pub history: Option<Box<History>>,
    /// The last `single_use_for` under which a pod was spent.
    pub spent_for: Option<Timestamp>,
}

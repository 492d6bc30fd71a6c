//! How long before they are needed a function's pods are started.

use std::time::Duration;

/// Covers the operator's own steps and writes, and a node that is a little slower than before.
const MARGIN: Duration = Duration::from_secs(2);
/// One odd measurement must not keep pods for hours.
const LONGEST: Duration = Duration::from_secs(900);

/// What a function's start has been measured to take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StartTimes {
    /// From asking for a pod until it served, the last time.
    pub start: Duration,
    /// To make a new pod, since the pool may have none to give.
    pub pod: Duration,
}

impl StartTimes {
    /// The first pod may take twice as long as the last did. The others start about two at a time.
    pub fn lead(self, pods: u32) -> Duration {
        let one = self.start.saturating_add(self.pod);
        let others = (one / 2).saturating_mul(pods.saturating_sub(1));
        let parts = [MARGIN, self.start, one, others];
        let total = parts.into_iter().reduce(Duration::saturating_add);
        total.unwrap_or(MARGIN).min(LONGEST)
    }
}

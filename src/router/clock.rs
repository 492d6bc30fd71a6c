//! When a call times out, and which of its function's settings says so.

use std::time::Duration;

use tokio::time::Instant;

use super::{failure::Failure, settings::Settings, upload::Progress};

/// How much later than the home router's deadlines those of the router that passed the call on are.
const PEER_SLACK: Duration = Duration::from_secs(5);
/// Longer than any call, and short enough to add to an `Instant`.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);

/// The deadlines of one call.
#[derive(Clone, Copy)]
pub struct Clock {
    pub began: Instant,
    pub idle: Option<Duration>,
    pub total: Option<(&'static str, Duration)>,
}

impl Clock {
    pub fn start(settings: &Settings) -> Self {
        let began = Instant::now();
        match settings.streaming {
            Some(limits) => Self {
                began,
                idle: Some(limits.idle),
                total: limits
                    .total
                    .map(|total| ("streaming.maxDurationSeconds", total)),
            },
            None => Self {
                began,
                idle: None,
                total: Some(("functionTimeout", settings.timeout)),
            },
        }
    }

    /// When the next sign of life is due, and the failure if there is none.
    pub fn deadline(&self) -> (Instant, Failure) {
        self.deadline_after(Instant::now())
    }

    /// The same before the answer has begun, when an upload that still flows is not silence.
    pub fn deadline_for(&self, upload: &Progress) -> (Instant, Failure) {
        let moved = upload.moved().unwrap_or(self.began);
        self.deadline_after(moved.max(self.began))
    }

    /// The home router keeps the real deadlines. These are later, in case it hangs.
    pub fn behind_a_peer(settings: &Settings) -> Self {
        let clock = Self::start(settings);
        let slack = settings.timeout.max(settings.start_timeout) + PEER_SLACK;
        Self {
            idle: clock.idle.map(|idle| idle + slack),
            total: clock.total.map(|(field, total)| (field, total + slack)),
            ..clock
        }
    }

    fn deadline_after(&self, last_sign: Instant) -> (Instant, Failure) {
        let idle = self.idle.unwrap_or(NO_LIMIT);
        let quiet = last_sign + idle;
        match self.total {
            Some((field, total)) if self.began + total <= quiet => {
                (self.began + total, Failure::Timeout(field, total))
            }
            _ => (
                quiet,
                Failure::Timeout("streaming.idleTimeoutSeconds", idle),
            ),
        }
    }
}

//! Decides what follows from one try of a call.

use http::StatusCode;

use crate::{
    api::invocation::Attempts,
    delivery::{Heard, Miss},
    durable::{queue::Claim, transaction::later},
};

/// What a call may lose, with routers and with pods, before that costs it an attempt. It may be the
/// cause.
const FORGIVEN_LOSSES: u32 = 5;
/// A pod's death is more likely the call's own doing.
const LOSSES_PER_DEATH: u32 = 2;

pub enum Tried {
    Heard(Heard),
    Missed(Miss),
    /// It was too old to be tried.
    Expired,
}

/// Why a call is a dead letter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Death {
    Refused,
    Exhausted,
    Expired,
    TooDeep,
    Unreadable,
}

impl Death {
    /// The reason of the dead letter, and the condition that a destination is told.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Refused => ("http_4xx", "Http4xx"),
            Self::Exhausted => ("retries exhausted", "RetriesExhausted"),
            Self::Expired => ("expired", "EventAgeExceeded"),
            Self::TooDeep => ("too many destinations in a row", ""),
            Self::Unreadable => ("undecodable_envelope", ""),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Succeeded,
    Dead(Death),
    Again {
        due: i64,
        attempts: u32,
        losses: u32,
    },
}

/// The call's count of losses, if this miss costs it no attempt.
pub fn forgiven(miss: &Miss, losses: u32) -> Option<u32> {
    let cost = match miss {
        Miss::Unsent(_) => return Some(losses),
        Miss::Lost(_) => 1,
        Miss::Died(_) => LOSSES_PER_DEATH,
        Miss::Late(_) | Miss::Failed(_) => return None,
    };
    Some(losses + cost).filter(|it| *it <= FORGIVEN_LOSSES)
}

/// Whether another try would get the same answer.
pub fn is_final(status: StatusCode) -> bool {
    status.is_client_error()
        && !matches!(
            status,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
        )
}

pub fn judge(claim: &Claim, policy: &Attempts, tried: &Tried, now: i64, luck: f64) -> Verdict {
    match tried {
        Tried::Expired => return Verdict::Dead(Death::Expired),
        Tried::Heard(heard) if heard.answer.status.is_success() => return Verdict::Succeeded,
        Tried::Heard(heard) if is_final(heard.answer.status) => {
            return Verdict::Dead(Death::Refused);
        }
        Tried::Missed(miss) if let Some(losses) = forgiven(miss, claim.losses) => {
            return Verdict::Again {
                due: now,
                attempts: claim.attempts,
                losses,
            };
        }
        Tried::Heard(_) | Tried::Missed(_) => {}
    }
    let attempts = claim.attempts + 1;
    match policy.after(attempts, luck).map(|wait| later(now, wait)) {
        None => Verdict::Dead(Death::Exhausted),
        Some(due) if due > claim.deadline => Verdict::Dead(Death::Expired),
        Some(due) => Verdict::Again {
            due,
            attempts,
            losses: claim.losses,
        },
    }
}

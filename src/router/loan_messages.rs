//! What a router that borrows slots and the one that lends them say to each other.

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

use super::gate::{Gate, Pod, loans::Slots};
use crate::protocol::Uid;

/// The value of the `Upgrade` header. A router passes no caller's on, but for WebSockets.
pub const PROTOCOL: &str = "fissile-loans";
pub const MAX_FRAME: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum ToLender {
    Want { function: Uid },
    Return { function: Uid, slots: Slots },
}

#[derive(Serialize, Deserialize)]
pub enum ToBorrower {
    Lend { function: Uid, slots: Slots },
    Recall { function: Uid },
}

/// The routers that have to hear of one function's loans.
#[derive(Default)]
pub struct Parties {
    pub borrowers: Vec<UnboundedSender<ToBorrower>>,
    pub lender: Option<UnboundedSender<ToLender>>,
}

impl Parties {
    /// After each change of the gate. A link that has ended has settled its loans, and needs no message.
    pub fn tell<P: Pod, W>(&mut self, function: &Uid, gate: &mut Gate<P, W>) {
        if !gate.has_lent() {
            self.borrowers.clear();
        } else if gate.take_recall() {
            for borrower in self.borrowers.drain(..) {
                let function = function.clone();
                let _ = borrower.send(ToBorrower::Recall { function });
            }
        }
        let Some(lender) = &self.lender else {
            return;
        };
        let slots = gate.take_returns();
        if !slots.is_empty() {
            let function = function.clone();
            let _ = lender.send(ToLender::Return { function, slots });
        }
        if !gate.has_borrowed() {
            self.lender = None;
        }
    }

    pub fn has_lender(&self, lender: &UnboundedSender<ToLender>) -> bool {
        self.lender
            .as_ref()
            .is_some_and(|it| it.same_channel(lender))
    }
}

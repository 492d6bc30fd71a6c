//! What every controller runs on: caches, wake-ups, the driver and its writes. It names no
//! controller.

mod agenda;
mod cache;
mod caches;
mod conditions;
mod controller;
mod driver;
mod index;
mod manifest;
mod selection;
mod shelf;
mod step;
mod waker;
mod writer;

pub use self::{
    cache::{Cache, Delta},
    caches::Caches,
    conditions::{Conditions, Verdict},
    controller::{Context, Controller},
    driver::{Driver, Running},
    index::{by_namespace, by_owner, in_namespace, owned_by, term},
    manifest::is_untouched,
    selection::Selection,
    step::{Action, KILL_SECONDS, Step, Target, Write},
    waker::Waker,
    writer::Writer,
};
#[cfg(test)]
pub use self::{manifest::BODY, step::deleted};

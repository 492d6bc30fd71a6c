//! What wakes a record.

use super::view::View;
use crate::{engine::Waker, queries::scheduling, scheduler::Topic};

pub fn subscribe(view: &View, wake: &Waker) {
    scheduling::wake_on(&view.scheduler, Topic::Record, wake);
    // A record has the name of its Function.
    wake.on(&view.services, |delta| delta.owners("Function"));
}

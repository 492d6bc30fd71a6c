//! What an object's status says of it.

use serde_json::Value;

use super::object::{items, text};
use crate::api::{common::READY, reason::Reason};

/// The two that are not Ready hold their cause.
#[derive(Debug, PartialEq)]
pub enum State {
    Ready,
    InProgress(String),
    Stuck(String),
}

/// A condition as `Reason: message`.
pub fn cause_of(condition: &Value) -> String {
    format!(
        "{}: {}",
        text(condition, "/reason"),
        text(condition, "/message")
    )
}

pub fn false_conditions(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/status/conditions")
        .iter()
        .filter(|condition| condition["status"] == "False")
}

/// What a condition says of the object's present spec.
pub fn condition_state(object: &Value, type_: &str) -> State {
    let generation = &object["metadata"]["generation"];
    let current = items(object, "/status/conditions")
        .iter()
        .find(|it| it["type"] == type_ && it["observedGeneration"] == *generation);
    let Some(condition) = current else {
        return State::InProgress("the operator has not looked at it; is it running?".into());
    };
    if condition["status"] == "True" {
        State::Ready
    } else if Reason::parse(text(condition, "/reason")).is_transient() {
        State::InProgress(cause_of(condition))
    } else {
        State::Stuck(cause_of(condition))
    }
}

pub fn state(object: &Value) -> State {
    condition_state(object, READY)
}

/// The last failure of a pod that had the Function's present revision.
pub fn last_failure<'a>(function: &Value, record: &'a Value) -> Option<&'a Value> {
    items(record, "/status/failures")
        .iter()
        .rfind(|failure| failure["revision"] == function["status"]["revision"])
}

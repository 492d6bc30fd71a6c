//! What a tenant may ask, and the answers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::exception::Exception;
use crate::protocol::access::{ERRORS, FIGURES, FIGURES_PATH, FUNCTIONS_PATH};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Span {
    Hour,
    Day,
}

impl Span {
    pub fn of_query(query: Option<&str>) -> Self {
        if query == Some("day") {
            Self::Day
        } else {
            Self::Hour
        }
    }

    fn query(self) -> &'static str {
        match self {
            Self::Hour => "",
            Self::Day => "?day",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// For an [`Overview`] of the namespace.
    Overview(Span),
    /// For one function's [`Detail`].
    Detail(String, Span),
    /// For its [`Group`]s, the latest first.
    Errors(String),
}

impl Question {
    /// On the access port.
    pub fn path(&self) -> String {
        match self {
            Self::Overview(span) => format!("{FIGURES_PATH}{}", span.query()),
            Self::Detail(name, span) => format!("{FUNCTIONS_PATH}{name}/{FIGURES}{}", span.query()),
            Self::Errors(name) => format!("{FUNCTIONS_PATH}{name}/{ERRORS}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub calls: u64,
    pub errors: u64,
    /// Milliseconds to the head of the answer.
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    /// Cold starts, by the kind of pod that they began with.
    pub starts: BTreeMap<String, u32>,
    pub pod_seconds: u64,
}

/// Of a function, or of one of its versions.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// Calls and errors in equal parts of the span, the oldest first.
    pub trend: Vec<(u64, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    /// When this leader began to count, or the oldest time that it has had room for.
    pub since: Timestamp,
    /// Those that have any figures, the busiest first.
    pub functions: Vec<Row>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Point {
    /// When its part of the span begins.
    pub time: Timestamp,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Detail {
    pub since: Timestamp,
    pub total: Figures,
    /// The one with no name is for code that is no version.
    pub versions: Vec<Row>,
    pub points: Vec<Point>,
}

/// The exceptions of one type and place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    #[serde(flatten)]
    pub exception: Exception,
    pub first: Timestamp,
    pub last: Timestamp,
    /// The last few that it has happened in.
    pub versions: Vec<String>,
}

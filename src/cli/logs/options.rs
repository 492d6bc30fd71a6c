//! The flags of `fissile logs`, and the lines that they select.

use jiff::Timestamp;

use super::request::Request;
use crate::{
    cli::{duration, forward::Installation},
    protocol::logs::Line,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    pub name: String,
    /// Keep printing, from new pods too.
    #[arg(long, short)]
    pub follow: bool,
    /// Start with only this many of the last lines.
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
    /// Only lines newer than a duration, such as 10m, or a time, such as 2030-01-02T15:04:05Z.
    #[arg(long, value_name = "DURATION|TIME", value_parser = since)]
    since: Option<Timestamp>,
    /// Only the lines of the call with this X-Fission-Request-Id.
    #[arg(long, value_name = "ID", value_parser = request_id)]
    request_id: Option<String>,
    /// Only the lines of this version, such as hello-v3 or 3.
    #[arg(long = "version", value_name = "VERSION")]
    pub of_version: Option<String>,
    /// Leave out each line's time.
    #[arg(long)]
    pub no_timestamps: bool,
    #[command(flatten)]
    pub installation: Installation,
}

/// Kubernetes takes no time before the epoch, and has no line from then.
fn since(text: &str) -> Result<Timestamp, String> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.max(Timestamp::UNIX_EPOCH));
    }
    let ago = duration::parse(text)
        .map_err(|cause| format!("{cause}; a time needs its zone, as in 2030-01-02T15:04:05Z"))?;
    let time = Timestamp::now().checked_sub(ago).unwrap_or_default();
    Ok(time.max(Timestamp::UNIX_EPOCH))
}

/// An id that was cut from an HTTP header often ends in a carriage return.
fn request_id(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected the value of a reply's X-Fission-Request-Id header"),
        id => Ok(id.to_owned()),
    }
}

impl Options {
    pub fn filter(&self) -> Filter {
        Filter {
            since: self.since,
            request_id: self.request_id.clone(),
            version: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub request_id: Option<String>,
    pub version: Option<String>,
}

impl Filter {
    /// Says which lines to show. It must be given all the lines of one source, in order.
    pub fn selector(&self) -> impl FnMut(&Line) -> bool + use<> {
        let since = self.since;
        let mut request = self.request_id.clone().map(Request::new);
        let version = self.version.clone();
        move |line| {
            let is_of_request = request.as_mut().is_none_or(|it| it.includes(line));
            let is_of_version = version.as_ref().is_none_or(|it| **it == *line.version);
            is_of_request && is_of_version && since.is_none_or(|since| line.time >= since)
        }
    }

    /// The end of a sentence about the lines that it selects.
    pub fn describe(&self) -> String {
        let mut words = String::new();
        if let Some(version) = &self.version {
            words += &format!(" of {version}");
        }
        if let Some(id) = &self.request_id {
            words += &format!(" with request id {id}");
        }
        if let Some(since) = self.since {
            words += &format!(" since {since:.0}");
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_duration_or_a_time_with_its_zone() {
        let ago = Timestamp::now().duration_since(since("10m").unwrap());
        assert!((590..610).contains(&ago.as_secs()));
        let time = since("2030-01-02T16:04:05+01:00").unwrap();
        assert_eq!(time.to_string(), "2030-01-02T15:04:05Z");
        for text in ["2030-01-02T15:04:05", "yesterday", "-5m", ""] {
            assert!(since(text).unwrap_err().contains("duration"), "{text}");
        }
    }
}

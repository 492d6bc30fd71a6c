//! `provisionedConcurrency.windows`: how many pods a function asks for at a time of day.
//!
//! A window is open from each tick of its schedule until just before its duration has passed. The
//! largest that is open replaces the base target, even if that is higher.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    common::{Problem, duration},
    function_extras::{ProvisionedConcurrency, Window},
    reason::Reason,
    schedule::Schedule,
};

const LONGEST_NAME: usize = 63;
/// Schedules count whole seconds.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Default)]
pub struct Windows<'a> {
    base: u32,
    valid: Vec<Valid<'a>>,
    /// The first window that is left out, and why.
    pub problem: Option<Problem>,
}

struct Valid<'a> {
    window: &'a Window,
    schedule: Schedule,
    duration: Duration,
}

/// What is asked for at one time.
#[derive(Debug, PartialEq)]
pub struct Level<'a> {
    pub target: u32,
    /// The window that sets it, if one is open.
    pub window: Option<&'a str>,
    /// It stays so at least until then; with `None`, for ever.
    pub until: Option<Timestamp>,
}

impl<'a> Windows<'a> {
    /// `@every` counts from `origin`.
    pub fn parse(asked: &'a ProvisionedConcurrency, origin: Timestamp) -> Self {
        let mut windows = Self {
            base: asked.target,
            ..Self::default()
        };
        let all = asked.windows.as_deref().unwrap_or_default();
        for (index, window) in all.iter().enumerate() {
            match Valid::parse(window, &all[..index], origin) {
                Ok(valid) => windows.valid.push(valid),
                Err(cause) if windows.problem.is_none() => {
                    let message =
                        format!("provisionedConcurrency.windows[{index}] is ignored: {cause}");
                    windows.problem = Some(Problem::new(Reason::InvalidWindow, message));
                }
                Err(_) => {}
            }
        }
        windows
    }

    /// The most that is ever asked for.
    pub fn largest(&self) -> u32 {
        let targets = self.valid.iter().map(|valid| valid.window.target);
        targets.fold(self.base, u32::max)
    }

    pub fn at(&self, time: Timestamp) -> Level<'a> {
        let mut largest: Option<&Window> = None;
        let mut edges = Vec::new();
        for valid in &self.valid {
            let Some(opened) = valid.opened(time) else {
                edges.extend(valid.schedule.after(time));
                continue;
            };
            edges.extend(opened.checked_add(valid.duration).ok());
            if largest.is_none_or(|other| other.target < valid.window.target) {
                largest = Some(valid.window);
            }
        }
        Level {
            target: largest.map_or(self.base, |window| window.target),
            window: largest.map(|window| window.name.as_str()),
            until: edges.into_iter().min(),
        }
    }
}

impl<'a> Valid<'a> {
    fn parse(window: &'a Window, earlier: &[Window], origin: Timestamp) -> Result<Self, String> {
        let Window { name, start, .. } = window;
        if !(1..=LONGEST_NAME).contains(&name.chars().count()) {
            return Err(format!("its name needs 1 to {LONGEST_NAME} characters"));
        }
        if earlier.iter().any(|other| other.name == *name) {
            return Err(format!("an earlier window is named {name:?} too"));
        }
        let duration = duration(&window.duration).map_err(|cause| format!("duration {cause}"))?;
        if !(SHORTEST..=LONGEST).contains(&duration) {
            return Err("its duration must be from 1s to 8784h, which is a year".into());
        }
        let schedule =
            Schedule::parse(start, origin).map_err(|cause| format!("start {start:?}: {cause}"))?;
        if schedule.after(origin).is_none() {
            return Err(format!("start {start:?}: that date never comes"));
        }
        Ok(Self {
            window,
            schedule,
            duration,
        })
    }

    /// The last tick, if the window is open at this time.
    fn opened(&self, time: Timestamp) -> Option<Timestamp> {
        let due_after = |from| self.schedule.after(from).filter(|tick| *tick <= time);
        let mut last = due_after(time.checked_sub(self.duration).ok()?)?;
        // It may have opened again millions of times, so the search halves what is left.
        let mut none_after = time;
        while let Some(next) = due_after(last) {
            let middle = next.checked_add(none_after.duration_since(next) / 2).ok()?;
            last = due_after(middle).unwrap_or_else(|| {
                none_after = middle;
                next
            });
        }
        Some(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(windows: &[(&str, &str, &str, u32)]) -> ProvisionedConcurrency {
        let window = |&(name, start, duration, target): &(&str, &str, &str, u32)| Window {
            name: name.into(),
            start: start.into(),
            duration: duration.into(),
            target,
        };
        ProvisionedConcurrency {
            target: 2,
            windows: Some(windows.iter().map(window).collect()),
        }
    }

    /// The target, and when it may change, in UTC and without the year.
    fn level(asked: &ProvisionedConcurrency, time: &str) -> String {
        let time = format!("2026-{time}Z").parse().unwrap();
        let level = Windows::parse(asked, Timestamp::UNIX_EPOCH).at(time);
        let until = level.until.unwrap().strftime("%m-%dT%T");
        format!("{} until {until}", level.target)
    }

    #[test]
    fn the_largest_open_window_replaces_the_base_even_if_it_is_lower() {
        let asked = asked(&[
            ("day", "0 9 * * *", "8h", 5),
            ("noon", "0 12 * * *", "90m", 9),
            ("night", "0 22 * * *", "8h", 0),
        ]);
        for (time, expected) in [
            ("01-01T08:59:59.9", "2 until 01-01T09:00:00"),
            ("01-01T09:00:00", "5 until 01-01T12:00:00"),
            ("01-01T13:29:59.9", "9 until 01-01T13:30:00"),
            ("01-01T13:30:00", "5 until 01-01T17:00:00"),
            ("01-01T17:00:00", "2 until 01-01T22:00:00"),
            ("01-02T03:00:00", "0 until 01-02T06:00:00"),
        ] {
            assert_eq!(level(&asked, time), expected, "{time}");
        }
    }

    #[test]
    fn a_duration_is_elapsed_time_when_clocks_change() {
        let asked = asked(&[("early", "CRON_TZ=Europe/Paris 30 2 * * *", "2h", 5)]);
        for (time, expected) in [
            ("03-29T00:45:00", "2 until 03-29T01:00:00"),
            ("03-29T02:45:00", "5 until 03-29T03:00:00"),
            ("10-25T01:45:00", "5 until 10-25T02:30:00"),
            ("10-25T03:15:00", "2 until 10-26T01:30:00"),
        ] {
            assert_eq!(level(&asked, time), expected, "{time}");
        }
    }

    #[test]
    fn a_window_that_keeps_opening_is_looked_at_once_in_its_duration() {
        let asked = asked(&[("always", "* * * * * *", "720h", 5)]);
        assert_eq!(level(&asked, "01-01T00:00:00.5"), "5 until 01-31T00:00:00");
    }

    #[test]
    fn a_mistake_is_named_and_costs_only_its_own_window() {
        for (window, cause) in [
            (("", "@daily", "1h", 9), "1 to 63 characters"),
            (("good", "@daily", "1h", 9), "named \"good\" too"),
            (("a", "@daily", "an hour", 9), "not a duration"),
            (("a", "@daily", "0s", 9), "from 1s"),
            (("a", "@daily", "9000h", 9), "a year"),
            (("a", "9 * *", "1h", 9), "3 fields"),
            (("a", "0 0 30 2 *", "1h", 9), "never comes"),
            (("a", "TZ=Mars @daily", "1h", 9), "not a time zone"),
        ] {
            let asked = asked(&[("good", "@daily", "1h", 5), window]);
            let windows = Windows::parse(&asked, Timestamp::UNIX_EPOCH);
            assert_eq!(windows.largest(), 5);
            let message = windows.problem.unwrap().message;
            assert!(message.contains("windows[1]"), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_window_closes_its_duration_after_its_last_tick(
            period in 1..500_i64, seconds in 1..5000_i64, millis in 0..10_000_000_i64,
        ) {
            let asked = asked(&[("a", &format!("@every {period}s"), &format!("{seconds}s"), 5)]);
            let now = Timestamp::from_millisecond(millis).unwrap();
            let level = Windows::parse(&asked, Timestamp::UNIX_EPOCH).at(now);
            let tick = now.as_second() / period * period;
            let is_open = now.as_second() < tick + seconds;
            let expected = if is_open { (5, tick + seconds) } else { (2, tick + period) };
            assert_eq!((level.target, level.until.unwrap().as_second()), expected);
        }
    }
}

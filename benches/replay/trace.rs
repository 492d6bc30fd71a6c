//! Turns a trace of calls per minute into the times at which functions need a new pod.

use std::{collections::HashMap, fs, path::Path};

/// Functions keep the defaults: one call on a pod at a time, and 120 s of idleness before a pod
/// goes.
pub const IDLE_SECONDS: f64 = 120.0;
pub const MAX_PODS: usize = 500;
/// A minute's calls are all held in memory.
const MAX_NUMBER: f64 = 1e8;
/// The percentiles that the last columns of the durations give.
const PERCENTILES: [f64; 7] = [0.0, 0.01, 0.25, 0.5, 0.75, 0.99, 1.0];

/// How a minute's calls are placed within it, of which the trace says nothing.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// Each at a time of its own, at random.
    Random,
    /// At equal gaps, from an offset that is fixed for each function, as periodic callers would.
    Even,
    /// As `Even`, but from within the minute's first two seconds, as timers would.
    OnTheMinute,
}

pub struct Function {
    per_minute: Vec<u32>,
    /// In seconds, at [`PERCENTILES`].
    durations: Vec<f64>,
}

fn rows(file: &Path) -> Result<Vec<(String, Vec<f64>)>, String> {
    let text = fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?;
    let row = |(index, line): (usize, &str)| {
        let cells: Vec<_> = line
            .split(',')
            .map(|cell| cell.trim().trim_matches('"'))
            .collect();
        let number = |cell: &&str| {
            cell.parse()
                .ok()
                .filter(|number| (0.0..=MAX_NUMBER).contains(number))
        };
        let numbers: Option<Vec<f64>> = cells.iter().skip(3).map(number).collect();
        let numbers = numbers.filter(|numbers| numbers.len() >= PERCENTILES.len());
        Ok((
            cells[0].to_owned(),
            numbers.ok_or(format!(
                "{}, line {}: expected three names, then numbers from 0 to {MAX_NUMBER}",
                file.display(),
                index + 1
            ))?,
        ))
    };
    text.split(['\n', '\r'])
        .filter(|line| !line.trim().is_empty())
        .enumerate()
        .skip(1)
        .map(row)
        .collect()
}

pub fn read(folder: &Path) -> Result<Vec<Function>, String> {
    let durations: HashMap<_, _> = rows(&folder.join("azure-durations.csv"))?
        .into_iter()
        .collect();
    let function = |(name, calls): (String, Vec<f64>)| {
        let row = durations
            .get(&name)
            .ok_or(format!("function {name} has no durations"))?;
        let durations = row[row.len() - PERCENTILES.len()..]
            .iter()
            .map(|millis| millis / 1000.0)
            .collect();
        Ok(Function {
            per_minute: calls.into_iter().map(|calls| calls as u32).collect(),
            durations,
        })
    };
    let calls = rows(&folder.join("azure-invocations.csv"))?;
    if calls
        .iter()
        .flat_map(|(_, calls)| calls)
        .all(|calls| *calls < 1.0)
    {
        return Err("azure-invocations.csv has no calls".into());
    }
    calls.into_iter().map(function).collect()
}

impl Function {
    pub fn seconds(&self) -> f64 {
        self.per_minute.len() as f64 * 60.0
    }

    fn duration(&self, rank: f64) -> f64 {
        let upper = PERCENTILES
            .iter()
            .position(|percentile| rank < *percentile)
            .unwrap_or(PERCENTILES.len() - 1);
        let along = (rank - PERCENTILES[upper - 1]) / (PERCENTILES[upper] - PERCENTILES[upper - 1]);
        self.durations[upper - 1] + along * (self.durations[upper] - self.durations[upper - 1])
    }

    /// Gives each call's time and duration, in order.
    pub fn each_call(
        &self,
        spread: Spread,
        random: &mut fastrand::Rng,
        mut call: impl FnMut(f64, f64),
    ) {
        let offset = random.f64();
        for (minute, calls) in self.per_minute.iter().enumerate() {
            let gap = 60.0 / f64::from(*calls);
            let place = |index| match spread {
                Spread::Random => random.f64() * 60.0,
                Spread::Even => (f64::from(index) + offset) * gap,
                Spread::OnTheMinute => f64::from(index) * gap + offset * gap.min(2.0),
            };
            let mut times: Vec<_> = (0..*calls)
                .map(place)
                .map(|within| minute as f64 * 60.0 + within)
                .collect();
            times.sort_by(f64::total_cmp);
            for time in times {
                call(time, self.duration(random.f64()));
            }
        }
    }

    /// As in the router, a call takes the oldest free pod, so that spare ones fall idle.
    pub fn claims(&self, spread: Spread, random: &mut fastrand::Rng) -> Vec<f64> {
        let mut free_at = Vec::<f64>::new();
        let mut claims = Vec::new();
        self.each_call(spread, random, |time, duration| {
            free_at.retain(|free| time - free < IDLE_SECONDS);
            let end = time + duration;
            let pods = free_at.len();
            match free_at.iter_mut().find(|free| **free <= time) {
                Some(pod) => *pod = end,
                None if pods < MAX_PODS => {
                    free_at.push(end);
                    claims.push(time);
                }
                None => {}
            }
        });
        claims
    }
}

//! Samples, and waiting for a machine quiet enough to take them.

use std::{fs, thread, time::Duration};

use crate::harness::{seconds, within};

/// Samples of one thing, in the order taken. Its name says the unit.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    pub samples: Vec<f64>,
}

impl Series {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            samples: Vec::new(),
        }
    }

    /// In milliseconds.
    pub fn push(&mut self, sample: Duration) {
        self.samples.push(sample.as_secs_f64() * 1000.0);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Interpolates between the two nearest samples.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = fraction * (sorted.len() - 1) as f64;
        let below = sorted[rank.floor() as usize];
        let above = sorted[rank.ceil() as usize];
        below + (above - below) * rank.fract()
    }

    pub fn summary(&self) -> [f64; 3] {
        [self.median(), self.quantile(0.9), self.quantile(1.0)]
    }
}

/// The indexes below `count`, starting from another in each round, so that none always goes first.
pub fn in_turn(round: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| (index + round) % count)
}

/// Returns once the processors have been at least three quarters idle for 300 ms. An idle cluster
/// allows that; a pod that is starting does not.
pub fn wait_for_quiet() {
    let idle_share = || {
        let idleness = Idleness::from_now();
        thread::sleep(Duration::from_millis(300));
        idleness.share()
    };
    within(
        seconds(120),
        "the machine is three quarters idle",
        idle_share,
        |share| *share >= 0.75,
    );
}

/// How idle the processors have been since a moment.
pub struct Idleness {
    idle: f64,
    all: f64,
}

impl Idleness {
    pub fn from_now() -> Self {
        let (idle, all) = processor_ticks();
        Self { idle, all }
    }

    pub fn share(&self) -> f64 {
        let (idle, all) = processor_ticks();
        (idle - self.idle) / (all - self.all)
    }
}

/// Idle ticks and all ticks since boot.
fn processor_ticks() -> (f64, f64) {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    // cpu user nice system idle iowait irq softirq steal
    let ticks: Vec<f64> = stat
        .split_whitespace()
        .skip(1)
        .take(8)
        .map(|field| field.parse().unwrap())
        .collect();
    (ticks[3] + ticks[4], ticks.iter().sum())
}

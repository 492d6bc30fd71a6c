//! Samples, reports, and waiting for a machine quiet enough to take them.

use std::{fmt, fs, thread, time::Duration};

use crate::harness::{Value, json, seconds, within};

/// Timings of one thing, in milliseconds, in the order taken.
pub struct Series {
    name: &'static str,
    samples: Vec<f64>,
}

impl Series {
    pub fn new(name: &'static str) -> Self {
        Self { name, samples: Vec::new() }
    }

    pub fn push(&mut self, sample: Duration) {
        self.samples.push(sample.as_secs_f64() * 1000.0);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Interpolates between the two nearest samples.
    fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = fraction * (sorted.len() - 1) as f64;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    fn summary(&self) -> [f64; 3] {
        [self.median(), self.quantile(0.9), self.quantile(1.0)]
    }
}

/// What a scenario measured, and whether that meets its target.
pub struct Report {
    pub series: Vec<Series>,
    /// Working sets, in MiB.
    pub memory: Vec<(&'static str, f64)>,
    pub target: String,
    pub met: bool,
}

impl Report {
    pub fn to_json(&self) -> Value {
        let series = self.series.iter().map(|series| {
            let [median, p90, max] = series.summary();
            json!({"name": series.name, "median": median, "p90": p90, "max": max, "samples": series.samples})
        });
        let memory = self.memory.iter().map(|(name, mebibytes)| json!({"name": name, "mebibytes": mebibytes}));
        let (series, memory): (Value, Value) = (series.collect(), memory.collect());
        json!({"unit": "ms", "series": series, "memory": memory, "target": self.target, "met": self.met})
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<36}{:>8}{:>9}{:>9}{:>9}", "milliseconds", "samples", "median", "p90", "max")?;
        for series in &self.series {
            let [median, p90, max] = series.summary();
            writeln!(f, "{:<36}{:>8}{median:>9.2}{p90:>9.2}{max:>9.2}", series.name, series.samples.len())?;
        }
        for (name, mebibytes) in &self.memory {
            writeln!(f, "{name}: {mebibytes:.1} MiB")?;
        }
        write!(f, "{}: {}", self.target, if self.met { "met" } else { "NOT MET" })
    }
}

/// Returns once the processors have been at least three quarters idle for 300 ms. An idle cluster allows that; a pod
/// that is starting does not.
pub fn wait_for_quiet() {
    let idle_share = || {
        let (idle_before, all_before) = processor_ticks();
        thread::sleep(Duration::from_millis(300));
        let (idle, all) = processor_ticks();
        (idle - idle_before) / (all - all_before)
    };
    within(seconds(120), "the machine is three quarters idle", idle_share, |share| *share >= 0.75);
}

/// Idle ticks and all ticks since boot.
fn processor_ticks() -> (f64, f64) {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    // cpu user nice system idle iowait irq softirq steal
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(|field| field.parse().unwrap()).collect();
    (ticks[3] + ticks[4], ticks.iter().sum())
}

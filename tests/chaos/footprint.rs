//! Whether the memory and descriptors of the roles' processes stay flat.

use std::collections::BTreeMap;

use crate::{harness::*, replicas::*, report::Finding};

/// A metric, and the factor and the amount by which it may grow. Descriptors vary with the calls in
/// flight.
const TOLERANCES: [(&str, f64, f64); 2] = [
    ("process_resident_memory_bytes", 1.1, 2.0 * 1024.0 * 1024.0),
    ("process_open_fds", 1.0, 10.0),
];

#[derive(Default)]
pub struct Footprints {
    /// By pod, container and the index of the tolerance.
    series: BTreeMap<(String, String, usize), Vec<f64>>,
    rounds: usize,
}

fn median(samples: &[f64]) -> f64 {
    let mut samples = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

impl Footprints {
    pub fn sample(&mut self, replicas: &Replicas) {
        self.rounds += 1;
        for pod in [&replicas.leader, &replicas.standby]
            .into_iter()
            .chain(&replicas.routers)
        {
            for (index, (name, ..)) in TOLERANCES.iter().enumerate() {
                let value = metric(pod, name, "")
                    .filter(|value| *value > 0.0)
                    .expect("a role has no process metrics");
                self.series
                    .entry((pod.name().into(), container(pod).into(), index))
                    .or_default()
                    .push(value);
            }
        }
    }

    /// Compares the median of the last quarter with that of the second; the first is for warming
    /// up.
    pub fn judge(&self) -> Finding {
        let quarter = self.rounds / 4;
        let mut cases = Vec::new();
        for ((pod, _, index), samples) in &self.series {
            let (name, factor, amount) = TOLERANCES[*index];
            if samples.len() < self.rounds {
                cases.push(format!(
                    "a process of {pod} did not last, so its {name} cannot be judged"
                ));
                continue;
            }
            let early = median(&samples[quarter..2 * quarter]);
            let late = median(&samples[self.rounds - quarter..]);
            let limit = early * factor + amount;
            let line = format!("{pod} {name}: {early} then {late}, limit {limit:.0}");
            println!("         {line}");
            if late > limit {
                cases.push(line);
            }
        }
        Finding::forbidden("memory or descriptors not flat", cases)
    }
}

//! What a scenario measured, and whether that meets its targets.

use std::fmt;

use crate::{
    harness::{Value, json},
    measure::Series,
};

#[derive(Default)]
pub struct Report {
    pub series: Vec<Series>,
    figures: Vec<(String, f64)>,
    targets: Vec<Target>,
}

struct Target {
    what: String,
    value: f64,
    bound: String,
    met: bool,
}

impl Report {
    /// A single figure. Its name says the unit.
    pub fn note(&mut self, name: impl Into<String>, value: f64) {
        self.figures.push((name.into(), value));
    }

    pub fn at_most(&mut self, what: impl Into<String>, value: f64, limit: f64) {
        self.targets.push(Target {
            what: what.into(),
            value,
            bound: format!("<= {limit:.2}"),
            met: (0.0..=limit).contains(&value),
        });
    }

    pub fn below(&mut self, what: impl Into<String>, value: f64, limit: f64) {
        self.targets.push(Target {
            what: what.into(),
            value,
            bound: format!("< {limit:.2}"),
            met: (0.0..limit).contains(&value),
        });
    }

    pub fn at_least(&mut self, what: impl Into<String>, value: f64, limit: f64) {
        self.targets.push(Target {
            what: what.into(),
            value,
            bound: format!(">= {limit:.2}"),
            met: value >= limit,
        });
    }

    pub fn append(&mut self, other: Self) {
        self.series.extend(other.series);
        self.figures.extend(other.figures);
        self.targets.extend(other.targets);
    }

    pub fn is_met(&self) -> bool {
        self.targets.iter().all(|target| target.met)
    }

    pub fn to_json(&self) -> Value {
        let series = self.series.iter().map(|series| {
            let [median, p90, max] = series.summary();
            json!({
                "name": series.name,
                "median": median,
                "p90": p90,
                "max": max,
                "samples": series.samples,
            })
        });
        let figures = self
            .figures
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        let targets = self.targets.iter().map(
            |it| json!({"name": it.what, "value": it.value, "bound": it.bound, "met": it.met}),
        );
        json!({
            "series": series.collect::<Value>(),
            "figures": figures.collect::<Value>(),
            "targets": targets.collect::<Value>(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.series.is_empty() {
            writeln!(
                f,
                "{:<60}{:>8}{:>11}{:>11}{:>11}",
                "", "samples", "median", "p90", "max"
            )?;
        }
        for series in &self.series {
            let [median, p90, max] = series.summary();
            writeln!(
                f,
                "{:<60}{:>8}{median:>11.2}{p90:>11.2}{max:>11.2}",
                series.name,
                series.samples.len()
            )?;
        }
        for (name, value) in &self.figures {
            writeln!(f, "{name:<68}{value:>11.2}")?;
        }
        for Target {
            what,
            value,
            bound,
            met,
        } in &self.targets
        {
            writeln!(
                f,
                "{what:<68}{value:>11.3} {bound:<10} {}",
                if *met { "met" } else { "NOT MET" }
            )?;
        }
        Ok(())
    }
}

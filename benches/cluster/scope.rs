//! The options that narrow `real`, `redeploy`, `rollback`, `crowd`, `fleet` and `scale`, for a quick
//! look.

use std::num::NonZeroUsize;

use clap::builder::RangedU64ValueParser;

use crate::{crowd, examples::EXAMPLES};

#[derive(clap::Args)]
pub struct Scope {
    /// Run only these cases of `real` and `crowd`. Default: all.
    #[arg(long = "case", value_delimiter = ',', value_parser = case_names())]
    cases: Vec<String>,
    /// How many samples `real`, `redeploy`, `rollback`, `crowd` and `scale` take of each thing.
    #[arg(long)]
    samples: Option<NonZeroUsize>,
    /// How many functions `scale` goes on to, after 10,000.
    #[arg(long, default_value_t = 50_000)]
    pub functions: usize,
    /// How many function pods `fleet` simulates.
    #[arg(long, default_value_t = 5000, value_parser = RangedU64ValueParser::<usize>::from(20..=20_000))]
    pub pods: usize,
}

fn case_names() -> Vec<&'static str> {
    let examples = EXAMPLES.iter().map(|example| example.name);
    let crowds = crowd::CASES.iter().map(|(name, _)| *name);
    examples.chain(crowds).collect()
}

impl Scope {
    pub fn includes(&self, case: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|chosen| chosen == case)
    }

    pub fn samples_or(&self, usual: usize) -> usize {
        self.samples.map_or(usual, NonZeroUsize::get)
    }
}

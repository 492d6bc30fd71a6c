//! Replays a day of calls through the operator's own sizing policy, beside the best pool of a fixed
//! size. `make replay DATA=FOLDER` runs it; docs/performance.md says what the folder holds.

mod pool;
mod trace;

use std::{env, path::Path, process::ExitCode};

use pool::{Sizing, replay};
use trace::{Function, Spread};

const TARGET: f64 = 0.5;
const POOL_MAX: u32 = 500;
const SEED: u64 = 1;

/// Prints a row for a pool that one in every `one_in` functions shares, and returns its ratio of
/// misses.
fn compare(functions: &[Function], one_in: usize, spread: Spread) -> f64 {
    let mut random = fastrand::Rng::with_seed(SEED);
    let seconds = functions.iter().map(Function::seconds).fold(0.0, f64::max);
    let mut claims: Vec<_> = functions
        .iter()
        .step_by(one_in)
        .flat_map(|it| it.claims(spread, &mut random))
        .collect();
    claims.sort_by(f64::total_cmp);
    let adaptive = replay(&claims, seconds, Sizing::UpTo(POOL_MAX));
    // Rounding up favours the fixed pool.
    let mut sizes =
        (0..=POOL_MAX).map(|size| (size, replay(&claims, seconds, Sizing::Fixed(size))));
    let (size, fixed) = sizes
        .find(|(_, fixed)| fixed.idle >= adaptive.idle)
        .unwrap_or_default();
    let ratio = f64::from(adaptive.misses) / f64::from(fixed.misses.max(1));
    println!(
        "{:>9}{:>13}{:>8}{:>11.1}{:>8}{size:>7}{:>11.1}{:>8}{ratio:>7.2}",
        functions.len().div_ceil(one_in),
        format!("{spread:?}"),
        claims.len(),
        adaptive.idle,
        adaptive.misses,
        fixed.idle,
        fixed.misses
    );
    ratio
}

fn main() -> ExitCode {
    // Cargo passes `--bench`.
    let folder = env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'));
    let folder =
        folder.ok_or_else(|| "name the trace's folder: make replay DATA=FOLDER".to_owned());
    let functions = match folder.and_then(|folder| trace::read(Path::new(&folder))) {
        Ok(functions) => functions,
        Err(cause) => {
            eprintln!("{cause}");
            return ExitCode::FAILURE;
        }
    };
    println!("functions       spread  claims  idle pods  misses  fixed  idle pods  misses  ratio");
    let ratios = [1, 3, 10].map(|one_in| {
        [Spread::Random, Spread::Even, Spread::OnTheMinute]
            .map(|it| compare(&functions, one_in, it))
    });
    let met = ratios[0].iter().all(|ratio| *ratio <= TARGET);
    println!(
        "with all functions, at most {TARGET} times a fixed pool's misses: {}",
        if met { "met" } else { "NOT MET" }
    );
    if met {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

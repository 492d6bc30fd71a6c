//! Replays a day of calls through the operator's own policies: its sizing beside the best pool of a
//! fixed size, and its learned idle time beside the fixed one. `make replay DATA=FOLDER` runs it;
//! docs/performance.md says what the folder holds.

mod idle;
mod pool;
mod trace;

use std::{env, path::Path, process::ExitCode};

use idle::{Overlap, Pods, Tally};
use pool::{Sizing, replay};
use trace::{Function, Spread};

const SPREADS: [Spread; 3] = [Spread::Random, Spread::Even, Spread::OnTheMinute];
const TARGET: f64 = 0.5;
/// Of the cold starts under the fixed idle time.
const LEARNED_TARGET: f64 = 1.0 / 3.0;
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

/// Prints a row for each idle policy, and returns whether the learned one has met its target.
fn compare_idle(functions: &[Function], overlap: Overlap, spread: Spread) -> bool {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut fixed = Tally::default();
    let mut learned = Tally::default();
    for function in functions {
        let mut fixed_pods = Pods::new(overlap, false, fixed);
        let mut learned_pods = Pods::new(overlap, true, learned);
        function.each_call(spread, &mut random, |time, duration| {
            fixed_pods.call(time, duration);
            learned_pods.call(time, duration);
        });
        fixed = fixed_pods.finish(function.seconds());
        learned = learned_pods.finish(function.seconds());
    }
    let ratio = |tally: &Tally| tally.cold_starts as f64 / fixed.cold_starts.max(1) as f64;
    for (policy, tally) in [("fixed", fixed), ("learned", learned)] {
        println!(
            "{:>9}{:>13}{policy:>9}{:>13}{:>7.2}{:>18.0}{:>15}{:>13}{:>8}",
            format!("{overlap:?}"),
            format!("{spread:?}"),
            tally.cold_starts,
            ratio(&tally),
            tally.idle_seconds / 60.0,
            tally.loads_on_call,
            tally.loads_ahead,
            tally.wasted,
        );
    }
    ratio(&learned) <= LEARNED_TARGET && learned.idle_seconds <= fixed.idle_seconds
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "NOT MET" }
}

fn sizing_meets_target(functions: &[Function]) -> bool {
    println!("functions       spread  claims  idle pods  misses  fixed  idle pods  misses  ratio");
    let ratios = [1, 3, 10].map(|one_in| SPREADS.map(|it| compare(functions, one_in, it)));
    let met = ratios[0].iter().all(|ratio| *ratio <= TARGET);
    println!(
        "with all functions, at most {TARGET} times a fixed pool's misses: {}",
        verdict(met)
    );
    met
}

/// The policy times a function's last pod, so its target is for functions that need no other.
fn learning_meets_target(functions: &[Function]) -> bool {
    println!(
        "\n  overlap       spread   policy  cold starts  ratio  idle pod-minutes  loads on call  \
         loads ahead  wasted"
    );
    let met = SPREADS.map(|it| compare_idle(functions, Overlap::Shared, it));
    for spread in SPREADS {
        compare_idle(functions, Overlap::OnePerPod, spread);
    }
    let met = !met.contains(&false);
    println!(
        "on a shared pod, at most a third of the cold starts for no more idle time: {}",
        verdict(met)
    );
    met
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
    let sizing = sizing_meets_target(&functions);
    let learning = learning_meets_target(&functions);
    if sizing && learning {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

//! How a route's calls are shared between the old function and the new.

use crate::api::{canary::CanaryConfigSpec, function_reference::Weights};

pub fn weight(weights: &Weights, function: &str) -> i64 {
    weights.get(function).copied().unwrap_or_default()
}

/// The new function's part of the two functions' joint share.
pub fn percent(weights: &Weights, spec: &CanaryConfigSpec) -> u32 {
    let old = i128::from(weight(weights, &spec.oldfunction));
    let new = i128::from(weight(weights, &spec.newfunction));
    u32::try_from(new * 100 / (old + new).max(1)).unwrap_or_default()
}

/// The two functions' joint share, split so. Other functions keep theirs.
pub fn split(weights: &Weights, spec: &CanaryConfigSpec, percent: u32) -> Weights {
    let old = &spec.oldfunction;
    let new = &spec.newfunction;
    let joint = weight(weights, old).saturating_add(weight(weights, new));
    let percent = i64::from(percent);
    let mut scaled = weights.clone();
    for weight in scaled.values_mut() {
        *weight = weight.saturating_mul(100);
    }
    scaled.insert(old.clone(), joint.saturating_mul(100 - percent));
    scaled.insert(new.clone(), joint.saturating_mul(percent));
    if scaled.values().all(|weight| weight % 100 == 0) {
        for weight in scaled.values_mut() {
            *weight /= 100;
        }
    }
    scaled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(weights: &[(&str, i64)], percent: u32) -> Vec<i64> {
        let spec = CanaryConfigSpec {
            oldfunction: "old".into(),
            newfunction: "new".into(),
            ..Default::default()
        };
        let weights = weights
            .iter()
            .map(|(name, weight)| ((*name).to_owned(), *weight));
        split(&weights.collect(), &spec, percent)
            .into_values()
            .collect()
    }

    #[test]
    fn a_third_function_keeps_its_share() {
        assert_eq!(shares(&[("old", 100)], 20), [20, 80]);
        assert_eq!(shares(&[("old", 1), ("third", 1)], 25), [25, 75, 100]);
        assert_eq!(
            shares(&[("new", 25), ("old", 75), ("third", 100)], 100),
            [100, 0, 100]
        );
    }
}

//! How a function's Deployment scales, whichever executor it belongs to.

use crate::api::{
    Function,
    function::{ExecutionStrategy, Executor},
};

/// A hybrid function's Deployment outlasts a pause of this many seconds whatever `idletimeout` is,
/// or regular pauses would make it flap.
const LEAST_HYBRID_IDLE: u32 = 30;

pub struct Scaling {
    /// It names the Deployment, and labels its pods.
    pub executor: Executor,
    pub strategy: ExecutionStrategy,
    pub idle_seconds: u32,
}

impl Scaling {
    pub fn of(function: &Function) -> Self {
        let spec = &function.spec;
        if spec.is_hybrid() {
            return Self::of_hybrid(function);
        }
        Self {
            executor: spec.executor(),
            strategy: spec.strategy().clone(),
            idle_seconds: spec.idle_seconds(),
        }
    }

    /// As under newdeploy, within the limits that the function has on the pool.
    fn of_hybrid(function: &Function) -> Self {
        let spec = &function.spec;
        let mut strategy = spec.strategy().clone();
        strategy.eager_creation = false;
        strategy.max_scale = match strategy.max_scale {
            0 => spec.max_pods(),
            asked => asked.min(spec.max_pods()),
        };
        strategy.min_scale = strategy.min_scale.min(spec.max_pods());
        // Calls wait once a pod's slots are taken, whatever its CPU does, so that is when the next
        // pod is due.
        let slots = spec.slots_per_pod();
        if !strategy.asks_for_an_hpa() && !(1..=slots).contains(&strategy.target_in_flight) {
            strategy.target_in_flight = slots;
        }
        Self {
            executor: Executor::Newdeploy,
            strategy,
            idle_seconds: spec.idle_seconds().max(LEAST_HYBRID_IDLE),
        }
    }

    /// Whether the operator scales it on its calls in flight, in the place of an HPA.
    pub fn follows_load(&self) -> bool {
        self.strategy.target_in_flight > 0
    }
}

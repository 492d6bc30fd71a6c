//! Whether a pool's pods suit a function: as they are, once resized, or never.

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};
use serde_json::{from_value, json};

use super::variables::{Variables, need_a_new_process};
use crate::{
    api::{
        Function,
        common::{Problem, amount, memory_limit},
        reason::Reason,
    },
    scheduler::Fit,
    workload::pod::merge::merge,
};

/// Kubernetes rounds quantities to thousandths, so a smaller difference than this is none.
const ROUNDING: f64 = 5e-4;

/// The runtime's resources with the function's laid over them.
pub fn resources(function: &Function, runtime: &Container) -> ResourceRequirements {
    let mut all = json!(runtime.resources.clone().unwrap_or_default());
    merge(&mut all, &json!(function.spec.resources.requirements()));
    from_value(all).unwrap_or_default()
}

/// The API server would say so only once a call needs a pod.
pub fn check_resources(function: &Function, runtime: &Container) -> Result<(), Problem> {
    let wanted = resources(function, runtime);
    let limits = wanted.limits.unwrap_or_default();
    for (name, request) in wanted.requests.iter().flatten() {
        if let Some(limit) = limits.get(name)
            && let (Some(asked), Some(most)) = (amount(request), amount(limit))
            && asked - most > ROUNDING
        {
            let message = format!(
                "requests.{name} ({}) is above its limit ({}); raise limits.{name}",
                request.0, limit.0
            );
            return Err(Problem::new(Reason::InvalidResources, message));
        }
    }
    Ok(())
}

/// What the function asks of a pod with this runtime, and the memory limit that its code must wait
/// for.
pub fn of(
    function: &Function,
    runtime: &Container,
    interface: u32,
    variables: &Variables,
) -> (Fit, Option<u64>) {
    let own = function.spec.resources.requirements();
    let had = runtime.resources.clone().unwrap_or_default();
    let wanted = resources(function, runtime);
    let mut names = own
        .requests
        .iter()
        .chain(&own.limits)
        .flat_map(|values| values.keys());
    let restarts = runtime
        .resize_policy
        .iter()
        .flatten()
        .any(|policy| policy.restart_policy == "RestartContainer");
    let never = if interface == 1 && !variables.is_empty() {
        Some("a version 1 runtime takes no variables".into())
    } else if own.claims.is_some() || names.any(|name| name != "cpu" && name != "memory") {
        Some("only CPU and memory can be changed in a running pod".into())
    } else if restarts && wanted != had {
        Some("the Environment's resizePolicy would restart the runtime".into())
    } else {
        need_a_new_process(function, variables)
    };
    let fit = match never {
        Some(why) => Fit::Never(why),
        None if wanted == had => Fit::AsItIs,
        None => Fit::Resized,
    };
    let awaited = memory_limit(&wanted).filter(|wanted| memory_limit(&had) != Some(*wanted));
    (fit, awaited)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::testing::object;

    #[test]
    fn another_memory_limit_is_waited_for_and_only_cpu_and_memory_are_resized() {
        let runtime =
            from_value(json!({"name": "r", "resources": {"limits": {"memory": "128Mi"}}})).unwrap();
        let asks = |limits| {
            of(
                &object("f", json!({"resources": {"limits": limits}})),
                &runtime,
                3,
                &[].into(),
            )
        };
        assert_eq!(
            asks(json!({"memory": "128Mi", "cpu": "0"})),
            (Fit::AsItIs, None)
        );
        assert_eq!(
            asks(json!({"memory": "0.1G"})),
            (Fit::Resized, Some(100_000_000))
        );
        assert_eq!(
            asks(json!({"memory": "0.5Gi"})),
            (Fit::Resized, Some(512 << 20))
        );
        assert!(matches!(
            asks(json!({"ephemeral-storage": "1Gi"})),
            (Fit::Never(_), None)
        ));
        let allows = |size| {
            check_resources(
                &object("f", json!({"resources": {"requests": {"memory": size}}})),
                &runtime,
            )
            .is_ok()
        };
        assert_eq!(["0.125Gi", "129Mi"].map(allows), [true, false]);
    }
}

//! A hybrid function's Deployment.

use serde_json::{Value, json};

use super::case::Case;

/// The Service and the HPA, which have no revision in them, and the Deployment's selector.
fn objects(strategy: Value) -> Vec<Value> {
    let case =
        Case::new(json!({"concurrency": 5, "InvokeStrategy": {"ExecutionStrategy": strategy}}));
    // The first step makes the ConfigMap that the Deployment waits for.
    case.step();
    let mut objects = Vec::new();
    for manifest in case.step() {
        match manifest["kind"].as_str() {
            Some("Deployment") => objects.push(manifest["spec"]["selector"].clone()),
            Some("Service" | "HorizontalPodAutoscaler") => objects.push(manifest),
            _ => {}
        }
    }
    objects
}

#[test]
fn it_is_that_of_a_newdeploy_function_within_the_pools_limits() {
    let hybrid = objects(json!({
        "ExecutorType": "hybrid", "MinScale": 1, "MaxScale": 9, "TargetCPUPercent": 50,
    }));
    let newdeploy = objects(json!({
        "ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 5, "TargetCPUPercent": 50,
    }));
    assert_eq!(hybrid.len(), 3);
    assert_eq!(hybrid, newdeploy);
}

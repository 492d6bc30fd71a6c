//! A version as the function that it runs as.

use kube::api::ObjectMeta;

use crate::api::{Function, FunctionVersion};

/// It has its Function's name, and the labels and annotations of `live`, which its pods inherit.
pub fn as_function(version: &FunctionVersion, live: Option<&Function>) -> Function {
    let metadata = ObjectMeta {
        name: Some(version.spec.function_name.clone()),
        labels: live.and_then(|live| live.metadata.labels.clone()),
        annotations: live.and_then(|live| live.metadata.annotations.clone()),
        ..version.metadata.clone()
    };
    Function {
        metadata,
        spec: version.spec.snapshot.clone(),
        status: version.status.as_ref().map(|status| status.running.clone()),
    }
}

/// Takes away every setting that keeps a pod with no call asking.
pub fn put_to_rest(function: &mut Function) {
    let spec = &mut function.spec;
    spec.provisioned_concurrency = None;
    spec.retain_pods = 0;
    spec.idle_policy.clear();
    let strategy = &mut spec.invoke_strategy.execution_strategy;
    strategy.min_scale = 0;
    strategy.eager_creation = false;
}

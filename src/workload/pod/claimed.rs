//! What marks a pool's pod as one function's.

use serde_json::{Value, json};

use crate::api::{FunctionServiceRecord, labels, owned::owner_reference};

/// The labels and the owner change together: relabelling alone would leave a pod with no owner.
pub fn claimed_metadata(record: &FunctionServiceRecord, revision: &str) -> Value {
    let key = record.function();
    let mut metadata = json!({"ownerReferences": [owner_reference(record)], "labels": {
        labels::MANAGED: "false",
        labels::SERVED: "true",
        labels::FUNCTION_NAME: labels::label_value(&key.name),
        labels::FUNCTION_NAMESPACE: key.namespace,
        labels::FUNCTION_UID: record.spec.function_uid,
        labels::REVISION: revision,
    }});
    if record.is_of_version() {
        metadata["labels"][labels::FUNCTION_VERSION] =
            labels::label_value(&record.spec.version).into();
    }
    metadata
}

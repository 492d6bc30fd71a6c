//! Pieces of schema that several kinds share.

use serde_json::{Value, json};

/// A Kubernetes object name, or the empty string that Fission's CLI writes for "none".
pub const NAME: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$";

/// A digest of code, or the empty string.
pub const DIGEST: &str = "^(sha256:[a-f0-9]{64})?$";

/// The value of `x-kubernetes-validations`, from pairs of a CEL rule and its message.
pub fn rules(rules: &[(&str, &str)]) -> Value {
    rules
        .iter()
        .map(|(rule, message)| json!({"rule": rule, "message": message}))
        .collect()
}

/// CEL for "this string field is present and not empty", through any number of optional parents.
pub fn set(path: &str) -> String {
    format!("(self.?{}.orValue('') != '')", path.replace('.', ".?"))
}

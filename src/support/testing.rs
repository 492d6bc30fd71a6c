//! Builders for unit tests.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An object called `name` in namespace `ns`, with UID `NAME-uid`, at generation 1.
pub fn object<K: DeserializeOwned + kube::Resource<DynamicType = ()>>(
    name: &str,
    spec: Value,
) -> K {
    let object = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {
            "name": name,
            "namespace": "ns",
            "uid": format!("{name}-uid"),
            "generation": 1,
            "resourceVersion": "1",
        },
        "spec": spec,
    });
    serde_json::from_value(object).unwrap()
}

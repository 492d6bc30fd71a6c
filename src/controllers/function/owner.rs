//! Who owns what is made to run a function: the Function, or one of its versions.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;

use crate::api::{Function, FunctionVersion, labels, owned};

pub fn owned_meta(
    function: &Function,
    version: Option<&FunctionVersion>,
    name: &str,
    mut labels: BTreeMap<String, String>,
) -> ObjectMeta {
    let Some(version) = version else {
        return owned::owned_meta(function, name, labels);
    };
    labels.insert(
        labels::FUNCTION_VERSION.into(),
        labels::label_value(version.name()),
    );
    owned::owned_meta(version, name, labels)
}

//! The one list of the kinds that Fissile runs. The CRDs, the rights on them, the OLM bundle and
//! the API reference all derive from it.
//!
//! To add a kind, write its module with its type and its `FORM`, give it a line below, and run
//! `make generate`.

use kube::{CustomResourceExt, api::ApiResource};

pub use super::kind::{Category, GROUP, Kind, VERSION};

/// A line is `module::Type, Category, [names of files in config/samples];`.
macro_rules! catalog {
    ($($module:ident::$kind:ident, $category:ident, [$($sample:literal),*];)*) => {
        pub(super) mod types {
            $(pub use crate::api::$module::$kind;)*
        }

        pub const KINDS: &[Kind] = &[$(
            Kind {
                name: stringify!($kind),
                category: Category::$category,
                samples: &[$(include_str!(concat!("../../config/samples/", $sample))),*],
                form: super::$module::FORM,
                crd: types::$kind::crd,
                resource: types::$kind::api_resource,
            },
        )*];
    };
}

catalog! {
    environment::Environment, Code, [];
    function::Function, Code, ["hello.yaml"];
    package::Package, Code, ["package.yaml"];
    version::FunctionVersion, Code, ["versions.yaml"];
    alias::FunctionAlias, Routing, [];
    release::FunctionRelease, Routing, [];
    http_trigger::HTTPTrigger, Routing, [];
    time_trigger::TimeTrigger, Trigger, ["timer.yaml"];
    watch_trigger::KubernetesWatchTrigger, Trigger, ["watch.yaml"];
    queue_trigger::MessageQueueTrigger, Trigger, ["kafka.yaml"];
    canary::CanaryConfig, Routing, ["canary.yaml"];
    workflow::Workflow, Routing, ["workflow.yaml"];
    workflow_run::WorkflowRun, Routing, [];
    record::FunctionServiceRecord, Record, [];
    platform::Platform, Settings, ["platform.yaml"];
}

pub fn find(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

pub fn of(category: Category) -> impl Iterator<Item = &'static Kind> {
    KINDS.iter().filter(move |kind| kind.category == category)
}

/// Where the API server keeps a kind of Fissile's group.
pub fn resource(name: &str) -> Option<ApiResource> {
    find(name).map(Kind::resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_agrees_with_its_types_crd() {
        for kind in KINDS {
            let crd = kind.crd().spec;
            assert_eq!(crd.group, GROUP);
            assert_eq!(crd.versions[0].name, VERSION);
            assert_eq!(crd.names.kind, kind.name);
            assert_eq!(
                crd.scope == "Namespaced",
                kind.is_namespaced(),
                "{}",
                kind.name
            );
        }
    }

    #[test]
    fn a_kind_that_is_run_or_only_stored_has_a_resource() {
        assert_eq!(resource("HTTPTrigger").unwrap().plural, "httptriggers");
        assert_eq!(resource("FunctionAlias").unwrap().plural, "functionaliases");
        assert_eq!(resource("Pod"), None);
    }
}

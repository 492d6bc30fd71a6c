//! Fission's kinds that Fissile stores but does not run. Fission's CLI lists them, and stops if one
//! is not known.

use kube::api::{ApiResource, GroupVersionKind};

use super::kind::{GROUP, VERSION};

pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
}

pub const KINDS: [Kind; 2] = [
    Kind {
        name: "Workflow",
        plural: "workflows",
    },
    Kind {
        name: "WorkflowRun",
        plural: "workflowruns",
    },
];

impl Kind {
    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(GROUP, VERSION, self.name),
            self.plural,
        )
    }
}

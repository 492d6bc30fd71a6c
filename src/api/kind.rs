//! What the catalog says of each kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ApiResource;

pub const GROUP: &str = "fission.io";
pub const VERSION: &str = "v1";

/// What a kind is for. That decides who may read and write it, and OLM shows samples in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    /// What a tenant runs.
    Code,
    /// Fissile's own settings. An administrator writes them, and they have no namespace.
    Settings,
    /// A source of events that calls one function.
    Trigger,
    /// How calls reach a tenant's functions.
    Routing,
    /// Only the operator writes it.
    Record,
}

/// A field of a spec that OLM's consoles show in their forms.
pub struct FormField {
    pub path: &'static str,
    pub label: &'static str,
    /// The last part of one of OLM's descriptors, such as `podCount`.
    pub widget: &'static str,
}

impl FormField {
    pub const fn new(path: &'static str, label: &'static str, widget: &'static str) -> Self {
        Self {
            path,
            label,
            widget,
        }
    }
}

/// A kind that Fissile runs.
pub struct Kind {
    pub name: &'static str,
    pub category: Category,
    /// Each is the text of a YAML file, which may hold other kinds too.
    pub samples: &'static [&'static str],
    pub form: &'static [FormField],
    pub(super) crd: fn() -> CustomResourceDefinition,
    pub(super) resource: fn() -> ApiResource,
}

impl Kind {
    /// As derived from its type. `manifests` has the one that is installed.
    pub fn crd(&self) -> CustomResourceDefinition {
        (self.crd)()
    }

    pub fn resource(&self) -> ApiResource {
        (self.resource)()
    }

    pub fn is_namespaced(&self) -> bool {
        self.category != Category::Settings
    }

    pub fn is_written_by_tenants(&self) -> bool {
        match self.category {
            Category::Code | Category::Trigger | Category::Routing => true,
            Category::Settings | Category::Record => false,
        }
    }
}

//! What each namespace allows and sets for the pods that run in it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{LimitRange, Namespace, PodTemplateSpec, ServiceAccount};
use kube::core::PartialObjectMeta;

use super::settings::Settings;
use crate::{
    api::labels,
    engine::{Cache, Caches, Selection, by_namespace, in_namespace},
    support::kubernetes::{Key, annotation, label},
    workload::Site,
};

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

#[derive(Clone)]
pub struct Sites {
    settings: Arc<Settings>,
    namespaces: Cache<PartialObjectMeta<Namespace>>,
    /// Only those that are opted in for functions.
    accounts: Cache<PartialObjectMeta<ServiceAccount>>,
    limit_ranges: Cache<LimitRange>,
}

impl Sites {
    pub(super) fn new(caches: &Caches, settings: Arc<Settings>) -> Self {
        let opted_in = Selection::served().labelled(labels::ALLOW_FUNCTIONS, "true");
        Self {
            settings,
            namespaces: caches.metadata(Selection::cluster()),
            accounts: caches.metadata(opted_in).indexed(by_namespace),
            limit_ranges: caches.of(Selection::served()).indexed(by_namespace),
        }
    }

    pub fn on_change(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        let notify = listener.clone();
        self.namespaces.on_change(move |it| notify(&it.key.name));
        let notify = listener.clone();
        self.accounts.on_change(move |it| notify(&it.key.namespace));
        self.limit_ranges
            .on_change(move |it| listener(&it.key.namespace));
    }

    pub fn of(&self, namespace: &str) -> Site {
        let here = in_namespace(namespace);
        let accounts = self.accounts.keys(&here);
        Site {
            home: self.settings.namespace.clone(),
            image: self.settings.image.clone(),
            is_restricted: self.is_restricted(namespace),
            opted_in: accounts.into_iter().map(|key| key.name).collect(),
            limit_ranges: self.limit_ranges.find(&here),
        }
    }

    /// Whether an administrator has let functions act as this ServiceAccount.
    pub fn is_opted_in(&self, namespace: &str, account: &str) -> bool {
        self.accounts.get(&Key::new(namespace, account)).is_some()
    }

    /// Pods that name no ServiceAccount run as `default`, with no token.
    pub fn may_use(&self, namespace: &str, account: &str) -> bool {
        account.is_empty() || self.is_opted_in(namespace, account)
    }

    pub fn allows(&self, namespace: &str, template: Option<&PodTemplateSpec>) -> bool {
        let meta = template.and_then(|template| template.metadata.as_ref());
        meta.is_none_or(|meta| self.may_use(namespace, annotation(meta, labels::ACCOUNT)))
    }

    /// Whether the namespace admits only pods that promise not to run as root.
    pub fn is_restricted(&self, namespace: &str) -> bool {
        let found = self.namespaces.get(&Key::new("", namespace));
        found.is_some_and(|found| label(&found.metadata, POD_SECURITY) == "restricted")
    }
}

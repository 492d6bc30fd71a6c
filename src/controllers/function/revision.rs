//! Hashes all that a pod is specialized with to a revision.
//!
//! Changing what goes into a revision replaces every warm pod at the next upgrade. Whatever goes in
//! must also be identified in the [`Inputs`] under which the revision is kept.

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};

use super::{contents::Contents, memo::Inputs, references, release::Release, view::View};
use crate::{
    api::{Function, function::Executor},
    protocol::{
        fetcher::{Assignment, Code},
        layers::stack_id,
    },
    scheduler::Fit,
    support::kubernetes::Key,
    workload::pod::template::Template,
};

/// What the revisions of one release have in common.
pub struct Revisions<'a> {
    /// With the release's settings.
    pub function: &'a Function,
    pub code_version: &'a str,
    pub contents: &'a Contents,
    pub view: &'a View,
}

impl Revisions<'_> {
    /// The assignment's files and variables, and `fit`, follow from the release and `container`.
    pub fn on_pool(
        &self,
        runtime: &str,
        container: &Container,
        fit: &Fit,
        assignment: &Assignment,
    ) -> String {
        let spec = &self.function.spec;
        let inputs = self.inputs("pool", assignment, json!([runtime, container]));
        self.view.hashes.get_or(self.function, inputs, || {
            let mut identity = json!([
                runtime,
                without_transport(&assignment.code),
                assignment.entry_point,
                assignment.interface,
                assignment.keep_archive,
                assignment.secrets,
                assignment.configs,
                spec.once_only
            ]);
            if *fit != Fit::AsItIs || !assignment.env.is_empty() {
                identity = json!([identity, spec.resources.requirements(), assignment.env]);
            }
            if !assignment.layers.is_empty() {
                identity = json!([identity, stack_id(&assignment.layers)]);
            }
            self.view.settings.sign(&identity)
        })
    }

    /// A hybrid function's has its `pool_revision` in it.
    pub fn deployed(
        &self,
        executor: Executor,
        template: &Template,
        assignment: &Assignment,
        pool_revision: Option<&str>,
    ) -> String {
        let namespace = Key::of(&self.function.metadata).namespace;
        let is_restricted = self.view.sites.is_restricted(&namespace);
        let details = json!([
            executor,
            template.runtime,
            is_restricted,
            pool_revision,
            assignment.logins
        ]);
        let inputs = self.inputs("Deployment", assignment, details);
        self.view.hashes.get_or(self.function, inputs, || {
            let spec = &self.function.spec;
            let contents: Vec<_> = self
                .contents
                .iter()
                .map(|(source, content)| (source.term(), content))
                .collect();
            let folders: Vec<_> = references::mounts(self.function)
                .into_iter()
                .map(|(source, mount)| (source.term(), &mount.mount_path))
                .collect();
            let variables = json!([
                spec.env.as_deref().unwrap_or_default(),
                spec.env_from.as_deref().unwrap_or_default()
            ]);
            let pod = json!([
                executor,
                template.runtime,
                is_restricted,
                spec.resources.requirements(),
                variables,
                folders
            ]);
            let mut identity = json!([
                pod,
                assignment.code,
                assignment.entry_point,
                assignment.interface,
                assignment.keep_archive,
                contents
            ]);
            if let Some(revision) = pool_revision {
                identity = json!([identity, revision]);
            }
            // Here they only name the pull secrets, which the pod mounts.
            if !assignment.logins.is_empty() {
                identity = json!([identity, assignment.logins]);
            }
            if !assignment.layers.is_empty() {
                identity = json!([identity, addressed_layers(assignment)]);
            }
            self.view.settings.sign(&identity)
        })
    }

    fn inputs(&self, purpose: &'static str, assignment: &Assignment, pod: Value) -> Inputs {
        let code = match &assignment.code {
            Code::Inline(_) => json!(self.code_version),
            address => json!(address),
        };
        let settings = Release::of(self.function, None);
        let details = json!([
            settings,
            code,
            addressed_layers(assignment),
            assignment.interface,
            assignment.keep_archive,
            pod
        ]);
        Inputs::new(purpose, self.function, &details).reading(self.contents)
    }
}

/// The content of each layer, and where a new pod gets it.
fn addressed_layers(assignment: &Assignment) -> Vec<Value> {
    let layers = assignment.layers.iter().map(|layer| match &layer.code {
        Code::Inline(_) => json!(layer.id),
        address => json!([layer.id, address]),
    });
    layers.collect()
}

/// A pool pod has its code for good, so how that reached it is no part of its revision.
fn without_transport(code: &Code) -> Code {
    match code {
        Code::Stored { url, sha256 } => Code::Url {
            url: url.replacen("https:", "http:", 1),
            sha256: Some(sha256.clone()),
        },
        other => other.clone(),
    }
}

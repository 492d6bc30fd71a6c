//! Carries out writes to the API server, and puts their answers in the caches.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
    },
    core::Status,
};
use kube_runtime::events::{Event, EventType, Recorder};
use prometheus::{IntCounterVec, Registry, opts};
use serde_json::{Value, from_value, json};

use super::{
    caches::Caches,
    manifest::{STORED, body_hash, is_ours, overlay},
    step::{KILL_SECONDS, Target, Write},
};
use crate::{
    api::{common::Problem, labels::short_hash},
    support::{
        admin::register,
        kubernetes::{Key, annotation},
        term::Term,
    },
};

const DEADLINE: Duration = Duration::from_secs(15);
/// The name under which objects and Events record these writes.
const MANAGER: &str = "fissile";

#[derive(Clone)]
pub struct Writer {
    client: Client,
    recorder: Recorder,
    caches: Caches,
    term: Term,
    writes: IntCounterVec,
    steps: IntCounterVec,
}

impl Writer {
    pub fn new(
        client: Client,
        caches: Caches,
        term: Term,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let writes = opts!("fissile_api_writes_total", "Writes by the state machines.");
        let steps = opts!("fissile_reconciles_total", "Steps of the state machines.");
        Ok(Self {
            recorder: Recorder::new(client.clone(), MANAGER.into()),
            client,
            caches,
            term,
            writes: register(registry, IntCounterVec::new(writes, &["kind"])?)?,
            steps: register(registry, IntCounterVec::new(steps, &["machine", "result"])?)?,
        })
    }

    /// For reads.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn leads(&self) -> bool {
        self.term.holds()
    }

    pub(super) fn count_step(&self, controller: &str, succeeded: bool) {
        let result = if succeeded { "ok" } else { "retry" };
        self.steps.with_label_values(&[controller, result]).inc();
    }

    /// Starts the action only if this replica leads, and gives it a deadline.
    pub(super) async fn as_leader(
        &self,
        action: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        anyhow::ensure!(self.leads(), "this replica no longer leads");
        tokio::time::timeout(DEADLINE, action).await?
    }

    pub async fn write(&self, write: Write) -> anyhow::Result<()> {
        self.as_leader(self.dispatch(write)).await
    }

    async fn dispatch(&self, write: Write) -> anyhow::Result<()> {
        match write {
            Write::Ensure {
                resource,
                manifest,
                exists,
            } => self.ensure(resource, manifest, exists).await,
            Write::Create(resource, manifest) => self.create(&resource, manifest).await,
            Write::Patch(target, patch) => self.patch(&target, patch).await,
            Write::Delete(target) => self.delete(target, DeleteParams::background()).await,
            Write::Kill(pod) => {
                let at_once = DeleteParams::background().grace_period(KILL_SECONDS);
                self.delete(pod, at_once).await
            }
            Write::Status {
                target,
                version,
                status,
                warnings,
            } => {
                self.replace_status(&target, version, status).await?;
                for warning in warnings {
                    self.warn(&target, warning).await;
                }
                Ok(())
            }
        }
    }

    /// A strategic merge patch of a subresource, for a controller's own effect.
    pub async fn patch_subresource(
        &self,
        target: &Target,
        subresource: &str,
        patch: Value,
    ) -> kube::Result<()> {
        let api = self.api(&target.resource, &target.key.namespace);
        let patch = Patch::Strategic(patch);
        api.patch_subresource(subresource, &target.key.name, &patch_params(), &patch)
            .await?;
        Ok(())
    }

    /// An API for one write, which is counted.
    fn api(&self, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        self.writes.with_label_values(&[&resource.kind]).inc();
        match namespace {
            "" => Api::all_with(self.client.clone(), resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, resource),
        }
    }

    async fn create(&self, resource: &ApiResource, manifest: Value) -> anyhow::Result<()> {
        let object: DynamicObject = from_value(manifest)?;
        let api = self.api(resource, &Key::of(&object.metadata).namespace);
        let created = api.create(&post_params(), &object).await?;
        self.caches.absorb(resource, &created)?;
        Ok(())
    }

    async fn delete(&self, target: Target, params: DeleteParams) -> anyhow::Result<()> {
        let Target { resource, key, uid } = target;
        let params = params.preconditions(Preconditions {
            uid: Some(uid),
            resource_version: None,
        });
        let api = self.api(&resource, &key.namespace);
        // Only an object that lingers is worth caching.
        if let Some(leaving) = api.delete(&key.name, &params).await?.left()
            && leaving.metadata.deletion_grace_period_seconds > Some(0)
        {
            self.caches.absorb(&resource, &leaving)?;
        }
        Ok(())
    }

    async fn patch(&self, target: &Target, mut patch: Value) -> anyhow::Result<()> {
        patch["metadata"]["uid"] = target.uid.as_str().into();
        let api = self.api(&target.resource, &target.key.namespace);
        let patched = api
            .patch(&target.key.name, &patch_params(), &Patch::Merge(patch))
            .await?;
        self.caches.absorb(&target.resource, &patched)?;
        Ok(())
    }

    async fn replace_status(
        &self,
        target: &Target,
        version: Option<String>,
        status: Value,
    ) -> anyhow::Result<()> {
        let Target { resource, key, uid } = target;
        let mut object = DynamicObject::new(&key.name, resource).data(json!({"status": status}));
        object.metadata.uid = Some(uid.clone());
        object.metadata.resource_version = version;
        let api = self.api(resource, &key.namespace);
        let stored = api
            .replace_status(&key.name, &post_params(), &object)
            .await?;
        self.caches.absorb(resource, &stored)?;
        Ok(())
    }

    async fn ensure(
        &self,
        resource: ApiResource,
        manifest: Value,
        exists: bool,
    ) -> anyhow::Result<()> {
        let stored = self.create_or_replace(&resource, &manifest, exists).await?;
        let stored_hash = body_hash(&self.caches.absorb(&resource, &stored)?);
        if stored_hash == body_hash(&manifest)
            || stored_hash == annotation(&stored.metadata, STORED)
        {
            return Ok(());
        }
        let target = Target {
            resource,
            key: Key::of(&stored.metadata),
            uid: stored.metadata.uid.unwrap_or_default(),
        };
        let patch = json!({"metadata": {"annotations": {STORED: stored_hash}}});
        self.patch(&target, patch).await
    }

    async fn create_or_replace(
        &self,
        resource: &ApiResource,
        manifest: &Value,
        exists: bool,
    ) -> anyhow::Result<DynamicObject> {
        let desired: DynamicObject = from_value(manifest.clone())?;
        let key = Key::of(&desired.metadata);
        let api = self.api(resource, &key.namespace);
        if !exists {
            match api.create(&post_params(), &desired).await {
                // Someone has removed the label by which it is watched, or it is not ours.
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                created => return Ok(created?),
            }
        }
        let live = json!(api.get(&key.name).await?);
        if !exists && !is_ours(&live, manifest) {
            let kind = &resource.kind;
            let message = format!("{kind} {key} exists and is not Fissile's; rename or delete it");
            let refusal = Status::failure(&message, "Forbidden").with_code(403);
            return Err(kube::Error::Api(refusal.boxed()).into());
        }
        let restored = from_value(overlay(&live, manifest))?;
        Ok(api.replace(&key.name, &post_params(), &restored).await?)
    }

    /// The condition already holds the news, so an Event that is lost is only logged.
    async fn warn(&self, target: &Target, problem: Problem) {
        let about = ObjectReference {
            api_version: Some(target.resource.api_version.clone()),
            kind: Some(target.resource.kind.clone()),
            namespace: Some(target.key.namespace.clone()).filter(|it| !it.is_empty()),
            name: Some(target.key.name.clone()),
            uid: Some(target.uid.clone()),
            ..Default::default()
        };
        // The recorder merges Events of one reason and action, and would keep the first one's
        // words.
        let action = format!("Reconcile-{}", &short_hash(problem.message.as_bytes())[..6]);
        let event = Event {
            type_: EventType::Warning,
            reason: problem.reason.into(),
            note: Some(problem.message),
            action,
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &about).await {
            tracing::warn!(object = %target.key, "cannot emit an Event: {error}");
        }
    }
}

fn post_params() -> PostParams {
    PostParams {
        dry_run: false,
        field_manager: Some(MANAGER.into()),
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..Default::default()
    }
}

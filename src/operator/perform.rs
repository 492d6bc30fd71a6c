//! Carries out actions. All of the state machines' I/O is here.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, LogParams, Patch, PatchParams, PostParams,
        Preconditions,
    },
};
use kube_runtime::events::{Event, EventType, Recorder};
use serde_json::{Value, from_value, json};

use super::{
    action::{Action, BODY, KILL_SECONDS, OWN_ANNOTATIONS, SLICE_BODY, STORED, Target, body_hash},
    archives,
    hub::Hub,
    ledger::Command,
    pod::facts::log_tail,
    route::jwks,
    trigger::runner,
    wiring,
};
use crate::{
    api::{
        common::Problem,
        labels::{FISSILE, MANAGED_BY, NAME, short_hash},
    },
    support::kubernetes::{Key, annotation},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// Where `kubectl rollout restart` leaves its mark. Undoing it would restart the pods twice.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Performer {
    client: Client,
    recorder: Recorder,
    hub: Arc<Hub>,
}

impl Performer {
    pub fn new(client: Client, hub: Arc<Hub>) -> Self {
        Self {
            recorder: Recorder::new(client.clone(), "fissile".into()),
            client,
            hub,
        }
    }

    pub async fn perform(&self, action: Action) -> anyhow::Result<()> {
        anyhow::ensure!(self.hub.leads(), "this replica no longer leads");
        tracing::debug!(?action);
        tokio::time::timeout(DEADLINE, self.dispatch(action)).await?
    }

    async fn dispatch(&self, action: Action) -> anyhow::Result<()> {
        match action {
            Action::Ledger(command) => self.hub.apply(|ledger, now| ledger.obey(command, now)),
            Action::Read(source) => {
                let read = source.read(self.client.clone()).await?;
                wiring::source_read(&self.hub, source, read);
            }
            Action::FetchKeys(url) => jwks::refresh(self.hub.clone(), url),
            Action::Start {
                machine,
                trigger,
                id,
                order,
            } => runner::start(&self.hub, &self.client, machine, trigger, id, order),
            Action::Halt(trigger) => runner::halt(&self.hub, &trigger),
            Action::Probe(id) => {
                let world = &self.hub.world;
                if world.archives.set(&id, archives::probe(&id, world).await?) {
                    wiring::wake_packages(&self.hub, world.packages.find(&id.to_string()));
                }
            }
            Action::ReadLog { pod, container } => {
                let params = LogParams {
                    container: Some(container),
                    tail_lines: Some(40),
                    limit_bytes: Some(64 << 10),
                    ..Default::default()
                };
                let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.key.namespace);
                // A node that does not answer must not keep a failed pod from being deleted.
                let log =
                    tokio::time::timeout(Duration::from_secs(2), pods.logs(&pod.key.name, &params))
                        .await;
                let tail = log_tail(&log.ok().and_then(Result::ok).unwrap_or_default());
                self.hub
                    .apply(|ledger, now| ledger.obey(Command::Log(pod.uid.into(), tail), now));
            }
            Action::Ensure {
                resource,
                manifest,
                exists,
            } => self.ensure(&resource, manifest, exists).await?,
            Action::Create(pod) => {
                let pod: DynamicObject = from_value(pod)?;
                let pods = self.writer(
                    &ApiResource::erase::<Pod>(&()),
                    &Key::of(&pod.metadata).namespace,
                );
                wiring::absorb(&self.hub, &pods.create(&post(), &pod).await?)?;
            }
            Action::Resize(Target { resource, key, uid }, patch) => {
                let (pods, params) = (self.writer(&resource, &key.namespace), patch_params());
                let refusal = match pods
                    .patch_subresource("resize", &key.name, &params, &Patch::Strategic(patch))
                    .await
                {
                    Ok(_) => None,
                    // The subresource is missing, or a rule, a quota or the API server's own checks refuse.
                    Err(kube::Error::Api(status))
                        if matches!(status.code, 400 | 403 | 405 | 422) =>
                    {
                        Some(status.message)
                    }
                    Err(kube::Error::Api(status))
                        if status.code == 404 && !status.message.contains(&key.name) =>
                    {
                        Some("the cluster cannot resize pods".into())
                    }
                    Err(error) => return Err(error.into()),
                };
                self.hub
                    .apply(|ledger, now| ledger.obey(Command::Resized(uid.into(), refusal), now));
            }
            Action::Patch(target, patch) => self.patch(&target, patch).await?,
            Action::Delete(target) => self.delete(target, DeleteParams::background()).await?,
            Action::Kill(pod) => {
                self.delete(pod, DeleteParams::background().grace_period(KILL_SECONDS))
                    .await?
            }
            Action::Optional(action) => Box::pin(self.dispatch(*action)).await?,
            Action::Status {
                target,
                version,
                status,
                warnings,
            } => {
                let Target { resource, key, uid } = &target;
                let object: DynamicObject = from_value(json!({
                    "apiVersion": resource.api_version, "kind": resource.kind, "status": status,
                    "metadata": {"name": key.name, "uid": uid, "resourceVersion": version},
                }))?;
                let api = self.writer(resource, &key.namespace);
                wiring::absorb(
                    &self.hub,
                    &api.replace_status(&key.name, &post(), &object).await?,
                )?;
                for warning in warnings {
                    self.warn(&target, warning).await;
                }
            }
        }
        Ok(())
    }

    /// An API for one write, which is counted.
    fn writer(&self, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        self.hub
            .metrics
            .writes
            .with_label_values(&[&resource.kind])
            .inc();
        match namespace {
            "" => Api::all_with(self.client.clone(), resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, resource),
        }
    }

    async fn delete(
        &self,
        Target { resource, key, uid }: Target,
        params: DeleteParams,
    ) -> anyhow::Result<()> {
        let params = params.preconditions(Preconditions {
            uid: Some(uid),
            resource_version: None,
        });
        if let Some(leaving) = self
            .writer(&resource, &key.namespace)
            .delete(&key.name, &params)
            .await?
            .left()
        {
            // Only an object that lingers is worth caching.
            if leaving
                .metadata
                .deletion_grace_period_seconds
                .is_some_and(|seconds| seconds > 0)
            {
                wiring::absorb(&self.hub, &leaving)?;
            }
        }
        Ok(())
    }

    async fn patch(&self, target: &Target, mut patch: Value) -> anyhow::Result<()> {
        patch["metadata"]["uid"] = target.uid.as_str().into();
        let api = self.writer(&target.resource, &target.key.namespace);
        wiring::absorb(
            &self.hub,
            &api.patch(&target.key.name, &patch_params(), &Patch::Merge(patch))
                .await?,
        )?;
        Ok(())
    }

    async fn ensure(
        &self,
        resource: &ApiResource,
        manifest: Value,
        exists: bool,
    ) -> anyhow::Result<()> {
        let desired: DynamicObject = from_value(manifest.clone())?;
        let key = Key::of(&desired.metadata);
        let api = self.writer(resource, &key.namespace);
        let created = if exists {
            None
        } else {
            Some(api.create(&post(), &desired).await)
        };
        let stored = match created {
            // If it exists after all, someone has removed the label by which it is watched.
            Some(result) if !matches!(&result, Err(kube::Error::Api(status)) if status.is_already_exists()) => {
                result?
            }
            _ => {
                let live = json!(api.get(&key.name).await?);
                if !exists && !is_ours(&live, &manifest) {
                    let message = format!(
                        "{} {key} exists and is not Fissile's; rename or delete it",
                        resource.kind
                    );
                    return Err(kube::Error::Api(
                        kube::core::Status::failure(&message, "Forbidden")
                            .with_code(403)
                            .boxed(),
                    )
                    .into());
                }
                api.replace(&key.name, &post(), &from_value(overlay(live, &manifest))?)
                    .await?
            }
        };
        let seal = body_hash(&wiring::absorb(&self.hub, &stored)?);
        if seal != body_hash(&manifest) && seal != annotation(&stored.metadata, STORED) {
            let target = Target {
                resource: resource.clone(),
                key,
                uid: stored.metadata.uid.unwrap_or_default(),
            };
            self.patch(
                &target,
                json!({"metadata": {"annotations": {STORED: seal}}}),
            )
            .await?;
        }
        Ok(())
    }

    /// The condition already holds the news, so an Event that is lost is only logged.
    async fn warn(&self, target: &Target, Problem { reason, message }: Problem) {
        let about = ObjectReference {
            api_version: Some(target.resource.api_version.clone()),
            kind: Some(target.resource.kind.clone()),
            namespace: Some(target.key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(target.key.name.clone()),
            uid: Some(target.uid.clone()),
            ..Default::default()
        };
        // The recorder merges Events of one reason and action, and would keep the first one's words.
        let action = format!("Reconcile-{}", &short_hash(message.as_bytes())[..6]);
        let event = Event {
            type_: EventType::Warning,
            reason,
            note: Some(message),
            action,
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &about).await {
            tracing::warn!(object = %target.key, "cannot emit an Event: {error}");
        }
    }
}

fn post() -> PostParams {
    PostParams {
        dry_run: false,
        field_manager: Some("fissile".into()),
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: post().field_manager,
        ..Default::default()
    }
}

fn is_ours(live: &Value, manifest: &Value) -> bool {
    let (live, owner) = (&live["metadata"], "/ownerReferences/0/uid");
    live.pointer(owner) == manifest["metadata"].pointer(owner)
        || [MANAGED_BY, NAME]
            .iter()
            .any(|label| live["labels"][label] == FISSILE)
}

/// The live object with the manifest's body. Others' labels and annotations stay, and so does the replica count.
pub fn overlay(live: Value, manifest: &Value) -> Value {
    let mut object = live.clone();
    for part in BODY.into_iter().chain(SLICE_BODY) {
        object[part] = manifest[part].clone();
    }
    // An Ingress is given the default class only as it is created.
    for kept in ["replicas", "ingressClassName"] {
        live["spec"]
            .get(kept)
            .inspect(|value| object["spec"][kept] = (*value).clone());
    }
    if let Some(at) = live["spec"]["template"]["metadata"]["annotations"].get(RESTARTED_AT) {
        object["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = at.clone();
    }
    let dropped = live["metadata"]["annotations"][OWN_ANNOTATIONS]
        .as_str()
        .unwrap_or_default()
        .split(',');
    if let Some(annotations) = object["metadata"]
        .get_mut("annotations")
        .and_then(Value::as_object_mut)
    {
        dropped.for_each(|name| _ = annotations.remove(name));
    }
    for part in ["labels", "annotations"] {
        for (name, value) in manifest["metadata"][part].as_object().into_iter().flatten() {
            object["metadata"][part][name] = value.clone();
        }
    }
    object["metadata"]["ownerReferences"] = manifest["metadata"]["ownerReferences"].clone();
    object
        .as_object_mut()
        .into_iter()
        .for_each(|parts| parts.retain(|_, part| !part.is_null()));
    object
}

//! Says in the status of each object of a kind that Fissile does not run that it has no effect.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, future::select_all};
use jiff::Timestamp;
use kube::{
    Api,
    api::{ApiResource, DynamicObject},
};
use kube_runtime::{Controller, controller::Action as Next};
use serde_json::json;

use crate::{
    api::{
        common::{Problem, READY},
        reason::Reason,
        unsupported::KINDS,
    },
    engine::{Conditions, Target, Verdict, Write, Writer},
    support::kubernetes::{Key, uid},
};

const RETRY: Duration = Duration::from_secs(5);

fn step(object: &DynamicObject, resource: &ApiResource, now: Timestamp) -> Option<Write> {
    let meta = &object.metadata;
    let old = &object.data["status"];
    let previous: Option<Vec<_>> = serde_json::from_value(old["conditions"].clone()).ok();
    let mut conditions = Conditions::new(meta, previous.as_deref(), now);
    let kind = &resource.kind;
    let message =
        format!("Fissile does not support {kind}: this object is stored, but has no effect");
    conditions.set(
        READY,
        Verdict::Bad(Problem::new(Reason::Unsupported, message)),
    );
    let status = json!({"observedGeneration": meta.generation, "conditions": conditions.list});
    if status == *old {
        return None;
    }
    Some(Write::Status {
        target: Target {
            resource: resource.clone(),
            key: Key::of(meta),
            uid: uid(meta).into(),
        },
        version: meta.resource_version.clone(),
        status,
        warnings: conditions.warnings,
    })
}

/// Nothing else reads these kinds, so they need no cache of the engine's. It returns only if one of
/// its watches has ended.
pub async fn run(writer: &Writer, namespace: Option<&str>) {
    let kinds = KINDS.iter().map(|kind| kind.resource());
    select_all(kinds.map(|resource| Box::pin(run_kind(resource, writer.clone(), namespace)))).await;
}

async fn run_kind(resource: ApiResource, writer: Writer, namespace: Option<&str>) {
    let client = writer.client().clone();
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let controller = Controller::new_with(api, Default::default(), resource.clone());
    let reconcile = move |object: Arc<DynamicObject>, writer: Arc<Writer>| {
        let write = step(&object, &resource, Timestamp::now());
        async move {
            if let Some(write) = write
                && writer.write(write).await.is_err()
            {
                return Ok(Next::requeue(RETRY));
            }
            Ok::<_, Infallible>(Next::await_change())
        }
    };
    controller
        .run(reconcile, |_, never, _| match *never {}, Arc::new(writer))
        .for_each(|_| std::future::ready(()))
        .await;
}

//! Says in the status of each object of a kind that Fissile does not run that it has no effect.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use kube_runtime::{Controller, controller::Action as Next};
use serde_json::json;

use super::{
    action::{Action, Target},
    conditions::{Conditions, Verdict},
    hub::Hub,
    perform::Performer,
};
use crate::{
    api::{
        common::{Problem, READY},
        unsupported::KINDS,
    },
    support::kubernetes::{Key, uid},
};

fn step(object: &DynamicObject, resource: &ApiResource, now: Timestamp) -> Option<Action> {
    let (meta, old) = (&object.metadata, &object.data["status"]);
    let previous: Option<Vec<_>> = serde_json::from_value(old["conditions"].clone()).ok();
    let mut conditions = Conditions::new(meta, previous.as_deref(), now);
    let message = format!(
        "Fissile does not support {}: this object is stored, but has no effect",
        resource.kind
    );
    conditions.set(READY, Verdict::Bad(Problem::new("Unsupported", message)));
    let status = json!({"observedGeneration": meta.generation, "conditions": conditions.list});
    let target = Target {
        resource: resource.clone(),
        key: Key::of(meta),
        uid: uid(meta).into(),
    };
    (status != *old).then(|| Action::Status {
        target,
        version: meta.resource_version.clone(),
        status,
        warnings: conditions.warnings,
    })
}

/// Nothing else reads these kinds, so they need no place in the world.
pub async fn run(client: Client, hub: Arc<Hub>, performer: Performer) {
    let performer = Arc::new(performer);
    let controllers = KINDS.iter().map(|kind| {
        let (resource, hub) = (kind.resource(), hub.clone());
        let api = match &hub.world.settings.watch_namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let controller = Controller::new_with(api, Default::default(), resource.clone());
        let reconcile = move |object: Arc<DynamicObject>, performer: Arc<Performer>| {
            let action = step(&object, &resource, hub.now());
            async move {
                let Some(action) = action else {
                    return Ok::<_, Infallible>(Next::await_change());
                };
                Ok(performer
                    .perform(action)
                    .await
                    .map_or(Next::requeue(Duration::from_secs(5)), |()| {
                        Next::await_change()
                    }))
            }
        };
        controller
            .run(reconcile, |_, never, _| match *never {}, performer.clone())
            .for_each(|_| async {})
    });
    futures::future::join_all(controllers).await;
}

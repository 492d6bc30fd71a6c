//! Starts a trigger's watch.

use kube::{Api, Client};

use super::{effect::Order, scope::Scope, source::Watch};
use crate::{api::KubernetesWatchTrigger, queries::triggers::Tasks};

pub fn start(tasks: &Tasks<KubernetesWatchTrigger>, client: &Client, order: Order) {
    let Scope { resource, selector } = order.scope;
    let api = Api::namespaced_with(client.clone(), &order.trigger.key.namespace, &resource);
    tasks.start(&order.trigger, &order.id, &order.function, |courier| {
        Watch::new(
            api,
            &resource,
            selector,
            order.from,
            courier,
            tasks.clock().clone(),
        )
        .run()
    });
}

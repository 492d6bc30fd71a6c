//! Starts a trigger's watch.

use kube::Client;

use super::{
    account::Account,
    effect::Order,
    source::{Objects, Watch},
};
use crate::{
    api::{KubernetesWatchTrigger, common::Problem},
    delivery::Reporter,
    queries::triggers::Tasks,
};

pub fn start(
    tasks: &Tasks<KubernetesWatchTrigger>,
    operator: &Client,
    order: Order,
) -> anyhow::Result<()> {
    let scope = order.scope;
    let account = match scope.account {
        Some(key) => Some(Account::new(operator, key, scope.resource.clone())?),
        None => None,
    };
    let client = account.as_ref().map_or(operator, |account| &account.client);
    let namespace = &order.trigger.key.namespace;
    let objects = Objects::new(client.clone(), namespace, &scope.resource, scope.selector);
    tasks.start(&order.trigger, &order.id, &order.function, |courier| {
        let reporter = courier.reporter.clone();
        let mut watch = Watch::new(objects, order.from, courier, tasks.clock().clone());
        watch.described_as = order.cloud_events.then(|| order.trigger.key.clone());
        async move {
            match account {
                Some(account) => run_while_allowed(&mut watch, &account, &reporter).await,
                None => watch.run().await,
            }
        }
    });
    Ok(())
}

/// A refusal stops all deliveries, also of events that have been read already.
async fn run_while_allowed(watch: &mut Watch, account: &Account, reporter: &Reporter) {
    let refused = |problem: Problem| {
        reporter.note(|progress| {
            progress.source = Some(Err(problem));
            progress.stall = None;
        });
    };
    loop {
        account.until_allowed(refused).await;
        tokio::select! {
            problem = account.until_refused() => refused(problem),
            () = watch.run() => return,
        }
    }
}

//! Learns what a function uses of its layers, after its load and away from its first call.

use std::time::Duration;

use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use super::{bounds, runtime::Runtime};
use crate::{
    protocol::{
        fetcher::{Blob, FetcherReport},
        layers::Usage,
    },
    support::layer::ReadFolders,
};

/// From the load. Later looks find what calls have imported.
const LOOKS: [Duration; 4] = [
    Duration::from_millis(150),
    Duration::from_secs(2),
    Duration::from_secs(10),
    Duration::from_secs(60),
];

/// `layers` is empty if the runtime could not wait for files, so that folders are of no interest.
pub async fn learn(
    report: &watch::Sender<FetcherReport>,
    runtime: &Runtime,
    mut layers: Vec<Option<ReadFolders>>,
) {
    let loaded = Instant::now();
    // Any other runtime might take the question for a call.
    let tells_imports = report.borrow().abilities.prime;
    for look in LOOKS {
        sleep_until(loaded + look).await;
        let mut usage = report.borrow().usage.clone();
        if tells_imports {
            // Folders alone would say that the function imports nothing.
            let Some(imports) = runtime.imports().await else {
                continue;
            };
            usage.get_or_insert_default().imports = bounds::imports(imports);
        }
        layers = refreshed(layers).await;
        let folders: Vec<Blob> = layers.iter().map(bits).collect();
        if folders.iter().any(|bits| !bits.0.is_empty()) {
            usage.get_or_insert_default().folders = folders;
        }
        publish(report, usage);
    }
}

async fn refreshed(mut layers: Vec<Option<ReadFolders>>) -> Vec<Option<ReadFolders>> {
    let refreshing = spawn_blocking(move || {
        for layer in layers.iter_mut().flatten() {
            layer.refresh();
        }
        layers
    });
    refreshing.await.unwrap_or_default()
}

fn bits(layer: &Option<ReadFolders>) -> Blob {
    let bits = layer.as_ref().map(ReadFolders::bits);
    Blob(bits.unwrap_or_default().into())
}

fn publish(report: &watch::Sender<FetcherReport>, usage: Option<Usage>) {
    report.send_if_modified(|report| {
        let changed = report.usage != usage;
        report.usage = usage;
        changed
    });
}

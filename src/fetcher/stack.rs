//! Places a function's layers, all at once, and finishes in the background what was left for later.

use std::{
    fs,
    future::pending,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use tokio::task::{JoinHandle, spawn_blocking};

use super::{links, place, volumes::Volumes};
use crate::{
    protocol::{
        fetcher::{Blob, Login},
        layers::Layer,
        obtain::{Unpacking, staging_path},
    },
    support::{
        archive::{self, READABLE},
        layer::{Deferral, Deferred, ReadFolders, Unpacked},
    },
};

/// For the compressed files that are left for later, of all layers. The fetcher has 256Mi.
const DEFERRED_BYTES: usize = 64 << 20;

/// What lets files be left for later. The default lets none.
#[derive(Default)]
pub struct Hints<'a> {
    /// For each layer, the folders that an earlier load has read.
    pub first_folders: &'a [Blob],
    /// The suffixes of the files that the runtime can wait for.
    pub waits_for: &'a [String],
}

/// Layers that are in place. The default is that of a function with none.
#[derive(Default)]
pub struct Stack {
    pub folders: Vec<PathBuf>,
    /// The list of the folders that lack files, if any did at first.
    pub pending: Option<PathBuf>,
    pub finishing: Finishing,
    /// For each layer, unless it was a zip or an image, or was already there.
    pub read_folders: Vec<Option<ReadFolders>>,
    node_modules: Option<PathBuf>,
}

impl Stack {
    pub async fn place(
        volumes: &Volumes,
        layers: &[Layer],
        logins: &[Login],
        hints: Hints<'_>,
    ) -> anyhow::Result<Self> {
        let mut stack = Self::default();
        if layers.is_empty() {
            return Ok(stack);
        }
        archive::folders(&volumes.code, &["layers"]).context("making the layers' folder")?;
        stack.folders = (0..layers.len()).map(|it| volumes.layer(it)).collect();
        let placing = layers.iter().enumerate().map(|(number, layer)| {
            let unpacking = hints.unpacking(number, DEFERRED_BYTES / layers.len());
            place_layer(layer, logins, &stack.folders[number], unpacking)
        });
        let unpacked = try_join_all(placing).await?;
        stack.node_modules = links::merge_node_modules(&stack.folders, &volumes.code)
            .context("linking the layers' node_modules")?;

        let mut remainders = Vec::new();
        for ((layer, folder), unpacked) in layers.iter().zip(&stack.folders).zip(unpacked) {
            let Some(Unpacked { index, deferred }) = unpacked else {
                stack.read_folders.push(None);
                continue;
            };
            let read_folders = ReadFolders::new(folder.clone(), index);
            stack.read_folders.push(Some(read_folders));
            remainders.push(Remainder {
                package: layer.package.clone(),
                folder: folder.clone(),
                deferred,
            });
        }
        stack.defer(remainders, volumes.pending())?;
        Ok(stack)
    }

    /// One thread writes the rest, which leaves the other cores to the load.
    fn defer(&mut self, remainders: Vec<Remainder>, list: PathBuf) -> anyhow::Result<()> {
        let lacking: Vec<PathBuf> = remainders
            .iter()
            .flat_map(|remainder| remainder.deferred.folders(&remainder.folder))
            .collect();
        if lacking.is_empty() {
            return Ok(());
        }
        archive::create_file(&list, READABLE)
            .and_then(|mut file| file.write_all(&serde_json::to_vec(&lacking)?))
            .context("listing the layers' pending folders")?;
        self.pending = Some(list.clone());
        self.finishing = Finishing(Some(spawn_blocking(move || finish(remainders, &list))));
        Ok(())
    }

    /// Lets the code in this folder find the layers. A runtime that `finds_layers` needs only what
    /// tools look for beside the code.
    pub fn link_into(&self, code: &Path, finds_layers: bool) -> anyhow::Result<()> {
        if let Some(node_modules) = &self.node_modules
            && code.is_dir()
        {
            links::link(node_modules, &code.join(links::NODE_MODULES))
                .context("linking node_modules into the code")?;
        }
        if !finds_layers {
            links::link_top_level(&self.folders, code)
                .context("linking the layers into the code")?;
        }
        Ok(())
    }
}

impl Hints<'_> {
    fn unpacking(&self, layer: usize, room: usize) -> Unpacking {
        let Some(read_folders) = self.first_folders.get(layer) else {
            return Unpacking::All;
        };
        Unpacking::Deferring(Deferral {
            read_folders: read_folders.0.clone(),
            is_needed: links::is_merged,
            suffixes: self.waits_for.to_vec(),
            room,
        })
    }
}

async fn place_layer(
    layer: &Layer,
    logins: &[Login],
    folder: &Path,
    unpacking: Unpacking,
) -> anyhow::Result<Option<Unpacked>> {
    let placed = async {
        let unpacked = place::package(&layer.code, logins, folder, unpacking).await?;
        ensure!(
            folder.is_dir(),
            "it is a single file, but a layer must be a zip, an image or a build of a folder"
        );
        Ok(unpacked)
    };
    placed.await.with_context(|| named(&layer.package))
}

fn named(package: &str) -> String {
    format!("the layer in Package {package:?}")
}

/// What one layer still lacks.
struct Remainder {
    package: String,
    folder: PathBuf,
    deferred: Deferred,
}

/// After a failure the list stays, so that code waits and never sees a file missing.
fn finish(remainders: Vec<Remainder>, list: &Path) -> anyhow::Result<()> {
    for remainder in remainders {
        let folder = &remainder.folder;
        let finished = remainder.deferred.finish(folder, &staging_path(folder));
        finished.with_context(|| named(&remainder.package))?;
    }
    fs::remove_file(list).context("removing the list of pending folders")
}

/// The writing of the files that were left for later.
#[derive(Default)]
pub struct Finishing(Option<JoinHandle<anyhow::Result<()>>>);

impl Finishing {
    /// Resolves only if it fails. Safe to cancel.
    pub async fn failure(&mut self) -> anyhow::Error {
        if let Some(thread) = &mut self.0 {
            let result = thread.await;
            self.0 = None;
            match result {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return error,
                Err(error) => return error.into(),
            }
        }
        pending().await
    }
}

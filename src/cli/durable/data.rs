//! `fissile durable`: backs up, restores and moves the durable role's data. These take the right to
//! port-forward in Fissile's namespace.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use axum::body::Body;
use http::{Method, Request, Response, header::HOST};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::io::ReaderStream;

use crate::{
    api::{Platform, platform::DEFAULT},
    cli::{
        answer::read,
        cluster::{self, Cluster},
        deadline::Deadline,
        duration,
        exit::{Code, bad_input},
        forward::Installation,
        output::{note, print},
    },
    protocol::durable::{
        BACKUP_PATH, Count, DURABLE, FORWARDED_PORT, LEAVE_PATH, MOVE_ANNOTATION, Restored, new_id,
    },
};

/// How long a move waits for running calls. Those that outlast it are made again.
const DRAIN: Duration = Duration::from_secs(15);
/// More than a backup's last line.
const TAIL_BYTES: usize = 64;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Save every namespace's calls and runs, as they are at one moment, in a new file.
    Backup { file: PathBuf },
    /// Add the calls and runs of a backup that the database lacks.
    Restore { file: PathBuf },
    /// Move all calls and runs to PostgreSQL, or back to the volume.
    #[command(group = clap::ArgGroup::new("to").required(true))]
    Move {
        /// A Secret in Fissile's namespace, whose key `uri` names the database.
        #[arg(long, group = "to", value_name = "SECRET")]
        to_postgres: Option<String>,
        /// To SQLite, on the role's own volume.
        #[arg(long, group = "to")]
        to_volume: bool,
        /// A new file, through which the data passes. It is left as a backup.
        #[arg(long, default_value = "durable-backup.jsonl")]
        file: PathBuf,
        /// How long to wait for the role to start on the new database.
        #[arg(long, default_value = "5m", value_parser = duration::parse)]
        timeout: Duration,
    },
}

struct Role<'a> {
    cluster: &'a Cluster,
    installation: &'a Installation,
}

pub async fn run(
    action: Action,
    installation: Installation,
    common: cluster::Options,
) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let role = Role {
        cluster: &cluster,
        installation: &installation,
    };
    match action {
        Action::Backup { file } => role.save(&file).await,
        Action::Restore { file } => role.restore(&file).await,
        Action::Move {
            to_postgres,
            file,
            timeout,
            ..
        } => {
            role.move_to(&to_postgres.unwrap_or_default(), &file, timeout)
                .await
        }
    }
}

impl Role<'_> {
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        let mut sender = self
            .installation
            .connect(self.cluster, DURABLE, FORWARDED_PORT)
            .await?;
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, "localhost")
            .body(body)?;
        Ok(sender.send_request(request).await?)
    }

    /// It holds callers' credentials, so only its owner may read it.
    async fn save(&self, path: &Path) -> anyhow::Result<()> {
        let mut file = new_file(path)?;
        let mut body = self
            .send(Method::GET, BACKUP_PATH, Body::empty())
            .await?
            .into_body();
        let mut tail = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            file.write_all(&data)?;
            tail.extend_from_slice(&data);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        let is_whole = String::from_utf8_lossy(&tail).contains("\n{\"end\":");
        anyhow::ensure!(
            is_whole,
            Code::Cluster.because("the backup was cut short; the durable role's log says why")
        );
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        print(format!("saved in {}\n", path.display()))
    }

    async fn restore(&self, path: &Path) -> anyhow::Result<()> {
        let file = tokio::fs::File::open(path)
            .await
            .map_err(|error| bad_input(format!("{}: {error}", path.display())))?;
        let body = Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES));
        let restored: Restored = read(self.send(Method::PUT, BACKUP_PATH, body).await?).await?;
        for namespace in restored.skipped_namespaces {
            note(format!(
                "warning: namespace {namespace:?} does not exist, so its calls and runs were left out"
            ));
        }
        print(format!("{} rows restored\n", restored.rows))
    }

    /// The old database keeps its rows, and runs none of them again.
    async fn move_to(&self, secret: &str, file: &Path, timeout: Duration) -> anyhow::Result<()> {
        let client = &self.cluster.client;
        let home = self
            .installation
            .find(client, &self.cluster.namespace)
            .await;
        let home = home.as_deref().unwrap_or(Installation::DEFAULT_NAMESPACE);
        let platforms = Api::<Platform>::all(client.clone());
        let present = platforms
            .get_opt(DEFAULT)
            .await?
            .map(|it| it.spec.durable.postgres_secret);
        anyhow::ensure!(
            present.unwrap_or_default() != secret,
            bad_input("the data is there already")
        );
        if !secret.is_empty() {
            let found = Api::<Secret>::namespaced(client.clone(), home)
                .get(secret)
                .await?;
            anyhow::ensure!(
                found.data.is_some_and(|it| it.contains_key("uri")),
                bad_input(format!("Secret {secret:?} has no key `uri`"))
            );
        }
        drop(new_file(file)?);
        self.leave().await?;
        let retry = "the role takes no work now; run this again to finish the move";
        self.save(file).await.context(retry)?;
        let moved = async {
            let apply = async |annotations: Value| {
                let patch = json!({
                    "apiVersion": "fission.io/v1",
                    "kind": "Platform",
                    "metadata": {"name": DEFAULT, "annotations": annotations},
                    "spec": {"durable": {"postgresSecret": secret}},
                });
                let params = PatchParams::apply("fissile-move").force();
                platforms
                    .patch(DEFAULT, &params, &Patch::Apply(patch))
                    .await
            };
            apply(json!({MOVE_ANNOTATION: new_id()})).await?;
            self.await_rollout(home, secret, &Deadline::after(timeout))
                .await?;
            self.restore(file).await?;
            anyhow::Ok(apply(json!({})).await.map(drop)?)
        };
        moved.await.with_context(|| {
            format!("nothing is lost: get the role Ready, on either database, and run `fissile durable restore {}`", file.display())
        })
    }

    async fn leave(&self) -> anyhow::Result<()> {
        let end = Instant::now() + DRAIN;
        loop {
            let Count { count } =
                read(self.send(Method::POST, LEAVE_PATH, Body::empty()).await?).await?;
            if count == 0 {
                return Ok(());
            }
            if Instant::now() >= end {
                note(format!(
                    "{count} calls are still running, and will be made again"
                ));
                return Ok(());
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn await_rollout(
        &self,
        home: &str,
        secret: &str,
        deadline: &Deadline,
    ) -> anyhow::Result<()> {
        let deployments = Api::<Deployment>::namespaced(self.cluster.client.clone(), home);
        loop {
            let live = json!(deployments.get(DURABLE).await?);
            let named =
                live.pointer("/spec/template/spec/containers/0/env/0/valueFrom/secretKeyRef/name");
            let status = &live["status"];
            let is_rolled_out = status["observedGeneration"] == live["metadata"]["generation"]
                && status["replicas"] == status["updatedReplicas"]
                && status["readyReplicas"].as_u64() > Some(0);
            if named.and_then(|it| it.as_str()).unwrap_or_default() == secret && is_rolled_out {
                return Ok(());
            }
            deadline
                .pause("the durable role to start on its new database")
                .await?;
        }
    }
}

fn new_file(path: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    anyhow::ensure!(
        !path.exists(),
        bad_input(format!("{} exists already", path.display()))
    );
    let folder = path
        .parent()
        .filter(|it| !it.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    tempfile::NamedTempFile::new_in(folder)
        .map_err(|error| bad_input(format!("{}: {error}", path.display())))
}

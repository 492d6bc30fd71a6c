//! All that the page can ask for.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};
use tokio::task::spawn_local;

use super::{
    call, context, editor, log, objects,
    reply::{self, Conflict, Reply},
    state::Console,
};
use crate::{
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        delete,
        durable::client::Client,
        exit::bad_input,
        history, rollback,
        versions::{Lineage, releases::Releases, summaries},
    },
    protocol::history::{Question, Span},
    support::web,
};

const MAX_BODY_BYTES: usize = 4 << 20;
const ROLLBACK_LIMIT: Duration = Duration::from_secs(300);

struct Asked {
    method: http::Method,
    uri: http::Uri,
    body: Bytes,
}

impl Asked {
    fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_slice(&self.body).map_err(bad_input)
    }

    fn span(&self) -> Span {
        Span::of_query(self.uri.query())
    }
}

#[derive(Deserialize)]
struct Rollback {
    to: Option<String>,
    alias: Option<String>,
    /// Only end the canary of the function's release.
    release: Option<String>,
}

pub async fn answer(console: Rc<Console>, request: Request<Incoming>) -> anyhow::Result<Reply> {
    let (head, body) = request.into_parts();
    let asked = Asked {
        method: head.method,
        uri: head.uri,
        body: web::collect(body, MAX_BODY_BYTES)
            .await
            .map_err(bad_input)?,
    };
    if asked.method == http::Method::GET {
        return route(&console, &asked).await;
    }
    // A change of several objects must not stop halfway because the page has been closed.
    spawn_local(async move { route(&console, &asked).await }).await?
}

fn not_found() -> anyhow::Result<Reply> {
    Ok(reply::refuse(
        StatusCode::NOT_FOUND,
        "the console has no such path",
    ))
}

async fn route(console: &Console, asked: &Asked) -> anyhow::Result<Reply> {
    let path = Vec::from_iter(asked.uri.path().split('/').skip(2));
    match (asked.method.as_str(), &path[..]) {
        ("GET", ["context"]) => reply::json(&context::of_user(&console.cluster).await),
        (_, ["n", namespace, "functions", name, action]) => {
            let cluster = console.in_namespace(namespace)?;
            of_function(console, &cluster, &cluster.key(name)?.name, action, asked).await
        }
        (_, ["n", namespace, rest @ ..]) => {
            of_namespace(console, &console.in_namespace(namespace)?, rest, asked).await
        }
        _ => not_found(),
    }
}

async fn of_namespace(
    console: &Console,
    cluster: &Cluster,
    path: &[&str],
    asked: &Asked,
) -> anyhow::Result<Reply> {
    match (asked.method.as_str(), path) {
        ("GET", ["objects"]) => Ok(objects::watch(cluster.clone())),
        ("GET", ["rights"]) => reply::json(&context::rights(cluster).await?),
        ("GET", ["platform"]) => reply::json(&context::platform(console, cluster).await?),
        ("GET", ["figures"]) => ask(console, cluster, Question::Overview(asked.span())).await,
        ("POST", ["plan"]) => reply::json(&editor::preview(cluster, &asked.read()?).await?),
        ("POST", ["deploy"]) => reply::json(&editor::deploy(cluster, &asked.read()?).await?),
        ("POST", ["environments", name, "image"]) => {
            reply::json(&editor::change_image(cluster, name, &asked.read()?).await?)
        }
        ("POST", ["timers", name, "suspend"]) => {
            let timer =
                json!({"kind": "TimeTrigger", "metadata": {"name": cluster.key(name)?.name}});
            let suspend: bool = asked.read()?;
            cluster
                .patch(
                    &timer,
                    json!({"spec": {"suspend": suspend.then_some(true)}}),
                )
                .await?;
            reply::json(&suspend)
        }
        (method @ ("GET" | "POST"), ["durable", rest @ ..]) => {
            let mut client = Client::through(console.access(cluster).await?);
            let path = format!(
                "/{}?{}",
                rest.join("/"),
                asked.uri.query().unwrap_or_default()
            );
            let answer: Box<RawValue> = if method == "GET" {
                client.get(&path).await?
            } else {
                client.post(&path, asked.body.to_vec()).await?
            };
            reply::json(&answer)
        }
        _ => not_found(),
    }
}

async fn of_function(
    console: &Console,
    cluster: &Cluster,
    name: &str,
    action: &str,
    asked: &Asked,
) -> anyhow::Result<Reply> {
    match (asked.method.as_str(), action) {
        ("GET", "figures") => {
            ask(
                console,
                cluster,
                Question::Detail(name.into(), asked.span()),
            )
            .await
        }
        ("GET", "errors") => ask(console, cluster, Question::Errors(name.into())).await,
        ("GET", "logs") => log::follow(console, cluster, name, asked.uri.query()).await,
        ("GET", "form") => reply::json(&editor::open(cluster, name).await?),
        ("GET", "versions") => {
            let lineage = Lineage::of(cluster, &cluster.function(name).await?).await?;
            reply::json(&summaries(cluster, &lineage).await?)
        }
        ("POST", "call") => {
            reply::json(&call::make(&console.access(cluster).await?, name, asked.read()?).await?)
        }
        ("POST", "rollback") => reply::json(&roll_back(cluster, name, asked.read()?).await?),
        ("POST", "delete") => reply::json(&delete::one(cluster, name).await?),
        _ => not_found(),
    }
}

async fn ask(console: &Console, cluster: &Cluster, question: Question) -> anyhow::Result<Reply> {
    let access = console.access(cluster).await?;
    reply::json(&history::ask::<Box<RawValue>>(&access, &question).await?)
}

async fn roll_back(cluster: &Cluster, name: &str, order: Rollback) -> anyhow::Result<()> {
    let deadline = Deadline::after(ROLLBACK_LIMIT);
    let Some(release) = order.release else {
        return rollback::one(
            cluster,
            name,
            order.alias.as_deref(),
            order.to.as_deref(),
            &deadline,
        )
        .await;
    };
    let mut found = Releases::read(cluster).await?.having(&[name]);
    if let Some(found) = &mut found
        && rollback::end_move(cluster, found, &deadline).await?
    {
        return Ok(());
    }
    Err(Conflict(format!("the canary of {release} has already ended")).into())
}

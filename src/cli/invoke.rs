//! `fissile invoke`: calls a function by name, with or without a route.

use std::{io::Read, time::Instant};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Response, header::HOST};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{SendRequest, handshake},
};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    access::Access,
    cluster::{self, Cluster},
    exit::bad_input,
    forward::Installation,
    output::{Format, note, print, print_value},
    versions::Lineage,
};
use crate::{
    api::target,
    protocol::durable::{DELAY_HEADER, MODE_HEADER},
    protocol::router::{
        COLD_START_HEADER, COMPONENT_HEADER, DIRECT_PATH, DIRECT_PORT, ROUTER, START_KIND_HEADER,
    },
    support::{kubernetes::Key, web},
};

/// With `--output`, the whole answer is held in memory.
const MAX_PRINTED_BODY_BYTES: usize = 64 << 20;
pub const NOT_IN_A_URL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'#')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`');

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function, or one of its aliases or versions, as in hello:prod or hello:hello-v3.
    name: String,
    /// Default: POST with --data, else GET.
    #[arg(long, short = 'X', value_parser = method)]
    method: Option<Method>,
    /// The body: text, @FILE, or @- for standard input.
    #[arg(long, short)]
    data: Option<String>,
    /// NAME: VALUE. Repeat it for several.
    #[arg(long, short = 'H', value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The path and query that the function sees.
    #[arg(long, default_value = "/")]
    path: String,
    /// Have the call stored and made later, and print its id.
    #[arg(long = "async")]
    is_async: bool,
    /// With --async: make it no sooner than this from now, such as 90s or 5m.
    #[arg(long, requires = "is_async", value_parser = super::duration::parse)]
    delay: Option<std::time::Duration>,
    #[command(flatten)]
    installation: Installation,
}

fn method(text: &str) -> Result<Method, http::method::InvalidMethod> {
    Method::from_bytes(text.to_uppercase().as_bytes())
}

pub fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((
        name.trim().parse()?,
        HeaderValue::from_bytes(value.trim().as_bytes())?,
    ))
}

/// The body that `--data` stands for.
pub fn read_body(data: &str) -> anyhow::Result<Vec<u8>> {
    match data.strip_prefix('@') {
        None => Ok(data.into()),
        Some("-") => {
            let mut body = Vec::new();
            std::io::stdin().read_to_end(&mut body)?;
            Ok(body)
        }
        Some(file) => std::fs::read(file).with_context(|| format!("reading {file}")),
    }
}

fn request(options: &Options) -> anyhow::Result<Request<Full<Bytes>>> {
    let body = read_body(options.data.as_deref().unwrap_or_default())?;
    let method = match &options.method {
        Some(method) => method.clone(),
        None if options.data.is_some() => Method::POST,
        None => Method::GET,
    };
    let path = utf8_percent_encode(options.path.trim_start_matches('/'), NOT_IN_A_URL);
    let mut request = Request::builder()
        .method(method)
        .uri(format!("/{path}"))
        .body(Full::from(body))
        .context("--path")?;
    let headers = request.headers_mut();
    for (name, value) in &options.header {
        headers.append(name, value.clone());
    }
    if options.is_async {
        headers.insert(MODE_HEADER, HeaderValue::from_static("async"));
    }
    if let Some(delay) = options.delay {
        headers.insert(DELAY_HEADER, format!("{}ms", delay.as_millis()).parse()?);
    }
    headers
        .entry(HOST)
        .or_insert(HeaderValue::from_static("localhost"));
    Ok(request)
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let (name, qualifier) = target::parts(&options.name);
    let mut function = cluster.key(name)?;
    let mut request = request(&options).map_err(bad_input)?;
    let stored = cluster.function(name).await?;
    if let Some(qualifier) = qualifier {
        let qualifier = alias_or_version(&cluster, &stored, qualifier).await?;
        function.name = target::qualified(&function.name, &qualifier);
    }
    let (mut sender, prefix) = connect(&cluster, &options.installation, &function).await?;
    *request.uri_mut() = format!("{prefix}{}", request.uri()).parse()?;

    let began = Instant::now();
    let response = sender
        .send_request(request)
        .await
        .context("the call was cut off")?;
    if options.is_async {
        let accepted: Value = super::answer::read(response).await?;
        let id = super::object::text(&accepted, "/invocationId");
        note(format!(
            "accepted; `fissile calls show {id} --wait 1m` gives its answer"
        ));
        return print(format!("{id}\n"));
    }
    let milliseconds = (began.elapsed().as_secs_f64() * 10_000.0).round() / 10.0;
    let has_failed = response.status().as_u16() >= 400;
    let is_from_platform = response.headers().contains_key(COMPONENT_HEADER);
    match common.output {
        Some(format @ (Format::Json | Format::Yaml)) => {
            print_summary(response, milliseconds, format).await?
        }
        _ => print_answer(response, milliseconds).await?,
    }
    let command = if is_from_platform { "status" } else { "logs" };
    anyhow::ensure!(
        !has_failed,
        "the call failed; see `fissile {command} {name} -n {}`",
        cluster.namespace
    );
    Ok(())
}

async fn alias_or_version(
    cluster: &Cluster,
    function: &Value,
    given: &str,
) -> anyhow::Result<String> {
    let alias = cluster.get("FunctionAlias", &cluster.key(given)?).await?;
    if alias["spec"]["functionName"] == function["metadata"]["name"] {
        return Ok(given.to_owned());
    }
    let lineage = Lineage::of(cluster, function).await?;
    Ok(lineage.find(given)?.name().to_owned())
}

/// A connection, and what its paths must start with. Whoever may port-forward to a router can call
/// any function, and so needs no right in its namespace.
async fn connect(
    cluster: &Cluster,
    installation: &Installation,
    function: &Key,
) -> anyhow::Result<(SendRequest<Full<Bytes>>, String)> {
    match through_access_port(cluster, installation, function).await {
        Ok(sender) => Ok((sender, String::new())),
        Err(error) => match through_port_forward(cluster, installation).await {
            Ok(sender) => Ok((sender, format!("{DIRECT_PATH}{function}"))),
            Err(_) => Err(error),
        },
    }
}

pub async fn through_access_port(
    cluster: &Cluster,
    installation: &Installation,
    function: &Key,
) -> anyhow::Result<SendRequest<Full<Bytes>>> {
    let access = Access::open(cluster, installation).await?;
    let stream = access.connect(&function.name).await?;
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn through_port_forward(
    cluster: &Cluster,
    installation: &Installation,
) -> anyhow::Result<SendRequest<Full<Bytes>>> {
    let mut sender = installation.connect(cluster, ROUTER, DIRECT_PORT).await?;
    // It reaches the pod only with its first bytes, which is no part of the call's time.
    let probe = Request::head("/readyz")
        .header(HOST, "localhost")
        .body(Full::default())?;
    sender.send_request(probe).await?;
    sender.ready().await?;
    Ok(sender)
}

/// What the router says of a call that waited for a pod.
pub struct Start<'a> {
    kind: Option<&'a str>,
    /// Such as `pod=0.1, fetch=2.0`, in milliseconds.
    stages: &'a str,
}

impl<'a> Start<'a> {
    pub fn of<B>(response: &'a Response<B>) -> Option<Self> {
        let header = |name| response.headers().get(name)?.to_str().ok();
        Some(Self {
            kind: header(START_KIND_HEADER),
            stages: header(COLD_START_HEADER)?,
        })
    }

    fn to_text(&self) -> String {
        match self.kind {
            Some(kind) => format!("cold ({kind}: {})", self.stages),
            None => format!("cold ({})", self.stages),
        }
    }

    pub fn to_json(&self) -> Value {
        let mut milliseconds = json!({});
        for (stage, took) in self.stages.split(", ").filter_map(|it| it.split_once('=')) {
            milliseconds[stage] = json!(took.parse::<f64>().ok());
        }
        json!({"kind": self.kind, "milliseconds": milliseconds})
    }
}

async fn print_summary(
    response: Response<Incoming>,
    milliseconds: f64,
    format: Format,
) -> anyhow::Result<()> {
    let status = response.status().as_u16();
    let start = Start::of(&response).map(|start| start.to_json());
    let body = web::collect(response.into_body(), MAX_PRINTED_BODY_BYTES).await?;
    let summary = json!({
        "status": status,
        "cold": start.is_some(),
        "start": start,
        "milliseconds": milliseconds,
        "body": String::from_utf8_lossy(&body),
    });
    print_value(&summary, format)
}

/// Prints the body as it arrives, and then notes how the call went.
async fn print_answer(response: Response<Incoming>, milliseconds: f64) -> anyhow::Result<()> {
    let status = response.status();
    let start = match Start::of(&response) {
        Some(start) => start.to_text(),
        None if response.headers().contains_key(COMPONENT_HEADER) => "from the platform".into(),
        None => "warm".into(),
    };
    let mut body = response.into_body();
    let mut last_byte = b'\n';
    while let Some(frame) = body.frame().await {
        let data = frame
            .context("the answer was cut off")?
            .into_data()
            .unwrap_or_default();
        last_byte = data.last().copied().unwrap_or(last_byte);
        print(data)?;
    }
    let line_break = if last_byte == b'\n' { "" } else { "\n" };
    note(format!("{line_break}{status}, {start}, {milliseconds} ms"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cold_start_gives_its_kind_and_stages() {
        let response = Response::builder()
            .header(COLD_START_HEADER, "pod=0.5, load=20.0")
            .header(START_KIND_HEADER, "primed")
            .body(())
            .unwrap();
        let start = Start::of(&response).unwrap();
        assert_eq!(start.to_text(), "cold (primed: pod=0.5, load=20.0)");
        assert_eq!(
            start.to_json(),
            json!({"kind": "primed", "milliseconds": {"pod": 0.5, "load": 20.0}})
        );
        assert!(Start::of(&Response::new(())).is_none());
    }
}

//! `fissile invoke`: calls a function by name, through a port-forward to a router.

use std::{io::Read, time::Instant};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, header::HOST};
use http_body_util::{BodyExt, Full};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

use super::{
    cluster::{self, Cluster},
    exit::{Code, bad_input},
    forward::Home,
    output::{Format, note, print, print_value},
};
use crate::{
    operator::ROUTER,
    protocol::router::{COLD_START_HEADER, DIRECT_PATH, DIRECT_PORT},
    support::{kubernetes::Key, web},
};

const NOT_IN_A_URL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'#')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'`');

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Function.
    name: String,
    /// Default: POST with --data, else GET.
    #[arg(long, short = 'X', value_parser = |text: &str| Method::from_bytes(text.to_uppercase().as_bytes()))]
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
    #[command(flatten)]
    home: Home,
}

fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("expected NAME: VALUE")?;
    Ok((
        name.trim().parse()?,
        HeaderValue::from_bytes(value.trim().as_bytes())?,
    ))
}

fn request(options: &Options, function: &Key) -> anyhow::Result<Request<Full<Bytes>>> {
    let mut body = Vec::new();
    match options
        .data
        .as_deref()
        .map(|data| (data, data.strip_prefix('@')))
    {
        Some((_, Some("-"))) => _ = std::io::stdin().read_to_end(&mut body)?,
        Some((_, Some(file))) => {
            body = std::fs::read(file).with_context(|| format!("reading {file}"))?
        }
        Some((text, None)) => body = text.into(),
        None => {}
    }
    let method = options.method.clone().unwrap_or(if options.data.is_some() {
        Method::POST
    } else {
        Method::GET
    });
    let path = utf8_percent_encode(options.path.trim_start_matches('/'), NOT_IN_A_URL);
    let request = Request::builder()
        .method(method)
        .uri(format!("{DIRECT_PATH}{function}/{path}"));
    let mut request = request.body(Full::from(body)).context("--path")?;
    options
        .header
        .iter()
        .for_each(|(name, value)| _ = request.headers_mut().append(name, value.clone()));
    request
        .headers_mut()
        .entry(HOST)
        .or_insert(HeaderValue::from_static("localhost"));
    Ok(request)
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let request = request(&options, &cluster.key(&options.name)?).map_err(bad_input)?;
    cluster.function(&options.name).await?;
    let mut sender = options.home.connect(&cluster, ROUTER, DIRECT_PORT).await?;
    // The tunnel reaches the pod only with its first bytes, which is no part of the call.
    let greeting = sender
        .send_request(
            Request::head("/readyz")
                .header(HOST, "localhost")
                .body(Full::default())?,
        )
        .await;
    greeting.map_err(|error| {
        Code::Cluster.because(format!("the port-forward to the router failed: {error}"))
    })?;
    sender.ready().await?;

    let began = Instant::now();
    let (head, mut body) = sender
        .send_request(request)
        .await
        .context("the call was cut off")?
        .into_parts();
    let milliseconds = (began.elapsed().as_secs_f64() * 10_000.0).round() / 10.0;
    let stages = head
        .headers
        .get(COLD_START_HEADER)
        .and_then(|stages| stages.to_str().ok());
    let from_platform = head.headers.contains_key("x-fission-component");
    if let Some(format @ (Format::Json | Format::Yaml)) = common.output {
        let body = String::from_utf8_lossy(&web::collect(body, 64 << 20).await?).into_owned();
        let status = head.status.as_u16();
        print_value(
            &json!({"status": status, "cold": stages.is_some(), "milliseconds": milliseconds, "body": body}),
            format,
        )?;
    } else {
        let mut last = b'\n';
        while let Some(frame) = body.frame().await {
            let data = frame
                .context("the answer was cut off")?
                .into_data()
                .unwrap_or_default();
            last = data.last().copied().unwrap_or(last);
            print(data)?;
        }
        let start = stages.map_or(
            if from_platform {
                "from the platform"
            } else {
                "warm"
            }
            .into(),
            |stages| format!("cold ({stages})"),
        );
        note(format!(
            "{}{}, {start}, {milliseconds} ms",
            if last == b'\n' { "" } else { "\n" },
            head.status
        ));
    }
    let (name, namespace) = (&options.name, &cluster.namespace);
    let next = if from_platform { "status" } else { "logs" };
    anyhow::ensure!(
        head.status.as_u16() < 400,
        "the call failed; see `fissile {next} {name} -n {namespace}`"
    );
    Ok(())
}

//! A bucket, reached through Fissile's own HTTP client.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http_body_util::BodyExt;
use object_store::{
    ClientOptions, ObjectStore, RetryConfig,
    aws::AmazonS3Builder,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
        HttpResponse, HttpResponseBody, HttpService,
    },
    prefix::PrefixStore,
};

use crate::support::web;

/// For the head of an answer. Copying a whole archive within the bucket is the slowest request.
const DEADLINE: Duration = Duration::from_secs(180);

#[derive(Debug, clap::Args)]
#[group(id = "s3")]
pub struct Options {
    /// Keep archives in this bucket rather than on the volume. The keys come from AWS_ACCESS_KEY_ID and
    /// AWS_SECRET_ACCESS_KEY.
    #[arg(long)]
    bucket: Option<String>,
    /// A folder in the bucket.
    #[arg(long, default_value = "")]
    prefix: String,
    /// The address of a service other than Amazon's.
    #[arg(long)]
    endpoint: Option<String>,
    #[arg(long, default_value = "us-east-1")]
    region: String,
}

impl Options {
    pub fn connect(self) -> anyhow::Result<Option<Arc<dyn ObjectStore>>> {
        let Some(bucket) = self.bucket else {
            return Ok(None);
        };
        // With no keys, the crate would take the node's from its metadata service.
        let key = |name| {
            std::env::var(name)
                .map(|key| key.trim().to_owned())
                .with_context(|| format!("the Secret has no {name}"))
        };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(self.region)
            .with_access_key_id(key("AWS_ACCESS_KEY_ID")?)
            .with_secret_access_key(key("AWS_SECRET_ACCESS_KEY")?)
            .with_retry(RetryConfig {
                max_retries: 4,
                ..Default::default()
            })
            .with_http_connector(Transport(web::client()?));
        if let Some(endpoint) = self.endpoint {
            builder = builder
                .with_allow_http(true)
                .with_endpoint(endpoint.trim_end_matches('/'));
        }
        Ok(Some(Arc::new(PrefixStore::new(
            builder.build()?,
            self.prefix,
        ))))
    }
}

#[derive(Clone, Debug)]
struct Transport(web::Client<HttpRequestBody>);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = tokio::time::timeout(DEADLINE, self.0.request(request)).await;
        let response = response
            .map_err(|error| HttpError::new(HttpErrorKind::Timeout, error))?
            .map_err(|error| {
                let kind = if error.is_connect() {
                    HttpErrorKind::Connect
                } else {
                    HttpErrorKind::Request
                };
                HttpError::new_boxed(kind, format!("{:#}", anyhow::Error::from(error)).into())
            })?;
        Ok(response.map(|body| {
            HttpResponseBody::new(
                body.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error)),
            )
        }))
    }
}

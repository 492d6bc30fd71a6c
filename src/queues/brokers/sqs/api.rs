//! Signed requests to SQS, which speaks JSON, and to SNS, which takes forms.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, header::CONTENT_TYPE};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use serde_json::Value;
use url::form_urlencoded;

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::trigger::{Login, Subscription},
    queues::session::{credential, invalid_setting, login_refused, tls_config, unreachable},
    support::web,
};

/// Ten messages of 1 MiB, with their escapes.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Parts of the codes that AWS gives for credentials that it does not know.
const BAD_LOGIN: [&str; 6] = [
    "SignatureDoesNotMatch",
    "InvalidSignature",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "ExpiredToken",
    "AuthFailure",
];

pub struct Api {
    subscription: Arc<Subscription>,
    client: web::Client,
    credential: AwsCredential,
}

impl Api {
    pub fn new(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let Some(Login::Password { user, password, .. }) = &subscription.login else {
            return Err(invalid_setting("awsAccessKeyID", "it is missing"));
        };
        let client = web::builder_with(tls_config(subscription)?).build();
        Ok(Self {
            subscription: subscription.clone(),
            client: client.map_err(|error| invalid_setting("tls", error))?,
            credential: AwsCredential {
                key_id: user.clone(),
                secret_key: credential("awsSecretAccessKey", password)?.to_owned(),
                token: subscription.option("token").map(str::to_owned),
            },
        })
    }

    fn region(&self) -> &str {
        self.subscription.option("region").unwrap_or_default()
    }

    pub async fn sqs(&self, action: &str, input: Value) -> Result<Value, Problem> {
        let request = Request::post(format!("{}/", self.subscription.servers.concat()))
            .header(CONTENT_TYPE, "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{action}"));
        let answer = self
            .send(request, input.to_string(), "sqs", self.region())
            .await?;
        serde_json::from_slice(&answer)
            .map_err(|_| unreachable(&self.subscription, "its answer is not SQS's JSON"))
    }

    /// An endpoint that is not AWS's own serves both services.
    pub async fn sns(&self, region: &str, fields: &[(String, String)]) -> Result<(), Problem> {
        let own = self.subscription.servers.concat();
        let endpoint = match own.split_once(".amazonaws.com") {
            Some((_, partition)) => format!("https://sns.{region}.amazonaws.com{partition}"),
            None => own,
        };
        let request = Request::post(format!("{endpoint}/")).header(
            CONTENT_TYPE,
            "application/x-www-form-urlencoded; charset=utf-8",
        );
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        self.send(request, form, "sns", region).await.map(drop)
    }

    async fn send(
        &self,
        request: http::request::Builder,
        body: String,
        service: &str,
        region: &str,
    ) -> Result<Bytes, Problem> {
        let exchange = async {
            let body = Bytes::from(body);
            let mut request = request.body(body.clone().into())?;
            AwsAuthorizer::new(&self.credential, service, region)
                .try_authorize(&mut request, None)?;
            let signed = self
                .client
                .post(request.uri().to_string())
                .headers(request.headers().clone());
            let (head, answer) = web::send(signed.body(body)).await?.into_parts();
            anyhow::Ok((head.status, web::collect(answer, MAX_ANSWER_BYTES).await?))
        };
        let (status, answer) = exchange
            .await
            .map_err(|error| unreachable(&self.subscription, format!("{error:#}")))?;
        if status.is_success() {
            return Ok(answer);
        }
        let (code, message) = error_of(&String::from_utf8_lossy(&answer));
        let cause = format!("{code} (status {}): {message}", status.as_u16());
        Err(match &*code {
            // The message would quote the request, with its session token.
            _ if BAD_LOGIN.iter().any(|it| code.contains(it)) => login_refused(code),
            "QueueDoesNotExist" | "AWS.SimpleQueueService.NonExistentQueue" | "NotFound" => {
                Problem::new(Reason::TopicNotFound, cause)
            }
            _ if status.is_server_error() || code.contains("Throttl") => {
                unreachable(&self.subscription, cause)
            }
            _ => Problem::new(Reason::SubscriptionRefused, cause),
        })
    }
}

/// Its code and its message, from JSON or from XML.
fn error_of(answer: &str) -> (String, String) {
    let json: Value = serde_json::from_str(answer).unwrap_or_default();
    let element = |name: &str| answer.split_once(&format!("<{name}>"))?.1.split('<').next();
    let code = json["__type"].as_str().and_then(|it| it.rsplit('#').next());
    let message = json["message"].as_str().or(json["Message"].as_str());
    (
        code.or(element("Code")).unwrap_or_default().to_owned(),
        message
            .or(element("Message"))
            .unwrap_or_default()
            .to_owned(),
    )
}

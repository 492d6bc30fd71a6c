//! Amazon SQS. It also reads what SNS has put in a queue, and publishes to SNS's topics.

mod api;
mod configure;
mod messages;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::{api::Api, configure::sns_region, messages::Outgoing};
use crate::{
    api::common::Problem,
    protocol::trigger::Subscription,
    queues::{
        kind::Kind,
        message::Message,
        pump,
        queue::{Publisher, Queue, Unpublished},
    },
};

pub const KIND: Kind = Kind {
    name: "aws-sqs-queue",
    configure: configure::configure,
    consume: |session, stop| pump::run(session, stop, Sqs::open(&session.subscription)),
    lease: Some(Duration::from_secs(30)),
    is_serial: false,
};

/// Of one request.
const MAX_ENTRIES: usize = 10;
/// Each request is paid for, and this is the longest that one may wait.
const LONG_POLL: Duration = Duration::from_secs(20);
/// The longest that SQS keeps a message.
const RETENTION_SECONDS: &str = "1209600";

struct Sqs {
    subscription: Arc<Subscription>,
    api: Api,
    url: String,
    arn: String,
    /// The URL of the queue for failed messages. It is made in the login's account, which may be another.
    made: OnceLock<String>,
}

fn queue_url(subscription: &Subscription, name: &str) -> String {
    format!(
        "{}/{name}",
        subscription.option("account").unwrap_or_default()
    )
}

impl Sqs {
    async fn open(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let api = Api::new(subscription)?;
        let url = queue_url(subscription, &subscription.topic);
        let found = api
            .sqs(
                "GetQueueAttributes",
                json!({"QueueUrl": url, "AttributeNames": ["QueueArn"]}),
            )
            .await?;
        let arn = found["Attributes"]["QueueArn"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Ok(Self {
            subscription: subscription.clone(),
            api,
            url,
            arn,
            made: OnceLock::new(),
        })
    }

    /// An entry that fails by its own fault has a receipt that is no longer good, and its message
    /// comes again.
    async fn for_each(
        &self,
        action: &str,
        receipts: &[&str],
        visibility: Option<u64>,
    ) -> Result<(), Problem> {
        let request = |receipts: &[&str]| {
            let entry = |(index, receipt): (usize, &&str)| {
                let mut entry = json!({"Id": index.to_string(), "ReceiptHandle": receipt});
                if let Some(seconds) = visibility {
                    entry["VisibilityTimeout"] = seconds.into();
                }
                entry
            };
            let entries = Value::from_iter(receipts.iter().enumerate().map(entry));
            self.api
                .sqs(action, json!({"QueueUrl": self.url, "Entries": entries}))
        };
        let answers =
            try_join_all(Vec::from_iter(receipts.chunks(MAX_ENTRIES).map(request))).await?;
        let mut failed = answers
            .iter()
            .filter_map(|it| it["Failed"].as_array())
            .flatten();
        match failed.find(|it| it["SenderFault"] == false) {
            Some(failure) => Err(crate::queues::session::unreachable(
                &self.subscription,
                &failure["Code"],
            )),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Publisher for Sqs {
    async fn publish(&self, topic: &str, message: &Message) -> Result<(), Unpublished> {
        // Neither service takes an empty message, so only an answer can be one.
        if message.body().is_empty() {
            return Ok(());
        }
        let outgoing = Outgoing::of(message, topic)?;
        let made = self
            .made
            .get()
            .filter(|_| topic == self.subscription.failed_topic);
        let url = made
            .cloned()
            .unwrap_or_else(|| queue_url(&self.subscription, topic));
        let sent = match sns_region(topic) {
            Some(region) => self.api.sns(region, &outgoing.for_sns(topic)).await,
            None => self
                .api
                .sqs("SendMessage", outgoing.for_sqs(&url))
                .await
                .map(drop),
        };
        sent.map_err(|problem| {
            if ["must be shorter than", "Message too long", "status 413"]
                .iter()
                .any(|it| problem.message.contains(it))
            {
                Unpublished::TooLarge
            } else {
                Unpublished::ForNow(problem.message)
            }
        })
    }

    async fn provide(&self, name: &str) -> Result<(), String> {
        let request =
            json!({"QueueName": name, "Attributes": {"MessageRetentionPeriod": RETENTION_SECONDS}});
        if self.made.get().is_none() {
            let made = self
                .api
                .sqs("CreateQueue", request)
                .await
                .map_err(|problem| problem.message)?;
            let _ = self
                .made
                .set(made["QueueUrl"].as_str().unwrap_or_default().to_owned());
        }
        Ok(())
    }
}

#[async_trait]
impl Queue for Sqs {
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem> {
        // SQS waits only whole seconds.
        if wait.as_secs() == 0 {
            sleep(wait).await;
        }
        let request = json!({
            "QueueUrl": self.url,
            "MaxNumberOfMessages": most.min(MAX_ENTRIES),
            "WaitTimeSeconds": wait.as_secs(),
            "VisibilityTimeout": self.subscription.lease.as_secs(),
            "MessageAttributeNames": ["All"],
            "MessageSystemAttributeNames": ["All"],
        });
        let answer = self.api.sqs("ReceiveMessage", request).await?;
        let received = answer["Messages"].as_array().into_iter().flatten();
        Ok(received
            .map(|it| messages::read(it, &self.subscription, &self.arn))
            .collect())
    }

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.for_each("DeleteMessageBatch", receipts, None).await
    }

    async fn release(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.for_each("ChangeMessageVisibilityBatch", receipts, Some(0))
            .await
    }

    async fn extend(&self, receipts: &[&str]) -> Result<(), Problem> {
        self.for_each(
            "ChangeMessageVisibilityBatch",
            receipts,
            Some(self.subscription.lease.as_secs()),
        )
        .await
    }

    async fn lag(&self, _: u64) -> Result<u64, Problem> {
        let names = [
            "ApproximateNumberOfMessages",
            "ApproximateNumberOfMessagesNotVisible",
        ];
        let found = self
            .api
            .sqs(
                "GetQueueAttributes",
                json!({"QueueUrl": self.url, "AttributeNames": names}),
            )
            .await?;
        let count = |name: &str| found["Attributes"][name].as_str()?.parse::<u64>().ok();
        Ok(names.into_iter().filter_map(count).sum())
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.subscription.lease)
    }

    fn idle_period(&self) -> Duration {
        LONG_POLL
    }
}

//! NATS JetStream, through a durable pull consumer. The server holds back all but `parallel` unacknowledged messages,
//! so at 1 they stay in order even across a crash.

use std::{sync::Arc, time::Duration};

use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, HeaderMap, HeaderName, HeaderValue,
    jetstream::{
        self, AckKind, Context,
        consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
        context::ConsumerInfoErrorKind,
        stream::{self, Stream},
    },
};
use bytes::Bytes;
use futures::StreamExt;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    BROKER_TIMEOUT, DRAIN, FAILED_RETENTION, Handler, LAG_PERIOD, Message, Publisher, Unpublished,
    unreachable,
};
use crate::{
    api::common::Problem,
    protocol::trigger::{Login, Subscription},
    support::tls,
    triggers::delivery::Courier,
};

/// A worker that is told to stop waits this long at most for its request to end, so that no message is left in the air.
const PULL_EXPIRY: Duration = Duration::from_secs(2);

pub async fn session(
    subscription: &Arc<Subscription>,
    stream: Option<&str>,
    ack_wait: Duration,
    courier: &Courier,
    stop: &CancellationToken,
) -> Result<(), Problem> {
    let client = connect(subscription).await?;
    let context = jetstream::new(client.clone());
    let stream = find_stream(&context, subscription, stream).await?;
    let consumer = bind(&stream, subscription, ack_wait).await?;
    let outlet = Outlet {
        context,
        source: stream.cached_info().config.clone(),
    };
    let (handler, over) = (
        Handler::new(subscription, courier, outlet),
        stop.child_token(),
    );
    let mut workers: JoinSet<_> = (0..subscription.parallel)
        .map(|_| work(consumer.clone(), handler.clone(), over.clone()))
        .collect();
    let outcome = stop
        .run_until_cancelled(supervise(&consumer, subscription, courier))
        .await
        .map_or(Ok(()), Err);
    over.cancel();
    let _ = timeout(DRAIN, async {
        while workers.join_next().await.is_some() {}
    })
    .await;
    let _ = timeout(PULL_EXPIRY, client.flush()).await;
    outcome
}

/// Reports the lag, until there is a reason to subscribe afresh.
async fn supervise(
    consumer: &PullConsumer,
    subscription: &Subscription,
    courier: &Courier,
) -> Problem {
    loop {
        match consumer.get_info().await {
            Ok(info)
                if info.config.filter_subject != consumer.cached_info().config.filter_subject =>
            {
                return refusal(
                    subscription,
                    &format!("it now reads {}", info.config.filter_subject),
                );
            }
            Ok(info) => {
                let lag = info.num_pending + info.num_ack_pending as u64;
                courier.reporter.note(|progress| {
                    (progress.source, progress.lag) = (Some(Ok(())), [(0, lag)].into())
                });
            }
            // The client connects again by itself, so calls in flight go on and are acknowledged then.
            Err(error) => {
                let (problem, mut busy) = (unreachable(subscription, error), false);
                courier.reporter.source(Err(problem.clone()));
                courier
                    .reporter
                    .note(|progress| busy = progress.in_flight > 0);
                if !busy {
                    return problem;
                }
            }
        }
        sleep(LAG_PERIOD).await;
    }
}

fn refusal(subscription: &Subscription, cause: &dyn std::fmt::Display) -> Problem {
    Problem::new(
        "SubscriptionRefused",
        format!("consumer {}: {cause}", subscription.group),
    )
}

async fn connect(subscription: &Subscription) -> Result<Client, Problem> {
    let invalid = |what: &str, cause: &dyn std::fmt::Display| {
        Problem::new("InvalidSettings", format!("{what}: {cause}"))
    };
    let options = ConnectOptions::new()
        .name("fissile")
        .connection_timeout(BROKER_TIMEOUT);
    let mut options = match &subscription.login {
        None => options,
        Some(Login::Password { user, password, .. }) => {
            options.user_and_password(user.clone(), password.text())
        }
        Some(Login::Token(token)) => options.token(token.text()),
        Some(Login::Credentials(file)) => options
            .credentials(&file.text())
            .map_err(|it| invalid("creds", &it))?,
    };
    // A server may ask for TLS unbidden, and the image has no authorities of its own.
    let (ca, identity) = subscription
        .tls
        .as_ref()
        .map_or((None, None), |it| (it.ca.as_ref(), it.identity.as_ref()));
    let config = tls::from_pem(
        ca.map(|ca| &*ca.0),
        identity.map(|(cert, key)| (&*cert.0, &*key.0)),
    );
    options = options.tls_client_config(config.map_err(|it| invalid("tls", &it))?);
    options = if subscription.tls.is_some() {
        options.require_tls(true)
    } else {
        options.tls_optional()
    };
    options
        .connect(&subscription.servers)
        .await
        .map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                Problem::new(
                    "LoginRefused",
                    format!("the server refuses the credentials: {error}"),
                )
            }
            _ => unreachable(subscription, error),
        })
}

async fn find_stream(
    context: &Context,
    subscription: &Subscription,
    name: Option<&str>,
) -> Result<Stream, Problem> {
    let missing = |message: String| Problem::new("TopicNotFound", message);
    let name = match name {
        Some(name) => name.to_owned(),
        None => {
            let (subject, found) = (
                &subscription.topic,
                context.stream_by_subject(&subscription.topic).await,
            );
            found.map_err(|error| {
                missing(format!(
                    "no stream has the subject {subject}; create one ({error})"
                ))
            })?
        }
    };
    context
        .get_stream(&name)
        .await
        .map_err(|error| missing(format!("stream {name}: {error}")))
}

async fn bind(
    stream: &Stream,
    subscription: &Subscription,
    ack_wait: Duration,
) -> Result<PullConsumer, Problem> {
    let (mut name, mut start) = (subscription.group.clone(), DeliverPolicy::All);
    let refused = |cause: &dyn std::fmt::Display| refusal(subscription, cause);
    // Only a consumer that this trigger made follows its settings.
    let description = format!(
        "Managed by Fissile for {}/{}",
        subscription.namespace, subscription.name
    );
    let look_up = async |name: &str| match stream.consumer_info(name).await {
        Ok(info) => Ok(Some(info)),
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => Ok(None),
        Err(error) => Err(refused(&error)),
    };
    let mut existing = look_up(&name).await?;
    // KEDA's connector leaves a push consumer, which cannot be pulled from. A twin goes on from where that stopped.
    if let Some(push) = existing.take_if(|info| info.config.deliver_subject.is_some()) {
        name.push_str("-pull");
        start = DeliverPolicy::ByStartSequence {
            start_sequence: push.ack_floor.stream_sequence + 1,
        };
        existing = look_up(&name).await?;
    }
    match existing.map(|info| info.config) {
        Some(config) if config.description.as_ref() == Some(&description) => {
            start = config.deliver_policy
        }
        Some(config) if config.ack_policy != AckPolicy::Explicit => {
            return Err(refused(
                &"it exists, and does not acknowledge each message; delete it or name another",
            ));
        }
        Some(config) => {
            let mut reads = config.filter_subject;
            if reads.is_empty() {
                reads = stream.cached_info().config.subjects.join(" and ");
            }
            if reads != subscription.topic {
                return Err(refused(&format!(
                    "it exists, and reads {reads}; name another"
                )));
            }
            return stream
                .get_consumer(&name)
                .await
                .map_err(|error| refused(&error));
        }
        None => {}
    }
    let config = pull::Config {
        durable_name: Some(name),
        description: Some(description),
        deliver_policy: start,
        ack_policy: AckPolicy::Explicit,
        ack_wait,
        filter_subject: subscription.topic.clone(),
        max_ack_pending: subscription.parallel as i64,
        ..Default::default()
    };
    stream
        .create_consumer(config)
        .await
        .map_err(|error| refused(&error))
}

/// Asks for a message only when it is free for one, so that none waits here while its time runs.
async fn work(consumer: PullConsumer, handler: Arc<Handler<Outlet>>, stop: CancellationToken) {
    let reminder_period =
        (consumer.cached_info().config.ack_wait / 3).max(Duration::from_millis(100));
    while !stop.is_cancelled() {
        let pull = async {
            let batch = consumer
                .batch()
                .max_messages(1)
                .expires(PULL_EXPIRY)
                .messages()
                .await;
            batch
                .map_err(async_nats::Error::from)?
                .next()
                .await
                .transpose()
        };
        let taken = match timeout(PULL_EXPIRY + BROKER_TIMEOUT, pull).await {
            Ok(Ok(Some(taken))) => taken,
            Ok(Ok(None)) | Err(_) => continue,
            Ok(Err(error)) => {
                tracing::warn!("cannot ask for a message: {error}");
                sleep(PULL_EXPIRY).await;
                continue;
            }
        };
        let still_working = async {
            loop {
                sleep(reminder_period).await;
                let _ = taken.ack_with(AckKind::Progress).await;
            }
        };
        let message = read(&taken);
        tokio::select! { () = handler.settle(&message) => {}, () = still_working => {} }
        if let Err(error) = taken.ack().await {
            tracing::warn!("{} will come again: {error}", message.place);
        }
    }
}

fn read(taken: &jetstream::Message) -> Message {
    let headers = taken
        .headers
        .iter()
        .flat_map(HeaderMap::iter)
        .flat_map(|(name, values)| {
            values
                .iter()
                .map(move |value| (name.to_string(), Bytes::from(value.to_string())))
        });
    Message {
        place: taken
            .info()
            .map(|it| format!("message {} of stream {}", it.stream_sequence, it.stream))
            .unwrap_or_default(),
        key: None,
        headers: headers.collect(),
        body: Some(taken.payload.clone()),
    }
}

struct Outlet {
    context: Context,
    /// The stream that is read. One that is made for its failed messages is stored as safely.
    source: stream::Config,
}

impl Publisher for Outlet {
    async fn provide(&self, subject: &str) -> Result<(), String> {
        if self.context.stream_by_subject(subject).await.is_ok() {
            return Ok(());
        }
        let config = stream::Config {
            name: subject.replace('.', "_"),
            description: Some(format!(
                "Messages of stream {} that failed, kept by Fissile",
                self.source.name
            )),
            subjects: vec![subject.to_owned()],
            max_age: FAILED_RETENTION,
            storage: self.source.storage,
            num_replicas: self.source.num_replicas,
            ..Default::default()
        };
        self.context
            .create_stream(config)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }

    async fn publish(&self, subject: &str, message: &Message) -> Result<(), Unpublished> {
        let (mut headers, body) = (HeaderMap::new(), message.body.clone().unwrap_or_default());
        let mut size =
            body.len() + "NATS/1.0\r\n\r\n".len() * usize::from(!message.headers.is_empty());
        // These are orders to the server. With `Nats-Msg-Id` it would drop the copy as a duplicate.
        for (name, value) in message
            .headers
            .iter()
            .filter(|(name, _)| !name.to_ascii_lowercase().starts_with("nats-"))
        {
            let text = String::from_utf8_lossy(value);
            if let (Ok(parsed), Ok(value)) =
                (name.parse::<HeaderName>(), text.parse::<HeaderValue>())
            {
                size += name.len() + text.len() + ": \r\n".len();
                headers.append(parsed, value);
            }
        }
        if size > self.context.client().server_info().max_payload {
            return Err(Unpublished::TooLarge);
        }
        let stored = async {
            self.context
                .publish_with_headers(subject.to_owned(), headers, body)
                .await?
                .await
        };
        stored
            .await
            .map(drop)
            .map_err(|error| match error.to_string() {
                cause if cause.contains("message size exceeds") => Unpublished::TooLarge,
                cause => Unpublished::ForNow(cause),
            })
    }
}

//! RabbitMQ, over AMQP 0-9-1. A message is held for as long as the channel that it came on lasts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{bail, ensure};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use lapin::{
    AsyncTcpStream, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    Consumer, ErrorKind,
    message::Delivery,
    options::{BasicNackOptions, BasicPublishOptions, QueueDeclareOptions},
    tcp::RustlsConnector,
    types::{AMQPValue, FieldTable, ShortString},
    uri::AMQPUri,
};
use tokio::{sync::Mutex, time::timeout};

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::{
        durable::new_id,
        trigger::{Login, MAX_PARALLEL, Mechanism, Subscription},
    },
    queues::{
        kind::Kind,
        message::Message,
        pump,
        queue::{Publisher, Queue, Unpublished},
        session::{
            FAILED_RETENTION, credential, invalid_setting, login_refused, tls_config, unreachable,
        },
        settings::{Settings, address, plain_login, take_login},
        topics::check_topics,
    },
};

pub const KIND: Kind = Kind {
    name: "rabbitmq",
    configure,
    consume: |session, stop| pump::run(session, stop, Rabbit::open(&session.subscription)),
    lease: None,
    is_serial: false,
};

const PERSISTENT: u8 = 2;
const HEARTBEAT_SECONDS: u16 = 10;
/// In place of the broker's 30 minutes, after which it would take back a message whose call or
/// retries go on. Brokers before 3.12 ignore it.
const CONSUMER_TIMEOUT_MS: i64 = 7 * 24 * 3_600_000;
const NORMAL_CLOSE: u16 = 200;

fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    check_topics(subscription, |_, queue| {
        !queue.is_empty() && ShortString::try_new(queue).is_ok()
    })?;
    let host = settings
        .take(&["host"])
        .ok_or("metadata.host is required")?;
    let mut url = address(&host, ["amqp", "amqps"])
        .ok_or("host must be like amqp://HOST:5672/VHOST or amqps://HOST")?;
    let (user, password) = take_login(&mut url);
    let in_address = password.map(|password| plain_login(user, password));
    subscription.login = settings.password(Mechanism::Plain)?.or(in_address);
    // Producers often call JSON text/plain, and Fission's connector sends the trigger's type.
    subscription.forces_content_type = !subscription.content_type.is_empty();
    subscription.set_option("vhost", settings.take(&["vhostName"]));
    if url.scheme() == "amqps" {
        subscription.require_tls();
    }
    subscription.servers.push(url.into());
    Ok(())
}

struct Rabbit {
    subscription: Arc<Subscription>,
    connection: Connection,
    reading: Channel,
    consumer: Mutex<Consumer>,
    writing: Mutex<Writing>,
}

/// A broker that is short of memory blocks a connection that publishes, so that has its own. The
/// client cannot tell which of a channel's messages was returned, so each queue has its own channel.
#[derive(Default)]
struct Writing {
    connection: Option<Arc<Connection>>,
    channels: HashMap<String, Channel>,
}

fn short(name: &str) -> ShortString {
    ShortString::try_new(name).unwrap_or_default()
}

fn explain(subscription: &Subscription, error: &lapin::Error) -> Problem {
    if let ErrorKind::ParsingError(_) = error.kind() {
        let cause = "a message has a property or a header's name that is not UTF-8; remove it from the queue";
        return Problem::new(Reason::SubscriptionRefused, cause);
    }
    let ErrorKind::ProtocolError(refusal) = error.kind() else {
        return unreachable(subscription, error);
    };
    let cause = refusal.get_message().as_str();
    match refusal.get_id() {
        404 => Problem::new(Reason::TopicNotFound, format!("{cause}; declare it")),
        403 if cause.contains("Login was refused") => login_refused(cause),
        403 | 405 | 406 | 530 => Problem::new(Reason::SubscriptionRefused, cause),
        _ => unreachable(subscription, cause),
    }
}

async fn connect(subscription: &Subscription) -> Result<Connection, Problem> {
    let mut uri: AMQPUri = subscription
        .servers
        .concat()
        .parse()
        .map_err(|error| invalid_setting("host", error))?;
    if let Some(Login::Password { user, password, .. }) = &subscription.login {
        uri.authority.userinfo.username.clone_from(user);
        uri.authority.userinfo.password = credential("password", password)?.to_owned();
    }
    // An address that ends in a slash would name the empty one.
    if let Some(vhost) = subscription
        .option("vhost")
        .or(uri.vhost.is_empty().then_some("/"))
    {
        uri.vhost = vhost.to_owned();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    let tls = subscription
        .tls
        .is_some()
        .then(|| tls_config(subscription))
        .transpose()?;
    let tls = tls.map(RustlsConnector::from);
    let dial = async move |uri: AMQPUri, runtime| {
        let host = uri.authority.host.trim_matches(['[', ']']);
        let found = tokio::net::lookup_host((host, uri.authority.port)).await?;
        let plain = AsyncTcpStream::connect(&runtime, Vec::from_iter(found)).await?;
        match &tls {
            Some(connector) => Ok(plain.into_rustls(connector, host).await?),
            None => Ok(plain),
        }
    };
    let name = format!("fissile {}/{}", subscription.namespace, subscription.name);
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let connected = async {
        Connection::connector(uri, lapin::runtime::default_runtime()?, dial, properties).await
    };
    connected
        .await
        .map_err(|error| explain(subscription, &error))
}

impl Rabbit {
    async fn open(subscription: &Arc<Subscription>) -> Result<Self, Problem> {
        let connection = connect(subscription).await?;
        let subscribe = async {
            let channel = connection.create_channel().await?;
            let window = subscription
                .window()
                .min(MAX_PARALLEL.max(subscription.batch_size()));
            let window = u16::try_from(window).unwrap_or(u16::MAX);
            channel.basic_qos(window, Default::default()).await?;
            let mut arguments = FieldTable::default();
            arguments.insert(
                "x-consumer-timeout".into(),
                AMQPValue::LongLongInt(CONSUMER_TIMEOUT_MS),
            );
            let consumer = channel.basic_consume(
                short(&subscription.topic),
                "fissile".into(),
                Default::default(),
                arguments,
            );
            let consumer = consumer.await?;
            Ok((channel, consumer))
        };
        let (reading, consumer) = subscribe
            .await
            .map_err(|error| explain(subscription, &error))?;
        Ok(Self {
            subscription: subscription.clone(),
            connection,
            reading,
            consumer: consumer.into(),
            writing: Mutex::default(),
        })
    }

    fn explain(&self, error: lapin::Error) -> Problem {
        explain(&self.subscription, &error)
    }

    async fn new_channel(&self, writing: &mut Writing) -> anyhow::Result<Channel> {
        let connection = match writing
            .connection
            .clone()
            .filter(|it| it.status().connected())
        {
            Some(open) => open,
            None => Arc::new(
                connect(&self.subscription)
                    .await
                    .map_err(anyhow::Error::msg)?,
            ),
        };
        Ok(writing
            .connection
            .insert(connection)
            .create_channel()
            .await?)
    }

    /// The broker closes a channel at any refusal.
    async fn declare(
        &self,
        writing: &mut Writing,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> anyhow::Result<()> {
        let channel = self.new_channel(writing).await?;
        channel
            .queue_declare(short(queue), options, arguments)
            .await?;
        Ok(channel.close(NORMAL_CLOSE, "".into()).await?)
    }

    /// A login that may not look is left to find out by publishing.
    async fn is_missing(&self, writing: &mut Writing, queue: &str) -> bool {
        let looked = self
            .declare(writing, queue, PASSIVE, FieldTable::default())
            .await;
        looked.is_err_and(|error| error.to_string().contains("NOT_FOUND"))
    }

    async fn writer(&self, queue: &str) -> anyhow::Result<Channel> {
        let mut writing = self.writing.lock().await;
        if let Some(open) = writing
            .channels
            .get(queue)
            .filter(|it| it.status().connected())
        {
            return Ok(open.clone());
        }
        ensure!(!self.is_missing(&mut writing, queue).await, NO_QUEUE);
        let channel = self.new_channel(&mut writing).await?;
        channel.confirm_select(Default::default()).await?;
        writing.channels.insert(queue.to_owned(), channel.clone());
        Ok(channel)
    }

    async fn send(&self, queue: &str, message: &Message) -> anyhow::Result<()> {
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let channel = self.writer(queue).await?;
        let sent = channel.basic_publish(
            "".into(),
            short(queue),
            options,
            message.body(),
            properties(message),
        );
        match sent.await?.await? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) => {
                self.writing.lock().await.channels.remove(queue);
                bail!(NO_QUEUE)
            }
            _ => bail!("the broker has not stored it"),
        }
    }
}

const NO_QUEUE: &str = "there is no such queue";
const PASSIVE: QueueDeclareOptions = QueueDeclareOptions {
    passive: true,
    durable: false,
    exclusive: false,
    auto_delete: false,
    nowait: false,
};

#[async_trait]
impl Publisher for Rabbit {
    async fn publish(&self, queue: &str, message: &Message) -> Result<(), Unpublished> {
        // Others that were under way on the channel get the same error.
        let own_size = format!("message size {} is larger", message.body().len());
        self.send(queue, message)
            .await
            .map_err(|error| match error.to_string() {
                cause if cause.contains(&own_size) => Unpublished::TooLarge,
                cause => Unpublished::ForNow(cause),
            })
    }

    async fn provide(&self, queue: &str) -> Result<(), String> {
        let mut writing = self.writing.lock().await;
        if !self.is_missing(&mut writing, queue).await {
            return Ok(());
        }
        let mut arguments = FieldTable::default();
        arguments.insert(
            "x-message-ttl".into(),
            AMQPValue::LongLongInt(FAILED_RETENTION.as_millis() as i64),
        );
        arguments.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("quorum".into()),
        );
        let durable = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        self.declare(&mut writing, queue, durable, arguments)
            .await
            .map_err(|error| error.to_string())
    }
}

#[async_trait]
impl Queue for Rabbit {
    async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<Message>, Problem> {
        let mut consumer = self.consumer.lock().await;
        let mut messages = Vec::new();
        let mut next = timeout(wait, consumer.next()).await.ok();
        while let Some(delivery) = next {
            let Some(delivery) = delivery else {
                // As when its queue is deleted. With the channel closed, it subscribes afresh.
                let _ = self.reading.close(NORMAL_CLOSE, "".into()).await;
                return Err(unreachable(
                    &self.subscription,
                    "it has ended the subscription",
                ));
            };
            messages.push(read(
                delivery.map_err(|error| self.explain(error))?,
                &self.subscription.topic,
            ));
            next = (messages.len() < most)
                .then(|| consumer.next().now_or_never())
                .flatten();
        }
        Ok(messages)
    }

    async fn acknowledge(&self, receipts: &[&str]) -> Result<(), Problem> {
        for tag in receipts.iter().filter_map(|it| it.parse().ok()) {
            self.reading
                .basic_ack(tag, Default::default())
                .await
                .map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    async fn release(&self, receipts: &[&str]) -> Result<(), Problem> {
        let again = BasicNackOptions {
            requeue: true,
            multiple: false,
        };
        for tag in receipts.iter().filter_map(|it| it.parse().ok()) {
            self.reading
                .basic_nack(tag, again)
                .await
                .map_err(|error| self.explain(error))?;
        }
        Ok(())
    }

    async fn lag(&self, held: u64) -> Result<u64, Problem> {
        let queue = self.reading.queue_declare(
            short(&self.subscription.topic),
            PASSIVE,
            FieldTable::default(),
        );
        Ok(u64::from(
            queue
                .await
                .map_err(|error| self.explain(error))?
                .message_count(),
        ) + held)
    }

    fn lease(&self) -> Option<Duration> {
        None
    }

    async fn close(&self) {
        let _ = self.connection.close(NORMAL_CLOSE, "".into()).await;
        if let Some(connection) = self.writing.lock().await.connection.take() {
            let _ = connection.close(NORMAL_CLOSE, "".into()).await;
        }
    }
}

/// Tables and arrays, such as `x-death`, have no place in a header.
fn bytes_of(value: &AMQPValue) -> Option<Bytes> {
    Some(match value {
        AMQPValue::LongString(text) => Bytes::copy_from_slice(text.as_bytes()),
        AMQPValue::ByteArray(bytes) => Bytes::copy_from_slice(bytes.as_slice()),
        AMQPValue::ShortString(text) => text.to_string().into(),
        AMQPValue::Boolean(value) => value.to_string().into(),
        AMQPValue::ShortShortInt(value) => value.to_string().into(),
        AMQPValue::ShortShortUInt(value) => value.to_string().into(),
        AMQPValue::ShortInt(value) => value.to_string().into(),
        AMQPValue::ShortUInt(value) => value.to_string().into(),
        AMQPValue::LongInt(value) => value.to_string().into(),
        AMQPValue::LongUInt(value) => value.to_string().into(),
        AMQPValue::LongLongInt(value) => value.to_string().into(),
        AMQPValue::Timestamp(value) => value.to_string().into(),
        AMQPValue::Float(value) => value.to_string().into(),
        AMQPValue::Double(value) => value.to_string().into(),
        _ => return None,
    })
}

fn read(delivery: Delivery, queue: &str) -> Message {
    let properties = &delivery.properties;
    let mut headers = Vec::new();
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        headers.extend(bytes_of(value).map(|value| (name.to_string(), value)));
    }
    for (name, value) in [
        ("Content-Type", properties.content_type()),
        ("Content-Encoding", properties.content_encoding()),
        ("Message-Id", properties.message_id()),
        ("Correlation-Id", properties.correlation_id()),
        ("Reply-To", properties.reply_to()),
    ] {
        headers.extend(
            value
                .as_ref()
                .map(|it| (name.to_owned(), it.to_string().into())),
        );
    }
    let id = properties
        .message_id()
        .as_ref()
        .map(ToString::to_string)
        .filter(|it| !it.is_empty());
    Message {
        place: format!(
            "{} of queue {queue}",
            id.as_ref()
                .map_or("a message".into(), |id| format!("message {id}"))
        ),
        id: id.unwrap_or_else(new_id),
        receipt: delivery.delivery_tag.to_string(),
        key: properties
            .correlation_id()
            .as_ref()
            .map(|it| it.to_string().into()),
        headers,
        body: Some(delivery.data.into()),
        ..Message::default()
    }
}

/// An answer keeps its message's key, which here is the correlation id.
fn properties(message: &Message) -> BasicProperties {
    let text = |bytes: &Bytes| ShortString::try_new(str::from_utf8(bytes).ok()?).ok();
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    if let Some(key) = message.key.as_ref().and_then(text) {
        properties = properties.with_correlation_id(key);
    }
    let mut table = FieldTable::default();
    for (name, value) in &message.headers {
        properties = match (&*name.to_ascii_lowercase(), text(value)) {
            ("content-type", Some(text)) => properties.with_content_type(text),
            ("content-encoding", Some(text)) => properties.with_content_encoding(text),
            ("message-id", Some(text)) => properties.with_message_id(text),
            ("correlation-id", Some(text)) => properties.with_correlation_id(text),
            ("reply-to", Some(text)) => properties.with_reply_to(text),
            _ => {
                if let Ok(name) = ShortString::try_new(name.as_str()) {
                    table.insert(name, AMQPValue::LongString(value.to_vec().into()));
                }
                properties
            }
        };
    }
    properties.with_headers(table)
}

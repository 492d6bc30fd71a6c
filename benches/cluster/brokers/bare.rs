//! Each broker's client crate, which only takes messages and acknowledges them. Each function returns
//! the CPU-seconds that it used.

use async_nats::jetstream::consumer::pull;
use futures::StreamExt;
use krafka::consumer::AutoOffsetReset;
use lapin::options::*;

use super::BATCH;
use crate::{
    harness::{brokers::*, *},
    process::Process,
};

/// To be read while the client's own threads still run.
fn stopwatch() -> impl Fn() -> f64 {
    let own = Process("/proc/self".into());
    let start = own.thread_seconds();
    move || own.thread_seconds() - start
}

pub fn kafka(broker: &Kafka, count: usize) -> f64 {
    let used = stopwatch();
    block_on(async {
        let consumer = broker.connect().await.consumer("bare");
        let consumer = consumer.auto_offset_reset(AutoOffsetReset::Earliest);
        let consumer = consumer.build().await.unwrap();
        consumer.subscribe(["in"]).await.unwrap();
        let mut taken = 0;
        while taken < count {
            taken += consumer.poll(seconds(1)).await.unwrap().len();
        }
        consumer.close().await.unwrap();
        used()
    })
}

pub fn nats(broker: &Nats, count: usize) -> f64 {
    let used = stopwatch();
    broker.with(async |context| {
        let stream = context.get_stream("in").await.unwrap();
        let consumer = stream
            .create_consumer(pull::Config::default())
            .await
            .unwrap();
        let mut messages = consumer.messages().await.unwrap();
        for _ in 0..count {
            messages.next().await.unwrap().unwrap().ack().await.unwrap();
        }
        used()
    })
}

pub fn rabbitmq(broker: &Server, count: usize) -> f64 {
    let used = stopwatch();
    block_on(async {
        let address = format!("amqp://me:right@{}/%2f", broker.address);
        let connection = lapin::Connection::connect(&address, Default::default())
            .await
            .unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel
            .basic_qos(BATCH as u16, BasicQosOptions::default())
            .await
            .unwrap();
        let options = BasicConsumeOptions::default();
        let consuming =
            channel.basic_consume("in".into(), "bare".into(), options, Default::default());
        let mut messages = consuming.await.unwrap();
        for _ in 0..count {
            let message = messages.next().await.unwrap().unwrap();
            message.ack(BasicAckOptions::default()).await.unwrap();
        }
        used()
    })
}

fn redis(broker: &Server) -> redis::Connection {
    let client = redis::Client::open(format!("redis://me:right@{}", broker.address));
    client.unwrap().get_connection().unwrap()
}

/// A plain pop, which has nothing to acknowledge.
pub fn list(broker: &Server, count: usize) -> f64 {
    let used = stopwatch();
    let mut link = redis(broker);
    for _ in 0..count / BATCH {
        let items: Vec<Vec<u8>> = redis::cmd("LPOP")
            .arg("in")
            .arg(BATCH)
            .query(&mut link)
            .unwrap();
        assert_eq!(items.len(), BATCH);
    }
    used()
}

pub fn stream(broker: &Server, count: usize) -> f64 {
    type Entries = Vec<(String, redis::Value)>;
    let used = stopwatch();
    let mut link = redis(broker);
    redis::cmd("XGROUP")
        .arg(&["CREATE", "in", "bare", "0"])
        .exec(&mut link)
        .unwrap();
    let mut read = redis::cmd("XREADGROUP");
    read.arg(&["GROUP", "bare", "bare", "COUNT"])
        .arg(BATCH)
        .arg(&["STREAMS", "in", ">"]);
    for _ in 0..count / BATCH {
        let streams: Vec<(String, Entries)> = read.query(&mut link).unwrap();
        let ids = Vec::from_iter(streams[0].1.iter().map(|(id, _)| id));
        assert_eq!(ids.len(), BATCH);
        redis::cmd("XACK")
            .arg(&["in", "bare"])
            .arg(ids)
            .exec(&mut link)
            .unwrap();
    }
    used()
}

/// Fissile has no client crate for SQS, so this is plain HTTP, which is not even signed.
pub fn sqs(broker: &Server, count: usize) -> f64 {
    let used = stopwatch();
    let agent = client();
    let origin = format!("http://{}", broker.address);
    let ask = |action: &str, input: Value| -> Value {
        let input = merged(
            input,
            json!({"QueueUrl": format!("{origin}/123456789012/in")}),
        );
        let answer = agent
            .post(&origin)
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{action}"))
            .header(
                "authorization",
                "AWS4-HMAC-SHA256 Credential=dummy/20260101/eu-west-1/sqs/aws4_request",
            )
            .send(input.to_string());
        serde_json::from_reader(answer.unwrap().into_body().into_reader()).unwrap()
    };
    let mut taken = 0;
    while taken < count {
        let answer = ask("ReceiveMessage", json!({"MaxNumberOfMessages": 10}));
        let entry =
            |it: &Value| json!({"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]});
        let entries = Vec::from_iter(answer.list("/Messages").iter().map(entry));
        assert!(!entries.is_empty(), "{answer}");
        taken += entries.len();
        ask("DeleteMessageBatch", json!({"Entries": entries}));
    }
    used()
}

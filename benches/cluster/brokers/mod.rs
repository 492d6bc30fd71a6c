//! How many messages of a backlog a consumer delivers for each second of its CPU.

mod bare;

use crate::{
    durable::deploy_trivial,
    harness::{brokers::*, queues::*, *},
    measure::wait_for_quiet,
    process::Process,
    report::Report,
    subject::Subject,
};

const MESSAGES: usize = 20_000;
/// moto takes longer for each request the more messages it holds.
const SQS_MESSAGES: usize = 500;
const BODY_BYTES: usize = 100;
const BATCH: usize = 100;
const CONCURRENT: usize = 16;

pub fn run(subjects: &[Subject]) -> Report {
    let mut report = Report::default();
    let mut bench = Bench {
        ns: &subjects[0].ns,
        report: &mut report,
    };
    let topics = ["in", "bad"];
    let server = |kind| move || Server::start(kind, &topics, None);
    bench.broker("kafka", || Kafka::start(&topics, None), bare::kafka);
    bench.broker("nats", || Nats::start(&topics, None), bare::nats);
    bench.broker(RABBITMQ, server(RABBITMQ), bare::rabbitmq);
    bench.broker(LISTS, server(LISTS), bare::list);
    bench.broker(STREAMS, server(STREAMS), bare::stream);
    bench.broker(SQS, server(SQS), bare::sqs);
    report
}

struct Bench<'a> {
    ns: &'a Namespace,
    report: &'a mut Report,
}

impl Bench<'_> {
    /// `bare` takes so many messages, and returns the CPU-seconds that it used.
    fn broker<B: Broker>(&mut self, name: &str, start: impl Fn() -> B, bare: fn(&B, usize) -> f64) {
        let count = if name == SQS { SQS_MESSAGES } else { MESSAGES };
        let bodies =
            Vec::from_iter((0..count).map(|it| format!("{:x<BODY_BYTES$}", format!("{it}:"))));
        let filled = || {
            let broker = start();
            broker.publish(&bodies);
            wait_for_quiet();
            broker
        };
        let mut note = |who: &str, seconds: f64| {
            let what = format!("messages per CPU-second: {name}, {who}");
            self.report.note(what, count as f64 / seconds);
        };
        note("its bare client", bare(&filled(), count));
        for (who, batch) in [
            ("single", Value::Null),
            ("batches", json!({"size": BATCH, "wait": "1s"})),
        ] {
            let ns = self.ns.second(&format!("{name}-{who}"));
            deploy_trivial(&ns);
            note(who, deliver(&ns, &filled(), count, &batch));
        }
    }
}

/// Returns the consumer's CPU-seconds, its start included.
fn deliver(ns: &Namespace, broker: &impl Broker, count: usize, batch: &Value) -> f64 {
    let metadata = json!({"concurrent": CONCURRENT.to_string(), "offsetResetPolicy": "earliest"});
    let spec = json!({"functionref": {"name": "trivial"}, "respTopic": "", "batch": batch, "metadata": metadata});
    ns.apply(&[broker.trigger(spec)]);
    within(
        seconds(300),
        "all are delivered",
        || operator_metric(ns, "fission_mqt_messages_processed_total"),
        |done| *done >= Some(count as f64),
    );
    assert!(ns.get(TRIGGER)["status"]["lastFailure"].is_null());
    Process::of(&consumer(ns)).thread_seconds()
}

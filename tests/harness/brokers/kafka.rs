//! Apache Kafka. Its own Java producer writes the messages.

use std::{
    fs,
    io::Write,
    net::SocketAddr,
    process::{Command, Stdio},
    time::Duration,
};

use krafka::{admin::NewTopic, consumer::AutoOffsetReset};
use tempfile::TempDir;

use crate::harness::{queues::*, *};

pub const PARTITIONS: i32 = 4;

pub struct Kafka {
    /// With no TLS or login, which the test itself uses; and the one that triggers are given.
    plain: SocketAddr,
    pub given: SocketAddr,
    pub server: Option<Daemon>,
    folder: TempDir,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

impl Kafka {
    pub fn start(topics: &[&str], pki: Option<&Pki>) -> Self {
        let [plain, controller, secure] = [(); 3].map(|()| unused_address());
        let folder = tempfile::tempdir().unwrap();
        let mut listeners = format!("PLAINTEXT://{plain}");
        let mut config = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\n\
             controller.listener.names=CONTROLLER\nlog.dirs=data\nauto.create.topics.enable=false\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\n\
             group.initial.rebalance.delay.ms=0\n\
             log.cleaner.enable=false\n\
             listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,\
             SASL_SSL:SASL_SSL\n"
        );
        if let Some(pki) = pki {
            fs::write(
                folder.path().join("identity.pem"),
                format!("{}{}", pki.key, pki.cert),
            )
            .unwrap();
            fs::write(folder.path().join("ca.pem"), &pki.ca).unwrap();
            listeners += &format!(",SASL_SSL://{secure}");
            config += "ssl.keystore.type=PEM\nssl.keystore.location=identity.pem\n\
                ssl.truststore.type=PEM\n\
                ssl.truststore.location=ca.pem\nlistener.name.sasl_ssl.ssl.client.auth=required\n\
                sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER\n\
                listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
                org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
                unsecuredLoginStringClaim_sub=\"broker\" unsecuredValidatorRequiredScope=\"orders\";\n\
                listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
                org.apache.kafka.common.security.scram.ScramLoginModule required;\n";
        }
        config += &format!(
            "listeners={listeners},CONTROLLER://{controller}\nadvertised.listeners={listeners}\n"
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let mut kafka = Self {
            plain,
            given: if pki.is_some() { secure } else { plain },
            server: None,
            folder,
        };
        let user = "SCRAM-SHA-512=[name=me,password=right]";
        kafka.tool(
            "kafka.tools.StorageTool",
            &[
                "format",
                "-t",
                "AAAAAAAAAAAAAAAAAAAAAg",
                "-c",
                "config",
                "--add-scram",
                user,
            ],
            "",
        );
        kafka.restart();
        for topic in topics {
            kafka.add_topic(topic);
        }
        kafka
    }

    pub fn restart(&mut self) {
        let mut command = Command::new("kafka-class");
        self.server = Some(Daemon::start(
            command
                .args(["kafka.Kafka", "config"])
                .current_dir(&self.folder),
            self.plain,
        ));
    }

    fn tool(&self, class: &str, arguments: &[&str], input: &str) {
        let mut command = Command::new("kafka-class");
        command
            .arg(class)
            .args(arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut child = command.spawn().expect("run hack/addons");
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success(),
            "{class}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    pub async fn connect(&self) -> krafka::Kafka {
        krafka::Kafka::builder(self.plain.to_string())
            .connect()
            .await
            .unwrap()
    }

    fn add_topic(&self, name: &str) {
        let topic = NewTopic::new(name, PARTITIONS, 1).unwrap();
        let made = block_on(async {
            self.connect()
                .await
                .admin()
                .create_topics([topic], Default::default())
                .await
                .unwrap()
        });
        for (_, outcome) in made {
            outcome.unwrap();
        }
    }

    pub fn publish_to(&self, topic: &str, bodies: &[String]) {
        let lines: String = bodies
            .iter()
            .map(|body| format!("Trace:abc\t{}\t{body}\n", body.split(':').next().unwrap()))
            .collect();
        let arguments = format!(
            "--bootstrap-server {} --topic {topic} --property parse.key=true \
             --property parse.headers=true --compression-codec zstd --timeout 5",
            self.plain
        );
        self.tool(
            "org.apache.kafka.tools.ConsoleProducer",
            &arguments.split_whitespace().collect::<Vec<_>>(),
            &lines,
        );
    }
}

impl Broker for Kafka {
    fn spec(&self) -> Value {
        // As for KEDA's connector.
        let metadata =
            json!({"bootstrapServers": self.given, "consumerGroup": "my-group", "topic": "in"});
        json!({
            "messageQueueType": "kafka",
            "mqtkind": "keda",
            "topic": "in",
            "respTopic": "out",
            "errorTopic": "bad",
            "metadata": metadata,
        })
    }

    fn publish(&self, bodies: &[String]) {
        self.publish_to("in", bodies);
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        block_on(async {
            let reader = self
                .connect()
                .await
                .consumer_without_group()
                .auto_offset_reset(AutoOffsetReset::Earliest);
            let reader = reader.build().await.unwrap();
            let mut records = Vec::new();
            // A partition that has just been made may have no leader yet.
            let ends = reader
                .offsets_for_times_for_topic(topic, -1)
                .await
                .unwrap_or_default();
            let count: i64 = ends.into_values().flatten().sum();
            if count > 0 {
                reader
                    .assign(topic, (0..PARTITIONS).collect())
                    .await
                    .unwrap();
            }
            while (records.len() as i64) < count {
                let batch = reader.poll(Duration::from_secs(30)).await.unwrap();
                assert!(!batch.is_empty(), "{topic} cannot be read");
                records.extend(batch);
            }
            let text = |bytes: Option<bytes::Bytes>| {
                String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
            };
            let read = |record: krafka::ConsumerRecord| Message {
                body: text(record.value),
                headers: record
                    .headers
                    .into_iter()
                    .map(|(name, value)| (name, text(value)))
                    .collect(),
            };
            records.into_iter().map(read).collect()
        })
    }
}

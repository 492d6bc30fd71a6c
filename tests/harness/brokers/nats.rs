//! A real NATS server, with JetStream.

use std::{fs, net::SocketAddr, process::Command};

use async_nats::{
    ConnectOptions, HeaderMap,
    jetstream::{
        self, Context,
        consumer::{AckPolicy, pull},
        stream,
    },
};
use futures::StreamExt;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::harness::{queues::*, *};

pub struct Nats {
    pub address: SocketAddr,
    pub server: Option<Daemon>,
    folder: TempDir,
    secure: bool,
    runtime: Runtime,
}

impl Nats {
    /// With a stream for each of these names, which has the subjects below it.
    pub fn start(streams: &[&str], pki: Option<&Pki>) -> Self {
        let address = unused_address();
        let folder = tempfile::tempdir().unwrap();
        let mut config = format!("listen: \"{address}\"\njetstream {{ store_dir: data }}\n");
        if let Some(pki) = pki {
            for (name, pem) in [("ca", &pki.ca), ("cert", &pki.cert), ("key", &pki.key)] {
                fs::write(folder.path().join(name), pem).unwrap();
            }
            config += "tls { ca_file: ca, cert_file: cert, key_file: key, verify: true }\n";
            config += "authorization { user: me, password: right }\n";
        }
        fs::write(folder.path().join("config"), config).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let mut nats = Self {
            address,
            server: None,
            folder,
            secure: pki.is_some(),
            runtime,
        };
        nats.restart();
        for name in streams {
            nats.add_stream(name);
        }
        nats
    }

    pub fn restart(&mut self) {
        self.server = Some(Daemon::start(
            Command::new("nats-server")
                .args(["-c", "config"])
                .current_dir(&self.folder),
            self.address,
        ));
    }

    pub fn with<T>(&self, work: impl AsyncFnOnce(Context) -> T) -> T {
        let mut options = ConnectOptions::new();
        let file = |name| self.folder.path().join(name);
        if self.secure {
            options = options
                .user_and_password("me".into(), "right".into())
                .add_root_certificates(file("ca"));
            options = options.add_client_certificate(file("cert"), file("key"));
        }
        self.runtime.block_on(async {
            work(jetstream::new(
                options.connect(self.address.to_string()).await.unwrap(),
            ))
            .await
        })
    }

    pub fn add_stream(&self, name: &str) {
        let config = stream::Config {
            name: name.into(),
            subjects: vec![format!("{name}.>")],
            ..Default::default()
        };
        self.with(async |context| context.create_stream(config).await.map(drop).unwrap());
    }

    pub fn publish_to(&self, subject: &'static str, bodies: &[String]) {
        self.with(async |context| {
            for batch in bodies.chunks(500) {
                let mut stored = Vec::new();
                for body in batch {
                    let mut headers = HeaderMap::new();
                    headers.insert("Trace", "abc");
                    stored.push(
                        context
                            .publish_with_headers(subject, headers, body.clone().into())
                            .await
                            .unwrap(),
                    );
                }
                for acknowledgement in stored {
                    acknowledgement.await.unwrap();
                }
            }
        });
    }
}

impl Broker for Nats {
    fn spec(&self) -> Value {
        // As for KEDA's connector.
        let metadata = json!({
            "natsServer": format!("nats://{}", self.address),
            "natsServerMonitoringEndpoint": "unused:8222",
            "stream": "in",
            "consumer": "fission_consumer",
            "account": "$G",
        });
        json!({
            "messageQueueType": "nats-jetstream",
            "mqtkind": "keda",
            "topic": "in.a",
            "respTopic": "out.a",
            "errorTopic": "bad.a",
            "metadata": metadata,
            "pollingInterval": 30,
            "cooldownPeriod": 300,
            "minReplicaCount": 0,
            "maxReplicaCount": 100,
        })
    }

    fn publish(&self, bodies: &[String]) {
        self.publish_to("in.a", bodies);
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        self.with(async |context| {
            let config = pull::Config {
                ack_policy: AckPolicy::None,
                ..Default::default()
            };
            let reader = context
                .get_stream(topic)
                .await
                .unwrap()
                .create_consumer(config)
                .await
                .unwrap();
            let count = reader.cached_info().num_pending as usize;
            let read = |taken: Result<jetstream::Message, _>| {
                let taken = taken.unwrap().message;
                let headers = taken
                    .headers
                    .iter()
                    .flat_map(HeaderMap::iter)
                    .map(|(name, values)| (name.to_string(), values[0].to_string()));
                Message {
                    body: String::from_utf8_lossy(&taken.payload).into(),
                    headers: headers.collect(),
                }
            };
            reader
                .messages()
                .await
                .unwrap()
                .take(count)
                .map(read)
                .collect()
                .await
        })
    }
}

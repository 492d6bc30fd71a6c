//! A real RabbitMQ or Valkey, or moto in place of SQS and SNS, on the node.

use std::{collections::BTreeMap, fs, io::Seek, net::SocketAddr, process::Command, sync::Mutex};

use tempfile::TempDir;

use crate::harness::{queues::*, *};

pub const RABBITMQ: &str = "rabbitmq";
pub const LISTS: &str = "redis";
pub const STREAMS: &str = "redis-streams";
pub const SQS: &str = "aws-sqs-queue";

pub struct Server {
    kind: &'static str,
    pub address: SocketAddr,
    daemons: Vec<Daemon>,
    folder: TempDir,
    is_secure: bool,
    /// For RabbitMQ: those of Erlang's port mapper and of its distribution.
    spare: [SocketAddr; 2],
    /// What has been read from each topic, which reading removes.
    taken: Mutex<BTreeMap<String, Vec<Message>>>,
}

/// Of the tests' own Python environment.
pub fn python_program(name: &str) -> Command {
    let cache = std::env::var("FISSILE_CACHE_DIR").unwrap();
    let mut command = Command::new(format!("{cache}/broker-clients/bin/{name}"));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

impl Server {
    pub fn start(kind: &'static str, topics: &[&str], pki: Option<&Pki>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        if let Some(pki) = pki {
            for (name, pem) in [("ca", &pki.ca), ("cert", &pki.cert), ("key", &pki.key)] {
                fs::write(folder.path().join(name), pem).unwrap();
            }
        }
        let mut server = Self {
            kind,
            address: unused_address(),
            daemons: Vec::new(),
            folder,
            is_secure: pki.is_some(),
            spare: [unused_address(), unused_address()],
            taken: Mutex::default(),
        };
        server.launch();
        for topic in topics {
            server.ask("declare", topic, &[]);
        }
        server
    }

    fn launch(&mut self) {
        let mut command = match self.kind {
            RABBITMQ => self.rabbitmq(),
            SQS => {
                let mut command = python_program("python");
                command.arg(format!("{ROOT}/tests/harness/brokers/aws.py"));
                command.args([
                    "-H",
                    &self.address.ip().to_string(),
                    "-p",
                    &self.address.port().to_string(),
                ]);
                command
            }
            _ => self.valkey(),
        };
        self.daemons.push(Daemon::start(
            command.current_dir(&self.folder),
            self.address,
        ));
    }

    fn valkey(&self) -> Command {
        let mut command = Command::new("valkey-server");
        let port = self.address.port().to_string();
        command.args([
            "--bind",
            &self.address.ip().to_string(),
            "--appendonly",
            "yes",
            "--save",
            "",
        ]);
        // The server replays its log with the rights of `default`.
        command.args(["--user", "default", "off", "~*", "+@all"]);
        command.args(["--user", "me", "on", ">right", "~*", "+@all"]);
        if self.is_secure {
            command.args([
                "--port",
                "0",
                "--tls-port",
                &port,
                "--tls-ca-cert-file",
                "ca",
            ]);
            command.args(["--tls-cert-file", "cert", "--tls-key-file", "key"]);
        } else {
            command.args(["--port", &port]);
        }
        command
    }

    /// With this input, its script becomes the Erlang machine, which can so be killed.
    fn rabbitmq(&mut self) -> Command {
        let folder = self.folder.path().display().to_string();
        let address = self.address;
        let mut config =
            String::from("default_user = me\ndefault_pass = right\nmax_message_size = 1048576\n");
        config += &if self.is_secure {
            format!(
                "listeners.tcp = none\nlisteners.ssl.1 = {address}\nssl_options.cacertfile = {folder}/ca\n\
                 ssl_options.certfile = {folder}/cert\nssl_options.keyfile = {folder}/key\n\
                 ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n"
            )
        } else {
            format!("listeners.tcp.1 = {address}\n")
        };
        fs::write(format!("{folder}/rabbitmq.conf"), config).unwrap();
        let [mapper, distribution] = self.spare.map(|it| it.port().to_string());
        self.daemons.push(Daemon::start(
            Command::new("epmd").args(["-port", &mapper]),
            self.spare[0],
        ));
        let mut command = Command::new("rabbitmq-server");
        command
            .env("HOME", &folder)
            .env("RABBITMQ_ALLOW_INPUT", "true");
        command.env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-noinput +sbwt none +sbwtdcpu none +sbwtdio none",
        );
        command
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
            .env("ERL_EPMD_PORT", mapper)
            .env("RABBITMQ_DIST_PORT", distribution);
        for (name, file) in [
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("ENABLED_PLUGINS_FILE", "plugins"),
        ] {
            command.env(format!("RABBITMQ_{name}"), format!("{folder}/{file}"));
        }
        command
    }

    /// moto keeps nothing on disk, so it only hangs, for longer than a request may take.
    pub fn crash(&mut self) {
        if self.kind == SQS {
            let id = self.daemons[0].id().to_string();
            replicas::run(&["kill", "-STOP", &id]);
            std::thread::sleep(seconds(8));
            replicas::run(&["kill", "-CONT", &id]);
        } else {
            self.daemons.clear();
            self.launch();
            // It listens before it has read its data.
            until(
                "it serves",
                || {
                    self.try_ask("declare", "in", &[])
                        .and(self.try_ask("take", "bad", &[]))
                },
                Result::is_ok,
            )
            .unwrap();
        }
    }

    fn try_ask(
        &self,
        action: &str,
        topic: &str,
        bodies: &[String],
    ) -> Result<Vec<Message>, String> {
        let mut input = tempfile::tempfile().unwrap();
        serde_json::to_writer(
            &mut input,
            &json!({"action": action, "topic": topic, "bodies": bodies}),
        )
        .unwrap();
        input.rewind().unwrap();
        let mut client = python_program("python");
        client
            .arg(format!("{ROOT}/tests/harness/brokers/clients.py"))
            .args([self.kind, &self.address.to_string()]);
        client.arg(if self.is_secure {
            self.folder.path().as_os_str()
        } else {
            "".as_ref()
        });
        let output = client.stdin(input).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let found: Vec<(String, _)> = serde_json::from_slice(&output.stdout).unwrap();
        let found = Vec::from_iter(
            found
                .into_iter()
                .map(|(body, headers)| Message { body, headers }),
        );
        if action == "take" {
            self.taken
                .lock()
                .unwrap()
                .entry(topic.to_owned())
                .or_default()
                .extend(found.clone());
        }
        Ok(found)
    }

    /// See `clients.py`.
    pub fn ask(&self, action: &str, topic: &str, bodies: &[String]) -> Vec<Message> {
        self.try_ask(action, topic, bodies)
            .unwrap_or_else(|complaint| panic!("{action} {topic}: {complaint}"))
    }
}

impl Broker for Server {
    /// As Fission's connectors take them.
    fn spec(&self) -> Value {
        let address = self.address;
        let metadata = match self.kind {
            RABBITMQ => json!({"host": format!("amqp://me:right@{address}/"), "queueName": "in"}),
            SQS => json!({
                "queueURL": format!("http://{address}/123456789012/in"), "awsRegion": "eu-west-1",
                "awsAccessKeyID": "dummy", "awsSecretAccessKey": "dummy",
            }),
            _ => json!({"address": address, "username": "me", "passwordFromEnv": "right"}),
        };
        json!({"messageQueueType": self.kind, "mqtkind": "keda", "topic": "in", "respTopic": "out", "errorTopic": "bad", "metadata": metadata})
    }

    fn publish(&self, bodies: &[String]) {
        self.ask("publish", "in", bodies);
    }

    fn read(&self, topic: &str) -> Vec<Message> {
        self.ask("take", topic, &[]);
        self.taken.lock().unwrap()[topic].clone()
    }

    fn has_headers(&self) -> bool {
        self.kind != LISTS
    }

    /// moto walks a whole queue for each message that it hands out or deletes.
    fn deepest_backlog(&self) -> usize {
        if self.kind == SQS { 1000 } else { usize::MAX }
    }

    fn failed_topic(&self, ns: &Namespace) -> String {
        let name = format!("fissile-failed.{}.queue", ns.name);
        if self.kind == SQS {
            name.replace('.', "_")
        } else {
            name
        }
    }

    fn oversized(&self) -> (&'static str, &'static str) {
        match self.kind {
            LISTS | STREAMS => ("huge", "is over"),
            _ => ("large", "too large"),
        }
    }
}

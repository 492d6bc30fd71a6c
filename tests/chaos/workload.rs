//! The functions, their callers, and the collector that hears of every execution.

use std::{
    io::{BufRead, BufReader, ErrorKind},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use ureq::Agent;

use crate::harness::*;

pub const POOL_RANGE: (usize, usize) = (2, 4);
const POOL_MEBIBYTES: u32 = 128;
const OWN_MEBIBYTES: u32 = 192;

pub fn pool() -> Value {
    let resources = json!({
        "requests": {"memory": "32Mi"},
        "limits": {"memory": format!("{POOL_MEBIBYTES}Mi")},
    });
    let range = json!({"min": POOL_RANGE.0, "max": POOL_RANGE.1});
    environment(
        "python",
        json!({"poolsize": null, "pool": range, "resources": resources}),
    )
}

/// Seconds on the clock that this process shares with the pods.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Pool {
        requests_per_pod: u64,
        concurrency: usize,
    },
    OnceOnly {
        concurrency: usize,
    },
    Deployed,
    /// It scales on its calls in flight.
    Hybrid,
}

pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub callers: usize,
    /// The mean wait between one caller's calls.
    pause_ms: u64,
    idle_seconds: u32,
    needs: Needs,
}

/// What a function has of its own, and reports.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    /// A variable, and more memory than the pool's pods have.
    Resize,
    /// The same, with a variable that takes a pod of its own.
    OwnPod,
}

/// The function whose route names an alias, and the one that is in a release.
pub const ALIASED: &str = "aliased";
pub const RELEASED: &str = "released";

/// The first two have more callers than slots, so their limits always bind. The callers of `cold`
/// outwait its pods.
pub const WORKLOADS: [Workload; 8] = [
    Workload {
        name: "shared",
        kind: Kind::Pool {
            requests_per_pod: 2,
            concurrency: 2,
        },
        callers: 6,
        pause_ms: 40,
        idle_seconds: 5,
        needs: Needs::Resize,
    },
    Workload {
        name: "single",
        kind: Kind::Pool {
            requests_per_pod: 1,
            concurrency: 1,
        },
        callers: 3,
        pause_ms: 40,
        idle_seconds: 5,
        needs: Needs::Nothing,
    },
    Workload {
        name: "deployed",
        kind: Kind::Deployed,
        callers: 2,
        pause_ms: 100,
        idle_seconds: 5,
        needs: Needs::Nothing,
    },
    Workload {
        name: "hybrid",
        kind: Kind::Hybrid,
        callers: 3,
        pause_ms: 100,
        idle_seconds: 5,
        needs: Needs::Nothing,
    },
    Workload {
        name: "cold",
        kind: Kind::Pool {
            requests_per_pod: 1,
            concurrency: 2,
        },
        callers: 1,
        pause_ms: 4000,
        idle_seconds: 1,
        needs: Needs::OwnPod,
    },
    Workload {
        name: "once",
        kind: Kind::OnceOnly { concurrency: 2 },
        callers: 2,
        pause_ms: 6000,
        idle_seconds: 5,
        needs: Needs::Nothing,
    },
    Workload::moved(ALIASED),
    Workload::moved(RELEASED),
];

/// One call, as its caller saw it.
#[derive(Debug)]
pub struct Attempt {
    pub id: String,
    pub function: &'static str,
    pub began: f64,
    pub ended: f64,
    /// When a connection was refused. Nothing had been sent, so the caller dialled again.
    pub refusals: Vec<f64>,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    Answered(Value),
    /// Any status but 200, and the body.
    Error(u16, String),
    Disconnected(String),
}

impl Workload {
    const fn moved(name: &'static str) -> Self {
        Self {
            name,
            kind: Kind::Pool {
                requests_per_pod: 1,
                concurrency: 1,
            },
            callers: 1,
            pause_ms: 40,
            idle_seconds: 3,
            needs: Needs::Nothing,
        }
    }

    /// A new `version` is a new revision.
    pub fn manifest(&self, collector: &Collector, version: u32) -> Value {
        let name = self.name;
        let ip = collector.address.ip();
        let port = collector.address.port();
        let source = include_str!("function.py");
        let code =
            format!("{source}\nNAME, VERSION, COLLECTOR = {name:?}, {version}, ('{ip}', {port})\n");
        let mut spec = json!({"code": code, "idletimeout": self.idle_seconds});
        if self.needs != Needs::Nothing {
            let mut env = vec![json!({"name": "OWNER", "value": name})];
            if self.needs == Needs::OwnPod {
                env.push(json!({"name": "PYTHONHASHSEED", "value": "1"}));
            }
            spec["env"] = Value::Array(env);
            spec["resources"] = json!({"limits": {"memory": format!("{OWN_MEBIBYTES}Mi")}});
        }
        let limits = match self.kind {
            Kind::Pool {
                requests_per_pod,
                concurrency,
            } => {
                json!({"requestsPerPod": requests_per_pod, "concurrency": concurrency})
            }
            Kind::OnceOnly { concurrency } => json!({"onceOnly": true, "concurrency": concurrency}),
            Kind::Deployed => return newdeploy(name, json!({"MinScale": 1}), spec),
            Kind::Hybrid => return hybrid(name, json!({"TargetInFlight": 1, "MaxScale": 2}), spec),
        };
        function(name, merged(spec, limits))
    }

    /// Whether the answer came from code that was loaded with the function's own variable and
    /// memory limit.
    pub fn was_fitted(&self, answer: &Value) -> bool {
        let own = self.needs != Needs::Nothing;
        answer["loaded"]
            == if own {
                json!([self.name, OWN_MEBIBYTES])
            } else {
                json!(["", POOL_MEBIBYTES])
            }
    }

    /// Makes one call at a time until `done`. Every other caller keeps its connection.
    pub fn drive(
        &self,
        ns: &Namespace,
        caller: usize,
        mut random: fastrand::Rng,
        done: &AtomicBool,
    ) -> Vec<Attempt> {
        let kept = client();
        let mut attempts = Vec::new();
        while !done.load(Ordering::Relaxed) {
            let agent = if caller.is_multiple_of(2) {
                kept.clone()
            } else {
                client()
            };
            let id = format!("{}-{caller}-{}", self.name, attempts.len());
            attempts.push(self.call(ns, &agent, id, random.u32(50..250)));
            thread::sleep(Duration::from_millis(
                random.u64(self.pause_ms / 2..self.pause_ms * 3 / 2),
            ));
        }
        attempts
    }

    pub fn call(&self, ns: &Namespace, agent: &Agent, id: String, work_ms: u32) -> Attempt {
        let url = format!(
            "http://{}/{}?id={id}&seconds={}",
            *ROUTER,
            self.name,
            f64::from(work_ms) / 1000.0
        );
        let began = now();
        let mut refusals = Vec::new();
        let outcome = loop {
            let response = agent.post(&url).header("host", &ns.name).send_empty();
            match response
                .and_then(|mut it| Ok((it.status().as_u16(), it.body_mut().read_to_string()?)))
            {
                Ok((200, body)) => {
                    break Outcome::Answered(serde_json::from_str(&body).unwrap_or(body.into()));
                }
                Ok((status, body)) => break Outcome::Error(status, body),
                Err(ureq::Error::Io(error))
                    if error.kind() == ErrorKind::ConnectionRefused && refusals.len() < 100 =>
                {
                    refusals.push(now());
                    thread::sleep(Duration::from_millis(20));
                }
                Err(error) => break Outcome::Disconnected(error.to_string()),
            }
        };
        Attempt {
            id,
            function: self.name,
            began,
            ended: now(),
            refusals,
            outcome,
        }
    }
}

/// One run of a handler, as it saw itself.
#[derive(Clone, Debug)]
pub struct Execution {
    pub id: String,
    pub function: String,
    /// The versions of its code and of its Environment.
    pub revision: (u64, String),
    pub pod: String,
    /// The calls on its pod as it began, itself included.
    pub overlap: u64,
    pub began: f64,
    /// The same as `began` if it never finished.
    pub ended: f64,
}

/// Listens where pods can reach it, until the process ends.
pub struct Collector {
    address: SocketAddr,
    executions: Arc<Mutex<Vec<Execution>>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind((*NODE, 0)).unwrap();
        let executions = Arc::<Mutex<Vec<_>>>::default();
        let collector = Self {
            address: listener.local_addr().unwrap(),
            executions: executions.clone(),
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let executions = executions.clone();
                thread::spawn(move || hear(socket, &executions));
            }
        });
        collector
    }

    pub fn executions(&self) -> Vec<Execution> {
        self.executions.lock().unwrap().clone()
    }
}

fn hear(socket: TcpStream, executions: &Mutex<Vec<Execution>>) -> Option<()> {
    socket.set_read_timeout(Some(seconds(120))).ok()?;
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    let run: Value = serde_json::from_str(&lines.next()?).ok()?;
    let began = run["at"].as_f64()?;
    let execution = Execution {
        id: run.text("/id").into(),
        function: run.text("/function").into(),
        revision: (run["version"].as_u64()?, run.text("/edit").into()),
        pod: run.text("/pod").into(),
        overlap: run["overlap"].as_u64()?,
        began,
        ended: began,
    };
    let index = {
        let mut executions = executions.lock().unwrap();
        executions.push(execution);
        executions.len() - 1
    };
    let ended = lines.next()?.parse().ok()?;
    executions.lock().unwrap()[index].ended = ended;
    Some(())
}

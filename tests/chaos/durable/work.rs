//! The calls and runs, and the collector that hears of each of their executions.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use ureq::Agent;

use crate::harness::*;

pub const CALLS: usize = 20_000;
pub const RUNS: usize = 1_000;
pub const FUNCTION: &str = "work";
const CALLERS: usize = 7;
/// The work is spread over this, so that every fault meets some.
const SPREAD_SECONDS: u64 = 100;

pub struct Collector {
    address: SocketAddr,
    heard: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind((*NODE, 0)).unwrap();
        let collector = Self {
            address: listener.local_addr().unwrap(),
            heard: Arc::default(),
        };
        let heard = collector.heard.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let heard = heard.clone();
                thread::spawn(move || {
                    for line in BufReader::new(socket).lines().map_while(Result::ok) {
                        heard
                            .lock()
                            .unwrap()
                            .push(serde_json::from_str(&line).unwrap());
                    }
                });
            }
        });
        collector
    }

    /// By the call or step that they are of, each in the order in which they began.
    pub fn executions(&self) -> BTreeMap<String, Vec<Value>> {
        let mut all = self.heard.lock().unwrap().clone();
        all.sort_by(|a, b| {
            a["began"]
                .as_f64()
                .partial_cmp(&b["began"].as_f64())
                .unwrap()
        });
        let mut by_work = BTreeMap::<_, Vec<_>>::new();
        for execution in all {
            by_work
                .entry(execution.text("/work").to_owned())
                .or_default()
                .push(execution);
        }
        by_work
    }
}

pub fn install(ns: &Namespace, collector: &Collector) {
    let spec = json!({
        "code": include_str!("function.py"), "invocation": {}, "concurrency": 2, "requestsPerPod": 16,
        "env": [{"name": "COLLECTOR", "value": collector.address.to_string()}],
    });
    let task = |more| {
        merged(
            json!({"type": "Task", "function": {"name": FUNCTION}}),
            more,
        )
    };
    let branch =
        |name: &str| json!({"startAt": name, "states": {name: task(json!({"end": true}))}});
    let states = json!({
        "a": task(json!({"inputPath": "$.name", "resultPath": "$.a", "next": "pause"})),
        "pause": {"type": "Wait", "duration": "500ms", "next": "both"},
        "both": {
            "type": "Parallel", "branches": [branch("b"), branch("c")],
            "inputPath": "$.name", "resultPath": "$.both", "next": "d",
        },
        "d": task(json!({"inputPath": "$.name", "resultPath": "$.d", "end": true})),
    });
    let flow = json!({"startAt": "a", "states": states, "defaultRetry": {"maxAttempts": 3}});
    let route = merged(
        ns.route("flow"),
        json!({"spec": {"functionref": {"type": "workflow"}}}),
    );
    ns.deploy(&[
        python(3),
        function(FUNCTION, spec),
        object("Workflow", "flow", flow),
        route,
    ]);
}

/// A call or a run that has got its 202.
pub struct Accepted {
    pub name: String,
    result: String,
}

fn is_run(name: &str) -> bool {
    name.starts_with("run")
}

/// As a careful caller does: again and again with one dedup key, until it is answered.
fn submit(ns: &Namespace, client: &Agent, name: String) -> Accepted {
    let (path, body) = if is_run(&name) {
        ("flow", json!({"name": name}))
    } else {
        (FUNCTION, json!(name))
    };
    let send = || {
        let request = client
            .post(format!("http://{}/{path}", *ROUTER))
            .header("host", &ns.name)
            .header("x-fission-invoke-mode", "async")
            .header("x-fission-dedup-key", &name)
            .content_type("application/json");
        let mut response = request.send(body.to_string())?;
        Ok::<_, ureq::Error>((response.status(), response.body_mut().read_to_string()?))
    };
    let is_accepted =
        |sent: &Result<(ureq::http::StatusCode, _), _>| sent.as_ref().is_ok_and(|it| it.0 == 202);
    let (_, receipt) = within(seconds(180), "it is accepted", send, is_accepted).unwrap();
    let receipt: Value = serde_json::from_str(&receipt).unwrap();
    Accepted {
        name,
        result: receipt.text("/result").into(),
    }
}

pub fn submit_all(ns: &Namespace) -> Vec<Accepted> {
    const ALL: usize = CALLS + RUNS;
    let start = Instant::now();
    let caller = |first: usize| {
        let client = client();
        let submitted = (first..ALL).step_by(CALLERS).map(|number| {
            let due = seconds(SPREAD_SECONDS).mul_f64(number as f64 / ALL as f64);
            thread::sleep(due.saturating_sub(start.elapsed()));
            let kind = if number % (ALL / RUNS) == 0 {
                "run"
            } else {
                "call"
            };
            submit(ns, &client, format!("{kind}{number}"))
        });
        Vec::from_iter(submitted)
    };
    in_parallel(CALLERS, caller).into_iter().flatten().collect()
}

impl Accepted {
    /// For the call, or for each step of the run, the answer that was stored. Otherwise what went
    /// wrong.
    pub fn marks(
        &self,
        ns: &Namespace,
        client: &Agent,
        end: Instant,
    ) -> Result<Vec<(String, String)>, String> {
        let reply = loop {
            let wait = end
                .saturating_duration_since(Instant::now())
                .as_secs()
                .min(60);
            let reply = ns
                .request("GET", &format!("{}&wait={wait}", self.result))
                .via(client)
                .send();
            if reply.status != 202 || wait == 0 {
                break reply;
            }
        };
        if reply.status != 200 || reply.json()["state"] != "succeeded" {
            return Err(format!("{}: {reply:?}", self.name));
        }
        let places: &[_] = if is_run(&self.name) {
            &[
                ("a", "/output/a"),
                ("b", "/output/both/0"),
                ("c", "/output/both/1"),
                ("d", "/output/d"),
            ]
        } else {
            &[("", "/response/body")]
        };
        let outcome = reply.json();
        Ok(places
            .iter()
            .map(|(state, place)| {
                (
                    format!("{}{state}", self.name),
                    outcome.text(place).to_owned(),
                )
            })
            .collect())
    }
}

//! A namespace that lasts for one test. Objects in it are named as for kubectl: `function/hello`.

use std::{
    collections::BTreeSet,
    sync::{PoisonError, RwLock},
    thread,
};

use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};

use super::*;

/// Held shared by every test, and exclusively by one that disturbs the operator or the router, or
/// that needs a quiet node.
static ROLES: RwLock<()> = RwLock::new(());

/// Dropping it deletes the namespace.
pub struct Namespace {
    /// Also the Host of its routes, which keeps them apart from those of other tests.
    pub name: String,
    _roles: Box<dyn Sync>,
    lasts: bool,
}

impl Namespace {
    /// One for each test: a second could wait for ever behind an exclusive one.
    pub fn new(purpose: &str) -> Self {
        Self::create(
            purpose,
            Box::new(ROLES.read().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    /// Waits until no other test runs, and keeps it so.
    pub fn exclusive(purpose: &str) -> Self {
        Self::create(
            purpose,
            Box::new(ROLES.write().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    /// Another for the same test, which must be dropped first.
    pub fn second(&self, purpose: &str) -> Self {
        Self::create(purpose, Box::new(()))
    }

    fn create(purpose: &str, roles: Box<dyn Sync>) -> Self {
        diagnosis::remember_causes();
        let suffix: [u8; 3] = generate(&SystemRandom::new()).unwrap().expose();
        let name = format!("e2e-{purpose}-{}", hex::encode(suffix));
        kubectl(&name, &["create", "namespace", &name]);
        Self {
            name,
            _roles: roles,
            lasts: false,
        }
    }

    /// One that is made if it is missing, and is not deleted.
    pub fn lasting(name: &str) -> Self {
        diagnosis::remember_causes();
        let ns = Self {
            name: name.into(),
            _roles: Box::new(()),
            lasts: true,
        };
        ns.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})]);
        ns
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        kubectl(&self.name, args)
    }

    pub fn try_apply(&self, objects: &[Value]) -> Result<String, String> {
        // Not a List, which kubectl would check itself instead of leaving it to the API server.
        try_kubectl(
            &self.name,
            &["apply", "--filename=-"],
            &objects.iter().map(Value::to_string).collect::<String>(),
        )
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        if let Err(complaint) = self.try_apply(objects) {
            panic!("kubectl apply: {complaint}");
        }
    }

    /// Applies the objects, and waits until those of Fission's kinds are Ready.
    #[track_caller]
    pub fn install(&self, objects: &[Value]) {
        self.apply(objects);
        let ours = objects
            .iter()
            .filter(|object| object["apiVersion"] == "fission.io/v1");
        let names: Vec<_> = ours
            .map(|object| format!("{}/{}", object.text("/kind"), object.name()))
            .collect();
        until(
            "no object is left unready",
            || names.iter().find(|name| !self.get(name).is_ready()),
            Option::is_none,
        );
    }

    /// As [`Self::install`], adding for each Function a route with the prefix `/NAME`.
    #[track_caller]
    pub fn deploy(&self, objects: &[Value]) {
        let functions = objects.iter().filter(|object| object["kind"] == "Function");
        let routes: Vec<_> = functions
            .map(|function| self.route(function.name()))
            .collect();
        self.install(&[objects, &routes].concat());
    }

    /// Sends GET and POST for `/FUNCTION` and all below it to that function.
    pub fn route(&self, function: &str) -> Value {
        self.trigger(
            function,
            function,
            json!({"prefix": format!("/{function}"), "methods": ["GET", "POST"]}),
        )
    }

    /// An HTTPTrigger, by default on this namespace's Host.
    pub fn trigger(&self, name: &str, function: &str, spec: Value) -> Value {
        object(
            "HTTPTrigger",
            name,
            merged(
                json!({"host": self.name, "functionref": {"name": function}}),
                spec,
            ),
        )
    }

    /// Null if there is no such object.
    pub fn get(&self, object: &str) -> Value {
        kubectl_json(&self.name, &["get", object, "--ignore-not-found"])
    }

    pub fn list(&self, kind: &str, selector: &str) -> Vec<Value> {
        kubectl_json(&self.name, &["get", kind, "--selector", selector])
            .list("/items")
            .to_vec()
    }

    /// The names of the matching pods that are not terminating.
    pub fn pods(&self, selector: &str) -> BTreeSet<String> {
        self.list("pods", selector)
            .iter()
            .filter(|pod| !pod.is_terminating())
            .map(|pod| pod.name().into())
            .collect()
    }

    pub fn pods_of(&self, function: &str) -> BTreeSet<String> {
        self.pods(&format!("functionName={function}"))
    }

    /// The function's one object of this kind, such as `deployment`.
    #[track_caller]
    pub fn part_of(&self, function: &str, kind: &str) -> Value {
        let parts = || self.list(kind, &format!("functionName={function}"));
        until(&format!("{function} has one {kind}"), parts, |parts| {
            parts.len() == 1
        })
        .remove(0)
    }

    /// Waits until the function's record has this many pods that take calls, and returns their
    /// names.
    #[track_caller]
    pub fn wait_serving(&self, function: &str, count: usize) -> BTreeSet<String> {
        let serving = || {
            let record = self.get(&format!("fsr/{function}"));
            let serving = record
                .list("/status/endpoints")
                .iter()
                .filter(|endpoint| endpoint["state"] == "Serving");
            serving
                .map(|endpoint| endpoint.text("/pod").to_owned())
                .collect::<BTreeSet<_>>()
        };
        until(&format!("{count} pods serve {function}"), serving, |pods| {
            pods.len() == count
        })
    }

    /// Whether the pod exists and is not terminating.
    pub fn is_live(&self, pod: &str) -> bool {
        self.pods("").contains(pod)
    }

    #[track_caller]
    pub fn wait(&self, object: &str, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{object} {what}"), || self.get(object), accept)
    }

    #[track_caller]
    pub fn wait_ready(&self, object: &str) -> Value {
        self.wait(object, "is Ready", Value::is_ready)
    }

    /// Waits for Ready to be false for this reason, and for the Warning Event that goes with it.
    /// Returns the object.
    #[track_caller]
    pub fn wait_problem(&self, object: &str, reason: &str) -> Value {
        let found = self.wait(object, &format!("reports {reason}"), |found| {
            found.condition("Ready")["status"] == "False"
                && found.condition("Ready")["reason"] == reason
        });
        let about = |event: &Value| {
            event["type"] == "Warning" && event["involvedObject"]["uid"] == found["metadata"]["uid"]
        };
        let reasons = || {
            self.list("events", "")
                .into_iter()
                .filter(about)
                .map(|event| event["reason"].clone())
                .collect()
        };
        until(
            &format!("{object} has a {reason} Event"),
            reasons,
            |seen: &Vec<_>| seen.contains(&reason.into()),
        );
        found
    }

    /// A request to the router with this namespace's Host.
    pub fn request(&self, method: &str, path: &str) -> Call {
        Call::new(method, *ROUTER, path).header("host", &self.name)
    }

    /// GET through the router.
    #[track_caller]
    pub fn call(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if thread::panicking() {
            diagnosis::print(&self.name);
        }
        if !self.lasts
            && let Err(complaint) = try_kubectl(
                &self.name,
                &["delete", "namespace", &self.name, "--wait=false"],
                "",
            )
        {
            eprintln!("namespace {} was left behind: {complaint}", self.name);
        }
    }
}

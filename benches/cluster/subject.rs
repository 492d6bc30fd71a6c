//! An installation under test, used only through manifests in Fission's spelling and a router's
//! address.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use crate::{
    harness::{replicas::*, *},
    measure::wait_for_quiet,
};

/// Beside a peer, Fissile must serve this namespace alone.
const NAMESPACE: &str = "bench";

#[derive(Clone)]
pub struct Peer(String, SocketAddr);

impl FromStr for Peer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text
            .split_once('@')
            .and_then(|(namespace, router)| Some((namespace, router.parse().ok()?)));
        let parts = parts.filter(|(namespace, _)| *namespace != NAMESPACE);
        parts
            .map(|(namespace, router)| Self(namespace.into(), router))
            .ok_or("expected NAMESPACE@IP:PORT, in a namespace other than Fissile's")
    }
}

/// Its namespace is emptied before and after.
pub struct Subject {
    pub name: &'static str,
    pub ns: Namespace,
    pub router: SocketAddr,
}

pub fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}{index}")).collect()
}

/// The router that has served most of the function's calls, and the other.
pub fn home_and_away(function: &str) -> [Value; 2] {
    let mut routers = Replicas::settled().routers;
    let label = format!("function_name=\"{function}\"");
    let calls = |router: &Value| metric(router, "fission_function_calls_total", &label);
    routers.sort_by_key(|router| std::cmp::Reverse(calls(router).unwrap_or(0.0) as u64));
    routers
}

pub fn code(answer: &str) -> String {
    format!("def main():\n    return {answer:?}\n")
}

fn is_up(pod: &Value) -> bool {
    let mut conditions = pod.list("/status/conditions").iter();
    !pod.is_terminating() && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl Subject {
    pub fn fissile() -> Self {
        Self::new("Fissile", NAMESPACE, *ROUTER)
    }

    pub fn peer(Peer(namespace, router): &Peer) -> Self {
        let operator = kubectl_json(SYSTEM, &["get", "deployment/operator"]);
        let served = operator.text("/spec/template/metadata/annotations/olm.targetNamespaces");
        assert_eq!(
            served, NAMESPACE,
            "beside a peer, Fissile must serve one namespace: see docs/performance.md"
        );
        Self::new("peer", namespace, *router)
    }

    fn new(name: &'static str, namespace: &str, router: SocketAddr) -> Self {
        let subject = Self {
            name,
            ns: Namespace::lasting(namespace),
            router,
        };
        subject.clear();
        subject
    }

    /// The Environment `python`, once its pool is full.
    pub fn fill(&self, poolsize: usize, spec: Value) {
        let spec = merged(
            json!({"version": 3, "poolsize": poolsize, "terminationGracePeriod": 2}),
            spec,
        );
        self.ns.apply(&[environment("python", spec)]);
        self.wait_until_full(poolsize);
    }

    pub fn wait_until_full(&self, poolsize: usize) {
        within(
            seconds(180),
            &format!("{}'s pool is full", self.name),
            || self.pool("python").iter().filter(|pod| is_up(pod)).count(),
            |count| *count == poolsize,
        );
    }

    /// For a pool that may have primed pods beside the generic ones. None may still be starting.
    pub fn wait_for_pool(&self, environment: &str, poolsize: usize) {
        within(
            seconds(180),
            &format!("{}'s pool {environment} is full", self.name),
            || self.pool(environment).iter().map(is_up).collect::<Vec<_>>(),
            |up| up.len() >= poolsize && !up.contains(&false),
        );
    }

    fn pool(&self, environment: &str) -> Vec<Value> {
        let selector = format!("environmentName={environment},managed=true");
        self.ns.list("pods", &selector)
    }

    pub fn package(&self, name: &str, deployment: Value) -> Value {
        let environment = json!({"name": "python", "namespace": self.ns.name});
        let kind = if deployment["url"].is_null() {
            "literal"
        } else {
            "url"
        };
        let spec = json!({
            "environment": environment,
            "deployment": merged(json!({"type": kind}), deployment),
        });
        object("Package", name, spec)
    }

    /// A Function, and its route `/NAME`.
    pub fn function(&self, name: &str, package: &str, spec: Value) -> [Value; 2] {
        let namespace = &self.ns.name;
        let defaults = json!({
            "environment": {"name": "python", "namespace": namespace},
            "package": {"packageref": {"name": package, "namespace": namespace}},
            "InvokeStrategy": {
                "StrategyType": "execution",
                "ExecutionStrategy": {"ExecutorType": "poolmgr"},
            },
            "functionTimeout": 60, "idletimeout": 600, "concurrency": 500, "requestsPerPod": 1,
        });
        let route = json!({
            "relativeurl": format!("/{name}"),
            "methods": ["GET"],
            "functionref": {"type": "name", "name": name},
        });
        [
            object("Function", name, merged(defaults, spec)),
            object("HTTPTrigger", name, route),
        ]
    }

    /// Functions that answer with their own names.
    pub fn add(&self, names: &[String], spec: &Value) {
        let objects = |name: &String| {
            [self.package(name, literal(code(name)))]
                .into_iter()
                .chain(self.function(name, name, spec.clone()))
        };
        self.ns
            .apply(&names.iter().flat_map(objects).collect::<Vec<_>>());
        for name in names {
            self.wait_for_route(name);
        }
    }

    /// A method that the route lacks shows that it is there, and wakes nothing.
    pub fn wait_for_route(&self, name: &str) {
        let status = || {
            Call::new("PUT", self.router, &format!("/{name}"))
                .send()
                .status
        };
        within(
            seconds(300),
            &format!("{} routes /{name}", self.name),
            status,
            |status| *status == 405,
        );
    }

    /// On a new connection.
    pub fn get(&self, name: &str) -> Reply {
        Call::new("GET", self.router, &format!("/{name}")).send()
    }

    /// On a new connection. The function must answer with its name.
    pub fn call(&self, name: &str) -> Duration {
        let reply = self.get(name);
        assert_eq!(reply.text(), name);
        reply.elapsed
    }

    /// The first call, on a full pool and a quiet machine. The function is then removed.
    pub fn cold_call(&self, name: &str, poolsize: usize) -> Duration {
        self.wait_until_full(poolsize);
        prepare_client();
        let took = self.call(name);
        self.remove(&[name.to_owned()]);
        took
    }

    pub fn remove(&self, names: &[String]) {
        let mut command = vec![
            "delete",
            "--wait=false",
            "--ignore-not-found",
            "function,httptrigger,package",
        ];
        command.extend(names.iter().map(String::as_str));
        self.ns.kubectl(&command);
        let selector = format!("functionName in ({})", names.join(","));
        // A peer may leave them until they have idled.
        self.ns
            .kubectl(&["delete", "--wait=false", "pods", "--selector", &selector]);
        within(
            seconds(120),
            "their pods have gone",
            || self.ns.list("pods", &selector).len(),
            |count| *count == 0,
        );
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        // A second panic would abort. The next run clears what is left.
        if !std::thread::panicking() {
            self.clear();
        }
    }
}

impl Subject {
    pub fn clear(&self) {
        let namespace = &self.ns.name;
        // Whole collections, since kubectl would delete thousands one by one. The API server stops
        // each after a minute.
        let own = [
            "httptriggers",
            "functions",
            "functionservicerecords",
            "packages",
            "environments",
        ]
        .map(|plural| format!("/apis/fission.io/v1/namespaces/{namespace}/{plural}"));
        let made = [
            ("apis/apps", "deployments"),
            ("apis/apps", "replicasets"),
            ("api", "pods"),
        ]
        .map(|(group, plural)| {
            format!("/{group}/v1/namespaces/{namespace}/{plural}?labelSelector=environmentName")
        });
        for path in own.iter().chain(&made) {
            within(
                seconds(1800),
                path,
                || try_kubectl(namespace, &["delete", "--raw", path], "").err(),
                Option::is_none,
            );
        }
        within(
            seconds(600),
            "the namespace's pods have gone",
            || self.ns.list("pods", "environmentName").len(),
            |count| *count == 0,
        );
    }
}

/// Waits for quiet, then runs the client once, so that it does not count the paging in of its own
/// code.
pub fn prepare_client() {
    static SERVER: std::sync::LazyLock<FileServer> = std::sync::LazyLock::new(|| {
        FileServer::at(std::net::Ipv4Addr::LOCALHOST.into(), Vec::new())
    });
    wait_for_quiet();
    Call::new("GET", SERVER.address, "/file").send().text();
}

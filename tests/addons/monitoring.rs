//! `config/monitoring`, judged by promtool and by a real Prometheus.

use std::{
    collections::BTreeSet,
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Child, Command},
    thread,
};

use tempfile::TempDir;

use crate::harness::*;

const ALERT_TESTS: &str = include_str!("alerts.yaml");

/// The object of this kind, as `kubectl apply --kustomize` would send it.
fn shipped(kind: &str) -> Value {
    let objects = documents(&kubectl(
        SYSTEM,
        &["kustomize", &format!("{ROOT}/config/monitoring")],
    ));
    objects
        .into_iter()
        .find(|object| object["kind"] == kind)
        .expect("config/monitoring lacks this kind")
}

/// A folder that holds the rules as `rules.yaml`, and the names of the alerts with their remedies.
fn rules() -> (TempDir, Vec<(String, String)>) {
    let folder = TempDir::new().unwrap();
    let spec = shipped("PrometheusRule")["spec"].take();
    fs::write(folder.path().join("rules.yaml"), spec.to_string()).unwrap();
    let rules = spec
        .list("/groups")
        .iter()
        .flat_map(|group| group.list("/rules"));
    (
        folder,
        rules
            .map(|rule| {
                (
                    rule.text("/alert").into(),
                    rule.text("/annotations/remedy").into(),
                )
            })
            .collect(),
    )
}

fn manual() -> String {
    fs::read_to_string(format!("{ROOT}/docs/operations.md")).unwrap()
}

/// The targets that prometheus-operator would find for the PodMonitor.
fn scrape_config() -> Value {
    let monitor = shipped("PodMonitor");
    let labels = monitor["spec"]["selector"]["matchLabels"]
        .as_object()
        .unwrap()
        .iter();
    let required = monitor
        .list("/spec/selector/matchExpressions")
        .iter()
        .map(|expression| {
            assert_eq!(expression["operator"], "Exists");
            expression.text("/key").to_owned()
        });
    let selector: Vec<_> = labels
        .map(|(key, value)| format!("{key}={}", value.text("")))
        .chain(required)
        .collect();
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let port = endpoint.text("/port");
    assert_has(
        &endpoint["authorization"]["credentials"],
        json!({"name": shipped("Secret").name(), "key": "token"}),
    );
    let target = |pod: &Value| {
        let named = pod
            .list("/spec/containers/0/ports")
            .iter()
            .find(|found| found["name"] == port);
        let number = &named.expect("the pod lacks the PodMonitor's port")["containerPort"];
        // Those who have no prometheus-operator rely on these.
        let annotations = json!({
            "prometheus.io/scrape": "true",
            "prometheus.io/scheme": endpoint["scheme"],
            "prometheus.io/port": number.to_string(),
        });
        assert_has(&pod["metadata"]["annotations"], annotations);
        let address = SocketAddr::new(
            pod.text("/status/podIP").parse().unwrap(),
            number.to_string().parse().unwrap(),
        );
        json!({"targets": [address.to_string()], "labels": {"pod": pod.name()}})
    };
    let pods = kubectl_json(
        monitor.text("/metadata/namespace"),
        &["get", "pods", "--selector", &selector.join(",")],
    );
    json!({
        "job_name": "any",
        "scheme": endpoint["scheme"],
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"]},
        "authorization": {"credentials": *replicas::SCRAPER},
        "static_configs": pods.list("/items").iter().map(target).collect::<Vec<_>>(),
    })
}

/// Listens on the loopback of the cluster's network, until dropped.
struct Prometheus {
    process: Child,
    address: SocketAddr,
}

impl Prometheus {
    fn start(folder: &Path) -> Self {
        let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        let config = json!({
            "global": global,
            "rule_files": ["rules.yaml"],
            "scrape_configs": [scrape_config()],
        });
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        // Debian's default paths are the machine's own.
        let arguments = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--log.level=warn",
            &format!("--web.listen-address={address}"),
        ];
        let process = Command::new("prometheus")
            .args(arguments)
            .current_dir(folder)
            .spawn();
        let server = Self {
            process: process.expect("run hack/addons"),
            address,
        };
        let ready = || {
            TcpStream::connect(address).is_ok()
                && Call::new("GET", address, "/-/ready").send().status == 200
        };
        until("Prometheus is ready", ready, |ready| *ready);
        server
    }

    /// The series whose value is a number. A quantile of no events is not.
    fn query(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression
            .bytes()
            .flat_map(|byte| format!("%{byte:02X}").into_bytes())
            .map(char::from)
            .collect();
        let reply = Call::new(
            "GET",
            self.address,
            &format!("/api/v1/query?query={encoded}"),
        )
        .send()
        .json();
        reply
            .list("/data/result")
            .iter()
            .filter(|series| series["value"][1] != "NaN")
            .cloned()
            .collect()
    }

    fn label_values(&self, expression: &str, label: &str) -> BTreeSet<String> {
        self.query(expression)
            .iter()
            .map(|series| series["metric"][label].text("").to_owned())
            .collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("Prometheus was left running: {error}");
        }
    }
}

#[test]
fn each_alert_passes_promtool_fires_for_its_cause_and_points_at_its_remedy() {
    let (folder, alerts) = rules();
    fs::write(folder.path().join("alerts.yaml"), ALERT_TESTS).unwrap();
    for arguments in [
        ["check", "rules", "rules.yaml"],
        ["test", "rules", "alerts.yaml"],
    ] {
        let output = Command::new("promtool")
            .args(arguments)
            .current_dir(&folder)
            .output()
            .expect("run hack/addons");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
    assert!(!alerts.is_empty());
    for (alert, remedy) in alerts {
        assert_mentions(ALERT_TESTS, &format!("alertname=\"{alert}\""));
        assert_eq!(
            remedy,
            format!("docs/operations.md#{}", alert.to_lowercase())
        );
        assert_mentions(&manual(), &format!("\n### {alert}\n"));
    }
}

#[test]
fn prometheus_scrapes_the_roles_and_every_dashboard_query_returns_data() {
    // Its cold starts would disturb the CPU figures that other tests wait for.
    let ns = Namespace::exclusive("prometheus");
    let (folder, _) = rules();
    let prometheus = Prometheus::start(folder.path());
    let unpullable = environment(
        "missing",
        json!({"runtime": {"image": "fissile.local/missing:dev"}}),
    );
    ns.apply(&[
        unpullable,
        function(
            "podless",
            json!({"environment": {"name": "missing"}, "functionTimeout": 1}),
        ),
        ns.route("podless"),
    ]);
    ns.deploy(&[
        python(2),
        function("once", json!({"onceOnly": true})),
        function("narrow", json!({"concurrency": 1, "functionTimeout": 2})),
        function("broken", json!({"code": "def main(:"})),
    ]);
    let roles: BTreeSet<_> = ["operator", "router", "store"]
        .into_iter()
        .flat_map(role_pods)
        .map(|pod| pod.name().to_owned())
        .collect();
    until(
        "every role is scraped",
        || prometheus.label_values("up == 1", "pod"),
        |pods| *pods == roles,
    );

    ns.wait_problem("function/podless", "ImagePullFailed");
    ns.call("/podless")
        .assert_error(503, "function_unavailable");
    ns.call("/broken")
        .assert_error(500, "specialization_failed");
    assert_eq!(ns.call("/narrow/fail").status, 500);
    ns.call("/narrow/specialize")
        .assert_error(403, "reserved_path");

    let dashboard: Value =
        serde_json::from_str(shipped("ConfigMap").text("/data/fissile.json")).unwrap();
    let targets = dashboard
        .list("/panels")
        .iter()
        .flat_map(|panel| panel.list("/targets"));
    let filled = |target: &Value| {
        target
            .text("/expr")
            .replace("$namespace", &ns.name)
            .replace("$__rate_interval", "1m")
    };
    let mut empty: Vec<_> = targets.map(filled).collect();
    assert!(empty.len() >= dashboard.list("/panels").len().max(1));
    // A rate needs events between two scrapes, and a queue shows only while calls wait in it.
    let round = || {
        ns.call("/once").text();
        thread::scope(|scope| {
            scope.spawn(|| in_parallel(4, |_| ns.call("/narrow/sleep?seconds=1.2")));
            let queue = format!(
                "fissile_router_queue_depth{{function_namespace='{}'}}",
                ns.name
            );
            until(
                "the queue is scraped",
                || prometheus.query(&queue),
                |series| !series.is_empty(),
            );
            empty.retain(|query| prometheus.query(query).is_empty());
        });
        empty.clone()
    };
    until("no query is left without data", round, Vec::is_empty);

    let variable = dashboard
        .text("/templating/list/1/query")
        .strip_prefix("label_values(")
        .unwrap();
    let (metric, label) = variable.trim_end_matches(')').split_once(", ").unwrap();
    assert!(prometheus.label_values(metric, label).contains(&ns.name));

    let failures = format!(
        "fissile_call_failures_total{{function_namespace='{}'}}",
        ns.name
    );
    for (function, source, reason) in [
        ("podless", "platform", "function_unavailable"),
        ("broken", "function", "specialization_failed"),
        ("narrow", "function", "status_5xx"),
        ("narrow", "caller", "reserved_path"),
        ("narrow", "capacity", "capacity_exceeded"),
    ] {
        let query = failures.replace(
            '}',
            &format!(", function_name='{function}', reason='{reason}'}}"),
        );
        until(
            &format!("{query} is from {source}"),
            || prometheus.label_values(&query, "source"),
            |found| found.iter().eq([source]),
        );
    }
    assert!(
        prometheus
            .label_values("fissile_cold_start_seconds_count", "stage")
            .iter()
            .eq(["fetch", "load", "pod"])
    );

    // The unit tests feed the rules made-up series. This shows that the real ones have the same
    // names.
    let exported = prometheus.label_values("{__name__=~'fissi(le|on)_.+'}", "__name__");
    let rules = fs::read_to_string(folder.path().join("rules.yaml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("fissile_") || word.starts_with("fission_")) {
        assert!(
            exported.contains(name),
            "a rule reads {name}, which is not among {exported:?}"
        );
    }
    let manual = manual();
    for name in exported
        .iter()
        .filter(|name| !name.ends_with("_sum") && !name.ends_with("_count"))
    {
        assert!(
            manual.contains(&format!("`{}`", name.trim_end_matches("_bucket"))),
            "{name} is not documented"
        );
    }
    let empty_pools = format!(
        "ALERTS{{alertname='FissilePoolEmpty', environment_namespace='{}'}}",
        ns.name
    );
    assert!(
        prometheus
            .label_values(&empty_pools, "environment_name")
            .contains("missing")
    );
}

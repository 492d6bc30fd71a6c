//! Running kubectl, and reading what it returns.

use std::{
    io::{Seek, Write},
    net::{IpAddr, SocketAddr},
    ops::Deref,
    process::Command,
    sync::{LazyLock, Mutex},
};

use serde_json::Value;

use super::reader::read;

/// Where Fissile is installed.
pub const SYSTEM: &str = "fissile-system";

/// The router's Service.
pub static ROUTER: RouterAddress = RouterAddress(Mutex::new(None));

/// Looked up on first use.
pub struct RouterAddress(Mutex<Option<&'static SocketAddr>>);

impl RouterAddress {
    /// A Service that is made again has another address.
    pub fn forget(&self) {
        *self.0.lock().unwrap() = None;
    }
}

impl Deref for RouterAddress {
    type Target = SocketAddr;

    fn deref(&self) -> &SocketAddr {
        self.0.lock().unwrap().get_or_insert_with(|| {
            let service = kubectl_json(SYSTEM, &["get", "service/router"]);
            Box::leak(Box::new(SocketAddr::new(
                service.text("/spec/clusterIP").parse().unwrap(),
                80,
            )))
        })
    }
}

/// The address at which pods reach this process.
pub static NODE: LazyLock<IpAddr> = LazyLock::new(|| {
    let node = kubectl_json(SYSTEM, &["get", "node/node1"]);
    let internal = node
        .list("/status/addresses")
        .iter()
        .find(|address| address["type"] == "InternalIP");
    internal
        .expect("node1 has no InternalIP")
        .text("/address")
        .parse()
        .unwrap()
});

/// kubectl's output, or its complaint.
pub fn try_kubectl(namespace: &str, args: &[&str], input: &str) -> Result<String, String> {
    let run = || {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        Command::new("kubectl")
            .args(["--namespace", namespace])
            .args(args)
            .stdin(stdin)
            .output()
    };
    let output = run().map_err(|error| format!("{error}; run this under `hack/cluster exec`"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

#[track_caller]
pub fn kubectl(namespace: &str, args: &[&str]) -> String {
    match try_kubectl(namespace, args, "") {
        Ok(output) => output,
        Err(complaint) => panic!("kubectl {}: {complaint}", args.join(" ")),
    }
}

/// Null if kubectl prints nothing.
#[track_caller]
pub fn kubectl_json(namespace: &str, args: &[&str]) -> Value {
    let read = match *args {
        ["get", object, "--ignore-not-found"] => read(namespace, object, ""),
        ["get", kind, "--selector", selector] => read(namespace, kind, selector),
        ["get", object] => read(namespace, object, "").filter(|found| !found.is_null()),
        _ => None,
    };
    if let Some(found) = read {
        return found;
    }
    let output = kubectl(namespace, &[args, &["--output=json"]].concat());
    if output.is_empty() {
        Value::Null
    } else {
        serde_json::from_str(&output).unwrap()
    }
}

/// The pods of a role, with those that are terminating.
pub fn role_pods(role: &str) -> Vec<Value> {
    kubectl_json(
        SYSTEM,
        &[
            "get",
            "pods",
            "--selector",
            &format!("fissile.io/role={role}"),
        ],
    )
    .list("/items")
    .to_vec()
}

/// Reads JSON by pointer. What is absent reads as empty, since a status may not have been written
/// yet.
pub trait Fields {
    fn text(&self, pointer: &str) -> &str;
    fn list(&self, pointer: &str) -> &[Value];

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// Null unless the condition describes the object's current generation.
    fn condition(&self, type_: &str) -> &Value;

    fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    fn condition(&self, type_: &str) -> &Value {
        let current = |found: &&Value| {
            found["type"] == type_ && found["observedGeneration"] == self["metadata"]["generation"]
        };
        self.list("/status/conditions")
            .iter()
            .find(current)
            .unwrap_or(&Value::Null)
    }
}

/// Fails unless `actual` has every field of `expected`. An expected null means that the field is
/// absent.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        match expected {
            Value::Object(fields) => fields.iter().all(|(key, value)| has(&actual[key], value)),
            _ => actual == expected,
        }
    }
    assert!(
        has(actual, &expected),
        "expected {expected:#} in {actual:#}"
    );
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

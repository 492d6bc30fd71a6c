//! Reads objects through one `kubectl proxy`. Starting kubectl for every poll would take a
//! processor of its own.

use std::{io::BufReader, sync::LazyLock};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::Agent;

use super::{Background, client};

/// The API's prefix, a plural, and kubectl's short name for it.
const RESOURCES: [(&str, &str, &str); 20] = [
    ("api/v1", "pods", ""),
    ("api/v1", "services", ""),
    ("api/v1", "configmaps", ""),
    ("api/v1", "events", ""),
    ("apis/apps/v1", "deployments", ""),
    ("apis/apps/v1", "replicasets", ""),
    ("apis/batch/v1", "jobs", ""),
    ("apis/autoscaling/v2", "horizontalpodautoscalers", "hpa"),
    ("apis/policy/v1", "poddisruptionbudgets", "pdb"),
    ("apis/coordination.k8s.io/v1", "leases", ""),
    ("apis/fission.io/v1", "environments", ""),
    ("apis/fission.io/v1", "functions", ""),
    ("apis/fission.io/v1", "packages", ""),
    ("apis/fission.io/v1", "httptriggers", ""),
    ("apis/fission.io/v1", "timetriggers", ""),
    ("apis/fission.io/v1", "messagequeuetriggers", ""),
    ("apis/fission.io/v1", "kuberneteswatchtriggers", ""),
    ("apis/fission.io/v1", "canaryconfigs", ""),
    ("apis/discovery.k8s.io/v1", "endpointslices", ""),
    ("apis/fission.io/v1", "functionservicerecords", "fsr"),
];

static PROXY: LazyLock<((Background, u16), Agent)> = LazyLock::new(|| {
    (
        Background::listening(&["kubectl", "proxy", "--port=0", "--keepalive=30s"]),
        client(),
    )
});

/// `object` is KIND or KIND/NAME. Null if there is no such object; `None` if kubectl must be asked
/// after all.
pub(super) fn read(namespace: &str, object: &str, selector: &str) -> Option<Value> {
    let (kind, name) = object.split_once('/').unwrap_or((object, ""));
    let kind = kind.to_lowercase();
    let ((_, port), agent) = &*PROXY;
    let (api, plural, _) = RESOURCES.iter().find(|(_, plural, short)| {
        [*plural, plural.trim_end_matches('s'), short].contains(&&*kind)
    })?;
    let selector = utf8_percent_encode(selector, NON_ALPHANUMERIC);
    let url = format!(
        "http://127.0.0.1:{port}/{api}/namespaces/{namespace}/{plural}/{name}\
         ?labelSelector={selector}"
    );
    let mut response = agent.get(url).call().ok()?;
    match response.status().as_u16() {
        200 => serde_json::from_reader(BufReader::new(response.body_mut().as_reader())).ok(),
        404 if !name.is_empty() => Some(Value::Null),
        _ => None,
    }
}

//! Labels on the objects that the operator makes, and names derived from users' names.

use ring::digest::{SHA256, digest};

// Fission's own pod labels, which its CLI and users' scripts select by.
pub const EXECUTOR_TYPE: &str = "executorType";
pub const ENVIRONMENT_NAME: &str = "environmentName";
pub const ENVIRONMENT_NAMESPACE: &str = "environmentNamespace";
pub const ENVIRONMENT_UID: &str = "environmentUid";
pub const FUNCTION_NAME: &str = "functionName";
pub const FUNCTION_NAMESPACE: &str = "functionNamespace";
pub const FUNCTION_UID: &str = "functionUid";
/// `true` on a generic pod, `false` once it is claimed.
pub const MANAGED: &str = "managed";
pub const SERVED: &str = "fission.io/served";
/// On the pods and other objects of a version: its name.
pub const FUNCTION_VERSION: &str = "fission.io/function-version";
/// On versions and aliases: their Function.
pub const OF_FUNCTION_NAME: &str = "fission.io/function-name";
pub const OF_FUNCTION_UID: &str = "fission.io/function-uid";
/// On the pods and Services that Fission's CLI forwards to.
pub const APPLICATION: &str = "application";

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const NAME: &str = "app.kubernetes.io/name";
pub const FISSILE: &str = "fissile";
/// On Fissile's own pods: `operator`, `router`, `store` or `durable`.
pub const ROLE: &str = "fissile.io/role";
/// `true` on a ServiceAccount that functions of its namespace may run as.
pub const ALLOW_FUNCTIONS: &str = "fissile.io/allow-functions";
/// The ReplicaSet that made a generic pod.
pub const POOL: &str = "fissile.io/pool";
/// A hash of what the Environment says about a pod, leaving out what the operator's version adds.
pub const RUNTIME: &str = "fissile.io/runtime";
pub const REVISION: &str = "fissile.io/revision";
/// `true` on a pool function's pod that was made for it.
pub const TAILORED: &str = "fissile.io/tailored";
/// On a build's Job, pod and record: the hash of what is built, and how.
pub const BUILD: &str = "fissile.io/build";
/// `true` on the ConfigMap that holds a function's last good release.
pub const LAST_GOOD: &str = "fissile.io/last-good";
pub const PACKAGE: &str = "fissile.io/package";
/// On a queue's consumer: the UID of its MessageQueueTrigger.
pub const CONSUMER: &str = "fissile.io/consumer";
/// On what is made for a trigger: its name.
pub const TRIGGER_NAME: &str = "triggerName";

/// An annotation on pods whose author gave them a readiness probe, which must then pass before they
/// get calls.
pub const PROBED: &str = "fissile.io/probed";
/// An annotation on the pods of container functions: the port that serves HTTP.
pub const PORT: &str = "fissile.io/port";
/// An annotation on pods that hold an opted-in ServiceAccount's identity: its name.
pub const ACCOUNT: &str = "fissile.io/service-account";

/// An annotation on an HTTPTrigger that is never served: its status says whether the route of this
/// name could have its spec.
pub const CHECK_ROUTE: &str = "fissile.io/check-route";

/// An annotation on Deployments' pods and on last good releases: the stored archives that must
/// outlast them, with commas between them.
pub const ARCHIVE: &str = "fissile.io/archive";
/// An annotation on last good releases: the names of their layers, with commas between them.
pub const LAYERS: &str = "fissile.io/layers";

/// An annotation on records: the namespace that Fissile is installed in, which a tenant's CLI has no
/// other way to find.
pub const INSTALLED_IN: &str = "fissile.io/installed-in";

/// On a Service with no selector, with the value `true`: the operator keeps the routers as its
/// endpoints.
pub const LEADS_TO_ROUTERS: &str = "fissile.io/leads-to-routers";
/// On a CRD or a Namespace, with the value `true`: the API server refuses to delete it.
pub const KEEP: &str = "fissile.io/keep";
/// Kubernetes' own label that joins an EndpointSlice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Kubernetes' own label for a Node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// An annotation on a function's pod: the container that runs its code.
pub const CONTAINER: &str = "fissile.io/container";
/// An annotation on an HTTPTrigger. With `false`, its HTTPRoute has no `timeouts`.
pub const GATEWAY_TIMEOUTS: &str = "fissile.io/gateway-timeouts";

/// The most that Kubernetes takes in a label's value.
const MAX_VALUE_BYTES: usize = 63;
/// How much of its hash ends a name that was cut. It is a part of existing objects' names.
const SUFFIX_DIGITS: usize = 10;

/// Sixteen hex digits of SHA-256.
pub fn short_hash(bytes: &[u8]) -> String {
    hex::encode(&digest(&SHA256, bytes).as_ref()[..8])
}

/// An object's name as a label value: unchanged if it fits.
pub fn label_value(name: &str) -> String {
    if name.len() <= MAX_VALUE_BYTES {
        name.to_owned()
    } else {
        hashed(name, MAX_VALUE_BYTES)
    }
}

/// `name` as a DNS label of at most `limit` bytes. Distinct names stay distinct.
pub fn dns_label(name: &str, limit: usize) -> String {
    if name.len() <= limit && !name.contains('.') {
        name.to_owned()
    } else {
        hashed(name, limit)
    }
}

fn hashed(name: &str, limit: usize) -> String {
    let stem: String = name
        .chars()
        .map(|c| if c == '.' { '-' } else { c })
        .take(limit.saturating_sub("-".len() + SUFFIX_DIGITS))
        .collect();
    format!("{stem}-{}", &short_hash(name.as_bytes())[..SUFFIX_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_object_name_gives_a_valid_label_of_its_own(
            name in "[a-z0-9]{1,40}([-.][a-z0-9]{1,40}){0,5}",
            limit in 28..64_usize,
        ) {
            let other = format!("{name}0");
            let label = dns_label(&name, limit);
            let valid = regex::Regex::new("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$").unwrap();
            assert!(label.len() <= limit);
            assert!(valid.is_match(&label));
            assert_ne!(label, dns_label(&other, limit));

            let value = label_value(&name);
            assert!(value.len() <= 63);
            assert!(value.ends_with(|last: char| last.is_ascii_alphanumeric()));
            assert_ne!(value, label_value(&other));
        }
    }

    #[test]
    fn long_or_dotted_names_stay_valid_and_distinct() {
        let a = format!("{}a", "x.".repeat(120));
        let b = format!("{}b", "x.".repeat(120));
        assert_eq!(label_value(&a).len(), 63);
        assert_ne!(label_value(&a), label_value(&b));
        assert_eq!(label_value("my.function"), "my.function");
        assert_eq!(dns_label("python", 30), "python");
        assert_ne!(dns_label("a.b", 30), dns_label("a-b", 30));
        assert!(!dns_label(&a, 30).contains('.') && dns_label(&a, 30).len() == 30);
    }
}

//! A pool whose ReplicaSet makes no pod, or is slow to. An admission webhook brings about both.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::harness::*;

const WEBHOOK: &str = include_str!("../harness/pod_webhook.py");

/// Returns once the webhook is asked about the namespace's pods.
fn admit_pods_with(ns: &Namespace, fault: &str) -> Daemon {
    let pki = Pki::generate();
    let pem = tempfile::NamedTempFile::new().unwrap();
    fs::write(&pem, pki.cert + &pki.key).unwrap();
    let address = unused_address();
    let mut python = Command::new("python3");
    python
        .args(["-c", WEBHOOK])
        .args([address.ip().to_string(), address.port().to_string()])
        .arg(pem.path())
        .arg(fault);
    let webhook = Daemon::start(&mut python, address);

    let namespace = ns.get(&format!("namespace/{}", ns.name));
    ns.apply(&[json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {
            "name": ns.name,
            "ownerReferences": [{
                "apiVersion": "v1",
                "kind": "Namespace",
                "name": ns.name,
                "uid": namespace["metadata"]["uid"],
            }],
        },
        "webhooks": [{
            "name": "pods.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
            "rules": [{
                "operations": ["CREATE"],
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
            }],
            "clientConfig": {
                "url": format!("https://{address}"),
                "caBundle": BASE64_STANDARD.encode(pki.ca),
            },
        }],
    })]);
    let dry_run = ["run", "try", "--image=none", "--dry-run=server", "-ojson"];
    until(
        "the webhook is asked",
        || try_kubectl(&ns.name, &dry_run, "").unwrap_or_else(|complaint| complaint),
        |pod| pod.contains("\"admitted\""),
    );
    webhook
}

/// Makes a cold call, whose pod meets the fault.
fn is_pool_made_again(fault: &str) -> bool {
    let ns = Namespace::new(&format!("pool-{fault}"));
    ns.deploy(&[python(0), function("probe", json!({}))]);
    let pool = || ns.list("replicasets", "environmentName")[0]["metadata"]["uid"].clone();
    let before = pool();
    let _webhook = admit_pods_with(&ns, fault);
    ns.call("/probe").pod();
    pool() != before
}

#[test]
fn a_pool_whose_controller_never_sees_its_last_pod_is_made_again() {
    assert!(is_pool_made_again("orphan"));
}

#[test]
fn a_pool_whose_pod_is_slow_to_be_admitted_is_left_alone() {
    assert!(!is_pool_made_again("delay"));
}

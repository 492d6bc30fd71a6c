//! Changing Fissile's own settings, and waiting for its roles.

use std::thread;

use super::*;

/// Waits until the role has only as many pods as it should, all Ready and of its present template.
#[track_caller]
pub fn wait_until_settled(role: &str) {
    kubectl(
        SYSTEM,
        &[
            "rollout",
            "status",
            "--timeout=90s",
            &format!("deployment/{role}"),
        ],
    );
    let wanted =
        kubectl_json(SYSTEM, &["get", &format!("deployment/{role}")])["spec"]["replicas"].take();
    until(
        &format!("the old {role} pods have exited"),
        || role_pods(role).len(),
        |count| wanted == *count,
    );
}

/// Settings that change the router's pods, in force until dropped. The test must be exclusive.
pub struct Platform;

impl Platform {
    #[track_caller]
    pub fn apply(ns: &Namespace, spec: Value) -> Self {
        let platform = Self;
        ns.install(&[object("Platform", "default", spec)]);
        wait_until_settled("router");
        platform
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        let template = || {
            try_kubectl(
                SYSTEM,
                &[
                    "get",
                    "deployment/router",
                    "--output=jsonpath={.spec.template}",
                ],
                "",
            )
            .ok()
        };
        let changed = template();
        if let Err(complaint) = try_kubectl(SYSTEM, &["delete", "platform/default"], "") {
            eprintln!("the Platform was left behind: {complaint}");
        }
        // A second panic would abort every test.
        if !thread::panicking() {
            until("the router's settings revert", template, |found| {
                found.is_some() && *found != changed
            });
            wait_until_settled("router");
        }
    }
}

/// As [`Platform`], for settings that leave the router's pods alone.
pub struct Settings;

impl Settings {
    #[track_caller]
    pub fn apply(ns: &Namespace, spec: Value) -> Self {
        let settings = Self;
        ns.install(&[object("Platform", "default", spec)]);
        settings
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        if let Err(complaint) = try_kubectl(SYSTEM, &["delete", "platform/default"], "") {
            eprintln!("the Platform was left behind: {complaint}");
        }
    }
}

/// The objects of a file in `config/samples`.
pub fn sample(name: &str) -> Vec<Value> {
    documents(&std::fs::read_to_string(format!("{ROOT}/config/samples/{name}.yaml")).unwrap())
}

impl Namespace {
    /// `hello.yaml`, on which the triggers' samples build, with its route on this namespace's Host.
    pub fn install_hello(&self) {
        let mut objects = sample("hello");
        for object in &mut objects {
            if object["kind"] == "HTTPTrigger" {
                object["spec"]["host"] = self.name.clone().into();
            }
        }
        self.install(&objects);
    }
}

/// The objects of a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    let parse = |document| serde_yaml::from_str::<Value>(document).expect("this is not YAML");
    yaml.split("\n---\n")
        .map(parse)
        .filter(|document| !document.is_null())
        .collect()
}

/// Deletes the durable role's claim and data, and offers its volume again: the cluster has only four.
pub fn lose_durable_volume() {
    let claim = kubectl_json(SYSTEM, &["get", "pvc/durable"]);
    let volume = format!("pv/{}", claim.text("/spec/volumeName"));
    kubectl(SYSTEM, &["delete", "pvc/durable", "deployment/durable"]);
    let path = kubectl(
        SYSTEM,
        &["get", &volume, "--output=jsonpath={.spec.local.path}"],
    );
    for file in std::fs::read_dir(path).unwrap() {
        std::fs::remove_file(file.unwrap().path()).unwrap();
    }
    kubectl(
        SYSTEM,
        &[
            "patch",
            &volume,
            "--type=merge",
            r#"--patch={"spec": {"claimRef": null}}"#,
        ],
    );
}

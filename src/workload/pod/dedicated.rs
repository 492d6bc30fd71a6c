//! The pods of a function that has a Deployment: an Environment's pod that specializes itself, or
//! the user's own image.

use std::path::Path;

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::{
    inherited::inherited,
    limits,
    merge::{merge, parse},
    policy,
    site::Site,
    template::{Template, harden, invalid},
};
use crate::{
    api::{Function, common::Problem, labels, owned::hash},
    protocol::fetcher::{Assignment, CONFIGS_DIR, FETCHER_PORT, Login, SECRETS_DIR, SERVING_PATH},
    support::kubernetes::Key,
};

/// Where the fetcher finds the revision's ConfigMap, and the one key in it.
pub const MOUNTED_CODE: (&str, &str) = ("/var/run/fissile-code", "code");
/// For routers and Services to stop sending to a deleted pod.
const WITHDRAWAL_SECONDS: u32 = 5;
/// For a user's container to exit after SIGTERM: Kubernetes' default grace period.
const EXIT_SECONDS: i64 = 30;

fn append(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// How long a deleted pod needs to finish any call that it may have.
fn drain_seconds(function: &Function) -> u32 {
    let streaming = function
        .spec
        .streaming
        .as_ref()
        .map_or(0, |streaming| streaming.max_duration_seconds);
    function
        .spec
        .timeout_seconds()
        .max(streaming)
        .saturating_add(WITHDRAWAL_SECONDS)
}

/// What the function lays over its main container.
pub fn own_settings(Function { spec, .. }: &Function) -> Value {
    json!({"resources": spec.resources.requirements(), "env": spec.env, "envFrom": spec.env_from})
}

impl Template {
    /// An Environment's pod, made over for one function. `grace_is_set` says that the Environment
    /// chose its own.
    pub fn dedicate(mut self, function: &Function, grace_is_set: bool) -> Self {
        let grace = &mut self.spec["terminationGracePeriodSeconds"];
        if !grace_is_set
            && grace
                .as_u64()
                .is_some_and(|grace| grace < drain_seconds(function).into())
        {
            *grace = drain_seconds(function).into();
        }
        // On the runtime's container if it is free, because a restart then resets it at once.
        let probed = usize::from(self.spec["containers"][0].get("readinessProbe").is_some());
        self.spec["containers"][probed]["readinessProbe"] = json!({
            "httpGet": {"path": SERVING_PATH, "port": FETCHER_PORT},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 1,
        });
        limits::drop_empty_requests(&mut self.spec["containers"][0], &function.spec.resources);
        self.configure(function, false);
        self.runtime = hash(&json!([
            self.runtime,
            self.spec["terminationGracePeriodSeconds"]
        ]));
        self
    }

    /// Has the fetcher specialize by itself. `config_map` holds the code, unless that is at a URL.
    pub fn assign(&mut self, assignment: &Assignment, config_map: Option<&str>) {
        // The kubelet would expand `$(NAME)` in an argument.
        let payload = json!(assignment).to_string().replace('$', "$$");
        append(
            &mut self.spec["containers"][1]["args"],
            format!("--specialize={payload}").into(),
        );
        if let Some(name) = config_map {
            append(
                &mut self.spec["volumes"],
                json!({"name": "fissile-code", "configMap": {"name": name}}),
            );
            append(
                &mut self.spec["containers"][1]["volumeMounts"],
                json!({"name": "fissile-code", "mountPath": MOUNTED_CODE.0}),
            );
        }
    }

    /// Gives the fetcher, and only it, one key of a pull secret.
    pub fn mount_login(&mut self, secret: &str, key: &str) -> Login {
        let volume = format!("fissile-login-{}", labels::short_hash(secret.as_bytes()));
        let folder = Path::new("/var/run").join(&volume);
        append(
            &mut self.spec["volumes"],
            json!({"name": volume, "secret": {"secretName": secret}}),
        );
        append(
            &mut self.spec["containers"][1]["volumeMounts"],
            json!({"name": volume, "mountPath": folder, "readOnly": true}),
        );
        Login::Mounted(folder.join(key))
    }

    /// The user's own image, with no fetcher.
    pub fn of_container(function: &Function, site: &Site) -> Result<Self, Problem> {
        let (pod, port) = own_pod(function).map_err(invalid)?;
        let namespace = Key::of(&function.metadata).namespace;
        policy::keep_keys_private(&json!(pod), &namespace, &site.home)?;
        let account = policy::account("podspec", &pod, |name| site.opted_in.contains(name))
            .map_err(invalid)?;
        policy::check_pod("podspec", &pod, account.is_some()).map_err(invalid)?;
        let drain = i64::from(drain_seconds(function));
        let grace = pod
            .termination_grace_period_seconds
            .unwrap_or(drain + EXIT_SECONDS);
        let mut container = json!({"name": pod.containers.first().map(|main| &main.name)});
        // Nothing in the pod can tell when its calls have ended, so SIGTERM is held back for as
        // long as one may take.
        let seconds = drain.min(grace);
        if seconds > 0 {
            container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": seconds}}});
        }
        let mut spec = json!({"containers": [container], "terminationGracePeriodSeconds": grace});
        merge(&mut spec, &json!(pod));
        if spec["containers"][0].get("readinessProbe").is_none() {
            spec["containers"][0]["readinessProbe"] =
                json!({"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 5});
        }
        let runtime = hash(&json!([pod, drain, account]));
        harden(&mut spec, site.is_restricted, account.is_some());
        let mut annotations = json!({labels::PORT: port.to_string(), labels::PROBED: "true"});
        merge(&mut annotations, &json!({labels::ACCOUNT: account}));
        let mut template = Self {
            spec,
            labels: json!({}),
            annotations,
            runtime,
        };
        template.configure(function, true);
        Ok(template)
    }

    /// Gives the main container the function's resources, variables, Secrets and ConfigMaps, and
    /// the pod its metadata.
    fn configure(&mut self, function: &Function, as_variables: bool) {
        let spec = &function.spec;
        let namespace = Key::of(&function.metadata).namespace;
        let kinds = [
            (&spec.secrets, SECRETS_DIR, "secret", "secretName"),
            (&spec.configmaps, CONFIGS_DIR, "configMap", "name"),
        ];
        for (mounts, root, kind, name_field) in kinds {
            for (index, mount) in mounts.iter().flatten().enumerate() {
                let main = &mut self.spec["containers"][0];
                if as_variables {
                    append(
                        &mut main["envFrom"],
                        json!({format!("{kind}Ref"): {"name": mount.name}}),
                    );
                }
                let volume = format!("fissile-{}-{index}", kind.to_lowercase());
                let path = format!("{root}/{}", mount.folder(&namespace));
                let repeated = main["volumeMounts"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|it| it["mountPath"] == path));
                if !repeated && (!as_variables || !mount.mount_path.is_empty()) {
                    append(
                        &mut main["volumeMounts"],
                        json!({"name": volume, "mountPath": path, "readOnly": true}),
                    );
                    append(
                        &mut self.spec["volumes"],
                        json!({"name": volume, kind: {name_field: mount.name}}),
                    );
                }
            }
        }
        merge(&mut self.spec["containers"][0], &own_settings(function));
        merge(&mut self.labels, &inherited(&function.metadata.labels));
        merge(
            &mut self.annotations,
            &inherited(&function.metadata.annotations),
        );
    }
}

/// The podspec with its main container first, and that container's port.
fn own_pod(function: &Function) -> Result<(PodSpec, i32), String> {
    let mut pod: PodSpec = parse(
        "podspec",
        &json!(function.spec.podspec.clone().unwrap_or_default()),
    )?;
    let name = Key::of(&function.metadata).name;
    let main = pod
        .containers
        .iter()
        .position(|it| it.name == name)
        .or((pod.containers.len() == 1).then_some(0));
    let main = main.ok_or_else(|| format!("podspec needs one container, or one named {name:?}"))?;
    pod.containers.swap(0, main);
    let main = &mut pod.containers[0];
    if main.name.is_empty() {
        main.name = labels::dns_label(&name, 63);
    }
    match main.ports.as_deref_mut() {
        Some([port]) if (1..=65535).contains(&port.container_port) => {
            port.name.get_or_insert_with(|| "http".into());
            let port = port.container_port;
            Ok((pod, port))
        }
        _ => Err(format!(
            "podspec.containers[{}].ports needs exactly one port, the one that serves HTTP",
            main.name
        )),
    }
}

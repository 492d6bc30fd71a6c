//! Builds the pod of an Environment: its runtime and a fetcher on shared volumes, under the user's overrides.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::api::ObjectMeta;
use serde_json::{Map, Value, json};

use super::{
    limits,
    merge::{merge, parse},
    policy,
};
use crate::{
    api::{Environment, common::Problem, labels},
    operator::{
        OPERATOR, ROUTER,
        action::{hash, owned_metadata},
        world::World,
    },
    protocol::{
        AUDIENCE, CREDENTIALS_DIR, OPERATOR_PORT,
        fetcher::{
            CODE_DIR, CONFIGS_DIR, DRAIN_PATH, FETCHER_PORT, RUNTIME_PORT, SECRETS_DIR, STATE_DIR,
        },
    },
    support::kubernetes::{Key, Watched, uid},
};

pub const FETCHER: &str = "fetcher";
const CREDENTIALS_VOLUME: &str = "fissile-credentials";
const STATE_VOLUME: &str = "fissile-state";
/// Volumes that only the fetcher may mount.
pub const PRIVATE_VOLUMES: [&str; 2] = [CREDENTIALS_VOLUME, STATE_VOLUME];

pub struct Template {
    /// A PodSpec. The runtime is its first container, and the fetcher, if it has one, its second.
    pub spec: Value,
    pub labels: Value,
    pub annotations: Value,
    /// A hash of what the Environment says. The operator's version is not in it, so an upgrade keeps warm pods.
    pub runtime: String,
}

/// The name of what an Environment needs once, whatever its pools: its CA ConfigMap and its NetworkPolicy.
pub fn shared_name(environment: &Environment) -> String {
    let (meta, suffix) = (
        &environment.metadata,
        labels::short_hash(uid(&environment.metadata).as_bytes()),
    );
    format!(
        "fissile-{}-{}",
        labels::dns_label(&Key::of(meta).name, 40),
        &suffix[..6]
    )
}

/// A projected token for the operator's audience, and the operator's CA.
pub fn credentials_volume(ca_config_map: &str) -> Value {
    json!({"name": CREDENTIALS_VOLUME, "projected": {"sources": [
        {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": ca_config_map}},
    ]}})
}

pub fn credentials_mount() -> Value {
    json!({"name": CREDENTIALS_VOLUME, "mountPath": CREDENTIALS_DIR, "readOnly": true})
}

pub fn operator_argument(namespace: &str) -> String {
    format!("--operator={OPERATOR}.{namespace}.svc:{OPERATOR_PORT}")
}

pub fn field_variable(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// Other projects' runtimes accept any caller, so only routers may reach the pods that `selector` picks.
pub fn network_policy(owner: &impl Watched, name: &str, selector: Value, world: &World) -> Value {
    let routers = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.settings.namespace}},
        "podSelector": {"matchLabels": {labels::ROLE: ROUTER}},
    });
    json!({
        "metadata": owned_metadata(owner, name, json!({})),
        "spec": {"podSelector": {"matchLabels": selector}, "policyTypes": ["Ingress"], "ingress": [{"from": [routers]}]},
    })
}

pub(super) fn invalid(cause: String) -> Problem {
    Problem::new("InvalidPodTemplate", cause)
}

impl Template {
    pub fn of(environment: &Environment, world: &World) -> Result<Self, Problem> {
        let (spec, key) = (&environment.spec, Key::of(&environment.metadata));
        let Overrides {
            name,
            container,
            podspec,
            account,
        } = overrides(environment, world).map_err(invalid)?;
        let mut runtime = json!({
            "name": name,
            "image": spec.runtime.image,
            "imagePullPolicy": "IfNotPresent",
            "resources": spec.resources.requirements(),
        });
        merge(&mut runtime, &container);
        let mut chosen =
            json!({"containers": [runtime], "terminationGracePeriodSeconds": spec.grace_seconds()});
        if !spec.imagepullsecret.is_empty() {
            chosen["imagePullSecrets"] = json!([{"name": spec.imagepullsecret}]);
        }
        merge(&mut chosen, &podspec);
        limits::apply(
            &mut chosen["containers"][0],
            &world.default_limits(environment),
        );

        policy::keep_keys_private(&chosen, &key.namespace, world)?;
        let mut pod = base(&name, &shared_name(environment), world);
        merge(&mut pod, &chosen);
        harden(
            &mut pod,
            world.is_restricted(&key.namespace),
            account.is_some(),
        );
        let mut labels = inherited(&environment.metadata.labels);
        merge(
            &mut labels,
            &json!({
                labels::MANAGED_BY: labels::FISSILE,
                labels::ENVIRONMENT_NAME: labels::label_value(&key.name),
                labels::ENVIRONMENT_NAMESPACE: key.namespace,
                labels::ENVIRONMENT_UID: uid(&environment.metadata),
            }),
        );
        let mut annotations = pod_annotations(&environment.metadata, &pod);
        if let Some(account) = &account {
            annotations[labels::ACCOUNT] = account.as_str().into();
            chosen[labels::ACCOUNT] = account.as_str().into();
        }
        if spec.allow_access_to_external_network {
            annotations["sidecar.istio.io/inject"] = "false".into();
        }
        let runtime = hash(&json!([
            uid(&environment.metadata),
            chosen,
            spec.allow_access_to_external_network
        ]));
        Ok(Self {
            spec: pod,
            labels,
            annotations,
            runtime,
        })
    }
}

/// An Environment's overrides, checked.
struct Overrides {
    /// The runtime container's.
    name: String,
    container: Value,
    podspec: Value,
    account: Option<String>,
}

fn overrides(environment: &Environment, world: &World) -> Result<Overrides, String> {
    let runtime = &environment.spec.runtime;
    let mut container: Container = parse(
        "runtime.container",
        &json!(runtime.container.clone().unwrap_or_default()),
    )?;
    let mut podspec: PodSpec = parse(
        "runtime.podspec",
        &json!(runtime.podspec.clone().unwrap_or_default()),
    )?;
    policy::check_container("runtime.container", &container)?;
    let namespace = Key::of(&environment.metadata).namespace;
    let account = policy::account("runtime.podspec", &podspec, |name| {
        world.is_opted_in(&namespace, name)
    })?
    .map(str::to_owned);
    policy::check_pod("runtime.podspec", &podspec, account.is_some())?;
    // As in Fission, the container's name counts only where it picks one of the podspec's.
    let given = Key::of(&environment.metadata).name;
    let picks = !container.name.is_empty()
        && podspec
            .containers
            .iter()
            .any(|it| it.name == container.name);
    let name = if picks {
        container.name.clone()
    } else {
        labels::dns_label(&given, 63)
    };
    let name = if name == FETCHER {
        "runtime".to_owned()
    } else {
        name
    };
    container.name.clone_from(&name);
    for other in podspec
        .containers
        .iter_mut()
        .filter(|it| it.name.is_empty() || (it.name == given && given != FETCHER && !picks))
    {
        other.name.clone_from(&name);
    }
    if let Some(stray) = podspec
        .containers
        .iter()
        .find(|it| it.name != name && it.name != FETCHER && it.image.is_none())
    {
        return Err(format!(
            "runtime.podspec.containers[{}] has no image; to change the runtime, name it {name:?}",
            stray.name
        ));
    }
    Ok(Overrides {
        name,
        container: json!(container),
        podspec: json!(podspec),
        account,
    })
}

fn base(runtime: &str, ca_config_map: &str, world: &World) -> Value {
    let mount = |name, path| json!({"name": name, "mountPath": path});
    let shared = [
        mount("userfunc", CODE_DIR),
        mount("secrets", SECRETS_DIR),
        mount("configmaps", CONFIGS_DIR),
    ];
    let pod_info = ["name", "namespace"].map(
        |field| json!({"path": field, "fieldRef": {"fieldPath": format!("metadata.{field}")}}),
    );
    json!({
        "containers": [{
            "name": runtime,
            "ports": [{"name": "http-env", "containerPort": RUNTIME_PORT}],
            "volumeMounts": ([&shared[..], &[mount("podinfo", "/etc/podinfo")]].concat()),
            // Many runtimes exit at once on SIGTERM, so it is held back until their calls have finished.
            "lifecycle": {"preStop": {"httpGet": {"path": DRAIN_PATH, "port": FETCHER_PORT}}},
        }, {
            "name": FETCHER,
            "image": world.settings.image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["fetcher", operator_argument(&world.settings.namespace)],
            "env": [field_variable("POD_UID", "metadata.uid"), field_variable("POD_IP", "status.podIP")],
            "ports": [{"name": "http-fetcher", "containerPort": FETCHER_PORT}],
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "256Mi"}},
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": ([&shared[..], &[mount(STATE_VOLUME, STATE_DIR), credentials_mount()]].concat()),
        }],
        "volumes": [
            {"name": "userfunc", "emptyDir": {}},
            {"name": "secrets", "emptyDir": {"medium": "Memory"}},
            {"name": "configmaps", "emptyDir": {}},
            {"name": "podinfo", "downwardAPI": {"items": pod_info}},
            {"name": STATE_VOLUME, "emptyDir": {}},
            credentials_volume(ca_config_map),
        ],
    })
}

/// Fills in what the `restricted` Pod Security level asks for. `runAsNonRoot` would stop Fission's root runtimes, so
/// it is set only where the namespace demands it.
pub fn harden(pod: &mut Value, restricted: bool, has_identity: bool) {
    let default = |slot: &mut Value, value: Value| {
        if slot.is_null() {
            *slot = value;
        }
    };
    if !has_identity {
        pod["automountServiceAccountToken"] = false.into();
    }
    // One variable per Service slows every start in a namespace that has many.
    default(&mut pod["enableServiceLinks"], false.into());
    default(
        &mut pod["securityContext"]["seccompProfile"],
        json!({"type": "RuntimeDefault"}),
    );
    if restricted {
        default(&mut pod["securityContext"]["runAsNonRoot"], true.into());
    }
    for list in ["containers", "initContainers"] {
        for container in pod
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            container["securityContext"]["allowPrivilegeEscalation"] = false.into();
            container["securityContext"]["capabilities"]["drop"] = json!(["ALL"]);
            // The kubelet then keeps the end of a failed container's log in the pod's status.
            default(
                &mut container["terminationMessagePolicy"],
                "FallbackToLogsOnError".into(),
            );
        }
    }
}

/// Labels or annotations that pods take from their owner. Left out: the operator's own, those that grant something,
/// and those by which deployment tools would take a pod for theirs.
pub(super) fn inherited(from: &Option<std::collections::BTreeMap<String, String>>) -> Value {
    const PREFIXES: [&str; 9] = [
        "fissile.io/",
        "kubectl.kubernetes.io/",
        "applyset.kubernetes.io/",
        "argocd.argoproj.io/",
        "kapp.k14s.io/",
        "container.apparmor.",
        "seccomp.security.",
        "container.seccomp.",
        "k8s.v1.cni.cncf.io/",
    ];
    const NAMES: [&str; 7] = [
        labels::MANAGED,
        labels::ENVIRONMENT_NAME,
        labels::ENVIRONMENT_UID,
        labels::FUNCTION_NAME,
        labels::FUNCTION_NAMESPACE,
        labels::FUNCTION_UID,
        labels::SERVED,
    ];
    let passes = |name: &str| {
        !NAMES.contains(&name) && !PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let kept = from.iter().flatten().filter(|(name, _)| passes(name));
    Value::Object(
        kept.map(|(name, value)| (name.clone(), value.as_str().into()))
            .collect::<Map<_, _>>(),
    )
}

fn pod_annotations(owner: &ObjectMeta, pod: &Value) -> Value {
    let mut annotations = inherited(&owner.annotations);
    annotations["kubectl.kubernetes.io/default-container"] = pod["containers"][0]["name"].clone();
    if ["readinessProbe", "startupProbe"]
        .iter()
        .any(|probe| pod["containers"][0].get(probe).is_some())
    {
        annotations[labels::PROBED] = "true".into();
    }
    annotations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{operator::testing::world, support::testing::object};

    fn template(runtime: Value) -> Result<Template, Problem> {
        let mut spec = json!({"runtime": {"image": "image"}});
        merge(&mut spec["runtime"], &runtime);
        Template::of(&object("python", spec), &world())
    }

    #[test]
    fn what_fissions_cli_writes_changes_nothing() {
        let written = json!({"container": {"name": "", "resources": {}}, "podspec": {"containers": [{"name": "python", "resources": {}}]}});
        let (plain, written) = (template(json!({})).unwrap(), template(written).unwrap());
        assert_eq!((plain.spec, plain.runtime), (written.spec, written.runtime));
    }

    #[test]
    fn overrides_merge_and_every_container_is_hardened() {
        let pod = template(json!({
            "container": {"env": [{"name": "A", "value": "1"}]},
            "podspec": {"containers": [{"name": "python", "env": [{"name": "B"}]}, {"name": "extra", "image": "x"}]},
        }));
        let containers = &pod.unwrap().spec["containers"];
        assert_eq!(
            containers[0]["env"],
            json!([{"name": "A", "value": "1"}, {"name": "B"}])
        );
        assert_eq!(
            containers[2]["securityContext"]["capabilities"]["drop"],
            json!(["ALL"])
        );
    }

    #[test]
    fn the_operators_version_is_not_in_the_runtime_hash() {
        let (environment, mut upgraded) = (
            object("python", json!({"runtime": {"image": "image"}})),
            world(),
        );
        upgraded.settings.image = "newer".into();
        assert_eq!(
            Template::of(&environment, &world()).unwrap().runtime,
            Template::of(&environment, &upgraded).unwrap().runtime
        );
    }

    #[test]
    fn the_operators_keys_are_out_of_reach_in_its_own_namespace() {
        let container = json!({"envFrom": [{"secretRef": {"name": "fissile-keys"}}]});
        let (environment, mut home) = (
            object(
                "python",
                json!({"runtime": {"image": "image", "container": container}}),
            ),
            world(),
        );
        assert!(Template::of(&environment, &home).is_ok());
        home.settings.namespace = "ns".into();
        assert_eq!(
            Template::of(&environment, &home).err().unwrap().reason,
            "InvalidSecret"
        );
    }

    #[test]
    fn each_way_to_more_rights_and_each_mistake_is_refused_by_name() {
        let container = |fields: Value| json!({"initContainers": [fields]});
        for (podspec, named) in [
            (json!({"hostNetwork": true}), "hostNetwork"),
            (
                json!({"shareProcessNamespace": true}),
                "shareProcessNamespace",
            ),
            (json!({"serviceAccountName": "admin"}), "serviceAccountName"),
            (
                json!({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}),
                "hostPath",
            ),
            (
                json!({"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]}),
                "Token",
            ),
            (
                container(json!({"securityContext": {"privileged": true}})),
                "privileged",
            ),
            (
                container(json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}})),
                "capabilities",
            ),
            (
                container(
                    json!({"volumeMounts": [{"name": CREDENTIALS_VOLUME, "mountPath": "/t"}]}),
                ),
                "volumeMounts",
            ),
            (
                container(json!({"livenessProbe": {"httpGet": {"host": "elsewhere", "port": 80}}})),
                "host",
            ),
            (
                json!({"containers": [{"name": "fetcher", "image": "mine"}]}),
                "fetcher",
            ),
            (json!({"containers": [{"name": "pyhton"}]}), "pyhton"),
            (json!({"hostnetwork": true}), "hostnetwork"),
            (json!({"tolerations": "all"}), "tolerations"),
        ] {
            let problem = template(json!({"podspec": podspec})).err().expect(named);
            assert!(problem.message.contains(named), "{problem}");
        }
    }
}

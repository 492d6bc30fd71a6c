//! Builds the pod of an Environment: its runtime and a fetcher on shared volumes, under the user's
//! overrides.

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    inherited::inherited,
    limits,
    merge::merge,
    overrides::{Overrides, overrides},
    policy::{self, CREDENTIALS_VOLUME, STATE_VOLUME},
    site::Site,
};
use crate::{
    api::{
        Environment,
        common::Problem,
        labels,
        owned::{hash, owned_metadata},
        reason::Reason,
    },
    protocol::{
        AUDIENCE, CREDENTIALS_DIR, OPERATOR_PORT,
        fetcher::{
            CODE_DIR, CONFIGS_DIR, DRAIN_PATH, FETCHER, FETCHER_PORT, RUNTIME_PORT, SECRETS_DIR,
            STATE_DIR,
        },
    },
    support::kubernetes::{Key, Watched, uid},
    workload::names::{OPERATOR, ROUTER},
};

pub struct Template {
    /// A PodSpec. The runtime is its first container, and the fetcher, if it has one, its second.
    pub spec: Value,
    pub labels: Value,
    pub annotations: Value,
    /// A hash of what the Environment says. The operator's version is not in it, so an upgrade
    /// keeps warm pods.
    pub runtime: String,
}

/// The name of what an Environment needs once, whatever its pools: its CA ConfigMap and its
/// NetworkPolicy.
pub fn shared_name(environment: &Environment) -> String {
    let meta = &environment.metadata;
    let stem = labels::dns_label(&Key::of(meta).name, 40);
    let suffix = labels::short_hash(uid(meta).as_bytes());
    format!("fissile-{stem}-{}", &suffix[..6])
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

/// Other projects' runtimes accept any caller, so only routers may reach the pods that `selector`
/// picks.
pub fn network_policy(owner: &impl Watched, name: &str, selector: Value, home: &str) -> Value {
    let routers = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home}},
        "podSelector": {"matchLabels": {labels::ROLE: ROUTER}},
    });
    json!({
        "metadata": owned_metadata(owner, name, json!({})),
        "spec": {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [routers]}],
        },
    })
}

pub(super) fn invalid(cause: String) -> Problem {
    Problem::new(Reason::InvalidPodTemplate, cause)
}

impl Template {
    pub fn of(environment: &Environment, site: &Site) -> Result<Self, Problem> {
        let spec = &environment.spec;
        let key = Key::of(&environment.metadata);
        let Overrides {
            name,
            container,
            podspec,
            account,
        } = overrides(environment, site).map_err(invalid)?;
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
            &site.default_limits(environment),
        );

        policy::keep_keys_private(&chosen, &key.namespace, &site.home)?;
        let mut pod = base(&name, &shared_name(environment), site);
        merge(&mut pod, &chosen);
        harden(&mut pod, site.is_restricted, account.is_some());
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

fn base(runtime: &str, ca_config_map: &str, site: &Site) -> Value {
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
            // Many runtimes exit at once on SIGTERM, so it is held back until their calls have
            // finished.
            "lifecycle": {"preStop": {"httpGet": {"path": DRAIN_PATH, "port": FETCHER_PORT}}},
        }, {
            "name": FETCHER,
            "image": site.image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["fetcher", operator_argument(&site.home)],
            "env": [
                field_variable("POD_UID", "metadata.uid"),
                field_variable("POD_IP", "status.podIP"),
            ],
            "ports": [{"name": "http-fetcher", "containerPort": FETCHER_PORT}],
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi"},
                "limits": {"memory": "256Mi"},
            },
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": ([
                &shared[..],
                &[mount(STATE_VOLUME, STATE_DIR), credentials_mount()],
            ].concat()),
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

/// Fills in what the `restricted` Pod Security level asks for. `runAsNonRoot` would stop Fission's
/// root runtimes, so it is set only where the namespace demands it.
pub fn harden(pod: &mut Value, restricted: bool, has_identity: bool) {
    if !has_identity {
        pod["automountServiceAccountToken"] = false.into();
    }
    // One variable per Service slows every start in a namespace that has many.
    set_if_absent(&mut pod["enableServiceLinks"], false.into());
    set_if_absent(
        &mut pod["securityContext"]["seccompProfile"],
        json!({"type": "RuntimeDefault"}),
    );
    if restricted {
        set_if_absent(&mut pod["securityContext"]["runAsNonRoot"], true.into());
    }
    for list in ["containers", "initContainers"] {
        let Some(Value::Array(containers)) = pod.get_mut(list) else {
            continue;
        };
        for container in containers {
            container["securityContext"]["allowPrivilegeEscalation"] = false.into();
            container["securityContext"]["capabilities"]["drop"] = json!(["ALL"]);
            // The kubelet then keeps the end of a failed container's log in the pod's status.
            set_if_absent(
                &mut container["terminationMessagePolicy"],
                "FallbackToLogsOnError".into(),
            );
        }
    }
}

fn set_if_absent(slot: &mut Value, value: Value) {
    if slot.is_null() {
        *slot = value;
    }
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
    use crate::support::testing::object;

    fn site() -> Site {
        Site {
            home: "system".into(),
            image: "fissile".into(),
            ..Default::default()
        }
    }

    fn template(runtime: Value) -> Result<Template, Problem> {
        let mut spec = json!({"runtime": {"image": "image"}});
        merge(&mut spec["runtime"], &runtime);
        Template::of(&object("python", spec), &site())
    }

    #[test]
    fn what_fissions_cli_writes_changes_nothing() {
        let written = json!({
            "container": {"name": "", "resources": {}},
            "podspec": {"containers": [{"name": "python", "resources": {}}]},
        });
        let plain = template(json!({})).unwrap();
        let written = template(written).unwrap();
        assert_eq!(plain.spec, written.spec);
        assert_eq!(plain.runtime, written.runtime);
    }

    #[test]
    fn overrides_merge_and_every_container_is_hardened() {
        let pod = template(json!({
            "container": {"env": [{"name": "A", "value": "1"}]},
            "podspec": {
                "containers": [
                    {"name": "python", "env": [{"name": "B"}]},
                    {"name": "extra", "image": "x"},
                ],
            },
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
        let environment = object("python", json!({"runtime": {"image": "image"}}));
        let upgraded = Site {
            image: "newer".into(),
            ..site()
        };
        assert_eq!(
            Template::of(&environment, &site()).unwrap().runtime,
            Template::of(&environment, &upgraded).unwrap().runtime
        );
    }

    #[test]
    fn the_operators_keys_are_out_of_reach_in_its_own_namespace() {
        let container = json!({"envFrom": [{"secretRef": {"name": "fissile-keys"}}]});
        let spec = json!({"runtime": {"image": "image", "container": container}});
        let environment = object("python", spec);
        assert!(Template::of(&environment, &site()).is_ok());
        let home = Site {
            home: "ns".into(),
            ..site()
        };
        assert_eq!(
            Template::of(&environment, &home)
                .err()
                .unwrap()
                .reason
                .as_str(),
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
                json!({
                    "volumes": [{
                        "name": "v",
                        "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]},
                    }],
                }),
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

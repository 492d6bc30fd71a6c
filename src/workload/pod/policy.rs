//! What a user's pod template may not do. Whoever may write an Environment need not be allowed to
//! create pods, so a template must grant nothing beyond running code in the namespace.

use k8s_openapi::api::core::v1::{Container, PodSpec, SELinuxOptions, Volume};
use serde_json::{Value, json};

use crate::{
    api::{common::Problem, labels::ALLOW_FUNCTIONS, reason::Reason},
    protocol::{AUDIENCE, fetcher::FETCHER},
    workload::{names::KEYS_SECRET, parts::CREDENTIALS_VOLUME},
};

pub(super) const STATE_VOLUME: &str = "fissile-state";
/// Volumes that only the fetcher may mount.
const PRIVATE_VOLUMES: [&str; 2] = [CREDENTIALS_VOLUME, STATE_VOLUME];

/// The kinds of volume that the `restricted` Pod Security level allows.
const VOLUME_KINDS: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
const SAFE_SYSCTLS: [&str; 10] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_syncookies",
];

/// Refuses the first of these banned fields that is used.
fn refuse_any(prefix: &str, bans: &[(&str, bool)]) -> Result<(), String> {
    match bans.iter().find(|(_, is_used)| *is_used) {
        Some((field, _)) => Err(format!("{prefix}{field} is not allowed; remove it")),
        None => Ok(()),
    }
}

fn is_set(flag: Option<bool>) -> bool {
    flag == Some(true)
}

fn other_than(value: &Option<String>, allowed: &str) -> bool {
    value
        .as_deref()
        .is_some_and(|it| !it.is_empty() && it != allowed)
}

fn custom_selinux(options: Option<&SELinuxOptions>) -> bool {
    options.is_some_and(|it| {
        [&it.type_, &it.user, &it.role]
            .into_iter()
            .flatten()
            .any(|value| !value.is_empty())
    })
}

/// The ServiceAccount whose identity the pod asks for, if any. `default` is an identity only if it
/// is opted in.
pub fn account<'a>(
    field: &str,
    pod: &'a PodSpec,
    is_opted_in: impl Fn(&str) -> bool,
) -> Result<Option<&'a str>, String> {
    let named = [
        ("serviceAccountName", &pod.service_account_name),
        ("serviceAccount", &pod.service_account),
    ];
    match named
        .into_iter()
        .find_map(|(name, value)| Some((name, value.as_deref().filter(|value| !value.is_empty())?)))
    {
        Some((_, account)) if is_opted_in(account) => Ok(Some(account)),
        None | Some((_, "default")) => Ok(None),
        Some((name, account)) => Err(format!(
            "{field}.{name} is not allowed: ServiceAccount {account:?} must exist and be \
             labelled {ALLOW_FUNCTIONS}=true"
        )),
    }
}

/// `has_identity` says that [`account`] found one, which may then be mounted.
pub fn check_pod(field: &str, pod: &PodSpec, has_identity: bool) -> Result<(), String> {
    let security = pod.security_context.clone().unwrap_or_default();
    refuse_any(
        &format!("{field}."),
        &[
            ("hostNetwork", is_set(pod.host_network)),
            ("hostPID", is_set(pod.host_pid)),
            ("hostIPC", is_set(pod.host_ipc)),
            // The function could read the fetcher's token through /proc.
            ("shareProcessNamespace", is_set(pod.share_process_namespace)),
            (
                "automountServiceAccountToken",
                is_set(pod.automount_service_account_token) && !has_identity,
            ),
            ("nodeName", other_than(&pod.node_name, "")),
            ("restartPolicy", other_than(&pod.restart_policy, "Always")),
            (
                "activeDeadlineSeconds",
                pod.active_deadline_seconds.is_some(),
            ),
            (
                "priorityClassName system-*",
                pod.priority_class_name
                    .as_ref()
                    .is_some_and(|name| name.starts_with("system-")),
            ),
            (
                "ephemeralContainers",
                pod.ephemeral_containers.iter().flatten().next().is_some(),
            ),
            (
                "securityContext.seccompProfile Unconfined",
                security
                    .seccomp_profile
                    .is_some_and(|it| it.type_ == "Unconfined"),
            ),
            (
                "securityContext.appArmorProfile Unconfined",
                security
                    .app_armor_profile
                    .is_some_and(|it| it.type_ == "Unconfined"),
            ),
            (
                "securityContext.seLinuxOptions, other than level,",
                custom_selinux(security.se_linux_options.as_ref()),
            ),
            (
                "securityContext.windowsOptions",
                security.windows_options.is_some(),
            ),
            (
                "securityContext.sysctls, other than safe ones,",
                security
                    .sysctls
                    .iter()
                    .flatten()
                    .any(|it| !SAFE_SYSCTLS.contains(&&*it.name)),
            ),
        ],
    )?;
    for volume in pod.volumes.iter().flatten() {
        check_volume(field, volume, has_identity)?;
    }
    for container in &pod.containers {
        check_container(
            &format!("{field}.containers[{}]", container.name),
            container,
        )?;
    }
    for container in pod.init_containers.iter().flatten() {
        check_container(
            &format!("{field}.initContainers[{}]", container.name),
            container,
        )?;
    }
    for fetcher in pod.containers.iter().filter(|it| it.name == FETCHER) {
        check_fetcher(field, fetcher)?;
    }
    Ok(())
}

fn check_fetcher(field: &str, fetcher: &Container) -> Result<(), String> {
    let allowed = Container {
        name: fetcher.name.clone(),
        resources: fetcher.resources.clone(),
        env: fetcher.env.clone(),
        volume_mounts: fetcher.volume_mounts.clone(),
        ..Default::default()
    };
    let change = ": a change to the fetcher, other than resources, env and volumeMounts,";
    refuse_any(field, &[(change, *fetcher != allowed)])
}

/// Fissile's own namespace may hold functions too, but none may name its keys, in any field.
pub fn keep_keys_private(named: &Value, namespace: &str, home: &str) -> Result<(), Problem> {
    if namespace == home && named.to_string().contains(&json!(KEYS_SECRET).to_string()) {
        return Err(Problem::new(
            Reason::InvalidSecret,
            format!("Secret {KEYS_SECRET} is the operator's own; remove it"),
        ));
    }
    Ok(())
}

fn check_volume(field: &str, volume: &Volume, has_identity: bool) -> Result<(), String> {
    let prefix = format!("{field}.volumes[{}].", volume.name);
    let fields = json!(volume);
    if let Some(fields) = fields.as_object() {
        for kind in fields.keys().filter(|key| *key != "name") {
            refuse_any(&prefix, &[(kind, !VOLUME_KINDS.contains(&kind.as_str()))])?;
        }
    }
    let sources = volume
        .projected
        .iter()
        .flat_map(|projected| projected.sources.iter().flatten());
    let mut tokens = sources.filter_map(|source| source.service_account_token.as_ref());
    refuse_any(
        &prefix,
        &[(
            "projected.serviceAccountToken",
            tokens.any(|token| !has_identity || token.audience.as_deref() == Some(AUDIENCE)),
        )],
    )
}

pub fn check_container(field: &str, container: &Container) -> Result<(), String> {
    let security = container.security_context.clone().unwrap_or_default();
    let mut added = security
        .capabilities
        .iter()
        .flat_map(|capabilities| capabilities.add.iter().flatten());
    let mut mounts = container.volume_mounts.iter().flatten();
    refuse_any(
        &format!("{field}."),
        &[
            ("securityContext.privileged", is_set(security.privileged)),
            (
                "securityContext.allowPrivilegeEscalation",
                is_set(security.allow_privilege_escalation),
            ),
            (
                "securityContext.capabilities.add, other than NET_BIND_SERVICE,",
                added.any(|name| name != "NET_BIND_SERVICE"),
            ),
            (
                "securityContext.procMount",
                security
                    .proc_mount
                    .as_deref()
                    .is_some_and(|mount| mount != "Default"),
            ),
            (
                "securityContext.seccompProfile Unconfined",
                security
                    .seccomp_profile
                    .as_ref()
                    .is_some_and(|it| it.type_ == "Unconfined"),
            ),
            (
                "securityContext.appArmorProfile Unconfined",
                security
                    .app_armor_profile
                    .as_ref()
                    .is_some_and(|it| it.type_ == "Unconfined"),
            ),
            (
                "securityContext.seLinuxOptions, other than level,",
                custom_selinux(security.se_linux_options.as_ref()),
            ),
            (
                "securityContext.windowsOptions",
                security.windows_options.is_some(),
            ),
            (
                "ports.hostPort",
                container
                    .ports
                    .iter()
                    .flatten()
                    .any(|port| port.host_port.is_some_and(|port| port != 0)),
            ),
            (
                "volumeMounts of the fetcher's own volumes",
                mounts.any(|mount| PRIVATE_VOLUMES.contains(&&*mount.name)),
            ),
            // The kubelet makes these requests from the node's network.
            ("host in a probe or hook", names_a_host(container)),
        ],
    )
}

fn names_a_host(container: &Container) -> bool {
    let all = json!(container);
    let handlers = [
        "/livenessProbe",
        "/readinessProbe",
        "/startupProbe",
        "/lifecycle/postStart",
        "/lifecycle/preStop",
    ];
    let mut hosts = handlers
        .iter()
        .filter_map(|path| all.pointer(path))
        .flat_map(|it| [&it["httpGet"]["host"], &it["tcpSocket"]["host"]]);
    hosts.any(|host| host.as_str().is_some_and(|host| !host.is_empty()))
}

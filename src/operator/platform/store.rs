//! The store's objects, and whether it runs. Nothing else waits for it, so a cluster with no storage class works.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::builders::{Builder, deployment_spec, role_labels};
use crate::{
    api::{common::Problem, labels},
    operator::{
        KEYS_SECRET,
        action::{Action, Step, Target, owner_reference},
        pod::{facts::PodFacts, merge::merge},
        world::World,
    },
    protocol::store::{FORWARDED_PORT, GRANTED_PORT, IDENTITY, KEY, STORE, VOLUME_DIR},
    support::kubernetes::{Key, annotation},
};

/// The CRD of Packages owns the volume claim, so that archives outlast an uninstall just as long as Packages do.
pub const CLAIM_OWNER: &str = "packages.fission.io";
/// On the claim: the size that was last asked for, since the API server respells quantities.
const SIZE: &str = "fissile.io/size";

fn key(world: &World) -> Key {
    Key::new(&world.settings.namespace, STORE)
}

/// Why the store cannot be used now.
pub fn obstacle(world: &World) -> Option<Problem> {
    let settings = world
        .platform()
        .map(|platform| platform.spec.store.clone())
        .unwrap_or_default();
    let ready = world
        .home
        .deployments
        .get(&key(world))
        .and_then(|store| store.status.as_ref()?.ready_replicas);
    let unbound = world
        .home
        .claims
        .get(&key(world))
        .is_some_and(|claim| !is_bound(&claim));
    let stuck = || {
        world
            .store_pods
            .all()
            .iter()
            .find_map(|pod| PodFacts::of(pod).obstacle)
    };
    let (reason, cause) = match stuck() {
        _ if settings.disabled => ("StoreUnavailable", "the Platform has store.disabled".into()),
        _ if ready > Some(0) => return None,
        _ if unbound && settings.s3.is_none() => {
            let cause = "its volume claim is not bound; with no default storage class, set the Platform's store.storageClassName or store.s3";
            ("StoreUnavailable", cause.into())
        }
        Some(problem) => ("StoreUnavailable", problem.message),
        None => ("StoreStarting", "it is starting".to_owned()),
    };
    Some(Problem::new(
        reason,
        format!("the archive store is not ready: {cause}"),
    ))
}

fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| {
        spec.volume_name
            .as_ref()
            .is_some_and(|name| !name.is_empty())
    })
}

impl Builder<'_> {
    pub fn run_store(&self, step: &mut Step, world: &World) {
        let (settings, home) = (&self.spec.store, &world.home);
        if settings.s3.is_none() && !settings.disabled {
            self.claim(step, world);
        }
        let (wanted, live) = (
            u32::from(!settings.disabled),
            home.deployments.get(&key(world)),
        );
        step.ensure(&home.deployments, self.store(wanted, world));
        if let Some(live) = live
            .filter(|it| it.spec.as_ref().and_then(|spec| spec.replicas) != wanted.try_into().ok())
        {
            step.scale(&*live, wanted);
        }
        step.ensure(&home.services, self.store_service());
        step.ensure(&home.network_policies, self.network_policy(STORE));
    }

    /// A claim's spec is fixed but for its size, and one that is bound is never deleted.
    fn claim(&self, step: &mut Step, world: &World) {
        let (settings, claims) = (&self.spec.store, &world.home.claims);
        let class = Some(&settings.storage_class_name).filter(|class| !class.is_empty());
        let mut claim = json!({
            "metadata": {"annotations": {SIZE: settings.volume_size()}},
            "spec": {"resources": {"requests": {"storage": settings.volume_size()}}},
        });
        let Some(live) = claims.get(&key(world)) else {
            let Some(owner) = world.definitions.get(&Key::new("", CLAIM_OWNER)) else {
                return;
            };
            let (name, namespace, labels) = (STORE, &world.settings.namespace, role_labels(STORE));
            let metadata = json!({"name": name, "namespace": namespace, "labels": labels, "ownerReferences": [owner_reference(&*owner)]});
            merge(
                &mut claim,
                &json!({"metadata": metadata, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": class}}),
            );
            step.ensure(claims, claim);
            return;
        };
        let resized = annotation(&live.metadata, SIZE) != settings.volume_size();
        let reclassed = class.is_some()
            && class
                != live
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.storage_class_name.as_ref());
        match is_bound(&live) {
            true if resized => step.push(Action::Patch(Target::of(&*live), claim)),
            false if resized || reclassed => step.delete(&*live),
            _ => {}
        }
    }

    fn store(&self, replicas: u32, world: &World) -> Value {
        let (settings, mut spec) = (
            &self.spec.store,
            deployment_spec(STORE, &self.settings.image),
        );
        let items = [KEY.0, IDENTITY].map(|name| json!({"key": name, "path": name}));
        let key = json!({"name": "key", "secret": {"secretName": KEYS_SECRET, "items": items}});
        let mut args = vec![
            STORE.to_owned(),
            format!("--namespace-quota={}", settings.quota_bytes()),
        ];
        // The rest is for uploads, which come before the sweep that makes room for them.
        args.extend(
            settings
                .volume_bytes()
                .map(|size| format!("--capacity={}", size / 5 * 4)),
        );
        // OpenShift gives each namespace its own groups, and refuses any other.
        let home = world
            .namespaces
            .get(&Key::new("", &self.settings.namespace));
        let assigned = home.is_some_and(|home| {
            !annotation(&home.metadata, "openshift.io/sa.scc.uid-range").is_empty()
        });
        spec["strategy"] = json!({"type": "Recreate"});
        let container = json!({
            "name": STORE,
            "args": args,
            "volumeMounts": [{"name": "key", "mountPath": KEY.1, "readOnly": true}],
            "resources": {"requests": {"cpu": "50m"}},
        });
        let pod = json!({
            "imagePullSecrets": self.pull_secrets(),
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "securityContext": {"fsGroup": (!assigned).then_some(65532), "fsGroupChangePolicy": "OnRootMismatch"},
            "volumes": [key],
            "containers": [container, {"name": STORE, "resources": settings.resources.requirements()}],
        });
        let storage = match &settings.s3 {
            None => json!({
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": STORE}}],
                "containers": [{"name": STORE, "volumeMounts": [{"name": "data", "mountPath": VOLUME_DIR}]}],
            }),
            Some(s3) => {
                // Installs in several namespaces share one Platform.
                let prefix = format!("{}/{}", s3.prefix, self.settings.namespace);
                let flags = [
                    ("bucket", &s3.bucket),
                    ("prefix", &prefix),
                    ("endpoint", &s3.endpoint),
                    ("region", &s3.region),
                ];
                let flags = flags
                    .iter()
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(name, value)| format!("--{name}={value}"));
                let args: Vec<_> = args.into_iter().chain(flags).collect();
                json!({"containers": [{"name": STORE, "args": args, "envFrom": [{"secretRef": {"name": s3.secret}}]}]})
            }
        };
        let labels = json!({labels::APPLICATION: "fission-storage"});
        merge(
            &mut spec,
            &json!({"replicas": replicas, "template": {"metadata": {"labels": labels}, "spec": pod}}),
        );
        merge(&mut spec["template"]["spec"], &storage);
        json!({"metadata": self.metadata(STORE, STORE), "spec": spec})
    }

    /// Fission's CLI forwards to the last port's target. Through the Service that one leads nowhere.
    fn store_service(&self) -> Value {
        let mut metadata = self.metadata(STORE, STORE);
        metadata["labels"][labels::APPLICATION] = "fission-storage".into();
        json!({"metadata": metadata, "spec": {"selector": {labels::ROLE: STORE}, "ports": [
            {"name": "https", "port": 443, "targetPort": GRANTED_PORT},
            {"name": "port-forward", "port": FORWARDED_PORT, "targetPort": FORWARDED_PORT},
        ]}})
    }
}

//! Gives a Function the spec of one of its versions, in one write, so that no mix of the two runs.

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    api::{
        FunctionVersion,
        archive::Archive,
        function::{FunctionSpec, LayerReference, VERIFY},
        labels,
        owned::sparse,
        package::DELETE_WHEN_UNUSED,
        pinned::Pinned,
        version::{CONFIG_DRIFT, ENV_DRIFT, HISTORY},
    },
    cli::{
        cluster::{Cluster, replacing},
        deadline::Deadline,
        deploy,
        exit::Code,
        object::owner_reference,
        output::{name, note},
        state::{State, state},
        versions::{Lineage, ROLLED_BACK, content},
        wait::wait,
    },
};

/// With its suffix, a Package's name stays within the 253 characters that a name may have.
const NAME_PREFIX_LENGTH: usize = 200;

/// Returns once the version's code answers the Function's own calls.
pub async fn restore(
    cluster: &Cluster,
    lineage: &Lineage,
    version: &FunctionVersion,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let pinned = check(version)?;
    let function = json!(lineage.function);
    let mut spec = FunctionSpec {
        versioning: lineage.function.spec.versioning.clone(),
        ..version.spec.snapshot.clone()
    };
    let packages = Packages {
        cluster,
        version,
        function: &function,
    };
    let layers = pinned.layers.iter().enumerate();
    let layers = layers.map(|(index, it)| packages.holding(&it.archive, &it.name, Some(index)));
    let own = &version.spec.snapshot.package.packageref.name;
    let code = pinned
        .code
        .iter()
        .map(|code| packages.holding(code, own, None));
    let (layers, code) = futures::try_join!(try_join_all(layers), try_join_all(code))?;
    if let Some(code) = code.into_iter().next() {
        spec.package.packageref.name = code;
    }
    let renamed = pinned
        .layers
        .iter()
        .map(|it| &*it.name)
        .zip(layers.iter().map(String::as_str));
    let mut annotations =
        deploy::notes_after_rollback(&function, &json!(version), &Vec::from_iter(renamed));
    annotations[HISTORY] = lineage.history_with(version.name()).into();
    annotations[ROLLED_BACK] = lineage.rolled_back_by(version).into();
    annotations[VERIFY] = "true".into();
    let references = layers.into_iter().map(|name| LayerReference { name });
    spec.layers = Some(Vec::from_iter(references)).filter(|it| !it.is_empty());

    let spec = sparse(&spec);
    let patch = json!({
        "metadata": {"annotations": annotations},
        "spec": replacing(&function["spec"], &spec),
    });
    let written = cluster.patch(&function, patch).await?;
    wait(cluster, &written, None, deadline).await?;
    Ok(())
}

/// Fails if the version is known not to run. Says what it does not bring back.
pub fn check(version: &FunctionVersion) -> anyhow::Result<&Pinned> {
    let object = json!(version);
    let cause = match (state(&object), version.pinned()) {
        // What kept it from loading may have passed.
        (State::Stuck(cause), _) if object["status"]["phase"] != "Failed" => cause,
        (State::Stuck(cause) | State::InProgress(cause), None) => cause,
        (State::Ready, None) => "it has no code".into(),
        (_, Some(pinned)) => {
            let conditions = version.status.iter().flat_map(|it| &it.running.conditions);
            for drift in conditions.filter(|it| it.status == "True") {
                if [ENV_DRIFT, CONFIG_DRIFT].contains(&&*drift.type_) {
                    note(format!(
                        "warning: {}: {}, and stays as it is",
                        name(&object),
                        drift.message
                    ));
                }
            }
            return Ok(pinned);
        }
    };
    Err(Code::Failed.because(format!(
        "{} cannot run, so nothing was changed: {cause}",
        name(&object)
    )))
}

struct Packages<'a> {
    cluster: &'a Cluster,
    version: &'a FunctionVersion,
    function: &'a Value,
}

impl Packages<'_> {
    /// The name of a Package with this content: `own` if that still has it, or else a new one.
    async fn holding(
        &self,
        archive: &Archive,
        own: &str,
        layer: Option<usize>,
    ) -> anyhow::Result<String> {
        let cluster = self.cluster;
        let live = cluster.get("Package", &cluster.key(own)?).await?;
        let wanted = archive.payload("pinned", &cluster.namespace)?;
        // The layers that it requires may be others than the version's.
        let serves = content::found(&live, &cluster.namespace)
            .is_some_and(|it| it.payload == wanted && it.package.spec.required_layers.is_none());
        let package = if serves {
            live
        } else {
            self.make(archive, layer).await?
        };
        if !package["status"]["unusedSince"].is_null() {
            // Its time starts again, or it might be deleted just before the Function names it.
            cluster
                .patch_status(&package, json!({"unusedSince": null}))
                .await?;
        }
        Ok(cluster.key_of(&package).name)
    }

    async fn make(&self, archive: &Archive, layer: Option<usize>) -> anyhow::Result<Value> {
        let stem = labels::dns_label(self.version.name(), NAME_PREFIX_LENGTH);
        let part = layer.map_or("code".to_owned(), |index| format!("layer-{index}"));
        let package = json!({
            "apiVersion": "fission.io/v1",
            "kind": "Package",
            "metadata": {
                "name": format!("{stem}-{part}"),
                "labels": {DELETE_WHEN_UNUSED: "true"},
                "ownerReferences": [owner_reference(self.function)],
            },
            "spec": {
                "environment": {"name": self.version.spec.snapshot.environment.name},
                "deployment": sparse(archive),
                "layer": layer.is_some(),
            },
        });
        let live = self.cluster.refresh(&package).await?;
        let is_ours = live.is_null() || live["metadata"]["labels"][DELETE_WHEN_UNUSED] == "true";
        anyhow::ensure!(
            is_ours,
            "the rollback needs the name {}, which is taken",
            name(&package)
        );
        Ok(self.cluster.put_over(&package, &live).await?.stored)
    }
}

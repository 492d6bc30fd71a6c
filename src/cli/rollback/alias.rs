//! Rolls an alias back.

use serde_json::{Value, json};

use super::restore::check;
use crate::{
    api::{FunctionAlias, FunctionVersion},
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::{Code, bad_input},
        object::typed,
        output::print,
        versions::{Lineage, history::before_last},
        wait::wait,
    },
};

pub async fn roll_back(
    cluster: &Cluster,
    lineage: &Lineage,
    name: &str,
    to: Option<&FunctionVersion>,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let object = cluster.get("FunctionAlias", &cluster.key(name)?).await?;
    let alias: Option<FunctionAlias> = typed(&object)?;
    let Some(alias) = alias.filter(|it| it.spec.function_name == lineage.name()) else {
        return Err(bad_input(format!(
            "function/{} has no alias {name:?}",
            lineage.name()
        )));
    };
    let version = match (to, before(&alias)) {
        (Some(to), _) => to,
        (None, Some(before)) => lineage.find(before)?,
        (None, None) => {
            let message = format!("alias {name} has no earlier version to go back to; give --to");
            return Err(Code::Failed.because(message));
        }
    };
    check(version)?;
    // A canary's weights last until the spec's are edited, and the spec may name this one already.
    if let Some(shift) = alias.shift()
        && let Some(other) = shift.weights.keys().find(|it| *it != version.name())
        && shift.base.keys().eq([version.name()])
    {
        let spec = json!({"secondaryVersion": other, "weight": 100});
        point(cluster, &object, spec, deadline).await?;
    }
    let spec = json!({
        "version": version.name(),
        "packageDigest": null,
        "secondaryVersion": null,
        "weight": null,
    });
    point(cluster, &object, spec, deadline).await?;
    print(format!(
        "functionalias/{name} leads to {}\n",
        version.name()
    ))
}

/// One that is split, or on its way to another version, goes back to the one that it has.
fn before(alias: &FunctionAlias) -> Option<&str> {
    let status = alias.status.as_ref()?;
    let serving = &status.resolved_version;
    if !status.routing.weights.keys().eq([serving]) || !status.loading.is_empty() {
        return Some(&**serving).filter(|it| !it.is_empty());
    }
    let former = status.history.iter().map(|it| &*it.version);
    before_last(former.chain([&**serving]))
}

async fn point(
    cluster: &Cluster,
    alias: &Value,
    spec: Value,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let written = cluster.patch(alias, json!({"spec": spec})).await?;
    wait(cluster, &written, None, deadline).await?;
    Ok(())
}

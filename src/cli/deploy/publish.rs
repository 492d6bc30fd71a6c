//! The versions that a deploy makes, and what it notes on them.

use serde_json::{Map, Value, json};

use super::{
    env_secret,
    function::INFERRED,
    layer::DEPLOYED_LAYER,
    plan::Plan,
    record::{RECORD, Record},
};
use crate::{
    api::version::{COMMIT, DESCRIPTION},
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        git::Repository,
        output::note,
        state::{State, state},
        versions::{Lineage, content},
        wait::wait,
    },
};

/// What a deploy has noted on a Function of its spec, and so must come back with that.
fn notes(function: &Value) -> Map<String, Value> {
    let all = function["metadata"]["annotations"].as_object();
    let mut notes = all.cloned().unwrap_or_default();
    notes.retain(|name, value| {
        [DEPLOYED_LAYER, INFERRED, RECORD].contains(&&**name) && !value.is_null()
    });
    notes
}

/// The annotations of a version of this manifest.
pub fn annotations(plan: &Plan, function: &Value) -> Map<String, Value> {
    let mut annotations = notes(function);
    if let Ok(path) = plan.target.path.canonicalize()
        && let Some(commit) = Repository::around(&path).and_then(|it| it.commit_of(&path))
    {
        annotations.insert(COMMIT.into(), commit.into());
    }
    annotations
}

/// A merge patch for the annotations of a Function that is given this version's spec. `layers` has
/// each layer's name in the version, and its name now.
pub fn notes_after_rollback(function: &Value, version: &Value, layers: &[(&str, &str)]) -> Value {
    let noted = &version["metadata"]["annotations"];
    let deployed = [
        &noted[DEPLOYED_LAYER],
        &function["metadata"]["annotations"][DEPLOYED_LAYER],
    ];
    let layer = layers
        .iter()
        .find(|(then, _)| deployed.iter().any(|it| *it == then));
    // The next deploy is to remove what either of the two files has set, and it does not.
    let mut record = Record::of(function);
    record.declared.extend(Record::of(version).declared);
    json!({
        DEPLOYED_LAYER: layer.map(|(_, now)| now),
        INFERRED: noted[INFERRED],
        RECORD: record.to_annotation(),
    })
}

/// Gives what works now a version, so that the deploy can be rolled back. Returns its name.
pub async fn as_found(cluster: &Cluster, function: &Value) -> anyhow::Result<Option<String>> {
    if state(function) != State::Ready {
        return Ok(None);
    }
    let mut annotations = notes(function);
    annotations.insert(DESCRIPTION.into(), "as a deploy found it".into());
    let (_, version) = take_over(cluster, function, None, annotations).await?;
    Ok(Some(version))
}

/// Gives a Function that has loaded a version. `objects` are as [`roll_out`](super::write::roll_out)
/// returns them.
pub async fn as_deployed(
    cluster: &Cluster,
    plan: &Plan<'_>,
    objects: &[Value],
    deadline: &Deadline,
) -> anyhow::Result<String> {
    let own = |kind: &str| {
        let mut named = objects
            .iter()
            .filter(|it| it["metadata"]["name"] == plan.name());
        named.find(|it| it["kind"] == kind)
    };
    let function = own("Function").unwrap_or(&Value::Null);
    let annotations = annotations(plan, function);
    let (lineage, version) = take_over(cluster, function, own("Package"), annotations).await?;
    // Whatever is run next should find it in the status and the logs.
    wait(cluster, &json!(lineage.find(&version)?), None, deadline).await?;
    let specs = lineage.versions.iter().map(|it| json!(it.spec.snapshot));
    let specs = Vec::from_iter(specs.chain([function["spec"].clone()]));
    let cleaned = env_secret::delete_unused(cluster, plan.name(), &specs).await;
    // Whoever has no env file needs no right to Secrets.
    if plan.env_file.is_some() {
        cleaned?;
    }
    Ok(version)
}

async fn take_over(
    cluster: &Cluster,
    function: &Value,
    code: Option<&Value>,
    annotations: Map<String, Value>,
) -> anyhow::Result<(Lineage, String)> {
    let mut lineage = Lineage::of(cluster, function).await?;
    let spec = lineage.function.spec.clone();
    let content = content::of(cluster, &spec, code).await?;
    let version = match lineage.equal_to(&spec, &content.pinned) {
        Some(equal) => equal.name().to_owned(),
        None => announce(
            lineage
                .publish(cluster, &spec, &content, &annotations)
                .await?,
        ),
    };
    lineage.note(cluster, &version).await?;
    Ok((lineage, version))
}

pub fn announce(version: String) -> String {
    note(format!("functionversion/{version} created"));
    version
}

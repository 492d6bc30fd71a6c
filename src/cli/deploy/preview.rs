//! `--preview`: versions with addresses of their own, which take no call from those that serve.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{candidate::Candidate, plan::Plan};
use crate::{
    api::{
        FunctionRelease, labels,
        release::{FunctionReleaseSpec, Members},
    },
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::bad_input,
        object::{owner_reference, text},
        output::name,
        versions::releases::Releases,
        wait::wait,
    },
    support::clock::stamp,
};

/// Code that was never released should not stay reachable for ever.
const LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);
/// What a preview's route takes from the function's own, so that it lets in no more callers.
const INHERITED: [&str; 5] = ["host", "method", "methods", "auth", "corsConfig"];
const MAX_NAME: usize = 200;

pub struct Preview {
    pub release: Value,
    /// In the order of the plans: its version, and its route if it has one.
    pub functions: Vec<(String, Option<Value>)>,
}

pub async fn make(
    cluster: &Cluster,
    plans: &[Plan<'_>],
    candidates: &mut [Candidate],
    releases: &Releases,
    deadline: &Deadline,
) -> anyhow::Result<Preview> {
    let versions = versions(cluster, plans, candidates, releases).await?;
    let first = versions.values().next().map_or("", String::as_str);
    let spec = FunctionReleaseSpec {
        versions: versions.clone(),
        preview_until: Some(stamp(Timestamp::now() + LIFE)),
        ..Default::default()
    };
    let name = format!("preview-{}", labels::dns_label(first, MAX_NAME));
    let mut manifest = json!(FunctionRelease::new(&name, spec));
    let functions = candidates
        .iter()
        .map(|it| owner_reference(&json!(it.lineage.function)));
    manifest["metadata"]["ownerReferences"] = functions.collect();
    let written = cluster.put(&manifest).await?.stored;
    let release = match wait(cluster, &written, None, deadline).await {
        Ok(release) => release,
        Err(error) => {
            cluster.delete(&written).await?;
            return Err(error);
        }
    };
    let mut functions = Vec::new();
    for plan in plans {
        let version = versions.get(plan.name()).cloned().unwrap_or_default();
        let route = match route(plan, &version, &release) {
            Some(route) => Some(put_route(cluster, &route, deadline).await?),
            None => None,
        };
        functions.push((version, route));
    }
    Ok(Preview { release, functions })
}

/// A pod knows its release by its version. So where functions could call each other, a preview
/// shares no version with what serves, not even one that has not changed.
async fn versions(
    cluster: &Cluster,
    plans: &[Plan<'_>],
    candidates: &mut [Candidate],
    releases: &Releases,
) -> anyhow::Result<Members> {
    let is_the_same = |versions: &&Members| {
        let has = |it: &Candidate| {
            versions
                .get(it.lineage.name())
                .is_some_and(|name| it.is(name))
        };
        versions.len() == candidates.len() && candidates.iter().all(has)
    };
    let previews = releases.0.iter().filter(|it| it.spec.is_preview());
    if let Some(same) = previews.map(|it| &it.spec.versions).find(is_the_same) {
        return Ok(same.clone());
    }
    let mut versions = Members::new();
    for (plan, candidate) in plans.iter().zip(candidates) {
        let version = match plans.len() {
            1 => candidate.version(cluster, plan).await?,
            _ => candidate.publish(cluster, plan).await?,
        };
        versions.insert(plan.name().to_owned(), version);
    }
    Ok(versions)
}

/// A function that has no route gets none in a preview either. Nor does one whose paths cannot be
/// moved under another prefix, since a wider route would open paths that the function's own does not.
fn route(plan: &Plan, version: &str, release: &Value) -> Option<Value> {
    let own = plan.route()?;
    let mut spec = json!({
        "functionref": {"name": plan.name(), "version": version},
        path_field(&own["spec"])?: format!("/{version}"),
    });
    for field in INHERITED {
        json_patch::merge(&mut spec, &json!({field: own["spec"][field]}));
    }
    let name = format!("preview-{}", labels::dns_label(version, MAX_NAME));
    let mut route = plan.object("HTTPTrigger", &name, &Value::Null, &spec);
    route["metadata"]["ownerReferences"] = json!([owner_reference(release)]);
    Some(route)
}

/// The field that shows the function the same paths as this route does.
fn path_field(route: &Value) -> Option<&'static str> {
    let prefix = text(route, "/prefix");
    if prefix.is_empty() {
        return (!text(route, "/relativeurl").contains('{')).then_some("relativeurl");
    }
    let sees_prefix = route["keepPrefix"] == true && prefix != "/";
    (!sees_prefix && !prefix.contains('{')).then_some("prefix")
}

async fn put_route(cluster: &Cluster, route: &Value, deadline: &Deadline) -> anyhow::Result<Value> {
    let live = cluster.refresh(route).await?;
    anyhow::ensure!(
        live.is_null() || text(&live, "/metadata/ownerReferences/0/kind") == "FunctionRelease",
        bad_input(format!(
            "the preview needs the name {}, which is taken",
            name(route)
        ))
    );
    let written = cluster.put_over(route, &live).await?.stored;
    wait(cluster, &written, None, deadline).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_opens_no_path_that_the_route_does_not() {
        for (route, expected) in [
            (json!({"prefix": "/app"}), Some("prefix")),
            (json!({"prefix": "/", "keepPrefix": true}), Some("prefix")),
            (json!({"relativeurl": "/hook"}), Some("relativeurl")),
            (json!({"prefix": "/public", "keepPrefix": true}), None),
            (json!({"prefix": "/u/{id}"}), None),
            (json!({"relativeurl": "/u/{id}"}), None),
        ] {
            assert_eq!(path_field(&route), expected, "{route}");
        }
    }
}

//! Takes all the functions of a release back to the release before, at once.

use super::{
    function::end_move,
    restore::{check, restore},
};
use crate::{
    api::release::Members,
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::{Code, bad_input},
        object::text,
        output::{note, print},
        versions::{
            Lineage,
            history::before_last,
            releases::{Release, Releases},
        },
    },
};

/// The release of these functions, or the one with this name.
pub async fn find(
    cluster: &Cluster,
    functions: &[String],
    name: Option<&str>,
) -> anyhow::Result<Release> {
    let releases = Releases::read(cluster).await?;
    let namespace = &cluster.namespace;
    let Some(name) = name else {
        let functions = Vec::from_iter(functions.iter().map(String::as_str));
        return releases.having(&functions).ok_or_else(|| {
            bad_input(format!(
                "this project has no release in namespace {namespace:?}; check -n and --stage"
            ))
        });
    };
    let mut all = releases.0.into_iter();
    match all.find(|it| it.metadata.name.as_deref() == Some(name) && !it.spec.is_preview()) {
        Some(object) => Ok(Release { object }),
        None => Err(bad_input(format!(
            "namespace {namespace:?} has no FunctionRelease {name:?}"
        ))),
    }
}

pub async fn roll_back(
    cluster: &Cluster,
    mut release: Release,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    if end_move(cluster, &mut release, deadline).await? {
        return Ok(());
    }
    let functions = cluster.list("Function").await?;
    let find = |name: &str| {
        functions
            .iter()
            .find(|it| text(it, "/metadata/name") == name)
    };
    let in_force = release.in_force();
    let former = in_force.history.iter().map(|it| &it.versions);
    let still_there = |versions: &Members| {
        let mut versions = versions.clone();
        versions.retain(|function, _| find(function).is_some());
        versions
    };
    let Some(versions) = before_last(former.chain([&in_force.versions]).map(still_there)) else {
        let message = format!(
            "functionrelease/{} has no earlier release to go back to",
            release.name()
        );
        return Err(Code::Failed.because(message));
    };

    let mut moving = Vec::new();
    for (function, version) in versions
        .iter()
        .filter_map(|(name, it)| Some((find(name)?, it)))
    {
        let lineage = Lineage::of(cluster, function).await?;
        let version = lineage.find(version)?.clone();
        let is_pinned = release.object.pin(lineage.name()).is_some();
        if is_pinned || lineage.current(cluster).await? != Some(&version) {
            check(&version)?;
            moving.push((lineage, version));
        }
    }
    let pinned = Vec::from_iter(moving.iter().map(|(lineage, _)| lineage.name().to_owned()));
    release
        .switch(cluster, versions.clone(), &pinned, None, deadline)
        .await?;
    for (lineage, version) in &moving {
        print(format!(
            "function/{} runs {}\n",
            lineage.name(),
            version.name()
        ))?;
    }
    for added in in_force
        .versions
        .keys()
        .filter(|it| !versions.contains_key(*it))
    {
        if find(added).is_some() {
            note(format!(
                "function/{added} was not in that release, and stays as it is"
            ));
        }
    }
    if !release.is_deployed() {
        return Ok(());
    }
    let catching_up = async {
        for (lineage, version) in &moving {
            restore(cluster, lineage, version, deadline).await?;
        }
        release.settle(cluster, versions, deadline).await
    };
    let caught_up = catching_up.await;
    caught_up.inspect_err(|_| release.say_it_serves())
}

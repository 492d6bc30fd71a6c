//! Takes all the functions of a release back to the release before, at once.

use serde_json::Value;

use super::{
    function::{end_move, say_it_runs},
    restore::{check, restore},
};
use crate::{
    api::release::Members,
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::{Code, bad_input},
        object::text,
        output::note,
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

/// A function that is in the release, or has been.
struct Member {
    lineage: Lineage,
    is_pinned: bool,
    /// The version that its own spec equals, if that spec has its calls.
    own: Option<String>,
}

impl Member {
    async fn read(cluster: &Cluster, function: &Value, release: &Release) -> anyhow::Result<Self> {
        let lineage = Lineage::of(cluster, function).await?;
        let is_pinned = release.object.pin(lineage.name()).is_some();
        let mut own = None;
        if !is_pinned {
            own = lineage
                .current(cluster)
                .await?
                .map(|it| it.name().to_owned());
        }
        Ok(Self {
            lineage,
            is_pinned,
            own,
        })
    }
}

/// The release to go back to, less the functions that have been deleted.
fn earlier(release: &Release, members: &[Member]) -> Option<Members> {
    let find = |name: &str| members.iter().find(|it| it.lineage.name() == name);
    let still_there = |versions: &Members| {
        let mut versions = versions.clone();
        versions.retain(|function, _| find(function).is_some());
        versions
    };
    let routing = release.in_force();
    let in_force = still_there(&routing.versions);
    let mut former = Vec::from_iter(routing.history.iter().map(|it| still_there(&it.versions)));
    if release.is_deployed() {
        // An edit, or a deploy that failed, is taken back first.
        let has_strayed = |(function, version): (&String, &String)| {
            find(function).is_some_and(|it| !it.is_pinned && it.own.as_ref() != Some(version))
        };
        if in_force.iter().any(has_strayed) {
            return Some(in_force);
        }
        let stands = |(function, version): (&String, &String)| {
            find(function).is_some_and(|it| it.lineage.stands(version))
        };
        former.retain(|versions| versions.iter().all(stands));
    }
    before_last(former.into_iter().chain([in_force]))
}

pub async fn roll_back(
    cluster: &Cluster,
    mut release: Release,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    if end_move(cluster, &mut release, deadline).await? {
        return Ok(());
    }
    let in_force = release.in_force();
    let mut members = Vec::new();
    for function in cluster.list("Function").await? {
        let name = text(&function, "/metadata/name");
        if in_force.all().any(|versions| versions.contains_key(name)) {
            members.push(Member::read(cluster, &function, &release).await?);
        }
    }
    let Some(versions) = earlier(&release, &members) else {
        let message = format!(
            "functionrelease/{} has no earlier release to go back to",
            release.name()
        );
        return Err(Code::Failed.because(message));
    };

    let mut moving = Vec::new();
    for Member { lineage, own, .. } in &members {
        if let Some(version) = versions.get(lineage.name())
            && own.as_ref() != Some(version)
        {
            let version = lineage.find(version)?;
            check(version)?;
            moving.push((lineage, version));
        }
    }
    let pinned = Vec::from_iter(moving.iter().map(|(lineage, _)| lineage.name().to_owned()));
    release
        .switch(cluster, versions.clone(), &pinned, None, deadline)
        .await?;
    for (lineage, version) in &moving {
        let name = lineage.name();
        let left = in_force.versions.get(name).map(String::as_str);
        say_it_runs(name, version.name(), left)?;
    }
    for name in members.iter().map(|it| it.lineage.name()) {
        if in_force.versions.contains_key(name) && !versions.contains_key(name) {
            note(format!(
                "function/{name} was not in that release, and stays as it is"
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

//! Rolls one function back.

use super::restore::{check, restore};
use crate::{
    api::{FunctionAlias, FunctionVersion},
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::Code,
        output::{note, print},
        versions::{
            Lineage,
            releases::{Release, Releases},
        },
        wait::wait,
    },
    support::kubernetes::Key,
};

pub async fn roll_back(
    cluster: &Cluster,
    lineage: &Lineage,
    releases: &Releases,
    to: Option<&FunctionVersion>,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let name = lineage.name();
    let mut release = releases.having(&[name]);
    if let Some(release) = &mut release
        && to.is_none()
        && end_move(cluster, release, deadline).await?
    {
        return Ok(());
    }
    let current = match release.as_ref().and_then(|it| it.object.pin(name)) {
        Some(pin) => lineage.get(pin),
        None => lineage.current(cluster).await?,
    };
    let Some(version) = to.or_else(|| lineage.before(current)) else {
        return Err(Code::Failed.because(format!(
            "function/{name} has no earlier version to go back to; `fissile versions {name}` lists \
             those that --to takes"
        )));
    };
    check(version)?;

    // Its own pods would lose the Secrets that the spec stops naming, while the old code loads.
    let changes_secrets = version.spec.snapshot.env_from != lineage.function.spec.env_from;
    let moves_calls_first = changes_secrets || release.as_ref().is_some_and(|it| !it.is_at_rest());
    if moves_calls_first {
        release.get_or_insert_with(|| releases.new_named(name, &[name]));
    }
    // With no --to it stays where it failed, so that the next rollback goes further back.
    let stay = current.filter(|_| to.is_some() && !moves_calls_first);
    match &mut release {
        None => restore_or_stay(cluster, lineage, version, stay, deadline).await?,
        Some(release) => {
            let in_force = release.in_force();
            let mut versions = in_force.versions;
            versions.insert(name.to_owned(), version.name().to_owned());
            let mut pinned = in_force.pinned;
            if moves_calls_first {
                pinned.push(name.to_owned());
                release
                    .switch(cluster, versions.clone(), &pinned, None, deadline)
                    .await?;
            }
            if release.is_deployed() {
                restore_or_stay(cluster, lineage, version, stay, deadline).await?;
                pinned.retain(|it| it != name);
                release
                    .switch(cluster, versions, &pinned, None, deadline)
                    .await?;
            }
        }
    }
    say_it_runs(name, version.name(), current.map(FunctionVersion::name))?;
    note_aliases(cluster, lineage, version).await
}

/// If the version does not load, the Function is given `stay` again.
async fn restore_or_stay(
    cluster: &Cluster,
    lineage: &Lineage,
    version: &FunctionVersion,
    stay: Option<&FunctionVersion>,
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let restored = restore(cluster, lineage, version, deadline).await;
    if restored.is_err()
        && let Some(stay) = stay
    {
        let mut changed = Lineage::of(cluster, &cluster.function(lineage.name()).await?).await?;
        // The history is then written as if nothing had been tried.
        let annotations = &lineage.function.metadata.annotations;
        changed
            .function
            .metadata
            .annotations
            .clone_from(annotations);
        restore(cluster, &changed, stay, deadline).await?;
        note(format!(
            "function/{} stays at {}",
            lineage.name(),
            stay.name()
        ));
    }
    restored
}

pub fn say_it_runs(function: &str, version: &str, left: Option<&str>) -> anyhow::Result<()> {
    match left.filter(|left| *left != version) {
        Some(left) => print(format!(
            "function/{function} runs {version}, in place of {left}\n"
        )),
        None => print(format!("function/{function} runs {version}\n")),
    }
}

/// Ends a canary or a load that is under way, and says whether there was one.
pub async fn end_move(
    cluster: &Cluster,
    release: &mut Release,
    deadline: &Deadline,
) -> anyhow::Result<bool> {
    let loading = release.in_force().loading;
    if loading.is_empty() {
        return Ok(false);
    }
    let written = release.give_up(cluster).await?;
    wait(cluster, &written, None, deadline).await?;
    print(format!(
        "the move to {} is taken back\n",
        loading.join(", ")
    ))?;
    Ok(true)
}

async fn note_aliases(
    cluster: &Cluster,
    lineage: &Lineage,
    version: &FunctionVersion,
) -> anyhow::Result<()> {
    let function = lineage.name();
    for alias in cluster.list_as::<FunctionAlias>("").await? {
        let serving = alias.status.as_ref().map_or("", |it| &it.resolved_version);
        if alias.spec.function_name == function && serving != version.name() {
            let name = Key::of(&alias.metadata).name;
            note(format!(
                "alias {name} stays at {serving}; `fissile rollback {function} --alias {name}` moves it"
            ));
        }
    }
    Ok(())
}

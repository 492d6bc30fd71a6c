//! Carries out the plans of a deploy, so that their functions take over together.
//!
//! A lone function is updated in place, and gets its version once it has loaded. Otherwise the
//! versions come first, and a [`Release`] moves the calls.

use serde_json::Value;

use super::{
    blame::explained,
    candidate::Candidate,
    closing::note_dropped_route,
    env_secret,
    export::each_once,
    manner::Manner,
    notes,
    plan::Plan,
    preview::{self, Preview},
    publish,
    selection::derived_name,
    write::{self, Triggers},
};
use crate::{
    api::release::Members,
    cli::{
        cluster::Cluster,
        deadline::Deadline,
        exit::{bad_input, explain},
        object::text,
        output::{leave_out_repeated_notes, note},
        versions::releases::{Release, Releases},
    },
};

pub enum Outcome {
    /// The objects, once they are Ready.
    Deployed(Vec<Value>),
    Previewed(Preview),
}

pub struct Deploy<'a, 'p> {
    pub cluster: &'a Cluster,
    pub plans: &'a mut [Plan<'p>],
    pub manner: &'a Manner,
    pub deadline: &'a Deadline,
}

impl Deploy<'_, '_> {
    pub async fn run(mut self) -> anyhow::Result<Outcome> {
        let cluster = self.cluster;
        self.check_environments()?;
        let releases = match Releases::read(cluster).await {
            // A lone function needs no right to them.
            Err(_) if self.plans.len() == 1 && self.manner.side_by_side().is_none() => {
                Releases(Vec::new())
            }
            read => read?,
        };
        let names = self.project_names();
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let release = releases.having(&names);
        for plan in self.plans.iter_mut() {
            if let Some(variables) = &plan.env_file {
                let live = &plan.live.function;
                plan.env_secret = env_secret::choose(cluster, plan.name(), live, variables).await?;
            }
        }
        if self.manner.preview {
            leave_out_repeated_notes();
            let mut candidates = self.build_all().await?;
            let made = preview::make(
                cluster,
                self.plans,
                &mut candidates,
                &releases,
                self.deadline,
            );
            return made.await.map(Outcome::Previewed);
        }
        if let Some(release) = &release {
            release.require_deployed()?;
        }
        let is_staged = self.plans.len() > 1
            || self.manner.canary().is_some()
            || self.plans.iter().any(Plan::changes_env_secret)
            || release.as_ref().is_some_and(|it| !it.is_at_rest());
        let new = || releases.new_named(&self.project_name(), &names);
        let objects = if is_staged {
            self.staged(release.unwrap_or_else(new)).await?
        } else if self.plans.iter().any(|it| it.target.listed.is_some()) {
            self.in_place(Some(release.unwrap_or_else(new))).await?
        } else {
            self.in_place(release).await?
        };
        Ok(Outcome::Deployed(objects))
    }

    /// A version does not pin its Environment, so the old code would get a new image at once.
    fn check_environments(&self) -> anyhow::Result<()> {
        for plan in self.plans.iter() {
            let present = text(&plan.live.environment, "/spec/runtime/image");
            if let (Some(flag), Some(image)) =
                (self.manner.side_by_side(), &plan.target.settings.image)
                && !present.is_empty()
                && image != present
            {
                return Err(bad_input(format!(
                    "{flag} cannot try a new image on Environment {:?}, on which the old code runs \
                     too; give the image another Environment with --env",
                    plan.environment
                )));
            }
        }
        Ok(())
    }

    /// The plans' functions, and the others of their fissile.yaml.
    fn project_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.plans.iter().map(|it| it.name().to_owned()));
        let listed = self.plans.first().and_then(|it| it.target.listed.as_ref());
        // One that --name has renamed is a copy, and no part of the project.
        if let Some(listed) =
            listed.filter(|it| names.iter().all(|name| it.all_names.contains(name)))
        {
            names.clone_from(&listed.all_names);
        }
        names
    }

    fn project_name(&self) -> String {
        let names = self.project_names();
        let listed = self.plans.first().and_then(|it| it.target.listed.as_ref());
        let folder = listed
            .filter(|_| names.len() > 1)
            .and_then(|it| derived_name(it.file.parent()?));
        folder.or(names.into_iter().next()).unwrap_or_default()
    }

    /// The versions that serve now, of those of the release's functions that exist.
    async fn found(&self, release: Option<&Release>) -> anyhow::Result<Members> {
        let in_force = release.map(Release::in_force).unwrap_or_default();
        let mut found = Members::new();
        for (name, version) in &in_force.versions {
            let key = self.cluster.key(name)?;
            if self.plan(name).is_none() && !self.cluster.get("Function", &key).await?.is_null() {
                found.insert(name.clone(), version.clone());
            }
        }
        for plan in self.plans.iter().filter(|it| !it.live.function.is_null()) {
            let name = plan.name();
            let version = match in_force.pin(name) {
                Some(pin) => Some(pin.clone()),
                None if plan.record.awaits_triggers => None,
                None => {
                    lacking_is_no_fault(publish::as_found(self.cluster, &plan.live.function).await)
                        .flatten()
                }
            };
            if let Some(version) = version.or(in_force.versions.get(name).cloned()) {
                found.insert(name.to_owned(), version);
            }
        }
        Ok(found)
    }

    fn plan(&self, name: &str) -> Option<&Plan<'_>> {
        self.plans.iter().find(|plan| plan.name() == name)
    }

    async fn in_place(&mut self, mut release: Option<Release>) -> anyhow::Result<Vec<Value>> {
        let (cluster, deadline) = (self.cluster, self.deadline);
        let mut versions = self.found(release.as_ref()).await?;
        if let Some(release) = release.as_mut().filter(|_| !versions.is_empty()) {
            release.settle(cluster, versions.clone(), deadline).await?;
        }
        let mut written = roll_out_all(cluster, self.plans, deadline).await?;
        for (plan, objects) in self.plans.iter().zip(&written) {
            let published = publish::as_deployed(cluster, plan, objects, deadline).await;
            if let Some(version) = lacking_is_no_fault(published) {
                versions.insert(plan.name().to_owned(), version);
            }
        }
        if let Some(release) = &mut release {
            release.settle(cluster, versions, deadline).await?;
        }
        await_triggers(cluster, self.plans, &mut written, deadline).await
    }

    async fn staged(&mut self, mut release: Release) -> anyhow::Result<Vec<Value>> {
        let (cluster, deadline) = (self.cluster, self.deadline);
        leave_out_repeated_notes();
        let found = self.found(Some(&release)).await?;
        if release.is_at_rest() && !found.is_empty() {
            release.settle(cluster, found.clone(), deadline).await?;
        }
        let moved = self.move_calls(&mut release, found).await;
        let (versions, candidates) = match moved {
            Ok(moved) => moved,
            Err(error) => {
                self.restore_environments().await;
                if release.in_force().versions == release.object.spec.versions {
                    note(
                        "every function runs the code that it ran before, so there is nothing to roll back",
                    );
                }
                return Err(error);
            }
        };
        let catching_up = async {
            release.check_is_ours(cluster).await?;
            let written = roll_out_all(cluster, self.plans, deadline).await?;
            let mut versions = versions;
            for (plan, objects) in self.plans.iter().zip(&written) {
                let version = publish::as_deployed(cluster, plan, objects, deadline).await?;
                versions.insert(plan.name().to_owned(), version);
            }
            let mut pinned = release.in_force().pinned;
            pinned.retain(|it| versions.contains_key(it) && self.plan(it).is_none());
            release
                .switch(cluster, versions, &pinned, None, deadline)
                .await?;
            anyhow::Ok(written)
        };
        let caught_up = catching_up.await;
        let mut written = caught_up.inspect_err(|_| release.say_it_serves())?;
        for package in candidates.iter().filter_map(|it| it.package.as_ref()) {
            cluster.delete(package).await?;
        }
        await_triggers(cluster, self.plans, &mut written, deadline).await
    }

    /// Returns the release that is then in force.
    async fn move_calls(
        &mut self,
        release: &mut Release,
        mut versions: Members,
    ) -> anyhow::Result<(Members, Vec<Candidate>)> {
        let cluster = self.cluster;
        let mut candidates = self.build_all().await?;
        let canary = self.manner.canary();
        let mut changed = Vec::new();
        for candidate in &candidates {
            let own = candidate.lineage.current(cluster).await?;
            changed.push(own.is_none() || own != candidate.equal());
        }
        // A pod knows its release by its version, so two that serve side by side can share none.
        let shares_none = canary.is_some() && changed.contains(&true);
        let mut pinned = release.in_force().pinned;
        for ((plan, candidate), changed) in self.plans.iter().zip(&mut candidates).zip(changed) {
            let version = if shares_none && !changed {
                candidate.publish(cluster, plan).await?
            } else {
                candidate.version(cluster, plan).await?
            };
            if changed || shares_none {
                pinned.push(plan.name().to_owned());
            }
            versions.insert(plan.name().to_owned(), version);
        }
        // The new code must not be reached by a trigger that it was to be without.
        for plan in self.plans.iter() {
            note_dropped_route(cluster, plan).await?;
            let told = plan.dropped().filter(|it| plan.is_told_to_drop(it));
            write::delete_all(cluster, &Vec::from_iter(told.cloned())).await?;
        }
        if canary.is_some() && pinned.is_empty() {
            note("no code that serves is replaced, so there is no canary");
        } else if canary.is_some() {
            note(
                "the canary has begun; it goes on if you stop this, and `fissile rollback` ends it",
            );
        }
        release
            .switch(cluster, versions.clone(), &pinned, canary, self.deadline)
            .await?;
        Ok((versions, candidates))
    }

    async fn build_all(&mut self) -> anyhow::Result<Vec<Candidate>> {
        let count = self.plans.len();
        let mut candidates = Vec::new();
        for plan in self.plans.iter_mut() {
            if count > 1 {
                note(format!("deploying {}", plan.name()));
            }
            let built = Candidate::build(self.cluster, plan, self.deadline).await;
            candidates.push(explained(count, plan, built)?);
        }
        Ok(candidates)
    }

    async fn restore_environments(&self) {
        for plan in self.plans.iter() {
            write::restore_environment(self.cluster, plan).await;
        }
    }
}

/// A lone function works without its version, say if the user may not write those.
fn lacking_is_no_fault<T>(result: anyhow::Result<T>) -> Option<T> {
    let warn = |error: &anyhow::Error| {
        note(format!(
            "warning: no version was made: {}",
            explain(error).1
        ))
    };
    result.inspect_err(warn).ok()
}

/// Returns the objects of each plan.
pub async fn roll_out_all(
    cluster: &Cluster,
    plans: &mut [Plan<'_>],
    deadline: &Deadline,
) -> anyhow::Result<Vec<Vec<Value>>> {
    let count = plans.len();
    let mut written = Vec::new();
    for plan in plans {
        let rolled_out = write::roll_out(cluster, plan, Triggers::Write, deadline).await;
        if rolled_out.is_err() && count == 1 && !deadline.cut_short.is_cancelled() {
            write::restore_environment(cluster, plan).await;
        }
        written.push(explained(count, plan, rolled_out)?);
        notes::say_if_its_package_is_unused(plan);
    }
    Ok(written)
}

pub async fn await_triggers(
    cluster: &Cluster,
    plans: &[Plan<'_>],
    written: &mut [Vec<Value>],
    deadline: &Deadline,
) -> anyhow::Result<Vec<Value>> {
    for (plan, objects) in plans.iter().zip(&mut *written) {
        let awaited = write::await_triggers(cluster, plan, objects, deadline).await;
        explained(plans.len(), plan, awaited)?;
    }
    Ok(each_once(written.concat()))
}

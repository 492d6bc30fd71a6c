//! Chooses the release that a function runs: its newest, or the last good one while the newest
//! cannot.

use std::time::Duration;

use super::{
    contents,
    deployed::Deployed,
    effect::Step,
    hybrid,
    last_good::{self, LastGood},
    memo::spec_version,
    observed::Observed,
    outlook::Outlook,
    pooled, publishing,
    release::Release,
    resolution::{Resolution, Resolved, Trial, Unresolved},
    resolve,
};
use crate::{
    api::{
        common::{Problem, READY, condition},
        function::{Executor, FunctionPhase, VERIFY},
        reason::Reason,
    },
    engine::Verdict,
    scheduler::{Plan, Stage},
    support::kubernetes::annotation,
};

/// The last good release may name objects that the spec no longer does, and their changes wake no
/// step.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a Deployment stays rolled back before the newest release is tried again.
const ROLLED_BACK: Duration = Duration::from_secs(300);

pub struct Rollout<'a> {
    pub observed: &'a Observed<'a>,
    pub last_good: Option<&'a LastGood>,
}

impl Rollout<'_> {
    pub fn run(&self, step: &mut Step) -> Result<Outlook, Unresolved> {
        if let Some(version) = self.observed.version {
            return self.run_pinned(step, version.release.clone()?);
        }
        let newest = match resolve::newest(self.observed.function, self.observed.view) {
            Ok(newest) => newest,
            Err(unresolved) => return self.stand_in(step, unresolved),
        };
        let version = publishing::run(step, self.observed, &newest);
        let outlook = self.choose(step, newest)?;
        Ok(Outlook { version, ..outlook })
    }

    /// A version has one release, and nothing to fall back on.
    fn run_pinned(&self, step: &mut Step, release: Release) -> Result<Outlook, Unresolved> {
        let Observed { function, view, .. } = *self.observed;
        let code_version = spec_version(&function.metadata);
        let resolution = resolve::of_release(function.clone(), release, code_version, view)?;
        let revision = resolution.revision();
        let loaded = self.has_loaded(revision).then(|| revision.to_owned());
        let outlook = self.execute(step, resolution, Trial::default())?;
        Ok(Outlook { loaded, ..outlook })
    }

    fn choose(&self, step: &mut Step, newest: Resolution) -> Result<Outlook, Unresolved> {
        let function = self.observed.function;
        if let Some(outlook) = self.await_build(step, &newest)? {
            return Ok(outlook);
        }
        if self.has_loaded(newest.revision()) {
            return self.run_alone(step, newest);
        }
        let replaced = self.last_good.filter(|last| last.release != newest.release);
        let fallback = match replaced {
            Some(last) => {
                self.fallback(step, last, &last.release.less_withdrawn_secrets(function))?
            }
            None => {
                self.remember_untried(step, &newest);
                None
            }
        };
        match fallback.filter(|fallback| fallback.revision() != newest.revision()) {
            Some(fallback) if let Some(problem) = self.rolls_back(step, &newest, &fallback) => {
                let mut outlook = self.run_alone(step, fallback)?;
                outlook.caveat = Some(Verdict::Bad(problem));
                outlook.asked = newest.revision().to_owned();
                Ok(outlook)
            }
            fallback => {
                let verify = replaced.is_some() || annotation(&function.metadata, VERIFY) == "true";
                let loaded = match &fallback {
                    Some(fallback) => self.keep_if_loaded(step, fallback),
                    None => None,
                };
                let outlook = self.execute(step, newest, Trial { verify, fallback })?;
                Ok(Outlook { loaded, ..outlook })
            }
        }
    }

    /// While a Package builds, it gives its build before. Code and layers are meant for each other,
    /// so rather than mix old and new, this runs the last good release until all are current.
    fn await_build(
        &self,
        step: &mut Step,
        newest: &Resolution,
    ) -> Result<Option<Outlook>, Unresolved> {
        let (Some(caveat), Some(last)) = (&newest.caveat, self.last_good) else {
            return Ok(None);
        };
        let has_layers = !newest.release.layers.is_empty() || !last.release.layers.is_empty();
        if !has_layers || last.release == newest.release {
            return Ok(None);
        }
        let release = last.release.less_withdrawn_secrets(self.observed.function);
        let Some(fallback) = self.fallback(step, last, &release)? else {
            return Ok(None);
        };
        let mut outlook = self.run_alone(step, fallback)?;
        outlook.caveat = Some(caveat.clone());
        Ok(Some(outlook))
    }

    /// Runs the last good release in the place of one that does not resolve.
    fn stand_in(&self, step: &mut Step, unresolved: Unresolved) -> Result<Outlook, Unresolved> {
        let Some(last) = self.last_good else {
            return Err(unresolved);
        };
        let package = &self.observed.function.spec.package.packageref.name;
        let verdict = match &unresolved {
            Unresolved::Unread(_) => return Err(unresolved),
            // Deleting a function's Package is meant to stop it.
            Unresolved::Blocked(problem)
                if problem.reason == Reason::PackageNotFound
                    && last.release.package() == package =>
            {
                return Err(unresolved);
            }
            Unresolved::Blocked(problem) => Verdict::Bad(problem.clone()),
            Unresolved::Pending(problem) => Verdict::Pending(problem.clone()),
        };
        // It keeps all its Secrets, since a name that is missing is more likely mistyped than
        // withdrawn.
        let Some(fallback) = self.fallback(step, last, &last.release)? else {
            return Err(unresolved);
        };
        let mut outlook = self.run_alone(step, fallback)?;
        outlook.unresolved = Some(verdict);
        outlook.asked = String::new();
        Ok(outlook)
    }

    /// Resolves `release`, a form of the last good one, with its Secrets and ConfigMaps as they are
    /// now.
    fn fallback(
        &self,
        step: &mut Step,
        last: &LastGood,
        release: &Release,
    ) -> Result<Option<Resolution>, Unresolved> {
        let Some(earlier) = release.laid_over(self.observed.function) else {
            return Ok(None);
        };
        step.again_in(RECHECK);
        let code_version = last.code_version.clone();
        match resolve::of_release(earlier, release.clone(), code_version, self.observed.view) {
            Ok(fallback) => {
                if last.revision.is_empty() && !self.has_loaded(fallback.revision()) {
                    last.clone().store(step, self.observed);
                }
                Ok(Some(fallback))
            }
            Err(unread @ Unresolved::Unread(_)) => {
                step.again_in(Duration::ZERO);
                Err(unread)
            }
            Err(_) => Ok(None),
        }
    }

    fn run_alone(&self, step: &mut Step, resolution: Resolution) -> Result<Outlook, Unresolved> {
        let loaded = self.keep_if_loaded(step, &resolution);
        let outlook = self.execute(step, resolution, Trial::default())?;
        Ok(Outlook { loaded, ..outlook })
    }

    fn execute(
        &self,
        step: &mut Step,
        resolution: Resolution,
        trial: Trial,
    ) -> Result<Outlook, Unresolved> {
        let observed = self.observed;
        let function = &resolution.function;
        let verifying = trial.verify;
        let has_fallback = trial.fallback.is_some();
        let mut outlook = match resolution.resolved {
            Resolved::Pooled(pooled) => pooled::run(step, observed, function, pooled, trial),
            Resolved::Dedicated(dedicated) => {
                let first = u32::from(verifying && !self.has_failed(&dedicated.revision));
                let awaited = observed.version.map_or(0, |version| version.first_pods);
                Deployed::new(observed).run(step, &dedicated, first.max(awaited))?
            }
            Resolved::Hybrid(pooled, dedicated) => {
                hybrid::run(step, observed, function, pooled, &dedicated, trial)
            }
        };
        if let Plan::Deployed(plan) = &mut outlook.plan {
            plan.has_fallback = has_fallback;
        }
        Ok(Outlook {
            caveat: resolution.caveat,
            verifying,
            has_fallback,
            ..outlook
        })
    }

    fn has_loaded(&self, revision: &str) -> bool {
        let status = self.observed.function.status.as_ref();
        self.observed.state.proven == revision
            || self.is_served(revision)
            || self.last_good.is_some_and(|last| last.revision == revision)
            || status.is_some_and(|status| status.loaded_revision == revision)
    }

    /// Whether the revision does not load, and the record has its pod's log, so the pod may go.
    fn has_failed(&self, revision: &str) -> bool {
        let Some(status) = self.observed.record.and_then(|it| it.status.as_ref()) else {
            return false;
        };
        self.observed.state.load_failure.is_some()
            && status
                .failures
                .iter()
                .any(|failure| failure.revision == revision)
    }

    fn is_served(&self, revision: &str) -> bool {
        let mut pods = self.observed.state.members.iter();
        pods.any(|pod| pod.stage == Stage::Serving && pod.revision == revision)
    }

    /// Returns the revision if it has loaded.
    fn keep_if_loaded(&self, step: &mut Step, resolution: &Resolution) -> Option<String> {
        let revision = resolution.revision();
        if !self.has_loaded(revision) {
            return None;
        }
        let last_good = LastGood {
            release: resolution.release.clone(),
            revision: revision.to_owned(),
            secrets: contents::secrets_hash(&resolution.function, self.observed.view)?,
            code_version: resolution.code_version.clone(),
        };
        last_good.store(step, self.observed);
        Some(revision.to_owned())
    }

    /// A first release is the best there is to go back to, unless it has been seen to fail.
    fn remember_untried(&self, step: &mut Step, newest: &Resolution) {
        let failure = self.observed.state.load_failure.as_ref();
        let failed = failure.is_some_and(|(revision, _)| revision == newest.revision());
        let is_stored = self.last_good.is_some() && self.observed.untried.is_none();
        last_good::remember(
            step,
            self.observed,
            (!failed && !is_stored).then_some(newest),
        );
    }

    /// Why a Deployment is to run the fallback. It has one template, so it goes back once the
    /// newest release has failed and no pod serves the fallback: it was at zero, or a Secret has
    /// changed since.
    fn rolls_back(
        &self,
        step: &mut Step,
        newest: &Resolution,
        fallback: &Resolution,
    ) -> Option<Problem> {
        let Observed {
            function,
            state,
            record,
            now,
            ..
        } = *self.observed;
        let record = record?;
        if record.spec.executor == Executor::Poolmgr
            || matches!(newest.resolved, Resolved::Pooled(_))
        {
            return None;
        }
        // The status is the only memory of the failure from here on.
        let status = function.status.as_ref().filter(|status| {
            status.revision == newest.revision()
                && status.phase == Some(FunctionPhase::Failed)
                && newest.caveat.is_none()
        })?;
        // The plan changes first, and the write to the record may have to be tried again.
        let is_planned = state.planned.as_deref() == Some(fallback.revision());
        let goes_back = if is_planned || record.spec.revision == fallback.revision() {
            !step.elapsed(state.planned_since, ROLLED_BACK, now)
        } else {
            self.has_failed(newest.revision()) && !self.is_served(fallback.revision())
        };
        let ready = condition(&status.conditions, READY)?;
        goes_back.then(|| Problem::of(ready))
    }
}

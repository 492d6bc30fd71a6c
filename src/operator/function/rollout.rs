//! Chooses the release that a function runs: its newest, or the last good one while the newest cannot.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Outlook, deployed, hybrid,
    last_good::{self, LastGood, Release},
    pooled,
    resolve::{self, Resolution, Resolved, Unresolved},
};
use crate::{
    api::{
        Function, FunctionServiceRecord,
        common::{Problem, READY, condition},
        function::{Executor, FunctionPhase, VERIFY},
    },
    operator::{
        action::Step,
        conditions::Verdict,
        ledger::{FunctionView, Plan, Stage},
        world::World,
    },
    support::kubernetes::annotation,
};

/// The last good release may name objects that the spec no longer does, and their changes wake no step.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a Deployment stays rolled back before the newest release is tried again.
const ROLLED_BACK: Duration = Duration::from_secs(300);

pub struct Rollout<'a> {
    pub function: &'a Function,
    pub view: &'a FunctionView,
    pub record: Option<&'a FunctionServiceRecord>,
    pub last_good: Option<&'a LastGood>,
    pub world: &'a World,
    pub now: Timestamp,
}

/// How an executor is to treat a revision that has yet to load.
#[derive(Default)]
pub struct Trial {
    /// Start a pod with no call asking.
    pub verify: bool,
    pub fallback: Option<Resolution>,
}

impl Rollout<'_> {
    pub fn run(&self, step: &mut Step) -> Result<Outlook, Unresolved> {
        let newest = match resolve::newest(self.function, self.world) {
            Ok(newest) => newest,
            Err(unresolved) => return self.stand_in(step, unresolved),
        };
        if self.has_loaded(newest.revision()) {
            return self.run_alone(step, newest);
        }
        let is_new = self
            .last_good
            .is_some_and(|last| last.release != newest.release);
        let verify = is_new || annotation(&self.function.metadata, VERIFY) == "true";
        if !is_new {
            self.remember_untried(step, &newest);
        }
        let fallback = match self.last_good.filter(|_| is_new) {
            Some(last) => {
                self.fallback(step, &last.release.less_withdrawn_secrets(self.function))?
            }
            None => None,
        };
        match fallback.filter(|fallback| fallback.revision() != newest.revision()) {
            Some(fallback) if let Some(problem) = self.rolls_back(step, &newest, &fallback) => {
                let outlook = self.run_alone(step, fallback)?;
                Ok(Outlook {
                    caveat: Some(Verdict::Bad(problem)),
                    asked: newest.revision().to_owned(),
                    ..outlook
                })
            }
            fallback => {
                let loaded = fallback
                    .as_ref()
                    .and_then(|fallback| self.keep_if_loaded(step, fallback));
                let has_fallback = fallback.is_some();
                let outlook = self.execute(step, newest, Trial { verify, fallback })?;
                Ok(Outlook {
                    verifying: verify,
                    has_fallback,
                    loaded,
                    ..outlook
                })
            }
        }
    }

    /// Runs the last good release in the place of one that does not resolve.
    fn stand_in(&self, step: &mut Step, unresolved: Unresolved) -> Result<Outlook, Unresolved> {
        let package = &self.function.spec.package.packageref.name;
        let verdict = match &unresolved {
            Unresolved::Unread(_) => return Err(unresolved),
            // Deleting a function's Package is meant to stop it.
            Unresolved::Blocked(problem)
                if problem.reason == "PackageNotFound"
                    && self
                        .last_good
                        .is_some_and(|last| last.release.package() == package) =>
            {
                return Err(unresolved);
            }
            Unresolved::Blocked(problem) => Verdict::Bad(problem.clone()),
            Unresolved::Pending(problem) => Verdict::Pending(problem.clone()),
        };
        // It keeps all its Secrets, since a name that is missing is more likely mistyped than withdrawn.
        let Some(last) = self.last_good else {
            return Err(unresolved);
        };
        let Some(fallback) = self.fallback(step, &last.release)? else {
            return Err(unresolved);
        };
        Ok(Outlook {
            unresolved: Some(verdict),
            asked: String::new(),
            ..self.run_alone(step, fallback)?
        })
    }

    /// The last good release, with its Secrets and ConfigMaps as they are now.
    fn fallback(
        &self,
        step: &mut Step,
        release: &Release,
    ) -> Result<Option<Resolution>, Unresolved> {
        let (Some(last), Some(earlier)) = (self.last_good, release.laid_over(self.function)) else {
            return Ok(None);
        };
        step.again_in(RECHECK);
        match resolve::with_payload(earlier, release.payload.clone(), self.world) {
            Ok(fallback) => {
                if last.revision.is_empty() && !self.has_loaded(fallback.revision()) {
                    last.clone()
                        .store(step, self.function, self.view, self.world);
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
        Ok(Outlook {
            loaded,
            ..self.execute(step, resolution, Trial::default())?
        })
    }

    fn execute(
        &self,
        step: &mut Step,
        resolution: Resolution,
        trial: Trial,
    ) -> Result<Outlook, Unresolved> {
        let Resolution {
            function,
            resolved,
            caveat,
            ..
        } = resolution;
        let Self {
            view,
            record,
            world,
            now,
            ..
        } = *self;
        let has_fallback = trial.fallback.is_some();
        let mut outlook = match resolved {
            Resolved::Pooled(pooled) => {
                pooled::run(step, &function, pooled, trial, view, record, now)
            }
            Resolved::Dedicated(dedicated) => {
                let first = u32::from(trial.verify && !self.has_failed(&dedicated.revision));
                deployed::run(step, &function, dedicated, first, view, world, now)?
            }
            Resolved::Hybrid(pooled, dedicated) => {
                hybrid::run(step, &function, (pooled, dedicated), trial, self)
            }
        };
        if let Plan::Deployed(plan) = &mut outlook.plan {
            plan.has_fallback = has_fallback;
        }
        Ok(Outlook { caveat, ..outlook })
    }

    fn has_loaded(&self, revision: &str) -> bool {
        self.view.proven == revision
            || self.is_served(revision)
            || self.last_good.is_some_and(|last| last.revision == revision)
            || self
                .function
                .status
                .as_ref()
                .is_some_and(|status| status.loaded_revision == revision)
    }

    /// Whether the revision does not load, and the record has its pod's log, so that the pod may go.
    fn has_failed(&self, revision: &str) -> bool {
        let mut failures = self
            .record
            .iter()
            .flat_map(|record| &record.status)
            .flat_map(|status| &status.failures);
        self.view.load_failure.is_some() && failures.any(|failure| failure.revision == revision)
    }

    fn is_served(&self, revision: &str) -> bool {
        self.view
            .members
            .iter()
            .any(|pod| pod.stage == Stage::Serving && pod.revision == revision)
    }

    /// Returns the revision if it has loaded.
    fn keep_if_loaded(&self, step: &mut Step, resolution: &Resolution) -> Option<String> {
        let revision = Some(resolution.revision())
            .filter(|revision| self.has_loaded(revision))?
            .to_owned();
        let secrets = resolve::secrets_hash(&resolution.function, self.world)?;
        let last_good = LastGood {
            release: resolution.release.clone(),
            revision: revision.clone(),
            secrets,
        };
        last_good.store(step, self.function, self.view, self.world);
        Some(revision)
    }

    /// A first release is the best there is to go back to, unless it has been seen to fail.
    fn remember_untried(&self, step: &mut Step, newest: &Resolution) {
        let failed = self
            .view
            .load_failure
            .as_ref()
            .is_some_and(|(revision, _)| revision == newest.revision());
        let is_stored = self.last_good.is_some() && self.view.release.is_none();
        last_good::remember(
            step,
            self.function,
            (!failed && !is_stored).then_some(&newest.release),
            self.view,
        );
    }

    /// Why a Deployment is to run the fallback. It has one template, so it goes back once the newest release has
    /// failed and no pod serves the fallback: it was at zero, or a Secret has changed since.
    fn rolls_back(
        &self,
        step: &mut Step,
        newest: &Resolution,
        fallback: &Resolution,
    ) -> Option<Problem> {
        let deployed = |record: &&FunctionServiceRecord| record.spec.executor != Executor::Poolmgr;
        let record = self
            .record
            .filter(deployed)
            .filter(|_| !matches!(newest.resolved, Resolved::Pooled(_)))?;
        // The status is the only memory of the failure from here on.
        let status = self.function.status.as_ref().filter(|status| {
            status.revision == newest.revision()
                && status.phase == Some(FunctionPhase::Failed)
                && newest.caveat.is_none()
        })?;
        // The plan changes first, and the write to the record may have to be tried again.
        let is_planned = self.view.planned.as_deref() == Some(fallback.revision());
        let goes_back = if is_planned || record.spec.revision == fallback.revision() {
            !step.elapsed(self.view.planned_since, ROLLED_BACK, self.now)
        } else {
            self.has_failed(newest.revision()) && !self.is_served(fallback.revision())
        };
        condition(&status.conditions, READY)
            .filter(|_| goes_back)
            .map(|it| Problem::new(&it.reason, &it.message))
    }
}

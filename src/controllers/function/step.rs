//! One step of a Function or a version: it resolves it to a revision, owns its record, and sums up
//! its health.

use std::collections::BTreeMap;

use super::{
    deployed::Deployed,
    effect::{Effect, Step},
    identity,
    last_good::LastGood,
    observed::{Observed, Versioned},
    outlook::Outlook,
    owner::owned_meta,
    prune,
    resolution::Unresolved,
    revocation,
    rollout::Rollout,
    status::{self, Report},
    view::View,
    warm,
};
use crate::{
    api::{
        Function, FunctionServiceRecord, function::Executor, labels,
        record::FunctionServiceRecordSpec,
    },
    engine::{Action, Context, Verdict},
    scheduler::{Command, Plan},
    support::kubernetes::uid,
};

pub fn step(function: &Function, view: &View, context: &Context) -> Step {
    let mut step = Step::default();
    if let Some(report) = serve(&mut step, function, None, view, context) {
        step.status(
            function,
            function.status.as_ref(),
            report.status,
            report.warnings,
        );
    }
    step
}

/// Returns the status, unless that has to wait for another step.
pub fn serve(
    step: &mut Step,
    function: &Function,
    version: Option<&Versioned>,
    view: &View,
    context: &Context,
) -> Option<Report> {
    let id = uid(&function.metadata);
    let state = view.scheduler.read().function(id, context.now)?;
    let record = view.records.get(&state.key);
    if let Some(record) = record.as_deref()
        && record.spec.function_uid != id
    {
        // It belongs to an earlier one of this name, and so do its pods.
        step.delete(record);
        return None;
    }
    let targets = match version {
        Some(version) => view.lineage.targets_of(version.object),
        None if view.lineage.pin(&state.key).is_some() => Vec::new(),
        None => vec![state.key.clone()],
    };
    let mut warming = warm::decide(
        step,
        function,
        &targets,
        &state,
        record.as_deref(),
        view,
        context.now,
    );
    if version.is_some_and(|it| it.first_pods > 0) && function.spec.executor() == Executor::Poolmgr
    {
        warming.provision.target = warming.provision.target.max(1);
    }
    let observed = Observed {
        function,
        version,
        state: &state,
        record: record.as_deref(),
        warming: &warming,
        untried: view.untried.visit(id, |held| held.clone()).flatten(),
        refusal: context.refusal.as_ref(),
        view,
        now: context.now,
    };
    identity::revoke(step, &observed);

    let last_good = LastGood::find(&observed);
    let rollout = Rollout {
        observed: &observed,
        last_good: last_good.as_ref(),
    };
    let outlook = match rollout.run(step) {
        Ok(outlook) => outlook,
        Err(Unresolved::Unread(sources)) => {
            for source in sources {
                step.effect(Effect::Read(source));
            }
            return None;
        }
        Err(Unresolved::Pending(problem)) => {
            unresolved(&observed, Plan::Unknown, Verdict::Pending(problem))
        }
        Err(Unresolved::Blocked(problem)) => {
            let plan = Plan::Blocked(problem.reason.clone());
            unresolved(&observed, plan, Verdict::Bad(problem))
        }
    };
    // First, so that a Deployment's pods find the plan in place.
    let plan = Command::Plan(id.into(), outlook.plan.clone());
    step.actions.insert(0, Action::Effect(plan.into()));
    // After the plan, which takes over the pods that were started for a window as it opens.
    if warming.warmth != state.warmth {
        let warmth = Command::Warm(id.into(), warming.warmth.clone());
        step.actions.insert(1, Action::Effect(warmth.into()));
    }

    revocation::run(step, &observed, last_good.as_ref(), &outlook);
    if outlook.revision.is_empty() {
        Deployed::new(&observed).wind_down(step);
    } else {
        prune::run(step, &observed, &outlook);
    }
    let record_is_settled = step.ensure(&view.records, record_manifest(&observed, &outlook));
    status::report(step, &observed, outlook, record_is_settled)
}

fn unresolved(observed: &Observed, plan: Plan, supply: Verdict) -> Outlook {
    let spec = &observed.function.spec;
    let executor = match observed.record {
        // A hybrid function stays where it is.
        Some(record) if record.spec.hybrid && spec.is_hybrid() => record.spec.executor,
        _ => spec.executor(),
    };
    Outlook::new(executor, plan, String::new(), supply)
}

fn record_manifest(observed: &Observed, outlook: &Outlook) -> FunctionServiceRecord {
    let Observed {
        function,
        record,
        refusal,
        ..
    } = *observed;
    let Function {
        metadata: meta,
        spec,
        ..
    } = function;
    let version = observed.version.map(|version| version.object);
    let pooled = outlook.executor == Executor::Poolmgr;
    let function_generation = meta.generation.unwrap_or_default();
    // The Function's resource version changes with its status, so following it would never settle.
    let function_resource_version = match record {
        Some(record) if record.spec.function_generation == function_generation => {
            record.spec.function_resource_version.clone()
        }
        _ => meta.resource_version.clone().unwrap_or_default(),
    };
    let spec = FunctionServiceRecordSpec {
        function_uid: uid(meta).to_owned(),
        function_name: version
            .map(|it| it.spec.function_name.clone())
            .unwrap_or_default(),
        version: serving_version(observed, outlook),
        function_generation,
        function_resource_version,
        executor: outlook.executor,
        hybrid: spec.is_hybrid(),
        revision: outlook.revision.clone(),
        obstacle: match &outlook.supply {
            _ if outlook.has_fallback && pooled => String::new(),
            Verdict::Bad(problem) => problem.reason.to_string(),
            _ => refusal.map(|it| it.reason.to_string()).unwrap_or_default(),
        },
        via_service: match &outlook.plan {
            Plan::Deployed(plan) => plan.via_service,
            Plan::Pool(_) => false,
            Plan::Unknown | Plan::Blocked(_) => {
                !pooled && record.is_some_and(|record| record.spec.via_service)
            }
        },
        max_requests_per_pod: if pooled || spec.is_hybrid() {
            spec.shared_slots_per_pod()
        } else {
            0
        },
        requests_per_pod: if pooled || spec.is_hybrid() {
            spec.slots_per_pod()
        } else {
            0
        },
        concurrency: spec.max_pods(),
        once_only: pooled && spec.once_only,
        min_pods: observed.warming.provision.target,
        retain_pods: spec.retain_pods,
        function_timeout: spec.timeout_seconds(),
        specialization_timeout: spec.specialization_seconds(),
        idle_timeout: spec.idle_seconds(),
        streaming: spec.streaming.clone(),
        invocation: spec.invocation.clone(),
    };
    let mut metadata = owned_meta(function, version, &observed.state.key.name, BTreeMap::new());
    let home = observed.view.settings.namespace.clone();
    metadata.annotations = Some([(labels::INSTALLED_IN.to_owned(), home)].into());
    FunctionServiceRecord {
        metadata,
        spec,
        status: None,
    }
}

fn serving_version(observed: &Observed, outlook: &Outlook) -> String {
    if let Some(version) = observed.version {
        return version.object.name().to_owned();
    }
    let serves_its_spec = !outlook.asked.is_empty()
        && outlook.revision == outlook.asked
        && outlook.caveat.is_none()
        && !outlook.has_fallback;
    match observed.record {
        Some(record) if !serves_its_spec => record.spec.version.clone(),
        _ => outlook.version.clone().unwrap_or_default(),
    }
}

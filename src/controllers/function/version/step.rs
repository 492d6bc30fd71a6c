//! One step of a version.

use serde_json::json;

use super::{
    drift, pinning, retention,
    snapshot::{as_function, put_to_rest},
    uses::{Use, Uses},
};
use crate::{
    api::{
        Function, FunctionVersion,
        common::{Problem, READY},
        function::{FunctionPhase, FunctionStatus},
        owned::owner_reference,
        reason::Reason,
        version::VersionStatus,
    },
    controllers::function::{
        effect::Step, observed::Versioned, scaling::Scaling, step::serve, view::View,
    },
    engine::{Conditions, Context, Target, Verdict, Write},
    queries::{readiness::function_not_found, versions::label_under},
    support::kubernetes::Key,
};

pub fn step(version: &FunctionVersion, view: &View, uses: &Uses, context: &Context) -> Step {
    let mut step = Step::default();
    if view.functions.uid_of(&version.record()).is_some() {
        refuse_name(&mut step, version, context);
        return step;
    }
    let function_uid = view.functions.uid_of(&version.function());
    let has_function = function_uid.is_some_and(|uid| version.is_of(&uid));
    let live = view
        .functions
        .get(&version.function())
        .filter(|_| has_function);
    if let Some(live) = &live
        && retention::run(&mut step, version, live, view, uses, context.now)
    {
        return step;
    }

    let key = Key::of(&version.metadata);
    let mut function = as_function(version, live.as_deref());
    let is_dormant = !has_function || !uses.has(Use::Calls, &key);
    if is_dormant {
        put_to_rest(&mut function);
    }
    let mut status = version.status.clone().unwrap_or_default();
    let versioned = Versioned {
        object: version,
        release: if has_function {
            pinning::release(version, &function, &mut status, view)
        } else {
            Err(function_not_found(&version.function()).into())
        },
        is_dormant,
        first_pods: if has_function && uses.has(Use::Awaits, &key) {
            first_pods(version, &function, view)
        } else {
            0
        },
    };
    if let Some(report) = serve(&mut step, &function, Some(&versioned), view, context) {
        status.running = report.status;
        drift::report(version, &function, &mut status, view, context.now);
        step.status(version, version.status.as_ref(), status, report.warnings);
    }
    if let Some(live) = &live {
        label_under(&mut step, version, live);
        adopt(&mut step, version, live);
    }
    step
}

/// A Deployment starts as large as the largest that it may take over from.
fn first_pods(version: &FunctionVersion, function: &Function, view: &View) -> u32 {
    let key = version.function();
    let others = view.lineage.of(&key);
    let others = others.iter().filter(|it| it.name() != version.name());
    let records = others.map(|it| it.record()).chain([key]);
    let serving =
        records.filter_map(|key| Some(view.records.get(&key)?.status.as_ref()?.serving_pods));
    let most = Scaling::of(function).strategy.most();
    serving.max().unwrap_or(0).min(most).max(1)
}

/// A published version goes with its Function, also after a restore has dropped its owner.
fn adopt(step: &mut Step, version: &FunctionVersion, live: &Function) {
    let has_owner = version
        .metadata
        .owner_references
        .iter()
        .flatten()
        .next()
        .is_some();
    if version.spec.published_at.is_some() && !has_owner {
        let patch = json!({"metadata": {"ownerReferences": [owner_reference(live)]}});
        step.optionally(|step| step.write(Write::Patch(Target::of(version), patch)));
    }
}

fn refuse_name(step: &mut Step, version: &FunctionVersion, context: &Context) {
    let meta = &version.metadata;
    let old = version.status.as_ref();
    let mut conditions = Conditions::new(meta, old.map(|it| &*it.running.conditions), context.now);
    let message = format!(
        "Function {:?} has the name of its record",
        version.record().name
    );
    conditions.set(
        READY,
        Verdict::Bad(Problem::new(Reason::NameConflict, message)),
    );
    let status = VersionStatus {
        running: FunctionStatus {
            observed_generation: meta.generation.unwrap_or_default(),
            phase: Some(FunctionPhase::Invalid),
            conditions: conditions.list,
            ..FunctionStatus::default()
        },
        ..old.cloned().unwrap_or_default()
    };
    step.status(version, old, status, conditions.warnings);
}

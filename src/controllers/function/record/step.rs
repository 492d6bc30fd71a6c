//! One step of a record.

use std::net::SocketAddr;

use jiff::Timestamp;

use super::{effect::Step, failures, reaping, retiring, view::View};
use crate::{
    api::{
        FunctionServiceRecord,
        common::{Problem, READY},
        reason::Reason,
        record::{Endpoint, EndpointState, RecordPhase, RecordStatus},
    },
    controllers::function::manifests,
    engine::{Conditions, Verdict},
    queries::scheduling::routers_know,
    scheduler::{Command, FunctionView, Member, Stage, Topic},
    support::{clock::age, count, kubernetes::Key},
};

pub fn step(record: &FunctionServiceRecord, view: &View, now: Timestamp) -> Step {
    let mut step = Step::default();
    let spec = &record.spec;
    // A record whose Function has gone is the garbage collector's; one that names another's is
    // nobody's.
    let state = view.scheduler.read().function(&spec.function_uid, now);
    let Some(state) = state.filter(|state| state.key == Key::of(&record.metadata)) else {
        return step;
    };
    let stored = record.status.clone().unwrap_or_default();
    retiring::retire(&mut step, spec, &state, now);
    let mut new_failures = reaping::reap(&mut step, spec, &stored, &state, now);
    new_failures.extend(failures::besides_retired(
        &mut step,
        &spec.revision,
        &stored.failures,
        &state,
        now,
    ));
    new_failures.truncate(failures::KEPT);
    match state.retry_at {
        Some(at) if at > now => step.again_in(age(now, at)),
        Some(_) => step.effect(Command::Retry(spec.function_uid.as_str().into())),
        None => {}
    }

    let load_failure = match &state.load_failure {
        Some((revision, problem)) if *revision == spec.revision => Some(problem.clone()),
        _ => None,
    };
    let old = record.status.as_ref();
    let mut conditions = Conditions::new(&record.metadata, old.map(|old| &*old.conditions), now);
    let ready = match &load_failure {
        Some(problem) => Verdict::Pending(problem.clone()),
        None if !spec.obstacle.is_empty() => Verdict::pending(
            Reason::parse(&spec.obstacle),
            "the Function's conditions say why",
        ),
        None if spec.revision.is_empty() => {
            Verdict::pending(Reason::Unresolved, "the Function's conditions say why")
        }
        None if conditions.held(READY)
            || routers_know(&mut step, &view.scheduler, Topic::Record, &record.metadata) =>
        {
            Verdict::Good
        }
        None => Verdict::routers_pending(),
    };
    conditions.set(READY, ready);
    let endpoints = endpoints(&state, view);
    let serving: Vec<_> = endpoints
        .iter()
        .filter(|endpoint| endpoint.state == EndpointState::Serving)
        .collect();
    let revision = match serving.first() {
        Some(old) if serving.iter().all(|it| it.revision != spec.revision) => &old.revision,
        _ => &spec.revision,
    };
    let status = RecordStatus {
        observed_generation: record.metadata.generation.unwrap_or_default(),
        phase: phase(&state),
        revision: revision.clone(),
        serving_pods: count(serving.len()),
        service_address: service_address(record, view),
        endpoints,
        last_start: state.last_start.clone().or(stored.last_start),
        load_failure,
        failures: failures::newest(stored.failures, &new_failures),
        conditions: conditions.list,
    };
    let warnings = new_failures
        .iter()
        .map(|it| Problem::new(it.reason.clone(), format!("pod {}: {}", it.pod, it.message)));
    step.status(record, old, status, warnings.collect());
    step
}

/// The address of the Service of the record's function, if it has one.
fn service_address(record: &FunctionServiceRecord, view: &View) -> Option<String> {
    let key = record.function();
    let name = manifests::name(&key, &record.spec.function_uid, record.spec.executor);
    let service = view.services.get(&key.sibling(&name))?;
    let ip = service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()?;
    Some(SocketAddr::new(ip, manifests::SERVICE_PORT).to_string())
}

/// Whether only its deletion is left to finish.
fn is_finished(pod: &Member) -> bool {
    pod.facts.terminating && pod.drained
}

fn phase(state: &FunctionView) -> RecordPhase {
    let any = |stage| {
        state
            .members
            .iter()
            .any(|pod| pod.stage == stage && !is_finished(pod))
    };
    if any(Stage::Serving) {
        RecordPhase::Serving
    } else if any(Stage::Loading) {
        RecordPhase::Starting
    } else if any(Stage::Draining) {
        RecordPhase::Draining
    } else {
        RecordPhase::Cold
    }
}

/// Serving pods first, then those that routers may still have a call on.
fn endpoints(state: &FunctionView, view: &View) -> Vec<Endpoint> {
    let mut listed: Vec<_> = state
        .members
        .iter()
        .filter_map(|pod| endpoint(pod, view))
        .collect();
    listed.sort_by_key(|it| (it.state != EndpointState::Serving, it.pod.clone()));
    listed
}

fn endpoint(pod: &Member, view: &View) -> Option<Endpoint> {
    let state = match pod.stage {
        Stage::Serving => EndpointState::Serving,
        Stage::Draining if pod.published && !is_finished(pod) => EndpointState::Draining,
        _ => return None,
    };
    Some(Endpoint {
        pod: pod.facts.key.name.clone(),
        uid: pod.facts.uid.to_string(),
        address: pod.address()?.to_string(),
        zone: view.sites.zone_of(&pod.facts.node),
        revision: pod.revision.clone(),
        executor: pod.facts.executor,
        state,
    })
}

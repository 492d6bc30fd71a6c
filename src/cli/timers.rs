//! `fissile timer`: runs a TimeTrigger now, suspends or resumes it, and lists its runs.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822};
use kube::client::Body;
use serde_json::{Value, json};

use super::{
    cluster::{self, Cluster},
    deadline::Deadline,
    duration,
    exit::{Code, bad_input},
    inventory::called_by,
    object::text,
    output::{Format, name, note, print, print_value},
    state::{State, condition_state},
    timer_runs::{printable, status_of, summary, table},
};
use crate::api::{
    time_trigger::{REQUEST_ACCEPTED, RUN_AT, SCHEDULED, TimeTriggerStatus, TimerRun},
    trigger::DeliveryResult,
};

const KIND: &str = "TimeTrigger";

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Run it now, even if it is suspended, and wait for the result.
    Run {
        #[command(flatten)]
        timer: Named,
        /// How long to wait for the result, such as 90s or 5m. The run goes on after that.
        #[arg(long, default_value = "20m", value_parser = duration::parse)]
        timeout: Duration,
    },
    /// Stop its schedule from starting runs.
    Suspend(Named),
    /// Follow its schedule again, from the next tick.
    Resume(Named),
    /// List its last runs, newest first.
    Runs(Named),
}

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The TimeTrigger, or a Function that has one.
    name: String,
}

pub async fn run(action: Action, common: cluster::Options) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&common).await?;
    let (Action::Run { timer, .. }
    | Action::Suspend(timer)
    | Action::Resume(timer)
    | Action::Runs(timer)) = &action;
    let timers = cluster.list(KIND).await?;
    let mut timer = choose(&timers, &timer.name, &cluster.namespace)?.clone();
    timer["kind"] = KIND.into();
    let output = common.output;
    match action {
        Action::Run { timeout, .. } => run_now(&cluster, &timer, timeout, output).await,
        Action::Suspend(_) => set_suspended(&cluster, &timer, true, output).await,
        Action::Resume(_) => set_suspended(&cluster, &timer, false, output).await,
        Action::Runs(_) => {
            let status = status_of(&timer);
            let runs = json!(Vec::from_iter(status.runs()));
            show(&timer, &runs, table(status.runs()), output)
        }
    }
}

/// A timer's own name wins over a function's, unless `function/` says which is meant.
fn choose<'a>(timers: &'a [Value], given: &str, namespace: &str) -> anyhow::Result<&'a Value> {
    let own = given.strip_prefix("timetrigger/").unwrap_or(given);
    if let Some(timer) = timers.iter().find(|it| it["metadata"]["name"] == own) {
        return Ok(timer);
    }
    let function = given.strip_prefix("function/").unwrap_or(given);
    let calling: Vec<_> = timers
        .iter()
        .filter(|timer| called_by(timer) == function)
        .collect();
    match calling[..] {
        [timer] => Ok(timer),
        [] => Err(bad_input(format!(
            "namespace {namespace:?} has no timer that is named {given:?} or calls a function of \
             that name; `fissile deploy --schedule` makes one"
        ))),
        _ => {
            let names = calling.iter().map(|timer| text(timer, "/metadata/name"));
            let names = Vec::from_iter(names).join(", ");
            Err(bad_input(format!(
                "function {function:?} has several timers; name one of {names}"
            )))
        }
    }
}

fn show(timer: &Value, data: &Value, plain: String, output: Option<Format>) -> anyhow::Result<()> {
    match output {
        Some(Format::Name) => print(format!("{}\n", name(timer))),
        Some(format) => print_value(data, format),
        None => print(plain),
    }
}

/// No run starts once the patch is stored: the operator's claim of one names the version it read.
async fn set_suspended(
    cluster: &Cluster,
    timer: &Value,
    suspend: bool,
    output: Option<Format>,
) -> anyhow::Result<()> {
    let patch = json!({"spec": {"suspend": suspend.then_some(true)}});
    let stored = cluster.patch(timer, patch).await?;
    if suspend && stored["spec"]["suspend"] != true {
        let cause = "this cluster's Fissile is too old to suspend a timer; upgrade it";
        return Err(Code::Cluster.because(cause));
    }
    let outcome = if suspend { "suspended" } else { "resumed" };
    let plain = format!("{} {outcome}\n", name(timer));
    show(timer, &stored, plain, output)
}

async fn run_now(
    cluster: &Cluster,
    timer: &Value,
    timeout: Duration,
    output: Option<Format>,
) -> anyhow::Result<()> {
    let deadline = Deadline::after(timeout);
    let function = called_by(timer);
    can_run(timer)?;
    if !function.is_empty() {
        cluster.function(function).await?;
    }
    let time = request_time(timer, cluster_time(cluster).await?)?;
    let patch = json!({"metadata": {"annotations": {RUN_AT: time}}});
    cluster.patch(timer, patch).await?;

    let run = result_of(cluster, timer, time, &deadline).await?;
    show(timer, &json!(run), summary(&run) + "\n", output)?;
    if run.result == DeliveryResult::Succeeded {
        if function.is_empty() {
            note(format!(
                "{}; `fissile runs show` says how it ends",
                printable(&run.message)
            ));
        }
        return Ok(());
    }
    let mut cause = printable(&run.message);
    if !run.request_id.is_empty() && !function.is_empty() {
        let id = printable(&run.request_id);
        let namespace = &cluster.namespace;
        cause += &format!("; see `fissile logs {function} -n {namespace} --request-id {id}`");
    }
    bail!("the run of {} did not succeed: {cause}", name(timer))
}

fn can_run(timer: &Value) -> anyhow::Result<()> {
    match condition_state(timer, SCHEDULED) {
        State::Stuck(cause) => bail!("{} cannot run: {cause}", name(timer)),
        State::Ready | State::InProgress(_) => Ok(()),
    }
}

/// A request is a time, and this machine's clock may be wrong.
async fn cluster_time(cluster: &Cluster) -> anyhow::Result<Timestamp> {
    let request = Request::get("/version").body(Body::empty())?;
    let response = cluster.client.send(request).await?;
    let date = response.headers().get(DATE);
    let date = date.and_then(|date| rfc2822::parse(date.to_str().ok()?).ok());
    Ok(date.map_or_else(Timestamp::now, |date| date.timestamp()))
}

/// A second ago, since the operator waits until a request's second is over, unless that would be
/// too old to count.
fn request_time(timer: &Value, now: Timestamp) -> anyhow::Result<Timestamp> {
    let mut second = now.as_second() - 1;
    if let Ok(created) = text(timer, "/metadata/creationTimestamp").parse::<Timestamp>() {
        second = second.max(created.as_second());
    }
    if let Some(last) = status_of(timer).last_request {
        second = second.max(last.0.as_second() + 1);
    }
    Timestamp::from_second(second).context("status.lastRequest is out of range")
}

/// The run for this request, or for a later one that took its place before it started.
fn run_for(status: &TimeTriggerStatus, request: Timestamp) -> Option<&TimerRun> {
    let serves =
        |run: &&TimerRun| run.manual && run.time.as_ref().is_some_and(|it| it.0 >= request);
    status.runs().filter(serves).last()
}

async fn result_of(
    cluster: &Cluster,
    timer: &Value,
    request: Timestamp,
    deadline: &Deadline,
) -> anyhow::Result<TimerRun> {
    let shown = name(timer);
    let mut reported_attempts = 0;
    loop {
        let live = cluster.refresh(timer).await?;
        let is_same = live["metadata"]["uid"] == timer["metadata"]["uid"];
        ensure!(is_same, "{shown} has been deleted");
        let status = status_of(&live);
        let awaited = match run_for(&status, request) {
            Some(run) if run.result != DeliveryResult::Running => return Ok(run.clone()),
            Some(run) => {
                if run.retry_time.is_some() && run.attempts > reported_attempts {
                    reported_attempts = run.attempts;
                    note(format!("{}: {}", summary(run), printable(&run.message)));
                }
                format!("the run of {shown}, which goes on")
            }
            None => {
                can_run(&live)?;
                let asked = live["metadata"]["annotations"][RUN_AT].as_str();
                let asked = asked.and_then(|time| time.parse::<Timestamp>().ok());
                ensure!(
                    asked >= Some(request),
                    "something has removed the request from {shown} before its run began"
                );
                match condition_state(&live, REQUEST_ACCEPTED) {
                    State::Ready => format!("{shown} to start the run"),
                    State::InProgress(cause) | State::Stuck(cause) => {
                        format!("{shown} to start the run ({cause})")
                    }
                }
            }
        };
        deadline.pause(&awaited).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_timers_or_that_of_a_function_with_one_timer() {
        let timers = [("report", "mail"), ("nightly", "report"), ("weekly", "mail")].map(
            |(name, function)| {
                json!({"metadata": {"name": name}, "spec": {"functionref": {"name": function}}})
            },
        );
        let chosen = |given| match choose(&timers, given, "ns") {
            Ok(timer) => text(timer, "/metadata/name").to_owned(),
            Err(error) => error.to_string(),
        };
        assert_eq!(chosen("report"), "report");
        assert_eq!(chosen("timetrigger/weekly"), "weekly");
        assert_eq!(chosen("function/report"), "nightly");
        assert!(chosen("mail").ends_with("name one of report, weekly"));
        assert!(chosen("other").contains("has no timer"));
    }

    #[test]
    fn a_request_is_never_too_old_to_count() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (created, last, expected) in [(50, None, 99), (100, None, 100), (50, Some(99), 100)] {
            let timer = json!({
                "metadata": {"creationTimestamp": at(created)},
                "status": {"lastRequest": last.map(at)},
            });
            assert_eq!(request_time(&timer, at(100)).unwrap(), at(expected));
        }
    }
}

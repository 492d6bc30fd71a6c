use std::time::Duration;

use serde_json::json;
use tokio::time::{advance, pause, resume, sleep};

use super::pod::{Call, OUR_FEATURES, Pod, SPECIALIZE, assignment, inline, layer};
use crate::protocol::{
    fetcher::{FetcherReport, PodState, ToFetcher},
    layers::{Layer, Primed, Priming, Progress, stack_id},
};

fn layers() -> Vec<Layer> {
    vec![layer("lib", &[("lib.py", "text")])]
}

fn order(pod: &Pod, layers: Vec<Layer>, imports: &[&str]) {
    let priming = Priming {
        layers,
        logins: Vec::new(),
        imports: imports.iter().map(|it| it.to_string()).collect(),
    };
    pod.send(ToFetcher::Prime(priming.into()));
}

async fn begin(pod: &mut Pod, imports: &[&str]) -> Call {
    order(pod, layers(), imports);
    pod.call("/fissile/prime").await
}

async fn working_pod() -> (Pod, Call) {
    let mut pod = Pod::generic(OUR_FEATURES).await;
    let call = begin(&mut pod, &["lib"]).await;
    (pod, call)
}

async fn ready_pod() -> Pod {
    let (pod, call) = working_pod().await;
    call.answer(200, json!({"memory": 7}));
    assert_eq!(progress(&pod).await, Progress::Ready { memory: 7 });
    pod
}

/// What an order ends in.
async fn progress(pod: &Pod) -> Progress {
    let has_ended = |report: &FetcherReport| {
        let primed = report.primed.as_ref();
        primed.is_some_and(|primed| primed.progress != Progress::Working)
    };
    pod.until(has_ended).await.primed.unwrap().progress
}

fn spoiled(import: Option<&str>, placed: bool, cause: &str) -> Progress {
    Progress::Spoiled {
        import: import.map(str::to_owned),
        placed,
        cause: cause.into(),
    }
}

async fn why_declined(pod: &Pod) -> String {
    match pod.outcome().await {
        PodState::Declined(_, why) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_pod_is_primed_topped_up_and_assigned_with_no_second_fetch() {
    let mut pod = Pod::generic(OUR_FEATURES).await;
    let folders = json!([pod.path("layers/0")]);
    for (imports, memory) in [(&[][..], 1), (&["lib"], 2)] {
        let call = begin(&mut pod, imports).await;
        assert_eq!(call.json, json!({"layers": folders, "imports": imports}));
        assert_eq!(pod.read("layers/0/lib.py"), "text");
        let working = Primed {
            stack: stack_id(&layers()),
            imports: imports.iter().map(|it| it.to_string()).collect(),
            progress: Progress::Working,
        };
        assert_eq!(pod.report().primed, Some(working));
        call.answer(200, json!({"memory": memory}));
        assert_eq!(progress(&pod).await, Progress::Ready { memory });
        assert_eq!(pod.report().state, PodState::Generic);
    }
    let primed = pod.report().primed;

    let mut unreachable = layers();
    unreachable[0].code = inline("not to be read");
    pod.assign(assignment(&unreachable));
    assert_eq!(pod.load().await["layers"], folders);
    order(&pod, layers(), &["lib", "late"]);
    pod.call("ask imports").await;
    assert_eq!(pod.report().primed, primed);
}

#[tokio::test]
async fn an_assignment_waits_for_priming_and_counts_that_as_fetching() {
    let (mut pod, call) = working_pod().await;
    pod.assign(assignment(&layers()));
    pod.until(|it| matches!(it.state, PodState::Loading(_)))
        .await;
    let wait = Duration::from_millis(50);
    sleep(wait).await;
    assert!(!pod.path("deployarchive").exists());
    call.answer(200, json!({"memory": 7}));
    pod.load().await;
    assert!(pod.report().took.0 >= wait);
}

#[tokio::test]
async fn a_primed_pod_takes_no_other_layers() {
    let other = vec![layer("other", &[("other.py", "")])];
    for wanted in [other.clone(), Vec::new()] {
        let pod = ready_pod().await;
        let primed = pod.report().primed;
        order(&pod, other.clone(), &[]);
        sleep(Duration::from_millis(1)).await;
        pod.assign(assignment(&wanted));
        assert!(why_declined(&pod).await.contains("other layers"));
        assert_eq!(pod.report().primed, primed);
    }
}

#[tokio::test]
async fn only_a_primed_runtime_declines_with_a_conflict() {
    let mut primed = ready_pod().await;
    primed.assign(assignment(&layers()));
    primed.call(SPECIALIZE).await.answer(409, "lib read TZ\n");
    assert_eq!(why_declined(&primed).await, "lib read TZ");

    let mut plain = Pod::generic(OUR_FEATURES).await;
    plain.assign(assignment(&layers()));
    plain.call(SPECIALIZE).await.answer(409, "no");
    assert!(matches!(plain.outcome().await, PodState::Failed(..)));
}

#[tokio::test]
async fn a_refused_import_spoils_the_pod_and_declines_who_waited() {
    let (pod, call) = working_pod().await;
    pod.assign(assignment(&layers()));
    pod.until(|it| matches!(it.state, PodState::Loading(_)))
        .await;
    call.answer(422, json!({"import": "lib", "cause": "it starts a thread"}));
    assert!(why_declined(&pod).await.ends_with("it starts a thread"));
    let expected = spoiled(Some("lib"), true, "it starts a thread");
    assert_eq!(progress(&pod).await, expected);
}

#[tokio::test]
async fn a_layer_that_cannot_be_placed_is_not_blamed_on_the_runtime() {
    let pod = Pod::generic(OUR_FEATURES).await;
    let mut broken = layers();
    broken[0].code = inline("x");
    order(&pod, broken, &["lib"]);
    let Progress::Spoiled { placed, cause, .. } = progress(&pod).await else {
        panic!("{:?}", pod.report());
    };
    assert!(!placed && cause.contains("Package \"lib\""), "{cause}");
}

#[tokio::test]
async fn priming_has_a_time_limit() {
    let (pod, _unanswered) = working_pod().await;
    pause();
    advance(Duration::from_secs(61)).await;
    resume();
    let expected = spoiled(None, true, "priming took more than 60s");
    assert_eq!(progress(&pod).await, expected);
}

#[tokio::test]
async fn a_restart_of_either_container_spoils_the_pod_for_good() {
    let mut runtime_exited = ready_pod().await;
    runtime_exited.restart_runtime().await;
    let mut fetcher_exited = ready_pod().await;
    fetcher_exited.restart_fetcher().await;
    for (pod, expected) in [
        (runtime_exited, spoiled(None, true, "the runtime exited")),
        (
            fetcher_exited,
            spoiled(None, false, "the fetcher restarted"),
        ),
    ] {
        pod.until(|report| {
            let progress = report.primed.as_ref().map(|primed| &primed.progress);
            report.state == PodState::Generic && progress == Some(&expected)
        })
        .await;
        order(&pod, layers(), &["lib"]);
        sleep(Duration::from_millis(1)).await;
        pod.assign(assignment(&layers()));
        assert!(
            why_declined(&pod)
                .await
                .starts_with("priming the pod failed")
        );
        assert_eq!(progress(&pod).await, expected);
    }
}

#[tokio::test]
async fn a_function_is_not_blamed_for_a_runtime_that_dies_of_priming() {
    let (mut pod, _unanswered) = working_pod().await;
    pod.assign(assignment(&layers()));
    pod.until(|it| matches!(it.state, PodState::Loading(_)))
        .await;
    pod.restart_runtime().await;
    assert!(why_declined(&pod).await.contains("the runtime"));
}

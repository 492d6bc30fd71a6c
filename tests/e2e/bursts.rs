//! Calls that come faster than pods do.

use std::time::Instant;

use crate::harness::*;

fn sharing() -> Value {
    function("probe", json!({"maxRequestsPerPod": 100}))
}

fn most_asleep(replies: &[Reply]) -> u64 {
    let asleep = |reply: &Reply| reply.json()["sharing"].as_u64().unwrap();
    replies.iter().map(asleep).max().unwrap()
}

#[test]
fn waiting_calls_share_a_pod_up_to_the_ceiling_and_computing_calls_get_more_pods() {
    let ns = Namespace::new("bursts");
    let spec = json!({"maxRequestsPerPod": 6, "concurrency": 1});
    ns.deploy(&[python(2), function("one", spec), sharing()]);

    let replies = in_parallel(8, |_| ns.call("/one/sleep?seconds=2"));
    assert_eq!(most_asleep(&replies), 6);

    let replies = in_parallel(4, |_| ns.call("/probe/burn?seconds=0.5"));
    assert!(pods_behind(&replies).len() > 1, "{replies:?}");
}

#[test]
#[ignore = "timed: `make bench` runs it on the release build"]
fn a_hundred_one_second_calls_end_within_one_and_a_half_on_very_few_pods() {
    // Alone, since it is timed.
    let ns = Namespace::exclusive("burst-timed");
    ns.deploy(&[python(3), sharing()]);
    ns.call("/probe").pod();
    until(
        "the pool is full",
        || ns.get("environment/python"),
        |it| it["status"]["readyPods"] == 3,
    );

    let start = Instant::now();
    let replies = in_parallel(100, |_| ns.call("/probe/sleep?seconds=1"));
    let took = start.elapsed();
    let pods = pods_behind(&replies).len();
    println!(
        "{took:?} on {pods} pods, with up to {} calls each",
        most_asleep(&replies)
    );
    assert!(
        took.as_secs_f64() < 1.5 && pods <= 3,
        "{took:?} on {pods} pods"
    );
}

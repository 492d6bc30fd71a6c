//! Deployments that scale on their calls in flight.

use std::{thread, time::Instant};

use crate::harness::*;

fn replicas(ns: &Namespace) -> Value {
    ns.part_of("probe", "deployment")["spec"]["replicas"].take()
}

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_function_that_only_waits_scales_within_two_seconds_and_a_long_call_outlives_the_way_down() {
    // Alone, since it is timed.
    let ns = Namespace::exclusive("in-flight");
    let probe = |scale| {
        newdeploy(
            "probe",
            merged(json!({"MinScale": 1, "MaxScale": 3}), scale),
            json!({}),
        )
    };
    ns.deploy(&[python(0), probe(json!({}))]);
    let first = ns.wait_serving("probe", 1);
    ns.part_of("probe", "hpa");
    ns.install(&[probe(json!({"TargetInFlight": 2}))]);
    until("the HPA has gone", || ns.list("hpa", ""), Vec::is_empty);
    assert_eq!(ns.pods_of("probe"), first);

    thread::scope(|scope| {
        let start = Instant::now();
        let burst = scope.spawn(|| in_parallel(9, |_| ns.call("/probe/sleep?seconds=4")));
        until("it is at MaxScale", || replicas(&ns), |count| *count == 3);
        println!("scaled after {:?}", start.elapsed());
        assert!(start.elapsed() < seconds(2), "{:?}", start.elapsed());
        ns.wait("function/probe", "says why", |it| {
            it.text("/status/decisions/replicas")
                .starts_with("3, MaxScale")
        });
        pods_behind(&burst.join().unwrap());
        ns.wait_serving("probe", 3);

        // Two calls need one pod, so at least one of them loses its own.
        let long = scope.spawn(|| in_parallel(2, |_| ns.call("/probe/sleep?seconds=40")));
        throughout(
            seconds(15),
            "it does not shrink at once",
            || replicas(&ns),
            |count| *count == 3,
        );
        until(
            "it is back at MinScale",
            || replicas(&ns),
            |count| *count == 1,
        );
        assert!(!long.is_finished());
        assert!(!pods_behind(&long.join().unwrap()).is_empty());
    });
    ns.install(&[probe(json!({}))]);
    ns.part_of("probe", "hpa");
}

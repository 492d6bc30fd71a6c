//! Pools that size themselves.

use crate::harness::*;

const BURST: usize = 5;

#[test]
#[ignore = "slow: `make test-slow` runs it"]
fn a_burst_grows_an_empty_pool_so_that_the_next_finds_pods_and_shrinking_takes_none_that_serves() {
    let ns = Namespace::exclusive("sizing");
    let pool = environment(
        "python",
        json!({"poolsize": null, "pool": {"min": 0, "max": BURST}}),
    );
    let functions = (0..2 * BURST).map(|index| function(&format!("f{index}"), json!({})));
    ns.deploy(&[pool].into_iter().chain(functions).collect::<Vec<_>>());
    let status = || ns.get("environment/python")["status"].take();
    assert_has(
        &status(),
        json!({"wantedPods": 0, "sizing": "pool.min: recent claims need no more"}),
    );

    let burst = |from| in_parallel(BURST, |index| ns.call(&format!("/f{}", from + index)));
    let slowest = |replies: &[Reply]| replies.iter().map(|reply| reply.elapsed).max().unwrap();
    let first = burst(0);
    let grown = until("the pool is full", status, |status| {
        status["readyPods"] == BURST
    });
    assert_eq!(grown["wantedPods"], BURST);
    assert_ne!(grown.text("/sizing"), "");
    let warm = ns.pods("managed=true");
    let second = burst(BURST);
    println!(
        "the slowest of the first burst took {:?}, and of the second {:?}",
        slowest(&first),
        slowest(&second)
    );
    assert_eq!(pods_behind(&second), warm);

    // A new leader waits a minute before it shrinks a pool.
    let shrunk = within(seconds(120), "the pool shrinks", status, |status| {
        status["wantedPods"].as_u64() < Some(4)
    });
    assert_mentions(shrunk.text("/sizing"), "to replace");
    until(
        "its pods have gone",
        || ns.pods("managed=true").len(),
        |count| *count < 4,
    );
    assert_eq!(ns.pods("functionName"), &pods_behind(&first) | &warm);
}

use super::*;

/// Pods with capitals belong to a Deployment.
impl Pod for &str {
    fn is_pooled(&self) -> bool {
        self.to_lowercase() == *self
    }
}

pub fn gate(per_pod: u32, max_pods: u32, pods: &[&'static str]) -> Gate<&'static str, u32> {
    let mut gate = Gate::new(Limits {
        per_pod,
        ceiling: 0,
        max_pods,
        once_only: false,
        queue: 3,
    });
    list(&mut gate, pods);
    gate
}

fn list(gate: &mut Gate<&'static str, u32>, pods: &[&'static str]) {
    gate.sync(
        &pods
            .iter()
            .map(|pod| (Uid::from(*pod), *pod))
            .collect::<Vec<_>>(),
        |_, pod| *pod,
    );
}

pub fn take(gate: &mut Gate<&'static str, u32>) -> Option<&'static str> {
    gate.try_take().map(|taken| taken.pod)
}

pub fn next(gate: &mut Gate<&'static str, u32>) -> Option<(u32, &'static str)> {
    gate.next_admitted().map(|(call, taken)| (call, taken.pod))
}

fn report(gate: &mut Gate<&'static str, u32>) -> (usize, usize) {
    let mut used = Vec::new();
    let mut drained = Vec::new();
    gate.report(&mut used, &mut drained);
    (used.len(), drained.len())
}

#[test]
fn calls_past_the_slots_wait_in_order_in_a_bounded_queue() {
    let mut gate = gate(1, 3, &["a"]);
    assert_eq!(take(&mut gate), Some("a"));
    assert_eq!(take(&mut gate), None);
    assert_eq!(gate.wanted(), 0);
    for call in 1..=3 {
        assert!(gate.enqueue(call).is_some());
    }
    assert!(gate.enqueue(4).is_none());
    assert_eq!(gate.wanted(), 3);
    gate.release("a");
    assert_eq!(take(&mut gate), None);
    assert_eq!(next(&mut gate), Some((1, "a")));
    assert_eq!(next(&mut gate), None);
}

#[test]
fn a_burst_wants_only_the_pods_that_its_slots_need() {
    let mut gate = gate(2, 500, &[]);
    for call in 1..=3 {
        assert!(gate.enqueue(call).is_some());
    }
    assert_eq!(gate.wanted(), 2);
}

#[test]
fn a_call_is_news_once_as_it_comes_even_if_it_must_wait() {
    let mut gate = gate(1, 1, &["a"]);
    take(&mut gate);
    assert_eq!([gate.take_called(), gate.take_called()], [true, false]);
    gate.enqueue(1);
    assert!(gate.take_called());
}

#[test]
fn without_a_limit_even_sequential_calls_are_spread() {
    let mut gate = gate(0, 500, &["A", "B"]);
    for pod in ["A", "B", "A"] {
        assert_eq!(take(&mut gate), Some(pod));
        gate.release(pod);
    }
}

#[test]
fn a_limit_binds_a_deployments_pods_too_and_without_one_they_take_over() {
    let mut gate = gate(1, 500, &["a", "B"]);
    for pod in [Some("a"), Some("B"), None] {
        assert_eq!(take(&mut gate), pod);
    }
    gate.release("a");
    gate.limits.per_pod = 0;
    assert_eq!((take(&mut gate), gate.load()), (Some("B"), 2));
}

proptest::proptest! {
    #[test]
    fn no_order_of_events_overfills_a_pod_jumps_the_queue_or_idles_a_slot(
        per_pod in 1..3_u32,
        events in proptest::collection::vec((0..6, 0..3_usize), 0..80),
    ) {
        const PODS: [&str; 3] = ["a", "b", "c"];
        let mut gate = gate(per_pod, 3, &[]);
        let mut calls = Vec::new();
        let mut open = Vec::new();
        let mut retired = Vec::new();
        let mut last_admitted = 0;
        for (time, (event, index)) in (1..).zip(events) {
            let pod = PODS[index];
            match event {
                0..3 => {
                    gate.enqueue(time);
                }
                3 if index < calls.len() => gate.release(calls.remove(index)),
                4 => {
                    gate.grant(&pod.into(), || pod);
                    open.push(pod);
                }
                5 => {
                    gate.retire(&pod.into());
                    retired.push(pod);
                }
                _ => {}
            }
            while let Some((arrived, pod)) = next(&mut gate) {
                assert!(last_admitted < arrived);
                assert!(!retired.contains(&pod));
                last_admitted = arrived;
                calls.push(pod);
            }
            let load = |pod: &&str| count(calls.iter().filter(|on| *on == pod).count());
            assert!(PODS.iter().all(|pod| load(pod) <= per_pod) && gate.waiting() <= 3);
            let is_full = |pod: &&str| retired.contains(pod) || load(pod) == per_pod;
            assert!(gate.waiting() == 0 || open.iter().all(is_full));
        }
    }
}

#[test]
fn a_granted_pod_survives_a_record_that_does_not_list_it_yet() {
    let mut gate = gate(9, 5, &[]);
    gate.grant(&"a".into(), || "a");
    list(&mut gate, &[]);
    assert_eq!(take(&mut gate), Some("a"));
    list(&mut gate, &["a"]);
    list(&mut gate, &[]);
    assert_eq!(take(&mut gate), None);
}

#[test]
fn a_retired_pod_is_drained_only_after_its_call_and_a_stale_record_does_not_revive_it() {
    let mut gate = gate(2, 5, &["a"]);
    take(&mut gate).unwrap();
    gate.retire(&"a".into());
    assert_eq!((report(&mut gate), report(&mut gate)), ((1, 0), (1, 0)));
    gate.release("a");
    assert_eq!((report(&mut gate), report(&mut gate)), ((0, 1), (0, 0)));
    list(&mut gate, &["a"]);
    assert_eq!(take(&mut gate), None);
}

#[test]
fn a_once_only_pod_is_spent_by_its_first_call() {
    let mut gate = gate(1, 5, &["a"]);
    gate.limits.once_only = true;
    assert_eq!(take(&mut gate), Some("a"));
    gate.release("a");
    assert_eq!(take(&mut gate), None);
    assert_eq!(gate.rejections(false), [("a".into(), Rejection::Spent)]);
    assert_eq!(
        (gate.rejections(false).len(), gate.rejections(true).len()),
        (0, 1)
    );
}

#[test]
fn a_new_leader_hears_of_a_pod_that_the_last_retired_and_again_if_it_grants_it() {
    let mut gate = gate(1, 5, &["a"]);
    gate.retire(&"a".into());
    assert_eq!(gate.rejections(false), []);
    assert_eq!(gate.rejections(true), [("a".into(), Rejection::Spent)]);
    gate.grant(&"a".into(), || "a");
    assert_eq!(take(&mut gate), None);
    assert_eq!(gate.rejections(false), [("a".into(), Rejection::Spent)]);
}

#[test]
fn a_refusal_spares_calls_that_an_old_pod_can_still_serve() {
    let mut gate = gate(1, 5, &["a"]);
    take(&mut gate).unwrap();
    gate.enqueue(1);
    assert!(gate.refuse().is_empty());
    list(&mut gate, &[]);
    assert_eq!(gate.refuse(), [1]);
}

#[test]
fn a_pod_of_the_routers_zone_is_preferred_until_it_has_twice_the_calls() {
    let mut gate = gate(0, 9, &["FAR", "NEAR"]);
    gate.set_far(&["FAR"].into());
    for _ in 0..5 {
        assert_eq!(take(&mut gate), Some("NEAR"));
        gate.release("NEAR");
    }
    let taken = Vec::from_iter((0..30).map(|_| take(&mut gate)));
    let near = taken.iter().filter(|pod| **pod == Some("NEAR")).count();
    assert_eq!(near, 20);

    gate.pause("NEAR");
    assert_eq!(take(&mut gate), Some("FAR"));
}

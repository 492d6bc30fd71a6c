use proptest::prelude::*;

use super::model::{
    MOST_GROWTH, Model,
    Step::{self, Compute, Locked, Wait},
};

const SLEEP: [Step; 2] = [Compute(1), Wait(1000)];
const BURN: [Step; 1] = [Compute(1000)];

fn sharing() -> Model {
    Model::warm(1, 100)
}

fn strict() -> Model {
    Model::warm(1, 0)
}

/// Calls come evenly for five seconds. Returns the most that waited in the last one.
fn steady(model: &mut Model, per_second: u64, steps: &[Step]) -> usize {
    let mut most_waiting = 0;
    for millis in 0..5000 {
        for _ in millis * per_second / 1000..(millis + 1) * per_second / 1000 {
            model.call(steps);
        }
        model.tick();
        if millis >= 4000 {
            most_waiting = most_waiting.max(model.gate.waiting());
        }
    }
    most_waiting
}

#[test]
fn a_hundred_sleeping_calls_share_one_pod_warm_or_cold_and_again() {
    for mut model in [sharing(), Model::cold(1, 100)] {
        for _ in 0..3 {
            let took = model.burst(100, &SLEEP);
            assert!(took < 1300, "{took}");
            assert_eq!((model.most_wanted, model.most_on_a_pod), (1, 100));
            model.rest();
        }
    }
}

#[test]
fn sleeping_calls_that_are_slow_to_start_get_no_pod_for_that() {
    let mut model = sharing();
    model.burst(100, &[Compute(4), Wait(1000)]);
    assert_eq!(model.most_wanted, 1);
}

#[test]
fn calls_beyond_the_ceiling_get_pods_at_once() {
    let mut model = Model::warm(1, 25);
    let took = model.burst(100, &SLEEP);
    assert!(took < 1300, "{took}");
    assert_eq!((model.pods(), model.most_on_a_pod), (4, 25));
}

#[test]
fn computing_calls_spread_as_without_sharing_and_once_known_lose_no_time() {
    let mut model = sharing();
    let took = model.burst(100, &BURN);
    let unshared = strict().burst(100, &BURN);
    assert!(took <= unshared + 50, "{took} {unshared}");
    assert_eq!(model.most_on_a_pod, 1);

    model.rest();
    for _ in 0..50 {
        model.call(&BURN);
    }
    assert_eq!(model.gate.wanted(), 50);
}

#[test]
fn what_was_learned_from_other_calls_does_not_hold_for_long() {
    let mut model = sharing();
    model.burst(100, &SLEEP);
    model.most_on_a_pod = 0;
    model.burst(20, &BURN);
    assert!(model.most_on_a_pod <= 4, "{}", model.most_on_a_pod);
    model.rest();
    let took = model.burst(100, &SLEEP);
    assert!(took < 1300, "{took}");
}

#[test]
fn calls_that_wait_and_then_compute_or_queue_for_a_lock_are_not_overpacked_twice() {
    let cases: [(&[Step], usize); 2] = [(&[Wait(200), Compute(100)], 4), (&[Locked(100)], 2)];
    for (steps, most) in cases {
        let mut model = sharing();
        let first = model.burst(100, steps);
        model.rest();
        let second = model.burst(100, steps);
        assert!(model.most_on_a_pod <= most, "{}", model.most_on_a_pod);
        assert!(second * 2 < first, "{first} {second}");
    }
}

#[test]
fn a_pod_is_not_filled_past_its_memory_or_if_it_must_be_alone() {
    let mut model = sharing();
    model.call_memory = 20;
    model.memory_limit = Some(256);
    model.burst(100, &SLEEP);
    assert!((4..=9).contains(&model.most_on_a_pod) && model.pods() > 3);

    let mut model = sharing();
    model.alone = true;
    let took = model.burst(100, &SLEEP);
    assert!(took <= strict().burst(100, &SLEEP) + 10, "{took}");
    assert_eq!((model.most_on_a_pod, model.gate.max_calls()), (1, 1));
}

#[test]
fn a_pod_that_died_under_its_calls_is_remembered_and_one_cut_call_is_not() {
    for (cut, most) in [(1, 100), (100, 25)] {
        let mut model = sharing();
        for _ in 0..100 {
            model.call(&SLEEP);
        }
        while model.gate.waiting() > 0 {
            model.tick();
        }
        for _ in 0..cut {
            model.gate.note_hang_up("0");
        }
        model.rest();
        model.burst(100, &SLEEP);
        assert_eq!(model.most_on_a_pod, most);
    }
}

#[test]
fn short_calls_at_a_steady_rate_get_the_pods_that_their_cpu_needs() {
    for (per_second, pods) in [(300, 1..=1), (1500, 2..=4)] {
        let mut model = sharing();
        let waiting = steady(&mut model, per_second, &[Compute(1), Wait(20)]);
        assert!(pods.contains(&model.pods()), "{}", model.pods());
        assert!(waiting <= 10, "{waiting}");
    }
}

#[test]
fn a_runtime_that_tells_nothing_shares_only_what_latency_allows() {
    for (step, most) in [(Wait(100), 8..=100), (Compute(100), 1..=3)] {
        let mut model = sharing();
        model.tells_load = false;
        model.burst(1, &[step]);
        model.burst(300, &[step]);
        let shared = model.most_on_a_pod;
        assert!(most.contains(&shared), "{step:?} {shared}");
        assert!(model.questions <= model.pods());
    }
}

#[test]
fn no_pod_is_asked_while_no_call_has_waited() {
    let mut model = sharing();
    steady(&mut model, 10, &[Wait(20)]);
    assert_eq!(model.questions, 0);
    let mut model = strict();
    model.burst(100, &SLEEP);
    assert_eq!(model.questions, 0);
}

#[test]
fn a_hybrids_deployment_is_sized_by_the_pods_that_shared_calls_need() {
    let mut model = sharing();
    for _ in 0..50 {
        model.call(&SLEEP);
    }
    for _ in 0..500 {
        model.tick();
    }
    assert_eq!((model.most_on_a_pod, model.gate.load()), (50, 1));
}

#[test]
fn a_paced_burst_ends_no_later_on_fewer_pods() {
    let burst = |reviews, starts_at_once| {
        let mut model = strict();
        model.reviews = reviews;
        model.starts_at_once = starts_at_once;
        (model.burst(100, &SLEEP), model.pods_started)
    };
    let unpaced = burst(false, MOST_GROWTH);
    for paced in [burst(true, MOST_GROWTH), burst(true, 4)] {
        assert!(paced.0 <= unpaced.0, "{paced:?} {unpaced:?}");
        assert!(paced.1 < unpaced.1, "{paced:?} {unpaced:?}");
    }
    // Where the pool starts few at a time, little is left to save. Starts that overlap differently
    // move the end by a few milliseconds.
    let both = burst(true, 4);
    let pool_only = burst(false, 4);
    assert!(both.0 <= pool_only.0 + 10, "{both:?} {pool_only:?}");
    assert!(both.1 < pool_only.1, "{both:?} {pool_only:?}");
}

#[test]
fn pacing_delays_neither_a_few_long_calls_nor_a_queue_that_is_fed() {
    let run = |reviews| {
        let mut long = strict();
        long.reviews = reviews;
        let mut fed = strict();
        fed.reviews = reviews;
        steady(&mut fed, 100, &[Wait(100)]);
        (long.burst(9, &[Wait(20_000)]), fed.pods())
    };
    assert_eq!(run(true), run(false));
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (1..60_u32).prop_map(Wait),
        (1..20_u32).prop_map(Compute),
        (1..20_u32).prop_map(Locked),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn any_calls_end_and_none_passes_the_ceiling_or_waits_with_no_demand(
        per_pod in 1..4_u32,
        ceiling in 0..20_u32,
        tells_load: bool,
        memory_limit in prop::option::of(0..200_u64),
        bursts in prop::collection::vec(
            (1..40_usize, prop::collection::vec(step(), 1..4), 0..200),
            1..6,
        ),
    ) {
        let mut model = Model::cold(per_pod, ceiling);
        model.tells_load = tells_load;
        model.memory_limit = memory_limit;
        for (calls, steps, pause) in bursts {
            for _ in 0..calls {
                model.call(&steps);
            }
            for _ in 0..pause {
                model.tick();
                let waiting = model.gate.waiting();
                let wanted = model.gate.wanted() as usize;
                prop_assert_eq!(waiting > 0, wanted > 0);
                prop_assert!(wanted <= model.pods() + waiting);
            }
        }
        model.burst(0, &[]);
        prop_assert!(model.most_on_a_pod <= per_pod.max(ceiling) as usize);
        model.rest();
        prop_assert!(!model.gate.needs_review());
    }
}

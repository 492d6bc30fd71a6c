use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::bench::{Bench, heard};
use crate::{
    api::{workflow::WorkflowSpec, workflow_run::Phase},
    durable::{
        calls::verdict::Tried,
        error::Result,
        queue::{Claim, Work},
        runs::{self, find, rows::Run, view},
        transaction::Transaction,
    },
    protocol::durable::RunView,
};

fn task(function: &str, more: Value) -> Value {
    let mut task = json!({"type": "Task", "function": {"name": function}});
    json_patch::merge(&mut task, &more);
    task
}

fn key(claim: &Claim) -> String {
    let Some(Work::Step { headers, .. }) = &claim.work else {
        panic!("it is no step");
    };
    headers.to_map()["idempotency-key"]
        .to_str()
        .unwrap()
        .to_owned()
}

fn body(claim: &Claim) -> &str {
    str::from_utf8(&claim.body).unwrap()
}

impl Bench {
    fn start(&mut self, states: Value, input: &str) {
        let spec: WorkflowSpec =
            serde_json::from_value(json!({"startAt": "a", "states": states})).unwrap();
        spec.check().unwrap();
        let mut run = Run {
            id: "r".into(),
            namespace: "a".into(),
            ..Run::default()
        };
        run.progress.versions = BTreeMap::from([("f".into(), "f:f-v1".into())]);
        self.run(|tx| runs::start(tx, &run, &spec, input.as_bytes()))
            .unwrap();
    }

    fn act(&mut self, action: impl FnOnce(&mut Transaction, Run) -> Result<Run>) -> RunView {
        self.run(|tx| {
            let run = find(tx, "a", "r").unwrap();
            let run = action(tx, run).unwrap();
            view::show(tx.sql, run).unwrap()
        })
    }

    fn view(&mut self) -> RunView {
        self.act(|_, run| Ok(run))
    }

    fn output(&mut self) -> String {
        let run = self.view();
        assert_eq!(run.phase, Phase::Succeeded, "{run:?}");
        run.output.unwrap().get().to_owned()
    }
}

#[test]
fn a_loop_has_its_retries_and_a_key_for_each_visit_and_keeps_large_numbers() {
    let mut bench = Bench::new();
    let more =
        json!({"retry": {"maxAttempts": 2}, "inputPath": "$.n", "resultPath": "$.n", "next": "b"});
    let choice = json!({"type": "Choice", "choices": [{"variable": "$.n", "numericLessThan": 3, "next": "a"}], "default": "c"});
    bench.start(
        json!({"a": task("f", more), "b": choice, "c": {"type": "Succeed"}}),
        r#"{"id":123456789012345678901234567890,"n":0}"#,
    );
    let mut tries = HashMap::<String, u32>::new();
    for _ in 0..4 {
        bench.work(|claim| {
            assert_eq!(claim.lane, "a/f:f-v1");
            let count = tries.entry(key(claim)).or_default();
            *count += 1;
            heard(
                if *count == 1 { 503 } else { 200 },
                &(body(claim).parse::<u32>().unwrap() + 1).to_string(),
            )
        });
        bench.now += 1000;
    }
    assert_eq!(
        bench.output(),
        r#"{"id":123456789012345678901234567890,"n":3}"#
    );
    assert_eq!(Vec::from_iter(tries.into_values()), [2, 2, 2]);
    bench.assert_all_goes();
}

#[test]
fn a_map_that_fails_and_is_resumed_repeats_no_step_that_had_ended() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new();
        let items = json!(Vec::from_iter(0..if seed == 0 { 0 } else { rng.u32(..40) })).to_string();
        let branch = json!({"startAt": "x", "states": {"x": task("f", json!({"next": "y"})), "y": task("g", json!({"end": true}))}});
        let limit = rng.usize(1..30);
        let map = json!({"type": "Map", "itemsPath": "$", "maxConcurrency": limit, "branches": [branch], "end": true});
        bench.start(json!({"a": map}), &items);
        let mut ended = Vec::new();
        while bench.view().phase != Phase::Succeeded {
            let mut has_failed = false;
            bench.work(|claim| {
                assert!(!ended.contains(&key(claim)), "seed {seed}");
                has_failed |= rng.u8(..8) == 0;
                if !has_failed {
                    ended.push(key(claim));
                }
                heard(if has_failed { 400 } else { 200 }, body(claim))
            });
            if has_failed {
                assert_eq!(bench.view().error_type, "Fission.BranchFailed");
                bench.act(|tx, run| runs::resume(tx, run, None));
            }
        }
        assert_eq!(bench.output(), items, "seed {seed}");
        bench.assert_all_goes();
    }
}

#[test]
fn a_signal_may_come_early_or_not_at_all_and_a_run_times_out() {
    let mut bench = Bench::new();
    let catch = json!([{"errorType": "Fission.Timeout", "next": "d", "resultPath": "$.late"}]);
    let states = json!({
        "a": {"type": "Wait", "duration": "1s", "next": "b"},
        "b": {"type": "Signal", "signal": "go", "resultPath": "$.first", "next": "c"},
        "c": {"type": "Signal", "signal": "go", "timeout": "1s", "catch": catch, "end": true},
        "d": {"type": "Signal", "signal": "go", "resultPath": "$.late", "end": true},
    });
    bench.start(states, "");
    bench.act(|tx, run| runs::signal(tx, run, "go", b"1"));
    for (pause, state) in [(999, "a"), (1, "c"), (1000, "d"), (24 * 3_600_000, "d")] {
        bench.now += pause;
        bench.work(|_| unreachable!());
        assert_eq!(bench.view().state, state);
    }
    assert_eq!(bench.view().phase, Phase::TimedOut);
    bench.act(|tx, run| runs::resume(tx, run, None));
    bench.act(|tx, run| runs::signal(tx, run, "go", b"2"));
    assert_eq!(bench.output(), r#"{"first":1,"late":2}"#);
    bench.assert_all_goes();
}

#[test]
fn branches_that_end_at_once_are_spread_over_transactions() {
    let mut bench = Bench::new();
    let branch = json!({"startAt": "x", "states": {"x": {"type": "Succeed"}}});
    let map = json!({"type": "Map", "itemsPath": "$", "branches": [branch], "end": true});
    let items = json!(Vec::from_iter(0..300)).to_string();
    bench.start(json!({"a": map}), &items);
    assert_eq!(bench.view().branches, Some((15, 300)));
    bench.work(|_| unreachable!());
    assert_eq!(bench.output(), items);
    bench.assert_all_goes();
}

#[test]
fn a_run_that_keeps_growing_stops_at_twice_the_quota_and_an_answer_may_be_too_large() {
    let mut bench = Bench::new();
    bench.limits.namespace_quota = 100_000;
    let catch = json!([{"errorType": "other", "next": "b"}]);
    let states =
        json!({"a": task("f", json!({"next": "a", "catch": catch})), "b": {"type": "Succeed"}});
    bench.start(states, "");
    bench.work(|_| heard(200, &"x".repeat(20_000)));
    assert!(bench.view().cause.unwrap().get().contains("namespaceQuota"));
    let used = bench.run(|tx| tx.usage("a")).unwrap().bytes;
    assert!((200_000..202_000).contains(&used), "{used}");

    bench.limits.namespace_quota = 1 << 20;
    bench.act(|tx, run| runs::resume(tx, run, None));
    bench.work(|_| heard(200, &format!("[{}1]", "{},".repeat(50_000))));
    assert!(bench.view().cause.unwrap().get().contains("30000 objects"));
    bench.assert_all_goes();
}

/// The file is what `backup::write` made of one waiting run and one queued call. It never changes.
#[test]
fn a_backup_of_schema_1_is_restored_and_goes_on() {
    let mut bench = Bench::new();
    bench
        .restore(include_bytes!("schema-1.jsonl"), "a")
        .unwrap();
    let call = bench.claim().remove(0);
    assert_eq!((&*call.lane, body(&call)), ("a/g", "body"));
    bench.settle(&call, Tried::Heard(heard(200, "")));
    bench.act(|tx, run| runs::signal(tx, run, "go", b"2"));
    bench.work(|claim| heard(200, &format!("[{},{:?}]", body(claim), claim.lane)));
    assert_eq!(bench.output(), r#"[{"n":1,"s":2},"a/f:f-v1"]"#);
    bench.assert_all_goes();
}

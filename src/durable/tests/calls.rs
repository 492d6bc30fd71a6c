use std::time::Duration;

use serde_json::{Value, json};

use super::bench::{Bench, heard};
use crate::{
    delivery::Miss,
    durable::{
        backup,
        calls::{accept, manage, verdict::Tried, view},
        error::{Error, Result},
        lanes::Room,
        queue,
        sql::schema,
        worker::Worker,
    },
    protocol::durable::{CallView, Receipt, Submission, new_id},
};

fn call(target: &str, invocation: Value) -> Submission {
    Submission {
        id: new_id(),
        namespace: "a".into(),
        target: target.into(),
        method: "POST".into(),
        path: "/".into(),
        invocation: serde_json::from_value(invocation).unwrap(),
        ..Submission::default()
    }
}

impl Bench {
    fn accept(&mut self, submission: &Submission) -> Result<Receipt> {
        self.run(|tx| accept(tx, submission, b"\xffbody"))
    }

    fn show(&mut self, id: &str) -> CallView {
        self.run(|tx| view::show(tx.sql, Some("a"), id)).unwrap()
    }

    fn answer(&mut self, tried: Tried) {
        let claims = self.claim();
        assert_eq!(claims.len(), 1);
        self.settle(&claims[0], tried);
    }
}

fn status<T>(result: Result<T>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(Error::Refused(status, _)) => status.as_u16(),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn only_the_functions_own_failures_use_attempts_and_a_redriven_call_runs() {
    let mut bench = Bench::new();
    let invocation = json!({"retry": {"maxAttempts": 2, "jitter": false}, "onFailure": {"function": {"name": "g"}}});
    let id = bench.accept(&call("f", invocation)).unwrap().id;
    bench.answer(Tried::Missed(Miss::Unsent("no pod".into())));
    bench.answer(Tried::Missed(Miss::Lost("no router".into())));
    bench.answer(Tried::Heard(heard(500, "")));
    assert!(bench.claim().is_empty());
    bench.now += 1000;
    bench.answer(Tried::Heard(heard(500, "sorry")));
    let dead = bench.show(&id);
    assert_eq!((&*dead.reason, dead.attempts), ("retries exhausted", 2));
    assert_eq!(
        status(bench.run(|tx| view::show(tx.sql, Some("b"), &id))),
        404
    );

    let told = bench.claim().remove(0);
    let envelope: Value = serde_json::from_slice(&told.body).unwrap();
    assert_eq!(
        (&*told.lane, &envelope["responsePayload"]),
        ("a/g", &json!("c29ycnk="))
    );
    bench.settle(&told, Tried::Heard(heard(200, "")));

    bench.now += 7 * 3_600_000;
    assert!(!bench.run(|tx| manage::redrive(tx, Some("b"), &id)).unwrap());
    assert!(bench.run(|tx| manage::redrive(tx, Some("a"), &id)).unwrap());
    let again = bench.claim().remove(0);
    assert!(again.deadline > bench.now && again.body == b"\xffbody"[..]);
    for _ in 0..2 {
        bench.settle(&again, Tried::Heard(heard(200, "done")));
    }
    assert_eq!(bench.show(&id).state, "succeeded");
    bench.assert_all_goes();
}

#[test]
fn a_key_belongs_to_one_function_and_its_result_to_one_caller() {
    let mut bench = Bench::new();
    let keyed = |target, caller: &str| Submission {
        dedup_key: "k".into(),
        caller: caller.into(),
        ..call(target, json!({}))
    };
    let first = bench.accept(&keyed("f", "me")).unwrap();
    bench.answer(Tried::Heard(heard(200, "")));
    assert_eq!(bench.accept(&keyed("f:prod", "me")).unwrap(), first);
    assert_eq!(
        bench.accept(&keyed("f", "you")).unwrap(),
        Receipt {
            is_callers: false,
            ..first
        }
    );
    let other = bench.accept(&keyed("g", "me")).unwrap();
    bench.run(|tx| manage::cancel(tx, "a", &other.id)).unwrap();
    assert!(bench.claim().is_empty());
    bench.assert_all_goes();
}

#[test]
fn a_quota_or_a_full_volume_refuses_new_calls_and_ends_those_that_it_has() {
    let mut bench = Bench::on_sqlite(4 << 20);
    bench.limits.namespace_pending = 1;
    bench.accept(&call("f", json!({}))).unwrap();
    assert_eq!(status(bench.accept(&call("f", json!({})))), 429);
    bench.limits.namespace_pending = 1000;
    let mut statuses =
        (0..100).map(|_| status(bench.run(|tx| accept(tx, &call("f", json!({})), &[0; 100_000]))));
    assert_eq!(statuses.find(|it| *it != 200), Some(507));
    for claim in bench.claim() {
        bench.settle(&claim, Tried::Heard(heard(200, "")));
    }
    bench.assert_all_goes();
    assert_eq!(status(bench.accept(&call("f", json!({})))), 200);
}

#[test]
fn a_backup_is_taken_whole_or_not_at_all_and_brings_back_what_was_running() {
    let mut from = Bench::on_sqlite(u64::MAX);
    let id = from.accept(&call("f", json!({}))).unwrap().id;
    from.claim();
    let mut saved = Vec::new();
    backup::write(&mut *from.source.connect().unwrap(), &mut saved).unwrap();
    let mut to = Bench::new();
    assert_eq!(
        Vec::from_iter(to.restore(&saved, "b").unwrap().skipped_namespaces),
        ["a"]
    );
    let restore = |bytes: &[u8]| to.restore(bytes, "a").ok().map(|it| it.rows);
    assert_eq!(
        [
            restore(&saved[..saved.len() - 10]),
            restore(&saved),
            restore(&saved)
        ],
        [None, Some(1), Some(0)]
    );
    to.run(|tx| queue::release(tx, |_, _| false)).unwrap();
    to.answer(Tried::Heard(heard(200, "")));
    assert_eq!(to.show(&id).state, "succeeded");
    to.assert_all_goes();
}

#[test]
fn the_worker_starts_a_call_when_it_is_due_and_again_if_it_is_dropped() {
    let bench = Bench::new();
    let (claimed, mut claims) = tokio::sync::mpsc::unbounded_channel();
    let database = Worker::start(
        bench.source.clone(),
        bench.limits,
        Box::new(|_| 10),
        claimed,
    )
    .unwrap();
    let delay = Duration::from_millis(200);
    let submission = Submission {
        delay,
        ..call("f", json!({}))
    };
    let began = std::time::Instant::now();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let spoilt = database.run(|tx| Ok(tx.sql.script("no statement")?));
        let (spoilt, receipt) =
            tokio::join!(spoilt, database.run(move |tx| accept(tx, &submission, b"")));
        assert!(spoilt.is_err());
        let id = receipt.unwrap().id;
        for _ in 0..2 {
            let claim = tokio::time::timeout(Duration::from_secs(60), claims.recv())
                .await
                .unwrap()
                .unwrap();
            assert!(claim.id == id && began.elapsed() >= delay - Duration::from_millis(1));
        }
    });
}

#[test]
fn large_calls_are_taken_a_few_at_a_time() {
    let mut bench = Bench::new();
    for _ in 0..10 {
        bench
            .run(|tx| accept(tx, &call("f", json!({})), &[0; 100_000]))
            .unwrap();
    }
    let room = Room {
        calls: 10,
        slots: 8,
    };
    assert_eq!(
        bench
            .run(|tx| queue::claim(tx, "a/f", room))
            .unwrap()
            .0
            .len(),
        3
    );
}

#[test]
fn a_database_of_a_later_release_is_refused() {
    let mut bench = Bench::new();
    bench
        .run(|tx| schema::set_fact(tx.sql, "schema", "1000"))
        .unwrap();
    let refusal = schema::migrate(&mut *bench.source.connect().unwrap()).unwrap_err();
    assert!(refusal.to_string().contains("upgrade it"));
}

//! Asynchronous calls and workflow runs, while everything that they pass is killed at random.

mod work;

use std::{collections::BTreeSet, thread, time::Instant};

use self::work::{Accepted, Collector, FUNCTION};
use crate::{harness::*, node::replace_pods_in_back_off, replicas::*, report::Finding};

pub const SQLITE: &str = "durable-sqlite";
pub const POSTGRES: &str = "durable-postgresql";
const SECRET: &str = "chaos-postgres";
/// Each kind of victim is killed at least this often.
const ROUNDS: usize = 2;
const READERS: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Victim {
    Durable,
    Router,
    Operator,
    Function,
    Postgres,
}

/// Returns whether it passed.
pub fn run_on(database: &str, seed: u64) -> bool {
    println!("{database}, seed {seed}");
    let ns = Namespace::exclusive("chaos-durable");
    let collector = Collector::start();
    work::install(&ns, &collector);
    let mut postgres = (database == POSTGRES).then(Postgres::start);
    let _settings = postgres.as_ref().map(|server| {
        server.publish(SECRET);
        Settings::apply(&ns, json!({"durable": {"postgresSecret": SECRET}}))
    });
    wait_until_settled("durable");

    let mut random = fastrand::Rng::with_seed(seed);
    let mut victims = vec![
        Victim::Durable,
        Victim::Router,
        Victim::Operator,
        Victim::Function,
    ];
    victims.extend(postgres.is_some().then_some(Victim::Postgres));
    let start = Instant::now();
    let accepted = thread::scope(|scope| {
        let callers = scope.spawn(|| work::submit_all(&ns));
        let mut round = 0;
        while round < ROUNDS || !callers.is_finished() {
            random.shuffle(&mut victims);
            for victim in &victims {
                thread::sleep(seconds(2).mul_f64(1.0 + random.f64()));
                println!("{:>7.1} s  {victim:?}", start.elapsed().as_secs_f64());
                kill(*victim, &ns, postgres.as_mut(), &mut random);
            }
            round += 1;
        }
        callers.join().unwrap()
    });
    let findings = judge(&ns, &accepted, &collector);
    for finding in &findings {
        finding.print();
    }
    kubectl(SYSTEM, &["delete", "secret", SECRET, "--ignore-not-found"]);
    findings.iter().all(Finding::passes)
}

fn is_up(pod: &Value) -> bool {
    let mut conditions = pod.list("/status/conditions").iter();
    !pod.is_terminating() && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// Returns once the roles are whole again.
fn kill(
    victim: Victim,
    ns: &Namespace,
    postgres: Option<&mut Postgres>,
    random: &mut fastrand::Rng,
) {
    let candidates = || {
        let pods = match victim {
            Victim::Durable => role_pods("durable"),
            Victim::Router => role_pods("router"),
            Victim::Operator => vec![Replicas::settled().leader],
            Victim::Function | Victim::Postgres => {
                ns.list("pods", &format!("functionName={FUNCTION}"))
            }
        };
        Vec::from_iter(pods.into_iter().filter(is_up))
    };
    if let (Victim::Postgres, Some(server)) = (victim, postgres) {
        server.kill();
        thread::sleep(seconds(2));
        server.restart();
    } else {
        let pods = until("there is a victim", candidates, |it| !it.is_empty());
        run(&signal_command(
            &pods[random.usize(..12) % pods.len()],
            "SIGKILL",
        ));
    }
    thread::sleep(seconds(2));
    let is_whole = || {
        replace_pods_in_back_off();
        let durable = role_pods("durable");
        Replicas::observe().is_ok() && !durable.is_empty() && durable.iter().all(is_up)
    };
    within(seconds(120), "the roles are whole again", is_whole, |it| {
        *it
    });
}

fn judge(ns: &Namespace, accepted: &[Accepted], collector: &Collector) -> [Finding; 4] {
    let end = Instant::now() + seconds(300);
    let read = |first: usize| {
        let client = client();
        let share = accepted.iter().skip(first).step_by(READERS);
        Vec::from_iter(share.map(|work| work.marks(ns, &client, end)))
    };
    let mut marks = Vec::new();
    let mut lost = Vec::new();
    for outcome in in_parallel(READERS, read).into_iter().flatten() {
        match outcome {
            Ok(stored) => marks.extend(stored),
            Err(cause) => lost.push(cause),
        }
    }
    let executions = collector.executions();
    let repeated = executions.values().filter(|it| it.len() > 1).count();
    println!(
        "{} calls and runs accepted; {repeated} of {} calls and steps were repeated",
        accepted.len(),
        executions.len()
    );

    // An attempt that was given up may overlap its repeat. None may begin after the stored answer.
    let rerun = marks.iter().filter(|(work, answer)| {
        let (mark, answered) = answer.split_once(' ').unwrap();
        let all = &executions[work];
        assert!(all.iter().any(|it| it["mark"] == mark), "{work}: {answer}");
        all.iter()
            .any(|it| it["began"].as_f64() > answered.parse().ok())
    });
    let rekeyed = executions
        .iter()
        .filter(|(_, all)| all.iter().any(|it| it["key"] != all[0]["key"]));
    let mut keys = BTreeSet::new();
    let sharing = executions
        .iter()
        .filter(|(_, all)| !keys.insert(all[0].text("/key")));
    let show = |work: &String| format!("{work}: {:?}", executions.get(work));
    [
        Finding::forbidden("accepted calls and runs that did not succeed", lost),
        Finding::forbidden(
            "calls and steps that ran again once finished",
            rerun.map(|it| show(&it.0)),
        ),
        Finding::forbidden("repeats with another key", rekeyed.map(|it| show(it.0))),
        Finding::forbidden(
            "calls and steps with another's key",
            sharing.map(|it| show(it.0)),
        ),
    ]
}

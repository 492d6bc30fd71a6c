//! Thousands of function pods on simulated nodes: how fast cold starts are decided, and what a
//! change of leader takes. The operators, routers and control plane are real.

mod nodes;
mod sources;
mod stand_ins;

use std::time::Instant;

pub use self::nodes::remove_nodes;
use self::{
    nodes::Nodes,
    stand_ins::{StandIn, StandIns},
};
use crate::{
    api_server::ApiServer,
    crowding,
    harness::{
        replicas::{self, Replicas, signal_command},
        *,
    },
    measure::Series,
    process::Process,
    report::Report,
    scope::Scope,
    subject::{Subject, names},
};

const PODS_PER_NODE: usize = 25;
const ENVIRONMENTS: usize = 4;
/// Each empties the pools.
const WAVES: usize = 5;
/// Each waits for its answer before it makes its next call.
const CALLERS: usize = 200;
/// A pool of the size that a wave needs is rare, so most changes of leader have a tenth of it.
const CHANGES: [Change; 3] = [
    Change {
        name: "deleted",
        is_clean: true,
        pool_divisor: 10,
    },
    Change {
        name: "killed",
        is_clean: false,
        pool_divisor: 10,
    },
    Change {
        name: "deleted-with-large-pools",
        is_clean: true,
        pool_divisor: 1,
    },
];

struct Change {
    /// Also that of the function which is called.
    name: &'static str,
    /// Whether the leader can hand over its Lease.
    is_clean: bool,
    pool_divisor: usize,
}

struct Fleet<'a> {
    fissile: &'a Subject,
    stand_ins: StandIns,
    /// Of all pools together.
    generic: usize,
}

impl Fleet<'_> {
    fn set_pools(&mut self, size: usize) {
        apply_pools(self.fissile, size);
        self.generic = size * ENVIRONMENTS;
    }

    /// Until the pools are full, this many pods have left them, and the operator has caught up.
    fn settle(&self, function_pods: usize) {
        let linked = |is_in_pool| {
            self.stand_ins.count(|pod| {
                pod.linked.is_some()
                    && pod.is_in_pool == is_in_pool
                    && pod.function.is_none() == is_in_pool
            })
        };
        within(
            seconds(900),
            "the pools are full, and functions have their pods",
            || [linked(true), linked(false)],
            |counts| counts[0] == self.generic && counts[1] >= function_pods,
        );
        crowding::wait_for_operator();
    }

    /// Calls each function once. Returns the assignments and the answers a second.
    fn wave(&self, functions: &[String]) -> [f64; 2] {
        let start = Instant::now();
        in_parallel(CALLERS, |caller| {
            let connection = client();
            for name in functions.iter().skip(caller).step_by(CALLERS) {
                let call = Call::new("GET", self.fissile.router, &format!("/{name}"));
                assert_eq!(call.via(&connection).send().text(), *name);
            }
        });
        let answered = start.elapsed();
        let assigned = self.stand_ins.collect(|pod| Some(pod.function.as_ref()?.1));
        let decided = assigned.into_iter().max().unwrap() - start;
        [decided, answered].map(|took| functions.len() as f64 / took.as_secs_f64())
    }

    /// Times a cold call, and the return of every fetcher, from when the leader goes.
    fn change_leader(&self, change: &Change, report: &mut Report) {
        let how = change.name;
        let leader = Replicas::settled().leader;

        let start = Instant::now();
        if !change.is_clean {
            replicas::run(&signal_command(&leader, "SIGSTOP"));
        }
        let delete = ["delete", "pod", leader.name(), "--now"];
        kubectl(SYSTEM, &[&delete[..], &["--wait=false"]].concat());
        let has_gone = || {
            self.stand_ins
                .count(|pod| pod.linked.is_none_or(|at| at > start))
        };
        until("the leader has gone", has_gone, |count| *count > 0);
        self.fissile.call(how);
        let cold = start.elapsed().as_secs_f64();
        let returns = || {
            let earlier = |pod: &StandIn| (pod.began < start).then_some(pod.linked);
            let links = self.stand_ins.collect(earlier).into_iter();
            Option::<Vec<_>>::from_iter(links.map(|at| at?.checked_duration_since(start)))
        };
        let last = || returns()?.into_iter().max();
        let what = "every fetcher has reached the new leader";
        let returned = within(seconds(300), what, last, Option::is_some);
        report.at_most(format!("leader {how}: to a cold answer, s"), cold, 15.0);
        report.at_most(
            format!("leader {how}: until every fetcher is back, s"),
            returned.unwrap().as_secs_f64(),
            15.0,
        );
    }
}

fn environment_name(index: usize) -> String {
    format!("pool{}", index % ENVIRONMENTS)
}

fn apply_pools(fissile: &Subject, size: usize) {
    let spec = json!({"version": 3, "poolsize": size, "runtime": {"podspec": Nodes::podspec()}});
    let environments = (0..ENVIRONMENTS).map(|it| environment(&environment_name(it), spec.clone()));
    fissile.ns.apply(&Vec::from_iter(environments));
}

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let fissile = &subjects[0];
    let pool = scope.pods.div_ceil(WAVES * ENVIRONMENTS);
    let wave = pool * ENVIRONMENTS;
    let mut functions = names("n", wave * WAVES);
    functions.extend(CHANGES.map(|it| it.name.to_owned()));

    let nodes = Nodes::add(scope.pods.div_ceil(PODS_PER_NODE));
    apply_pools(fissile, pool);
    let mut fleet = Fleet {
        fissile,
        stand_ins: StandIns::start(&fissile.ns),
        generic: wave,
    };
    fleet.settle(0);
    let spec =
        |index| json!({"environment": {"name": environment_name(index)}, "idletimeout": 3600});
    crowding::add(&ApiServer::connect(), fissile, &functions, spec);

    let mut rates = ["cold starts decided a second", "answered a second"].map(Series::new);
    for (index, functions) in functions.chunks_exact(wave).enumerate() {
        for (series, rate) in rates.iter_mut().zip(fleet.wave(functions)) {
            series.samples.push(rate);
        }
        fleet.settle((index + 1) * wave);
    }
    let mut report = Report::default();
    report.at_least("cold starts decided a second", rates[0].median(), 500.0);
    report.series = rates.into();
    let leader = Process::of(&Replicas::settled().leader);
    report.note("operator's memory, MB", leader.megabytes("Rss:"));

    let serving = |fleet: &Fleet| fleet.stand_ins.count(|pod| pod.function.is_some());
    for change in &CHANGES {
        let before = serving(&fleet);
        fleet.set_pools(pool.div_ceil(change.pool_divisor));
        fleet.settle(before);

        fleet.change_leader(change, &mut report);
        // A run is long, and what follows can fail.
        eprintln!("So far:\n{report}");
        fleet.settle(before + 1);
        assert_eq!(
            serving(&fleet),
            before + 1,
            "functions have lost or gained pods"
        );
    }
    report.note("function pods", serving(&fleet) as f64);
    // While kwok is there to end the pods.
    fissile.clear();
    drop(nodes);
    report
}

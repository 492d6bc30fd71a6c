//! One tenant does its worst, while a quiet function of another must answer as it always does.

mod callers;
mod floods;
mod functions;
mod quiet;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use self::quiet::Quiet;
use crate::{
    harness::*,
    replicas::{Replicas, metric},
    report::Finding,
};

/// By how much the quiet function's p99 may grow.
const SLOWDOWN: u32 = 3;

/// The namespace that misbehaves.
pub struct Tenant {
    ns: Namespace,
    replicas: Replicas,
    /// Multiplies the rate at which long polls come.
    pace: u32,
}

impl Tenant {
    fn router_seconds(&self) -> f64 {
        self.replicas
            .routers
            .iter()
            .filter_map(|router| metric(router, "process_cpu_seconds_total", ""))
            .sum()
    }
}

pub struct Scenario {
    pub name: &'static str,
    /// It panics if the platform does not do what it should.
    run: fn(&Tenant),
}

pub const SCENARIOS: [Scenario; 7] = [
    Scenario {
        name: "long-polls",
        run: floods::long_polls,
    },
    Scenario {
        name: "stalled-readers",
        run: floods::stalled_readers,
    },
    Scenario {
        name: "abandoned-posts",
        run: callers::abandoned_posts,
    },
    Scenario {
        name: "hang-ups",
        run: callers::hang_ups,
    },
    Scenario {
        name: "fill-memory",
        run: functions::fill_memory,
    },
    Scenario {
        name: "fill-disk",
        run: functions::fill_disk,
    },
    Scenario {
        name: "replace-environment",
        run: functions::replace_environment,
    },
];

/// Returns whether all passed.
pub fn run(scenarios: &[&Scenario], pace: u32) -> bool {
    let tenant = Tenant {
        ns: Namespace::new("noisy"),
        replicas: Replicas::settled(),
        pace,
    };
    let manifests = [
        vec![python(2), node(2)],
        floods::manifests(),
        callers::manifests(),
        functions::manifests(),
    ];
    tenant.ns.deploy(&manifests.concat());
    let quiet = Quiet::deploy(&tenant.replicas);
    let usual = quiet.during(|| {});
    println!(
        "the quiet function's usual p99 is {:.1?}, over {} calls",
        usual.p99, usual.calls
    );

    let mut broken = Vec::new();
    let mut slowed = Vec::new();
    let mut failed = usual.failures;
    for Scenario { name, run } in scenarios {
        println!("{name}");
        let began = Instant::now();
        let spent = tenant.router_seconds();
        let seen = quiet.during(|| {
            if catch_unwind(AssertUnwindSafe(|| run(&tenant))).is_err() {
                broken.push(name.to_string());
            }
        });
        let factor = seen.p99.div_duration_f64(usual.p99);
        let summary = format!(
            "p99 {:.1?}, {factor:.1} times the usual, slowest {:.1?}",
            seen.p99, seen.slowest
        );
        println!(
            "         {summary}, over {} calls in {:.0?}",
            seen.calls,
            began.elapsed()
        );
        println!(
            "         the routers used {:.0} s of CPU",
            tenant.router_seconds() - spent
        );
        if seen.p99 > usual.p99 * SLOWDOWN {
            slowed.push(format!("{name}: {summary}"));
        }
        failed.extend(
            seen.failures
                .iter()
                .map(|failure| format!("{name}: {failure}")),
        );
    }
    let findings = [
        Finding::forbidden("scenarios in which the platform did not hold", broken),
        Finding::forbidden("scenarios that slowed the quiet function", slowed),
        Finding::forbidden(
            "calls to the quiet function or probes of a router failed",
            failed,
        ),
    ];
    for finding in &findings {
        finding.print();
    }
    findings.iter().all(Finding::passes)
}

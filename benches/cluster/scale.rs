//! The same measures as functions and routes are added. Those added stay cold, and share one
//! Package.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use crate::{
    api_server::ApiServer,
    crowding,
    harness::{replicas::*, *},
    load::wrk,
    measure::{Series, wait_for_quiet},
    process::Process,
    report::Report,
    scope::Scope,
    subject::{Subject, code, home_and_away, names, prepare_client},
};

const POOL: usize = 3;
const SAMPLES: usize = 15;
/// Longer than an idle thread lasts, as one that ends takes its time with it.
const SETTLING: Duration = Duration::from_secs(12);
/// Long enough for all that a role does on a timer.
const REST: Duration = Duration::from_secs(60);
const KNOCK_INTERVAL: Duration = Duration::from_millis(5);

fn grow(api: &ApiServer, subject: &Subject, range: Range<usize>) {
    let names = Vec::from_iter(range.map(|index| format!("n{index}")));
    crowding::add(api, subject, &names, |_| json!({}));
    wait_for_quiet();
}

/// From the start of `apply` until a call gets the function's answer.
fn time_to_answer(
    fissile: &Subject,
    name: &str,
    apply: impl FnOnce(Vec<Value>) + Send,
) -> Duration {
    let route = object(
        "HTTPTrigger",
        name,
        json!({"relativeurl": format!("/{name}"), "functionref": {"name": name}}),
    );
    let objects = vec![function(name, json!({"code": code(name)})), route];
    let connection = client();
    fissile.wait_until_full(POOL);
    prepare_client();
    let start = Instant::now();
    let took = thread::scope(|scope| {
        scope.spawn(|| apply(objects));
        while Call::new("GET", fissile.router, &format!("/{name}"))
            .via(&connection)
            .send()
            .body
            != name.as_bytes()
        {
            assert!(start.elapsed() < seconds(30), "{name} does not answer");
            thread::sleep(KNOCK_INTERVAL);
        }
        start.elapsed()
    });
    fissile.remove(&[name.into()]);
    took
}

/// Returns the medians of a cold start and a warm call.
fn latencies(
    api: &ApiServer,
    fissile: &Subject,
    size: usize,
    scope: &Scope,
    report: &mut Report,
) -> [f64; 2] {
    let [mut cold, mut warm, mut direct, mut applied, mut posted] = [
        "first call, ms",
        "warm call, µs",
        "its pod's health check, with no router, µs",
        "kubectl's start to an answer, ms",
        "first write to an answer, ms",
    ]
    .map(|what| Series::new(format!("{what}: at {size}")));
    for name in names(&format!("at{size}f"), scope.samples_or(SAMPLES)) {
        fissile.add(std::slice::from_ref(&name), &json!({}));
        cold.push(fissile.cold_call(&name, POOL));
        applied.push(time_to_answer(fissile, &format!("{name}a"), |objects| {
            fissile.ns.apply(&objects)
        }));
        posted.push(time_to_answer(fissile, &format!("{name}b"), |objects| {
            api.create(&fissile.ns, objects, 1)
        }));
        fissile.wait_until_full(POOL);
        wait_for_quiet();
        warm.samples
            .push(wrk(address(&home_and_away("warm")[0], 8888), "warm", 1, 1).median_micros);
        direct.samples.push(
            wrk(
                address(&fissile.ns.part_of("warm", "pods"), 8888),
                "healthz",
                1,
                1,
            )
            .median_micros,
        );
    }
    report.at_most(
        format!("kubectl's start to an answer at {size}, ms"),
        applied.median(),
        100.0,
    );
    let medians = [cold.median(), warm.median()];
    report.series.extend([cold, warm, direct, applied, posted]);
    medians
}

/// Returns the resident memory of the leader and of the larger router.
fn memory(size: usize, report: &mut Report) -> [f64; 2] {
    let Replicas {
        leader, routers, ..
    } = Replicas::settled();
    let resident = |pod| Process::of(pod).megabytes("Rss:");
    let [operator, router] = [
        resident(&leader),
        routers.iter().map(resident).fold(0.0, f64::max),
    ];
    report.note(format!("operator's memory at {size}, MB"), operator);
    report.note(
        "    of which not its program's file",
        Process::of(&leader).megabytes("Anonymous:"),
    );
    report.note(format!("router's memory at {size}, MB"), router);
    report.note(
        "    of which not its program's file",
        Process::of(&routers[0]).megabytes("Anonymous:"),
    );
    [operator, router]
}

/// Of the leader and the routers together, in thousandths of a core.
fn cpu_at_rest(size: usize, report: &mut Report) -> f64 {
    let Replicas {
        leader, routers, ..
    } = Replicas::settled();
    let roles = Vec::from_iter(routers.iter().chain([&leader]).map(Process::of));
    let used = || Vec::from_iter(roles.iter().map(Process::thread_seconds));
    thread::sleep(SETTLING);
    let before = used();
    thread::sleep(REST);
    let each = used().into_iter().zip(before);
    let each = each.map(|(after, before)| 1000.0 * (after - before) / REST.as_secs_f64());
    let each = Vec::from_iter(each);
    let millicores = each.iter().sum();
    report.note(format!("CPU at rest at {size}, millicores"), millicores);
    report.note("    of which the leader", each[routers.len()]);
    millicores
}

fn delete_operators_and_routers() {
    kubectl(
        SYSTEM,
        &[
            "delete",
            "pods",
            "--selector=fissile.io/role in (operator,router)",
            "--wait=false",
        ],
    );
}

/// From deleting every operator and router until a cold function answers through a new router.
fn time_restart(fissile: &Subject, size: usize, report: &mut Report) -> f64 {
    let name = format!("after{size}");
    fissile.add(std::slice::from_ref(&name), &json!({}));
    wait_for_quiet();
    let old: Vec<_> = role_pods("router")
        .iter()
        .map(|pod| pod.name().to_owned())
        .collect();
    let api_server = Process::api_server();
    let used_before = api_server.cpu_seconds();
    let start = Instant::now();
    delete_operators_and_routers();
    let listening = || {
        let new = role_pods("router")
            .into_iter()
            .filter(|pod| !old.iter().any(|name| name == pod.name()));
        let addresses = new
            .filter(|pod| !pod.text("/status/podIP").is_empty())
            .map(|pod| address(&pod, 8888));
        addresses
            .into_iter()
            .find(|address| std::net::TcpStream::connect(address).is_ok())
    };
    let router = within(
        seconds(300),
        "a new router listens",
        listening,
        Option::is_some,
    );
    let call = Call::new("GET", router.unwrap(), &format!("/{name}"));
    assert_eq!(call.send().text(), name);
    let took = start.elapsed().as_secs_f64();
    report.note(
        format!("the API server's CPU during the restart at {size}, s"),
        api_server.cpu_seconds() - used_before,
    );
    took
}

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let fissile = &subjects[0];
    let api = ApiServer::connect();
    let mut report = Report::default();
    // Or their memory would include what earlier scenarios left.
    delete_operators_and_routers();
    Replicas::settled();
    for subject in subjects {
        subject.fill(POOL, json!({}));
    }
    fissile.add(&["warm".into()], &json!({"idletimeout": 3600}));
    fissile.call("warm");
    grow(&api, fissile, 1..10);
    let few = latencies(&api, fissile, 10, scope, &mut report);
    memory(10, &mut report);
    let few_at_rest = cpu_at_rest(10, &mut report);

    grow(&api, fissile, 10..1000);
    let [at_1000, router] = memory(1000, &mut report);
    for peer in &subjects[1..] {
        grow(&api, peer, 0..1000);
        let theirs = Process::at(peer.router.ip()).megabytes("Rss:");
        report.note("the peer's router's memory at 1000, MB", theirs);
        report.note(
            "    of which not its program's file",
            Process::at(peer.router.ip()).megabytes("Anonymous:"),
        );
        report.at_most("router's memory at 1000 / the peer's", router / theirs, 0.2);
        peer.clear();
    }
    grow(&api, fissile, 1000..10_000);
    let [at_10_000, _] = memory(10_000, &mut report);
    report.at_most("operator's memory at 10000, MB", at_10_000, 100.0);
    let restart = time_restart(fissile, 10_000, &mut report);
    report.at_most("clean restart to serving at 10000, s", restart, 10.0);

    let size = scope.functions.max(10_000);
    if size > 10_000 {
        // A run is long, and what follows can fail.
        eprintln!("So far:\n{report}");
        grow(&api, fissile, 10_000..size);
        let [operator, _] = memory(size, &mut report);
        let later = (operator - at_10_000) / (size - 10_000) as f64;
        let earlier = (at_10_000 - at_1000) / 9000.0;
        report.at_most(
            "operator's memory for each function from 10000 on / before",
            later / earlier,
            1.2,
        );
    }
    fissile.call("warm");
    let many = latencies(&api, fissile, size, scope, &mut report);
    report.at_most(
        format!("first call at {size} / at 10"),
        many[0] / few[0],
        1.2,
    );
    report.at_most(
        format!("warm call at {size} / at 10"),
        many[1] / few[1],
        1.2,
    );
    let at_rest = cpu_at_rest(size, &mut report);
    report.at_most(
        format!("CPU at rest at {size} / at 10"),
        at_rest / few_at_rest,
        1.2,
    );
    if size > 10_000 {
        eprintln!("So far:\n{report}");
        let restart = time_restart(fissile, size, &mut report);
        report.note(format!("clean restart to serving at {size}, s"), restart);
    }
    report
}

//! Cold starts of functions with real dependencies, primed and not, beside their bare imports.

use std::{thread, time::Duration};

use crate::{
    bare,
    examples::{EXAMPLES, Example},
    harness::*,
    layer::Layer,
    measure::{Series, in_turn},
    process::working_set,
    report::Report,
    scope::Scope,
    starts::*,
    subject::{Subject, prepare_client},
};

const POOL: usize = 2;
const ROUNDS: usize = 9;
/// The names of Environments, and of the one Function of each.
const PRIMED: &str = "primed";
const UNPRIMED: &str = "unprimed";
const ZIPPED: &str = "zipped";
/// The kubelet's figures for a pod may be this old.
const KUBELET_SAMPLE: Duration = Duration::from_secs(16);

pub fn run(subjects: &[Subject], scope: &Scope) -> Report {
    let mut report = Report::default();
    for example in EXAMPLES.iter().filter(|it| scope.includes(it.name)) {
        let case = compare(subjects, example, scope.samples_or(ROUNDS));
        // A later case that fails is not to take this one's figures with it.
        eprintln!("{case}");
        report.append(case);
        // So that each has the whole budget for priming.
        for subject in subjects {
            subject.clear();
        }
    }
    report
}

fn compare(subjects: &[Subject], example: &Example, rounds: usize) -> Report {
    let fissile = &subjects[0];
    let ns = &fissile.ns;
    let name = example.name;
    let mut report = Report::default();
    example.deploy(fissile, PRIMED, POOL, json!({}));
    example.deploy(fissile, UNPRIMED, POOL, json!({"pods": 0}));
    example.call(fissile, PRIMED);
    example.call(fissile, UNPRIMED);
    let_the_pool_learn();
    let layer = Layer::of(&serving_pod(ns, UNPRIMED));
    report.note(
        format!("{name}: the layer on disk, MiB"),
        layer.mebibytes_on_disk(),
    );
    let peer = subjects.get(1);
    if let Some(peer) = peer {
        give_zip(peer, example, layer.zip_with(example));
    }

    let series = |what| Series::new(format!("{name}: {what}, ms"));
    let mut import = series("bare import");
    let mut own_work = series("bare, the function's own work");
    let mut primed = series("primed start");
    let mut unprimed = series("unprimed start");
    let mut zipped = series("the peer's start, from one zip");
    let mut primed_starts = Starts::new(&format!("{name}: primed"), "primed");
    let mut unprimed_starts = Starts::new(&format!("{name}: unprimed"), "generic");
    for round in 0..rounds {
        make_cold(ns, &[PRIMED.into(), UNPRIMED.into()]);
        wait_until_primed(ns, PRIMED);
        for turn in in_turn(round, subjects.len() + 1) {
            fissile.wait_for_pool(PRIMED, POOL);
            fissile.wait_for_pool(UNPRIMED, POOL);
            match turn {
                0 => primed.push(cold_call(fissile, example, PRIMED, &mut primed_starts)),
                1 => unprimed.push(cold_call(fissile, example, UNPRIMED, &mut unprimed_starts)),
                _ => zipped.push(cold_call_of_zip(&subjects[1], example)),
            }
        }
        let bare = bare::time(ns, &serving_pod(ns, UNPRIMED), example);
        import.push(bare.import);
        own_work.push(bare.own_work);
    }
    note_memory(fissile, name, &mut report);

    let imports = |millis: f64| millis / import.median();
    report.at_most(
        format!("{name}: primed start / import"),
        imports(primed.median()),
        0.1,
    );
    report.at_most(
        format!("{name}: unprimed start / import"),
        imports(unprimed.median()),
        2.5,
    );
    report.at_most(
        format!("{name}: starts of the wrong kind"),
        f64::from(primed_starts.of_another_kind + unprimed_starts.of_another_kind),
        0.0,
    );
    report.series.extend([import, own_work, primed]);
    report.series.extend(primed_starts.stages);
    report.series.push(unprimed);
    report.series.extend(unprimed_starts.stages);
    if peer.is_some() {
        report.series.push(zipped);
    }
    report
}

fn cold_call(fissile: &Subject, example: &Example, name: &str, starts: &mut Starts) -> Duration {
    let former = last_start(&fissile.ns, name);
    prepare_client();
    let took = example.call(fissile, name);
    starts.push(&start_after(&fissile.ns, name, &former));
    took
}

fn in_zipped_environment(object: Value) -> Value {
    merged(object, json!({"spec": {"environment": {"name": ZIPPED}}}))
}

fn give_zip(peer: &Subject, example: &Example, zip: Vec<u8>) {
    let package = peer.package("zip", FileServer::new(zip).archive());
    peer.ns.apply(&[
        example.language.environment(ZIPPED, POOL, json!({})),
        in_zipped_environment(package),
    ]);
}

/// The Function is new each time, since a peer may not notice that a pod was deleted.
fn cold_call_of_zip(peer: &Subject, example: &Example) -> Duration {
    let spec = json!({"package": {"functionName": example.language.entry_point()}});
    let [function, route] = peer.function(ZIPPED, "zip", spec);
    peer.ns.apply(&[in_zipped_environment(function), route]);
    peer.wait_for_route(ZIPPED);
    peer.wait_for_pool(ZIPPED, POOL);
    prepare_client();
    let took = example.call(peer, ZIPPED);
    peer.remove(&[ZIPPED.into()]);
    took
}

/// A working set also counts the layer's files while the kernel holds them in use.
fn note_memory(fissile: &Subject, name: &str, report: &mut Report) {
    let ns = &fissile.ns;
    make_cold(ns, &[PRIMED.into(), UNPRIMED.into()]);
    wait_until_primed(ns, PRIMED);
    fissile.wait_for_pool(PRIMED, POOL);
    thread::sleep(KUBELET_SAMPLE);
    let idle = |environment| ns.list("pods", &format!("environmentName={environment}"));
    let primed = idle(PRIMED).into_iter().find(Layer::is_in);
    let primed = primed.expect("no pod has stayed primed");
    let generic = idle(UNPRIMED).remove(0);
    for (kind, pod) in [("primed", primed), ("generic", generic)] {
        report.note(
            format!("{name}: a {kind} pod's working set, MiB"),
            working_set(ns, &pod),
        );
    }
}

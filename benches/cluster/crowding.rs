//! Adds functions by the thousand. They share one Package.

use std::thread;

use crate::{
    api_server::ApiServer,
    harness::{replicas::*, *},
    subject::{Subject, code},
};

const WRITERS: usize = 8;

/// `spec` gives the changes for each, by its index. The routes follow once the functions are Ready,
/// which spares each object a status that says it waits for the other.
pub fn add(api: &ApiServer, subject: &Subject, names: &[String], spec: impl Fn(usize) -> Value) {
    let package = subject.package("filler", literal(code("filler")));
    subject.ns.apply(&[package]);
    for part in 0..2 {
        let objects = names
            .iter()
            .enumerate()
            .map(|(index, name)| subject.function(name, "filler", spec(index))[part].take());
        api.create(&subject.ns, objects, WRITERS);
        wait_for_operator();
    }
    subject.wait_for_route(names.last().unwrap());
}

/// Until it has written nothing for two seconds.
pub fn wait_for_operator() {
    let leader = Replicas::settled().leader;
    let total = || metric(&leader, "fissile_api_writes_total", "");
    let writes = || {
        let before = total()?;
        thread::sleep(seconds(2));
        Some(total()? - before)
    };
    let what = "the operator has caught up";
    within(seconds(1800), what, writes, |writes| *writes == Some(0.0));
}

//! The modules point one way: `docs/architecture.md` has the table. Unit tests are exempt.

#![allow(clippy::unwrap_used)]

mod cycles;
mod source;

use std::{collections::BTreeSet, path::Path};

use source::{Import, Module};

/// Any module may use these.
const BASE: &str = "protocol api support";
/// What else each top-level module may use.
const LAYERS: [(&str, &str); 15] = [
    (
        "cli",
        "manifests operator router fetcher store builder consumer durable queues",
    ),
    (
        "operator",
        "controllers queries scheduler workload engine delivery",
    ),
    ("router", "delivery"),
    ("fetcher", "delivery"),
    ("store", "delivery"),
    ("builder", "delivery"),
    ("consumer", "queues delivery"),
    ("queues", "delivery"),
    ("durable", "delivery"),
    (
        "controllers",
        "queries queues scheduler workload engine delivery",
    ),
    ("queries", "scheduler workload engine delivery"),
    ("scheduler", ""),
    ("workload", ""),
    ("delivery", ""),
    ("protocol", ""),
];
/// These may use no more than is listed.
const NARROW: [(&str, &str); 4] = [
    ("engine", "api support"),
    ("manifests", "workload api support"),
    ("api", "support"),
    ("support", ""),
];

fn may_use(user: &str, used: &str) -> bool {
    let lists = |names: &str| names.split(' ').any(|name| name == used);
    if let Some((_, allowed)) = NARROW.iter().find(|(name, _)| *name == user) {
        return lists(allowed);
    }
    let layer = LAYERS.iter().find(|(name, _)| *name == user);
    layer.is_some_and(|(_, allowed)| lists(allowed) || lists(BASE))
}

fn is_forbidden(Import { from, to }: &Import) -> bool {
    match (&from[..], &to[..]) {
        ([user, ..], [used, ..]) if user != used => !may_use(user, used),
        ([layer, user, ..], [_, used, ..]) => layer == "controllers" && user != used,
        _ => false,
    }
}

fn faults(imports: &BTreeSet<Import>) -> Vec<String> {
    let mut faults = Vec::new();
    for Import { from, to } in imports.iter().filter(|it| is_forbidden(it)) {
        faults.push(format!("{} uses {}", from.join("::"), to.join("::")));
    }
    for cycle in cycles::among_siblings(imports) {
        faults.push(format!("a cycle: {}", cycle.join(" -> ")));
    }
    faults
}

#[test]
fn no_arrow_points_up_and_siblings_form_no_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs");
    let imports = source::imports(&source::read_crate(&root));
    assert!(imports.len() > 500, "only {} were found", imports.len());
    let faults = faults(&imports);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn faults_in(files: &[(&str, &str)]) -> Vec<String> {
    let module = |(path, text): &(&str, &str)| Module {
        path: path.split("::").map(str::to_owned).collect(),
        file: syn::parse_file(text).unwrap(),
    };
    let modules: Vec<_> = files.iter().map(module).collect();
    faults(&source::imports(&modules))
}

#[test]
fn an_arrow_upward_is_found_in_a_use_and_in_a_path_but_not_in_a_test() {
    let with = |text| faults_in(&[("support::net", text), ("api", "")]);
    let expected = ["support::net uses api"];
    assert_eq!(with("use crate::{api::{self, X}};"), expected);
    assert_eq!(with("fn f() { super::super::api::g() }"), expected);
    assert!(with("#[cfg(test)] mod tests { use crate::api::X; }").is_empty());
}

#[test]
fn one_controller_may_not_use_another() {
    let files = [
        ("controllers::a::step", "use crate::controllers::b::B;"),
        ("controllers::b", ""),
    ];
    let expected = ["controllers::a::step uses controllers::b"];
    assert_eq!(faults_in(&files), expected);
}

#[test]
fn a_cycle_is_found_also_when_it_goes_through_the_parents_exports() {
    let direct = [
        ("router::a", "use super::b::B;"),
        ("router::b", "use crate::router::a::A;"),
    ];
    let expected = ["a cycle: router::a -> router::b -> router::a"];
    assert_eq!(faults_in(&direct), expected);
    let hidden = [
        ("router", "pub use a::A;"),
        ("router::a", "use super::b::B;"),
        ("router::b", "use super::A;"),
    ];
    let expected = ["a cycle: router -> router::a -> router::b -> router"];
    assert_eq!(faults_in(&hidden), expected);
}

//! Finds cycles among the files and folders of one folder. Its `mod.rs` counts as one of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::Import;

type Graph = BTreeMap<String, BTreeSet<String>>;

pub fn among_siblings(imports: &BTreeSet<Import>) -> Vec<Vec<String>> {
    let mut folders = BTreeMap::<&[String], Graph>::new();
    for Import { from, to } in imports {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let sibling = |path: &[String]| path[..path.len().min(shared + 1)].join("::");
        let graph = folders.entry(&from[..shared]).or_default();
        graph.entry(sibling(from)).or_default().insert(sibling(to));
    }
    folders.values().filter_map(find_cycle).collect()
}

fn find_cycle(graph: &Graph) -> Option<Vec<String>> {
    let mut cleared = BTreeSet::new();
    let mut starts = graph.keys();
    starts.find_map(|start| walk(graph, start, &mut Vec::new(), &mut cleared))
}

fn walk<'a>(
    graph: &'a Graph,
    node: &'a String,
    trail: &mut Vec<String>,
    cleared: &mut BTreeSet<&'a String>,
) -> Option<Vec<String>> {
    if let Some(first) = trail.iter().position(|earlier| earlier == node) {
        return Some([&trail[first..], std::slice::from_ref(node)].concat());
    }
    if cleared.contains(node) {
        return None;
    }
    trail.push(node.clone());
    for next in graph.get(node).into_iter().flatten() {
        if let Some(cycle) = walk(graph, next, trail, cleared) {
            return Some(cycle);
        }
    }
    trail.pop();
    cleared.insert(node);
    None
}

//! Finds what matches a host and a path in a few hash probes per segment, however many entries
//! there are.

use std::{collections::HashMap, sync::Arc};

use crate::api::path_pattern::PathPattern;

pub trait Entry {
    fn host(&self) -> &str;
    fn pattern(&self) -> &PathPattern;
}

pub struct Index<T> {
    /// By host, then by the pattern's anchor.
    entries: HashMap<String, HashMap<String, Vec<Arc<T>>>>,
    /// The number of anchors of each length. Hashing every prefix of a long path would take
    /// quadratic time.
    lengths: Vec<usize>,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::new(),
            lengths: Vec::new(),
        }
    }
}

impl<T: Entry> Index<T> {
    pub fn insert(&mut self, entry: Arc<T>) {
        let anchor = entry.pattern().anchor().to_owned();
        self.lengths
            .resize(self.lengths.len().max(anchor.len() + 1), 0);
        self.lengths[anchor.len()] += 1;
        self.entries
            .entry(entry.host().to_owned())
            .or_default()
            .entry(anchor)
            .or_default()
            .push(entry);
    }

    pub fn remove(&mut self, entry: &Arc<T>) {
        let anchor = entry.pattern().anchor();
        let Some(anchors) = self.entries.get_mut(entry.host()) else {
            return;
        };
        let Some(entries) = anchors.get_mut(anchor) else {
            return;
        };
        entries.retain(|other| !Arc::ptr_eq(other, entry));
        self.lengths[anchor.len()] -= 1;
        if entries.is_empty() {
            anchors.remove(anchor);
        }
        if anchors.is_empty() {
            self.entries.remove(entry.host());
        }
    }

    /// The entries of just this host.
    pub fn matching<'a>(&'a self, host: &str, path: &str) -> impl Iterator<Item = &'a Arc<T>> {
        let edges = path
            .match_indices('/')
            .flat_map(|(at, _)| [at, at + 1])
            .take_while(|end| *end < self.lengths.len());
        let ends = edges
            .filter(|end| (1..path.len()).contains(end))
            .chain([path.len()]);
        let ends = ends.filter(|end| self.lengths.get(*end).is_some_and(|anchors| *anchors > 0));
        let anchors = self.entries.get(host);
        ends.filter_map(move |end| anchors?.get(&path[..end]))
            .flatten()
            .filter(|entry| entry.pattern().matches(path))
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

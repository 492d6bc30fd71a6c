//! Decides which archives go. It keeps its times in memory, so a restart only makes archives stay longer.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use crate::api::archive::ArchiveId;

#[derive(Default)]
pub struct Collector {
    /// When each was first found with no reference. Its age would not do: a revert must find it for a while.
    unwanted_since: HashMap<ArchiveId, Instant>,
}

impl Collector {
    pub fn observe<'a>(&mut self, held: impl Iterator<Item = &'a ArchiveId>, keep: &HashSet<ArchiveId>, now: Instant) {
        let since = |id: &ArchiveId| (id.clone(), self.unwanted_since.get(id).copied().unwrap_or(now));
        self.unwanted_since = held.filter(|id| !keep.contains(id)).map(since).collect();
    }

    /// An upload starts the grace period again.
    pub fn spare(&mut self, id: &ArchiveId) {
        self.unwanted_since.remove(id);
    }

    pub fn is_due(&self, id: &ArchiveId, grace: Duration, now: Instant) -> bool {
        self.unwanted_since.get(id).is_some_and(|since| now.duration_since(*since) >= grace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_goes_only_after_a_whole_grace_period_with_no_reference_and_no_upload() {
        let (id, start, mut collector) =
            (ArchiveId::new(&"a".repeat(64), "ns").unwrap(), Instant::now(), Collector::default());
        let due_at = |collector: &mut Collector, second, referred: bool| {
            let now = start + Duration::from_secs(second);
            collector.observe([&id].into_iter(), &referred.then(|| id.clone()).into_iter().collect(), now);
            collector.is_due(&id, Duration::from_secs(10), now)
        };
        for (second, referred, due) in
            [(0, false, false), (9, true, false), (50, false, false), (59, false, false), (60, false, true)]
        {
            assert_eq!(due_at(&mut collector, second, referred), due, "at {second}");
        }
        collector.spare(&id);
        assert!(!due_at(&mut collector, 61, false));
    }
}

//! Decides which archives go, and whether a namespace has room for another.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use crate::api::archive::ArchiveId;

/// Not even a lack of room takes an archive sooner: an upload comes before the Package that names
/// it.
const LEAST_GRACE: Duration = Duration::from_secs(3600);

/// In bytes.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// The most bytes that one namespace may hold.
    #[arg(long, default_value_t = u64::MAX)]
    pub namespace_quota: u64,
    /// Above this many bytes in all, archives that nothing names go before their time.
    #[arg(long, default_value_t = u64::MAX)]
    pub capacity: u64,
}

/// When each archive was first found with no reference. Its age would not do: a revert must find it
/// for a while.
pub type Unwanted = BTreeMap<ArchiveId, Timestamp>;

pub struct Collector {
    pub limits: Limits,
    /// Each archive and its size.
    pub held: HashMap<ArchiveId, u64>,
    pub unwanted: Unwanted,
}

/// Uploads of Fission's CLI name no namespace, and share one quota.
fn account(id: &ArchiveId) -> &str {
    if id.has_namespace() { &id.holder } else { "_" }
}

impl Collector {
    pub fn observe(
        &mut self,
        held: HashMap<ArchiveId, u64>,
        keep: &HashSet<ArchiveId>,
        now: Timestamp,
    ) {
        let mut unwanted = Unwanted::new();
        for id in held.keys().filter(|id| !keep.contains(id)) {
            let since = self.unwanted.get(id).copied().unwrap_or(now);
            unwanted.insert(id.clone(), since);
        }
        self.unwanted = unwanted;
        self.held = held;
    }

    /// An upload starts the grace period again.
    pub fn add(&mut self, id: &ArchiveId, bytes: u64) {
        self.unwanted.remove(id);
        self.held.insert(id.clone(), bytes);
    }

    pub fn remove(&mut self, id: &ArchiveId) {
        self.unwanted.remove(id);
        self.held.remove(id);
    }

    fn is_unwanted_for(&self, id: &ArchiveId, span: Duration, now: Timestamp) -> bool {
        self.unwanted.get(id).is_some_and(|since| {
            now.duration_since(*since)
                .try_into()
                .is_ok_and(|age: Duration| age >= span)
        })
    }

    /// Whether the archive fits its namespace's quota, beside what no sweep can take.
    pub fn has_room_for(&self, id: &ArchiveId, bytes: u64, now: Timestamp) -> bool {
        let used: u64 = self
            .held
            .iter()
            .filter(|(other, _)| account(other) == account(id) && *other != id)
            .filter(|(other, _)| !self.is_unwanted_for(other, LEAST_GRACE, now))
            .map(|(_, size)| size)
            .sum();
        used.saturating_add(bytes) <= self.limits.namespace_quota
    }

    /// Those whose grace period has passed; then the longest unwanted of a namespace that is over
    /// its quota; then, while the store is too full, those of the namespace that holds the most.
    pub fn due(&self, grace: Duration, now: Timestamp) -> Vec<ArchiveId> {
        let mut used = HashMap::<&str, u64>::new();
        for (id, size) in &self.held {
            *used.entry(account(id)).or_default() += size;
        }
        let mut dispensable: Vec<_> = self
            .unwanted
            .iter()
            .filter(|(id, _)| self.is_unwanted_for(id, grace.min(LEAST_GRACE), now))
            .collect();
        dispensable.sort_by_key(|(_, since)| **since);

        let mut due = Vec::new();
        // By account, the longest unwanted first.
        let mut kept = BTreeMap::<&str, VecDeque<&ArchiveId>>::new();
        let size = |id| self.held.get(id).copied().unwrap_or(0);
        for (id, _) in dispensable {
            let used = used.entry(account(id)).or_default();
            if self.is_unwanted_for(id, grace, now) || *used > self.limits.namespace_quota {
                *used = used.saturating_sub(size(id));
                due.push(id.clone());
            } else {
                kept.entry(account(id)).or_default().push_back(id);
            }
        }
        while used.values().sum::<u64>() > self.limits.capacity {
            let largest = kept
                .iter_mut()
                .filter(|(_, ids)| !ids.is_empty())
                .max_by_key(|(name, _)| used.get(**name));
            let Some((_, ids)) = largest else {
                break;
            };
            if let Some(id) = ids.pop_front() {
                let used = used.entry(account(id)).or_default();
                *used = used.saturating_sub(size(id));
                due.push(id.clone());
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

    fn id(digit: &str, holder: &str) -> ArchiveId {
        ArchiveId::new(&digit.repeat(64), holder).unwrap()
    }

    fn collector(namespace_quota: u64, capacity: u64) -> Collector {
        Collector {
            limits: Limits {
                namespace_quota,
                capacity,
            },
            held: HashMap::new(),
            unwanted: Unwanted::new(),
        }
    }

    /// Archives of 10 bytes, which lose their references a minute apart. Returns the time an hour
    /// after the last.
    fn abandon(collector: &mut Collector, ids: &[ArchiveId]) -> Timestamp {
        let mut now = Timestamp::UNIX_EPOCH;
        for lost in 1..=ids.len() {
            now += Duration::from_secs(60);
            collector.observe(
                ids.iter().map(|id| (id.clone(), 10)).collect(),
                &ids[lost..].iter().cloned().collect(),
                now,
            );
        }
        now + HOUR
    }

    #[test]
    fn an_archive_goes_only_after_a_whole_grace_period_with_no_reference_and_no_upload() {
        let id = id("a", "ns");
        let mut collector = collector(100, 100);
        let due_at = |collector: &mut Collector, day: u32, referred: bool| {
            let now = Timestamp::UNIX_EPOCH + HOUR * 24 * day;
            let mut keep = HashSet::new();
            if referred {
                keep.insert(id.clone());
            }
            collector.observe([(id.clone(), 1)].into(), &keep, now);
            !collector.due(MONTH, now).is_empty()
        };
        for (day, referred, due) in [
            (0, false, false),
            (29, true, false),
            (50, false, false),
            (79, false, false),
            (80, false, true),
        ] {
            assert_eq!(due_at(&mut collector, day, referred), due, "on day {day}");
        }
        collector.add(&id, 1);
        assert!(!due_at(&mut collector, 81, false));
    }

    #[test]
    fn a_namespace_over_its_quota_loses_its_own_oldest_and_none_within_an_hour() {
        let mut collector = collector(20, 100);
        let ids = [id("0", "b"), id("1", "a"), id("2", "a"), id("3", "a")];
        let later = abandon(&mut collector, &ids);
        assert_eq!(collector.due(MONTH, later - HOUR), []);
        assert_eq!(collector.due(MONTH, later), [id("1", "a")]);
        assert!(!collector.has_room_for(&id("4", "a"), 1, later - HOUR));
        assert!(collector.has_room_for(&id("4", "b"), 10, later - HOUR));
        assert_eq!(
            [20, 21].map(|bytes| collector.has_room_for(&id("4", "a"), bytes, later)),
            [true, false]
        );
    }

    #[test]
    fn uploads_that_name_no_namespace_share_one_quota() {
        let mut collector = collector(15, 100);
        collector.add(&id("0", "_a"), 10);
        assert!(!collector.has_room_for(&id("1", "_b"), 10, Timestamp::UNIX_EPOCH));
    }

    #[test]
    fn a_full_store_takes_from_the_namespace_that_holds_the_most() {
        let mut collector = collector(100, 20);
        let ids = [id("0", "b"), id("1", "a"), id("2", "a"), id("3", "a")];
        let later = abandon(&mut collector, &ids);
        assert_eq!(collector.due(MONTH, later), [id("1", "a"), id("2", "a")]);
    }
}

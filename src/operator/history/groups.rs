//! Exceptions, grouped by type and place.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use crate::{
    api::{reason::Reason, record::Failure},
    protocol::history::{Exception, Group},
    support::{clock::age, kubernetes::Key},
};

const MAX_PER_FUNCTION: usize = 20;
/// About 10 MB.
const MAX_GROUPS: usize = 2000;
const MAX_VERSIONS: usize = 10;
/// As long as kept logs.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// Each function's groups, the latest first.
#[derive(Default)]
pub struct Groups(HashMap<Key, Vec<Group>>);

/// Code that fails to load in another way is another group.
pub fn of_pod(failure: &Failure) -> Exception {
    let cause = failure
        .message
        .split(": ")
        .nth(1)
        .filter(|_| failure.reason == Reason::LoadFailed);
    Exception {
        type_: failure.reason.to_string(),
        place: cause.unwrap_or_default().to_owned(),
        message: failure.message.clone(),
        trace: failure.log_tail.clone(),
        request_id: String::new(),
        count: 1,
    }
}

impl Groups {
    pub fn of(&self, function: &Key) -> &[Group] {
        self.0.get(function).map_or(&[], Vec::as_slice)
    }

    pub fn add(&mut self, function: &Key, version: &str, exception: Exception, now: Timestamp) {
        let exception = exception.bounded();
        let groups = self.0.entry(function.clone()).or_default();
        let before = groups.len();
        let mut group = match groups
            .iter()
            .position(|it| it.exception.is_like(&exception))
        {
            Some(at) => groups.remove(at),
            None => Group {
                exception: Exception::default(),
                first: now,
                last: now,
                versions: Vec::new(),
            },
        };
        group.exception.add(exception);
        group.last = now;
        if !version.is_empty() {
            group.versions.retain(|it| it != version);
            group.versions.insert(0, version.to_owned());
            group.versions.truncate(MAX_VERSIONS);
        }
        groups.insert(0, group);
        groups.truncate(MAX_PER_FUNCTION);
        if groups.len() > before {
            self.make_room();
        }
    }

    /// The namespace that has the most loses the group that was seen longest ago.
    fn make_room(&mut self) {
        let mut sizes = HashMap::<&str, usize>::new();
        for (function, groups) in &self.0 {
            *sizes.entry(&function.namespace).or_default() += groups.len();
        }
        if sizes.values().sum::<usize>() <= MAX_GROUPS {
            return;
        }
        let stalest = self.0.iter().max_by_key(|(function, groups)| {
            (
                sizes.get(&*function.namespace),
                groups.last().map(|it| std::cmp::Reverse(it.last)),
            )
        });
        if let Some(function) = stalest.map(|(function, _)| function.clone())
            && let Some(mut groups) = self.0.remove(&function)
        {
            groups.pop();
            if !groups.is_empty() {
                self.0.insert(function, groups);
            }
        }
    }

    pub fn forget(&mut self, function: &Key) {
        self.0.remove(function);
    }

    pub fn expire(&mut self, now: Timestamp) {
        self.0.retain(|_, groups| {
            groups.retain(|it| age(it.last, now) < RETENTION);
            !groups.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    fn raised(place: &str, request_id: &str) -> Exception {
        let (place, request_id) = (place.to_owned(), request_id.to_owned());
        Exception {
            type_: "KeyError".into(),
            place,
            request_id,
            count: 2,
            ..Exception::default()
        }
    }

    #[test]
    fn a_group_has_its_count_its_times_its_versions_and_its_last_sample() {
        let function = Key::new("a", "f");
        let mut groups = Groups::default();
        groups.add(&function, "f-v1", raised("main", "one"), at(1));
        groups.add(&function, "", raised("other", "two"), at(2));
        groups.add(&function, "f-v2", raised("main", "three"), at(3));
        let [latest, other] = groups.of(&function) else {
            panic!("expected two groups");
        };
        assert_eq!(
            (latest.exception.count, &*latest.exception.request_id),
            (4, "three")
        );
        assert_eq!((latest.first, latest.last), (at(1), at(3)));
        assert_eq!(latest.versions, ["f-v2", "f-v1"]);
        assert!(other.versions.is_empty());
        groups.expire(at(2) + RETENTION);
        assert_eq!(groups.of(&function).len(), 1);
    }

    #[test]
    fn a_flood_stays_bounded_and_costs_no_other_namespace_a_group() {
        let mut groups = Groups::default();
        let quiet = Key::new("quiet", "f");
        groups.add(&quiet, "", raised("main", ""), at(0));
        for index in 0..3000 {
            let function = Key::new("loud", &(index / 25).to_string());
            groups.add(&function, "", raised(&index.to_string(), ""), at(index));
            assert!(groups.of(&function).len() <= MAX_PER_FUNCTION);
        }
        assert_eq!(groups.0.values().map(Vec::len).sum::<usize>(), MAX_GROUPS);
        assert_eq!(groups.of(&quiet).len(), 1);
        assert!(groups.of(&Key::new("loud", "0")).is_empty());
    }
}

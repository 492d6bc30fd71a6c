//! Which object a controller steps next. None is stepped twice at once, and many wake-ups of one
//! object make one step, at the earliest of their times.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::support::kubernetes::Key;

#[derive(Default)]
pub struct Agenda {
    due: BTreeMap<Key, Instant>,
    /// Those of `due` that are not being stepped.
    order: BTreeSet<(Instant, Key)>,
    running: BTreeSet<Key>,
}

impl Agenda {
    pub fn add(&mut self, key: Key, at: Instant) {
        if let Some(before) = self.due.get(&key) {
            if *before <= at {
                return;
            }
            self.order.remove(&(*before, key.clone()));
        }
        if !self.running.contains(&key) {
            self.order.insert((at, key.clone()));
        }
        self.due.insert(key, at);
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.order.first().map(|(at, _)| *at)
    }

    /// The key that has been due for longest. [`Self::end`] must follow.
    pub fn begin(&mut self, now: Instant) -> Option<Key> {
        self.next_time().filter(|at| *at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.due.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    pub fn end(&mut self, key: Key, again: Option<Instant>) {
        self.running.remove(&key);
        let woken = self.due.remove(&key);
        if let Some(at) = woken.into_iter().chain(again).min() {
            self.add(key, at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    proptest::proptest! {
        #[test]
        fn no_wake_up_is_lost_or_early_and_no_key_runs_twice_at_once(
            events in proptest::collection::vec((0..3, 0..4_usize, 0..9_u64), 0..80),
        ) {
            let mut now = Instant::now();
            let mut agenda = Agenda::default();
            let mut owed = Vec::<(Instant, Key)>::new();
            let mut running = Vec::new();
            for (event, index, delay) in events {
                now += Duration::from_secs(1);
                let at = now + Duration::from_secs(delay);
                match event {
                    0 => {
                        let key = Key::new("ns", &index.to_string());
                        agenda.add(key.clone(), at);
                        owed.push((at, key));
                    }
                    1 if index < running.len() => {
                        let key: Key = running.remove(index);
                        let again = (delay > 4).then_some(at);
                        agenda.end(key.clone(), again);
                        owed.extend(again.map(|at| (at, key)));
                    }
                    _ => {
                        let first = owed.iter().filter(|(_, key)| !running.contains(key)).min();
                        let expected = first.filter(|(at, _)| *at <= now).map(|it| it.1.clone());
                        assert_eq!(agenda.begin(now), expected);
                        owed.retain(|(_, key)| Some(key) != expected.as_ref());
                        running.extend(expected);
                    }
                }
            }
        }
    }
}

//! Decides whose calls start next. A lane is one target's queue, named `NAMESPACE/TARGET`.
//!
//! A namespace starts a call only while it has fewer running than there are free slots, and a lane
//! does the same within its namespace. So a backlog, however slow, leaves room for everyone else.

use std::collections::HashMap;

/// Of one replica.
const SLOTS: usize = 1024;
/// A call takes one slot, and one more for each time that its body has this, which bounds memory.
pub const SLOT_BYTES: usize = 32 << 10;
/// Of one lane. A quick function so needs few pods, while a slow one's calls age and make room.
const MAX_YOUNG: usize = 16;
const FIRST_PAUSE_MS: i64 = 100;
const LONGEST_PAUSE_MS: i64 = 5000;

#[derive(Default)]
struct Lane {
    /// When its first queued call is due.
    due: Option<i64>,
    running: usize,
    slots: usize,
    young: usize,
    pause_ms: i64,
    paused_until: i64,
}

impl Lane {
    fn ready_at(&self) -> Option<i64> {
        Some(self.due?.max(self.paused_until))
    }
}

/// What a lane may start. Its last call may take more slots than are left.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub calls: usize,
    pub slots: usize,
}

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<String, Lane>,
    /// Their slots.
    by_namespace: HashMap<String, usize>,
    slots: usize,
}

pub fn namespace_of(lane: &str) -> &str {
    lane.split_once('/')
        .map_or(lane, |(namespace, _)| namespace)
}

pub fn target_of(lane: &str) -> &str {
    lane.split_once('/').map_or("", |(_, target)| target)
}

impl Lanes {
    pub fn queued(&mut self, lane: String, due: i64) {
        let lane = self.lanes.entry(lane).or_default();
        lane.due = Some(lane.due.map_or(due, |first| first.min(due)));
    }

    /// The lanes with a call that is due, the one that has waited longest first.
    pub fn ready(&self, now: i64) -> Vec<String> {
        let ready = self
            .lanes
            .iter()
            .filter(|(_, it)| it.ready_at().is_some_and(|at| at <= now));
        let mut ready = Vec::from_iter(ready);
        ready.sort_by_key(|(_, lane)| lane.due);
        ready.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// A lane that is ready now waits for a slot, and not for a time.
    pub fn next_time(&self, now: i64) -> Option<i64> {
        self.lanes
            .values()
            .filter_map(Lane::ready_at)
            .filter(|at| *at > now)
            .min()
    }

    /// `capacity` is how many calls its function can run at once.
    pub fn room(&self, name: &str, capacity: usize) -> Room {
        let Some(lane) = self.lanes.get(name) else {
            return Room::default();
        };
        let of_namespace = self
            .by_namespace
            .get(namespace_of(name))
            .copied()
            .unwrap_or(0);
        let for_namespace = SLOTS.saturating_sub(self.slots + of_namespace).div_ceil(2);
        let slots = for_namespace.saturating_sub(lane.slots).div_ceil(2);
        let calls = slots
            .min(MAX_YOUNG - lane.young)
            .min(capacity.saturating_sub(lane.running));
        Room { calls, slots }
    }

    /// `due` is that of the first call that is still queued.
    pub fn started(&mut self, name: &str, count: usize, slots: usize, due: Option<i64>) {
        let lane = self.lanes.entry(name.to_owned()).or_default();
        lane.due = due;
        lane.running += count;
        lane.young += count;
        lane.slots += slots;
        self.slots += slots;
        *self
            .by_namespace
            .entry(namespace_of(name).to_owned())
            .or_default() += slots;
        self.tidy(name);
    }

    pub fn aged(&mut self, name: &str) {
        if let Some(lane) = self.lanes.get_mut(name) {
            lane.young -= 1;
        }
    }

    /// For a call that has aged. A lane whose call could not be sent rests for a while.
    pub fn ended(&mut self, name: &str, slots: usize, was_sent: bool, now: i64) {
        let Some(lane) = self.lanes.get_mut(name) else {
            return;
        };
        lane.running -= 1;
        lane.slots -= slots;
        self.slots -= slots;
        if let Some(count) = self.by_namespace.get_mut(namespace_of(name)) {
            *count -= slots;
        }
        if was_sent {
            lane.pause_ms = 0;
            lane.paused_until = 0;
            self.tidy(name);
        } else if lane.paused_until <= now {
            lane.pause_ms = (lane.pause_ms * 2).clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
            lane.paused_until = now + lane.pause_ms;
            lane.due.get_or_insert(now);
        }
    }

    fn tidy(&mut self, name: &str) {
        if self
            .lanes
            .get(name)
            .is_some_and(|it| it.due.is_none() && it.running == 0)
        {
            self.lanes.remove(name);
        }
        if self.by_namespace.get(namespace_of(name)) == Some(&0) {
            self.by_namespace.remove(namespace_of(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backlogs_that_never_end_leave_room_for_another_function_and_another_namespace() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut lanes = Lanes::default();
            for _ in 0..rng.usize(1..6) {
                lanes.queued(format!("busy{}/f{}", rng.u8(..2), rng.u8(..)), 0);
            }
            for _ in 0..200 {
                for name in lanes.ready(0) {
                    let room = lanes.room(&name, usize::MAX);
                    lanes.started(&name, room.calls, room.calls, Some(0));
                    for _ in 0..room.calls {
                        lanes.aged(&name);
                    }
                }
            }
            assert!(lanes.slots >= SLOTS / 4, "seed {seed}");
            for newcomer in ["other/f", "busy0/other"] {
                lanes.queued(newcomer.into(), 0);
                assert!(lanes.room(newcomer, 1).calls > 0, "seed {seed}: {newcomer}");
            }
        }
    }

    #[test]
    fn a_lane_that_cannot_send_rests_longer_each_time() {
        let mut lanes = Lanes::default();
        let mut now = 0;
        for pause in [100, 200, 400] {
            lanes.started("a/f", 1, 1, None);
            lanes.aged("a/f");
            lanes.ended("a/f", 1, false, now);
            assert_eq!(lanes.next_time(now), Some(now + pause));
            now += pause;
        }
    }
}

//! A pool under a series of claims. A claim takes a ready pod or waits for the next, and a new pod
//! takes a fixed time.

use std::collections::VecDeque;

use fissile::Forecast;

/// From a claim until the next pod can be claimed, on the local cluster.
pub const REPLACE_SECONDS: f64 = 1.6;
/// Claims wait this long while a pool shrinks, and count as having found it empty.
const SHRINK_PAUSE: f64 = 0.05;

#[derive(Clone, Copy)]
pub enum Sizing {
    Fixed(u32),
    /// `pool: {min: 0, max}`.
    UpTo(u32),
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// Claims that found no pod.
    pub misses: u32,
    /// The mean number of pods that are ready and unclaimed.
    pub idle: f64,
}

#[derive(Default)]
struct Pool {
    now: f64,
    size: u32,
    /// Negative while claims wait.
    ready: i64,
    /// When each new pod will be ready.
    starting: VecDeque<f64>,
    paused_until: f64,
    idle_seconds: f64,
    misses: u32,
}

impl Pool {
    fn advance(&mut self, to: f64) {
        loop {
            let arrival = self.starting.pop_front_if(|ready| *ready <= to);
            let next = arrival.unwrap_or(to);
            self.idle_seconds += self.ready.max(0) as f64 * (next - self.now);
            self.now = next;
            match arrival {
                Some(_) => self.ready += 1,
                None => return,
            }
        }
    }

    fn claim(&mut self) {
        self.misses += u32::from(self.ready <= 0 || self.now < self.paused_until);
        self.ready -= 1;
        self.starting.push_back(self.now + REPLACE_SECONDS);
    }

    /// As a ReplicaSet does, it removes the pods that are not ready first.
    fn resize(&mut self, size: u32) {
        for _ in self.size..size {
            self.starting.push_back(self.now + REPLACE_SECONDS);
        }
        for _ in size..self.size {
            if self.starting.pop_back().is_none() {
                self.ready -= 1;
            }
            self.paused_until = self.now + SHRINK_PAUSE;
        }
        self.size = size;
    }
}

/// `claims` are times in order, all before `seconds`.
pub fn replay(claims: &[f64], seconds: f64, sizing: Sizing) -> Outcome {
    let mut pool = Pool::default();
    let mut forecast = Forecast::default();
    let mut claims = claims.iter().peekable();
    // When the Environment's machine next looks of its own accord.
    let mut look = None;
    if let Sizing::Fixed(size) = sizing {
        (pool.size, pool.ready) = (size, size.into());
    }
    loop {
        let claim = claims
            .next_if(|claim| look.is_none_or(|look| **claim <= look))
            .copied();
        let Some(now) = claim.or(look).filter(|now| *now < seconds) else {
            break;
        };
        pool.advance(now);
        if claim.is_some() {
            pool.claim();
        }
        let Sizing::UpTo(max) = sizing else { continue };
        if claim.is_some() {
            forecast.claimed(now);
            forecast.replaced(REPLACE_SECONDS);
        }
        if let Some(need) = forecast.resize(pool.size, now) {
            pool.resize(need.pods().min(max));
        }
        look = forecast.next_look(now).map(|wait| now + f64::from(wait));
    }
    pool.advance(seconds);
    Outcome {
        misses: pool.misses,
        idle: pool.idle_seconds / seconds,
    }
}

//! A gate, its pods and a node that starts them, a millisecond at a time.

use std::time::Duration;

use super::window::Answer;
use crate::{
    protocol::{Uid, router::PodLoad},
    router::gate::{self, Gate, Limits, Start},
    support::count,
};

const POOL_SIZE: usize = 3;
/// The most that waiting calls grow a pool to.
pub const MOST_GROWTH: usize = 20;
/// A node starts 1.9 pods a second, as all that start share this part of the work.
const START_WORK: f64 = 526.0;
/// And one alone in 1.6 s.
const START_DELAY: u64 = 1074;
const LOAD_TIME: u64 = 5;
const SWEEP_PERIOD: u64 = 500;
const IDLE_MEMORY: u64 = 30;

/// A part of a call, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Wait(u32),
    /// On the pod's one CPU, which its calls share.
    Compute(u32),
    /// One call of a pod at a time.
    Locked(u32),
}

struct Call {
    start: Start,
    steps: Vec<Step>,
    /// Of the first step.
    done: f64,
}

#[derive(Default)]
struct Pod {
    serves_from: u64,
    calls: Vec<Call>,
    busy_millis: u64,
}

impl gate::Pod for usize {
    fn is_pooled(&self) -> bool {
        true
    }
}

pub struct Model {
    pub gate: Gate<usize, Vec<Step>>,
    pub now: u64,
    /// Without reviews the gate asks for a pod for each call that waits.
    pub reviews: bool,
    pub starts_at_once: usize,
    pub tells_load: bool,
    pub alone: bool,
    pub call_memory: u64,
    pub memory_limit: Option<u64>,
    pub most_on_a_pod: usize,
    pub most_wanted: u32,
    pub pods_started: usize,
    pub questions: usize,
    pods: Vec<Pod>,
    /// The work that is left of each start.
    starting: Vec<f64>,
    /// When each pod whose work is done is ready.
    generic: Vec<u64>,
    answers: Vec<(usize, Answer)>,
}

fn uid(pod: usize) -> Uid {
    pod.to_string().into()
}

impl Model {
    pub fn cold(per_pod: u32, ceiling: u32) -> Self {
        Self {
            gate: Gate::new(Limits {
                per_pod,
                ceiling,
                max_pods: 500,
                once_only: false,
                queue: 1000,
            }),
            now: 0,
            reviews: true,
            starts_at_once: 4,
            tells_load: true,
            alone: false,
            call_memory: 0,
            memory_limit: None,
            most_on_a_pod: 0,
            most_wanted: 0,
            pods_started: 0,
            questions: 0,
            pods: Vec::new(),
            starting: Vec::new(),
            generic: vec![0; POOL_SIZE],
            answers: Vec::new(),
        }
    }

    /// With one pod, which has served one short call.
    pub fn warm(per_pod: u32, ceiling: u32) -> Self {
        let mut model = Self::cold(per_pod, ceiling);
        model.burst(1, &[Step::Compute(1)]);
        model.rest();
        model
    }

    pub fn pods(&self) -> usize {
        self.pods.len()
    }

    pub fn call(&mut self, steps: &[Step]) {
        self.gate.enqueue(steps.to_vec()).unwrap();
        self.admit();
    }

    /// Returns the milliseconds until the last call has ended.
    pub fn burst(&mut self, calls: usize, steps: &[Step]) -> u64 {
        let began = self.now;
        for _ in 0..calls {
            self.call(steps);
        }
        while self.gate.load() > 0 {
            self.tick();
            assert!(self.now - began < 600_000, "calls are stuck");
        }
        self.now - began
    }

    /// Lets the pool fill, and starts the counts again.
    pub fn rest(&mut self) {
        for _ in 0..5000 {
            self.tick();
        }
        self.most_on_a_pod = 0;
        self.most_wanted = 0;
        self.pods_started = 0;
        self.questions = 0;
    }

    pub fn tick(&mut self) {
        self.now += 1;
        self.gate.set_time(Duration::from_millis(self.now));
        for index in 0..self.pods.len() {
            self.run_pod(index);
        }
        for (pod, answer) in std::mem::take(&mut self.answers) {
            self.gate.hear(&uid(pod), answer);
        }
        self.admit();
        if self.reviews {
            for pod in self.gate.review() {
                self.answers.push((pod, self.load(pod)));
                self.questions += 1;
            }
        }
        if self.now.is_multiple_of(SWEEP_PERIOD) {
            self.gate.close_unused_room();
        }
        self.supply();
    }

    fn admit(&mut self) {
        while let Some((steps, taken)) = self.gate.next_admitted() {
            let calls = &mut self.pods[taken.pod].calls;
            calls.push(Call {
                start: taken.start,
                steps,
                done: 0.0,
            });
            self.most_on_a_pod = self.most_on_a_pod.max(calls.len());
        }
    }

    fn load(&self, pod: usize) -> Answer {
        if !self.tells_load {
            return Answer::Never;
        }
        let pod = &self.pods[pod];
        Answer::Load(PodLoad {
            busy_micros: pod.busy_millis * 1000,
            memory: IDLE_MEMORY + self.call_memory * pod.calls.len() as u64,
            memory_limit: self.memory_limit,
            alone: self.alone,
        })
    }

    fn run_pod(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        if pod.serves_from == self.now {
            self.gate.grant(&uid(index), || index);
        }
        let computes = |call: &&Call| matches!(call.steps[0], Step::Compute(_));
        let computing = count(pod.calls.iter().filter(computes).count());
        pod.busy_millis += u64::from(computing > 0);
        let mut is_locked = false;
        for call in &mut pod.calls {
            let (length, progress) = match call.steps[0] {
                Step::Wait(length) => (length, 1.0),
                Step::Compute(length) => (length, 1.0 / f64::from(computing)),
                Step::Locked(length) if is_locked => (length, 0.0),
                Step::Locked(length) => {
                    is_locked = true;
                    (length, 1.0)
                }
            };
            call.done += progress;
            if call.done >= f64::from(length) {
                call.steps.remove(0);
                call.done = 0.0;
            }
        }
        let ended = pod.calls.extract_if(.., |call| call.steps.is_empty());
        for call in ended.collect::<Vec<_>>() {
            self.gate.complete(&uid(index), call.start);
            self.admit();
        }
    }

    fn supply(&mut self) {
        let wanted = self.gate.wanted();
        self.most_wanted = self.most_wanted.max(wanted);
        let mut short = (wanted as usize).saturating_sub(self.pods.len());
        while short > 0 && self.generic.first().is_some_and(|ready| *ready <= self.now) {
            self.generic.remove(0);
            self.pods.push(Pod {
                serves_from: self.now + LOAD_TIME,
                ..Default::default()
            });
            short -= 1;
        }
        let share = 1.0 / self.starting.len() as f64;
        for work in &mut self.starting {
            *work -= share;
        }
        for _ in self.starting.extract_if(.., |work| *work <= 0.0) {
            self.generic.push(self.now + START_DELAY);
        }
        let delayed = self.generic.iter().filter(|ready| **ready > self.now);
        let is_node_free = self.starting.len() + delayed.count() < self.starts_at_once;
        let size = short.clamp(POOL_SIZE, MOST_GROWTH);
        if is_node_free && self.generic.len() + self.starting.len() < size {
            self.starting.push(START_WORK);
            self.pods_started += 1;
        }
    }
}

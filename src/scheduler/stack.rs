//! What is known of one list of layers: who uses it, what they import, and how priming has fared.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::plan::PoolPlan;
use crate::{
    protocol::{
        Uid,
        fetcher::{Assignment, Blob},
        layers::{MAX_FOLDERS_BYTES, MAX_IMPORTS_BYTES, Priming},
    },
    support::{Backoff, clock::age},
};

/// A start counts for half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(1800);
/// What priming is taken to save until an unprimed start has been measured.
const FIRST_GUESS: Duration = Duration::from_millis(500);
/// Each import that fails ahead costs a pod. After this many, none is tried.
const MAX_FAILED_IMPORTS: usize = 4;
const MAX_LOST_PODS: usize = 3;
/// Priming would compete for the CPU with the start that has just used up a pod.
const YIELD: Duration = Duration::from_millis(700);
/// The rest after layers could not be placed.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(3600);

/// One Environment's, by [`stack_id`](crate::protocol::layers::stack_id).
pub type Stacks = BTreeMap<String, Stack>;

pub struct Stack {
    /// With no imports.
    pub bare: Arc<Priming>,
    /// Functions whose plans have these layers.
    pub users: BTreeSet<Uid>,
    /// All that they were seen to import, in the order in which it was first seen.
    imports: Vec<String>,
    failed_imports: BTreeSet<String>,
    /// Pods that ended with no import to blame, since the last that served a function.
    lost_pods: usize,
    /// The hash of the runtime on which those failures were seen.
    runtime: String,
    /// Whether importing ahead has been given up.
    only_places: bool,
    pub folders: Vec<Blob>,
    /// The last thing that could not be done ahead.
    pub problem: String,
    /// How long placing and loading takes on a generic pod.
    pub plain_start: Duration,
    /// Its starts, each counted by its age at `last_event`.
    recent: f64,
    pub last_event: Timestamp,
    /// The most that `recent` has been.
    pub peak: f64,
    /// No pod is primed with it before this.
    pub rest_until: Timestamp,
    backoff: Backoff,
}

impl Stack {
    pub fn new(assignment: &Assignment, now: Timestamp) -> Self {
        Self {
            bare: bare_priming(assignment),
            users: BTreeSet::new(),
            imports: Vec::new(),
            failed_imports: BTreeSet::new(),
            lost_pods: 0,
            runtime: String::new(),
            only_places: false,
            folders: Vec::new(),
            problem: String::new(),
            plain_start: FIRST_GUESS,
            recent: 0.0,
            last_event: now,
            peak: 0.0,
            rest_until: Timestamp::MIN,
            backoff: Backoff::new(FIRST_REST, LONGEST_REST),
        }
    }

    /// A function was deployed with these layers, and so is likely to start.
    pub fn deployed(&mut self, function: &Uid, plan: &PoolPlan, now: Timestamp) {
        self.users.insert(function.clone());
        if self.runtime != plan.runtime {
            self.runtime.clone_from(&plan.runtime);
            self.failed_imports.clear();
            self.lost_pods = 0;
            self.only_places = false;
            self.problem.clear();
        }
        // The same content may have moved, or have new logins.
        self.bare = bare_priming(&plan.assignment);
        self.set_recent(self.recent_at(now).max(1.0), now);
    }

    pub fn started(&mut self, now: Timestamp) {
        self.set_recent(self.recent_at(now) + 1.0, now);
        // Starts that never pause must leave priming some time too.
        if age(self.rest_until, now) > YIELD {
            self.rest_until = now.saturating_add(YIELD).unwrap_or(now);
        }
    }

    fn set_recent(&mut self, recent: f64, now: Timestamp) {
        self.recent = recent;
        self.peak = self.peak.max(recent);
        self.last_event = now;
    }

    pub fn recent_at(&self, time: Timestamp) -> f64 {
        let half_lives = age(self.last_event, time).div_duration_f64(HALF_LIFE);
        self.recent * 0.5_f64.powf(half_lives)
    }

    pub fn imports(&self) -> &[String] {
        if self.only_places { &[] } else { &self.imports }
    }

    /// Returns whether any was new.
    pub fn learn_imports(&mut self, imports: &[String]) -> bool {
        let known = self.imports.len();
        let mut bytes: usize = self.imports.iter().map(|it| json_bytes(it)).sum();
        for import in imports {
            if self.imports.contains(import) || self.failed_imports.contains(import) {
                continue;
            }
            bytes += json_bytes(import);
            if bytes > MAX_IMPORTS_BYTES {
                break;
            }
            self.imports.push(import.clone());
        }
        self.imports.len() > known
    }

    /// Adds to the folders that are unpacked first, since several functions may take turns.
    pub fn learn_folders(&mut self, folders: &[Blob]) {
        self.folders.resize(self.bare.layers.len(), Blob::default());
        for (known, read) in self.folders.iter_mut().zip(folders) {
            let mut bits = known.0.to_vec();
            bits.resize(bits.len().max(read.0.len().min(MAX_FOLDERS_BYTES)), 0);
            for (bits, read) in bits.iter_mut().zip(&read.0) {
                *bits |= read;
            }
            *known = Blob(bits.into());
        }
    }

    /// A pod was lost to an import: this one, or with `None` any.
    pub fn import_failed(&mut self, import: Option<&str>, cause: &str) {
        match import {
            // Two pods that were primed together report the same.
            Some(import) if self.failed_imports.contains(import) => {}
            Some(import) if !self.only_places && self.imports.iter().any(|it| it == import) => {
                self.imports.retain(|it| it != import);
                self.failed_imports.insert(import.to_owned());
                self.only_places = self.failed_imports.len() >= MAX_FAILED_IMPORTS;
                self.problem = format!("{import} cannot be imported ahead: {cause}");
            }
            // It may as well have been the node's doing.
            _ if self.lost_pods + 1 < MAX_LOST_PODS => self.lost_pods += 1,
            _ => {
                self.only_places = true;
                self.problem = format!("its libraries cannot be imported ahead: {cause}");
            }
        }
    }

    pub fn placing_failed(&mut self, cause: &str, now: Timestamp) {
        self.problem = format!("its layers cannot be placed ahead: {cause}");
        self.rest_until = now.saturating_add(self.backoff.next()).unwrap_or(now);
    }

    pub fn served_primed(&mut self) {
        self.lost_pods = 0;
    }

    pub fn placed(&mut self) {
        self.backoff.reset();
        if self.failed_imports.is_empty() && !self.only_places {
            self.problem.clear();
        }
    }
}

fn bare_priming(assignment: &Assignment) -> Arc<Priming> {
    Arc::new(Priming {
        layers: assignment.layers.clone(),
        logins: assignment.logins.clone(),
        imports: Vec::new(),
    })
}

/// With its quotes and comma.
fn json_bytes(import: &str) -> usize {
    serde_json::json!(import).to_string().len() + 1
}

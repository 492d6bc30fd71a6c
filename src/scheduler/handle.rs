//! The edge around the ledger: the clock, the connected peers, and those who listen for its news.

use std::{ops::Deref, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    command::Command,
    effect::{Effect, Topic},
    ledger::Ledger,
    peers::Peers,
};
use crate::{
    protocol::{
        fetcher::ToFetcher,
        router::{Stages, ToRouter},
    },
    support::{clock::Clock, kubernetes::Key, signal::Signal, term::Term},
};

/// What the scheduler tells the rest of the operator, while its term holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Wake(Topic, Key),
    /// Wake it once the call that caused this has had time to finish.
    WakeSoon(Topic, Key),
    /// A pod has loaded a function, or with no stages, has failed to.
    Loaded {
        function: Key,
        stages: Option<Stages>,
    },
    /// A pod of this function has ended before the work that its calls left running.
    BackgroundWorkCut(Key),
}

#[derive(Clone)]
pub struct Scheduler {
    pub(super) ledger: Arc<Mutex<Ledger>>,
    routers: Peers<ToRouter>,
    fetchers: Peers<ToFetcher>,
    events: Signal<Event>,
    clock: Clock,
    term: Term,
}

impl Scheduler {
    pub fn new(clock: Clock, term: Term) -> Self {
        Self {
            ledger: Arc::default(),
            routers: Peers::default(),
            fetchers: Peers::default(),
            events: Signal::default(),
            clock,
            term,
        }
    }

    /// Holds the lock that the cold path needs, and that cannot be taken twice: let go of it soon.
    pub fn read(&self) -> impl Deref<Target = Ledger> {
        self.ledger.lock()
    }

    /// Changes the ledger and carries out what follows. Messages are queued under its lock, so they
    /// keep its order. Events are emitted after that, so a listener may read the ledger.
    pub fn apply<T>(&self, change: impl FnOnce(&mut Ledger, Timestamp) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger, self.clock.now());
        let events = self.send_messages(ledger.take_effects());
        drop(ledger);
        for event in &events {
            self.events.emit(event);
        }
        result
    }

    /// Returns the effects that are not messages.
    fn send_messages(&self, effects: Vec<Effect>) -> Vec<Event> {
        let mut events = Vec::new();
        for effect in effects {
            if !self.term.holds() {
                return Vec::new();
            }
            match effect {
                Effect::Assign(pod, assignment) => {
                    let message = ToFetcher::Assign(assignment);
                    self.fetchers.send(Some(&pod), &message);
                }
                Effect::Prime(pod, priming) => {
                    self.fetchers.send(Some(&pod), &ToFetcher::Prime(priming));
                }
                Effect::Tell(router, message) => self.routers.send(router.as_ref(), &message),
                Effect::Wake(topic, key) => events.push(Event::Wake(topic, key)),
                Effect::WakeSoon(topic, key) => events.push(Event::WakeSoon(topic, key)),
                Effect::Loaded { function, stages } => {
                    events.push(Event::Loaded { function, stages });
                }
                Effect::BackgroundWorkCut(function) => {
                    events.push(Event::BackgroundWorkCut(function));
                }
            }
        }
        events
    }

    pub fn obey(&self, command: Command) {
        self.apply(|ledger, now| ledger.obey(command, now));
    }

    pub fn routers(&self) -> &Peers<ToRouter> {
        &self.routers
    }

    pub fn fetchers(&self) -> &Peers<ToFetcher> {
        &self.fetchers
    }

    pub fn events(&self) -> &Signal<Event> {
        &self.events
    }

    pub fn disconnect_all(&self) {
        self.routers.clear();
        self.fetchers.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{sync::mpsc, time::Instant};

    use super::*;

    #[test]
    fn nothing_leaves_it_outside_its_term_and_a_listener_may_read_the_ledger() {
        let term = Term::default();
        let scheduler = Scheduler::new(Clock::system(), term.clone());
        let (sender, mut messages) = mpsc::channel(8);
        scheduler.routers().insert("router".into(), sender);
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let ledger = scheduler.ledger.clone();
        scheduler.events().subscribe(move |event| {
            assert!(!ledger.is_locked());
            log.lock().push(event.clone());
        });
        let key = Key::new("ns", "env");
        let act = || {
            scheduler.apply(|ledger, now| {
                ledger.add_environment("env-uid", key.clone());
                ledger.router_joined(&"router".into(), now);
            });
            scheduler.obey(Command::Pause("env-uid".into(), Default::default()));
        };

        act();
        assert!(messages.try_recv().is_err());
        assert!(heard.lock().is_empty());

        term.extend(Instant::now() + Duration::from_secs(60));
        act();
        assert!(matches!(messages.try_recv(), Ok(ToRouter::Routers { .. })));
        assert_eq!(*heard.lock(), [Event::Wake(Topic::Environment, key)]);
    }
}

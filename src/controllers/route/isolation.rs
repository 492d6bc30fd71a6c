//! Whether a function's pods can be called past its route's token.
//!
//! Fissile's runtimes refuse all but routers. Others rest on NetworkPolicies, and no API says
//! whether those are enforced. So the operator, which the policies do not admit, tries to connect
//! to a function's pod.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use crate::{
    api::{
        Environment, Function, HTTPTrigger, common::Problem, function::Executor, reason::Reason,
    },
    engine::{Cache, Verdict, Waker},
    queries::{Shared, watched},
    scheduler::Scheduler,
    support::{
        clock::Clock,
        kubernetes::{Key, uid},
    },
};

/// Condition of a route that asks for a token: false if its function's pods take calls from any
/// pod.
pub const ISOLATED: &str = "Isolated";

const CLOSED: &str = "closed";
const RECHECK: Duration = Duration::from_secs(2);
const PROBE_PERIOD: Duration = Duration::from_secs(30);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);

pub struct Isolation {
    functions: Cache<Function>,
    environments: Cache<Environment>,
    scheduler: Scheduler,
    /// Whether the cluster enforces NetworkPolicies. That is not tried until a route asks for a
    /// token.
    policies_enforced: Mutex<Option<bool>>,
}

impl Isolation {
    pub fn new(shared: &Shared) -> Self {
        Self {
            functions: watched::functions(&shared.caches),
            environments: watched::environments(&shared.caches),
            scheduler: shared.scheduler.clone(),
            policies_enforced: Mutex::default(),
        }
    }

    /// For a route to these functions. `None` while that is not known.
    pub fn verdict(&self, functions: &[Key]) -> Option<Verdict> {
        if functions
            .iter()
            .all(|it| self.checks_callers(it) == Some(true))
        {
            return Some(Verdict::Good);
        }
        if (*self.policies_enforced.lock())? {
            return Some(Verdict::Good);
        }
        let open = functions
            .iter()
            .find(|it| self.checks_callers(it) == Some(false))?;
        let message = format!(
            "any pod can call Function {:?} with no token, because its runtime takes calls from \
             anyone and this cluster does not enforce NetworkPolicies; use one of Fissile's \
             runtimes, or a network plugin that enforces them",
            open.name
        );
        Some(Verdict::Bad(Problem::new(
            Reason::NetworkPolicyNotEnforced,
            message,
        )))
    }

    /// Whether the function's runtime refuses calls that lack its token. `None` until one of its
    /// kind has said.
    fn checks_callers(&self, key: &Key) -> Option<bool> {
        let function = self
            .functions
            .get(&key.sibling(crate::api::target::function_of(&key.name)))?;
        if function.spec.executor() == Executor::Container {
            return Some(false);
        }
        let environment = self
            .environments
            .get(&key.sibling(&function.spec.environment.name))?;
        let ledger = self.scheduler.read();
        ledger.checks_callers(uid(&environment.metadata), uid(&function.metadata))
    }

    /// Runs for ever. It probes while there are routes that ask for a token, and wakes them when
    /// something that they report has changed.
    pub async fn keep_probing(
        &self,
        routes: &Cache<HTTPTrigger>,
        clock: &Clock,
        wake: &Waker,
    ) -> anyhow::Result<()> {
        let routes = routes.clone().indexed(|route: &HTTPTrigger| {
            Vec::from_iter(route.spec.is_closed().then(|| CLOSED.to_owned()))
        });
        let mut probed: Option<Instant> = None;
        let mut known = None;
        loop {
            sleep(RECHECK).await;
            if !routes.any(CLOSED) {
                probed = None;
                continue;
            }
            if probed.is_none_or(|at| at.elapsed() > PROBE_PERIOD)
                && let Some(is_enforced) = self.probe(clock).await
            {
                *self.policies_enforced.lock() = Some(is_enforced);
                probed = Some(Instant::now());
            }
            let is_enforced = *self.policies_enforced.lock();
            let news = Some((is_enforced, self.scheduler.read().runtime_news()));
            if known != news {
                known = news;
                wake.keys(routes.keys(CLOSED));
            }
        }
    }

    /// Whether a function's pod is out of the operator's reach. `None` if there is none to try.
    async fn probe(&self, clock: &Clock) -> Option<bool> {
        let listening_pod = || self.scheduler.read().listening_pod(clock.now());
        let address = listening_pod()?;
        if let Ok(Ok(_)) = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            return Some(false);
        }
        // A pod that has gone meanwhile shows nothing.
        (listening_pod() == Some(address)).then_some(true)
    }
}

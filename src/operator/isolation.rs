//! Whether a function's pods can be called past its route's token.
//!
//! Fissile's runtimes refuse all but routers. Others rest on NetworkPolicies, and no API says whether those are
//! enforced. So the operator, which the policies do not admit, tries to connect to a function's pod.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{action::MachineId, conditions::Verdict, hub::Hub, world::World};
use crate::{
    api::{common::Problem, function::Executor},
    support::kubernetes::{Key, uid},
};

/// Condition of a route that asks for a token: false if its function's pods take calls from any pod.
pub const ISOLATED: &str = "Isolated";

const RECHECK: Duration = Duration::from_secs(2);
const PROBE_PERIOD: Duration = Duration::from_secs(30);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);

/// Whether the function's runtime refuses calls that lack its token. `None` until one of its kind has said.
fn checks_callers(function: &Key, world: &World) -> Option<bool> {
    let function = world.functions.get(function)?;
    if function.spec.executor() == Executor::Container {
        return Some(false);
    }
    let environment = world
        .environments
        .get(&Key::of(&function.metadata).sibling(&function.spec.environment.name))?;
    world
        .ledger
        .lock()
        .checks_callers(uid(&environment.metadata), uid(&function.metadata))
}

/// For a route to these functions. `None` while that is not known.
pub fn verdict(functions: impl Iterator<Item = Key>, world: &World) -> Option<Verdict> {
    let checks: Vec<_> = functions
        .map(|function| (checks_callers(&function, world), function))
        .collect();
    let enforced = *world.policies_enforced.lock();
    if enforced == Some(true) || checks.iter().all(|(checks, _)| *checks == Some(true)) {
        return Some(Verdict::Good);
    }
    let (_, open) = checks
        .iter()
        .find(|(checks, _)| *checks == Some(false) && enforced == Some(false))?;
    let message = format!(
        "any pod can call Function {:?} with no token, because its runtime takes calls from anyone and this cluster \
         does not enforce NetworkPolicies; use one of Fissile's runtimes, or a network plugin that enforces them",
        open.name
    );
    Some(Verdict::Bad(Problem::new(
        "NetworkPolicyNotEnforced",
        message,
    )))
}

/// Runs while there are routes that ask for a token, and wakes them when something that they report has changed.
pub async fn keep_probing(hub: Arc<Hub>) {
    let (world, mut probed, mut known) = (&hub.world, None::<Instant>, None);
    loop {
        sleep(RECHECK).await;
        let mut routes = world.triggers.all();
        routes.retain(|route| route.spec.jwt().is_some());
        if routes.is_empty() {
            probed = None;
            continue;
        }
        let target = world.ledger.lock().listening_pod(hub.now());
        if let Some(address) =
            target.filter(|_| probed.is_none_or(|at| at.elapsed() > PROBE_PERIOD))
        {
            let connected = matches!(
                timeout(CONNECT_LIMIT, TcpStream::connect(address)).await,
                Ok(Ok(_))
            );
            // A pod that has gone meanwhile shows nothing.
            if connected || world.ledger.lock().listening_pod(hub.now()) == target {
                *world.policies_enforced.lock() = Some(!connected);
                probed = Some(Instant::now());
            }
        }
        let news = Some((
            *world.policies_enforced.lock(),
            world.ledger.lock().runtime_news(),
        ));
        if std::mem::replace(&mut known, news) != news {
            for route in routes {
                hub.wake(MachineId::Route, Key::of(&route.metadata));
            }
        }
    }
}

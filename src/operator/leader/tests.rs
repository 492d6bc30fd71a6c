//! Real elections, on a paused clock, against an API server that has one Lease.

use std::{convert::Infallible, sync::Arc};

use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Default)]
struct Server {
    lease: Arc<Mutex<Option<Value>>>,
    delay: Arc<Mutex<Duration>>,
}

fn failure(code: u16, reason: &str) -> (u16, Value) {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason});
    (code, status)
}

impl Server {
    fn answer(&self, method: &Method, body: &[u8]) -> (u16, Value) {
        let mut stored = self.lease.lock();
        if method == Method::GET {
            let found = stored.clone().map(|lease| (200, lease));
            return found.unwrap_or(failure(404, "NotFound"));
        }
        let mut lease: Value = serde_json::from_slice(body).unwrap();
        let version = stored.as_ref().map(|it| &it["metadata"]["resourceVersion"]);
        if version.unwrap_or(&Value::Null) != &lease["metadata"]["resourceVersion"] {
            return failure(409, "Conflict");
        }
        let last: u64 = version.map_or(0, |it| it.as_str().unwrap().parse().unwrap());
        lease["metadata"]["resourceVersion"] = (last + 1).to_string().into();
        *stored = Some(lease.clone());
        (200, lease)
    }

    /// A request that is made in an outage, which is given in seconds from now, never ends.
    fn candidate(&self, name: &str, in_outage: impl Fn(f64) -> bool + Send + 'static) -> Election {
        let server = self.clone();
        let start = Instant::now();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            let is_lost = in_outage(start.elapsed().as_secs_f64());
            async move {
                if is_lost {
                    std::future::pending::<()>().await;
                }
                let delay = *server.delay.lock();
                sleep(delay).await;
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.unwrap();
                let (code, answer) = server.answer(&head.method, &body);
                let body = Body::from(answer.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
            }
        });
        Election::new(&Client::new(service, "system"), "system", name)
    }
}

/// Wins and holds in the background.
fn campaign(mut election: Election) -> Term {
    let term = Term::default();
    let own = term.clone();
    tokio::spawn(async move {
        let until = election.win().await;
        own.extend(until);
        election.hold(until, &own).await;
    });
    term
}

/// Who leads at each tenth of a second, which is never more than one.
async fn leaders(terms: &[Term], seconds: u32) -> Vec<Option<usize>> {
    let mut history = Vec::new();
    for _ in 0..seconds * 10 {
        sleep(Duration::from_millis(100)).await;
        let leading: Vec<_> = (0..terms.len()).filter(|it| terms[*it].holds()).collect();
        assert!(leading.len() < 2, "{leading:?} lead at once");
        history.push(leading.first().copied());
    }
    history
}

#[tokio::test(start_paused = true)]
async fn half_a_second_between_outages_is_enough_to_renew() {
    for offset in 0..35 {
        let server = Server::default();
        let shift = f64::from(offset) / 10.0;
        let in_outage = move |now: f64| now > 0.0 && (now + shift) % 3.5 < 3.0;
        let leader = campaign(server.candidate("a", in_outage));
        let history = leaders(&[leader], 60).await;
        assert!(history.iter().all(Option::is_some), "offset {offset}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_outlasts_an_api_server_that_takes_seconds_over_each_request() {
    let server = Server::default();
    let leader = [campaign(server.candidate("a", |_| false))];
    assert_eq!(leaders(&leader, 1).await, [Some(0); 10]);
    *server.delay.lock() = Duration::from_millis(3500);
    assert_eq!(leaders(&leader, 30).await, [Some(0); 300]);
}

#[tokio::test(start_paused = true)]
async fn one_of_two_wins_and_stays_while_each_request_takes_seconds() {
    let server = Server::default();
    *server.delay.lock() = Duration::from_millis(2500);
    let terms = ["a", "b"].map(|name| campaign(server.candidate(name, |_| false)));
    let history = leaders(&terms, 40).await;
    assert!(history[55].is_some(), "{history:?}");
    assert!(
        history[55..].iter().all(|it| *it == history[55]),
        "{history:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_a_lease_that_is_edited_and_gives_up_one_that_is_taken() {
    let server = Server::default();
    let mut election = server.candidate("a", |_| false);
    let until = election.win().await;
    let held = tokio::spawn(async move { election.hold(until, &Term::default()).await });
    for (holder, is_lost) in [("a", false), ("b", true)] {
        let mut lease = server.lease.lock().clone().unwrap();
        lease["spec"]["holderIdentity"] = holder.into();
        assert_eq!(
            server.answer(&Method::PUT, lease.to_string().as_bytes()).0,
            200
        );
        sleep(if is_lost { RENEW_PERIOD * 2 } else { TERM * 2 }).await;
        assert_eq!(held.is_finished(), is_lost);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_standby_takes_over() {
    let server = Server::default();
    let leader = campaign(server.candidate("a", |now| now > 3.0));
    sleep(Duration::from_millis(50)).await;
    let standby = campaign(server.candidate("b", |_| false));
    let history = leaders(&[leader, standby], 20).await;
    // Its last renewal was at 2 s.
    let tenths_of = |who| history.iter().filter(|it| **it == who).count();
    assert_eq!(tenths_of(Some(0)), 99);
    assert!((20..=26).contains(&tenths_of(None)), "{history:?}");
    assert_eq!(history.last(), Some(&Some(1)));
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_at_once_from_a_leader_that_resigns() {
    let server = Server::default();
    let mut leader = server.candidate("a", |_| false);
    leader.win().await;
    let standby = [campaign(server.candidate("b", |_| false))];
    assert_eq!(leaders(&standby, 1).await, [None; 10]);
    leader.resign().await;
    assert_eq!(leaders(&standby, 1).await[3], Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_restarted_leader_takes_its_own_lease_back_at_once() {
    let server = Server::default();
    server.candidate("a", |_| false).win().await;
    let again = campaign(server.candidate("a", |_| false));
    assert_eq!(leaders(&[again], 1).await, [Some(0); 10]);
}

#[tokio::test(start_paused = true)]
async fn no_two_of_three_lead_at_once_through_random_outages() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let server = Server::default();
        let mut terms = Vec::new();
        for name in ["a", "b", "c"] {
            let begins = rng.f64() * 40.0;
            let outage = begins..begins + rng.f64() * 15.0;
            let in_outage = move |now| outage.contains(&now);
            terms.push(campaign(server.candidate(name, in_outage)));
        }
        let history = leaders(&terms, 60).await;
        assert!(history.iter().any(Option::is_some), "seed {seed}");
    }
}

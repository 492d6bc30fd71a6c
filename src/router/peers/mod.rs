//! Several routers. A pool function has one *home* router, which keeps its slots and its queue, so
//! that `requestsPerPod` holds and no call waits while a slot is free. The others pass its calls on
//! as they came, unless it has lent them a slot.

mod credentials;

use std::{
    net::{IpAddr, SocketAddr},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use http::{HeaderName, Request, Response};
use parking_lot::{Mutex, RwLock};
use ring::hmac;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    call::blame,
    caller::Caller,
    capacity::Admission,
    clock::Clock,
    failure::Failure,
    headers,
    held::{Answered, Held},
    loan_messages::ToLender,
    relay,
    reply::Reply,
    settings::Settings,
    upload::Upload,
    upstream::Upstream,
};
use crate::{protocol::Uid, support::count};

/// On a call from another router: the routers' password, and the [`Caller`].
pub const PEER: HeaderName = HeaderName::from_static("x-fissile-peer");
/// Beside it: the record that was drawn for the call.
pub const DRAWN: HeaderName = HeaderName::from_static("x-fission-drawn");
/// How long a router that did not answer is passed over.
const SHUN: Duration = Duration::from_secs(2);
/// How long a call waits on another router before that is asked whether it is alive, and the time
/// between askings.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
/// A router that has been silent for this long hangs, or its node is gone.
const LOST_AFTER: Duration = Duration::from_secs(10);
/// Other routers that one call tries before it is served here.
const MAX_TRIES: usize = 3;

pub struct Peers {
    own: Uid,
    set: RwLock<Option<Arc<Set>>>,
}

/// The Ready routers, as the operator last gave them.
struct Set {
    key: hmac::Key,
    password: String,
    routers: Vec<Arc<Peer>>,
}

pub struct Peer {
    pub upstream: Arc<Upstream>,
    /// The link over which it lends to this router, once that has asked.
    pub loans: Mutex<Option<UnboundedSender<ToLender>>>,
    shunned_until: Mutex<Instant>,
    /// When it last answered a call. One that is only busy does, though it is slow to take a new
    /// connection.
    heard: Mutex<Instant>,
    /// Held by the one waiting call that checks for all.
    checks: tokio::sync::Mutex<Checks>,
}

struct Checks {
    next: Instant,
    /// From the start of the first to the end of the last, of those in a row that went unanswered.
    silence: Option<Range<Instant>>,
}

impl Peer {
    fn new(upstream: Upstream) -> Self {
        let now = Instant::now();
        let checks = Checks {
            next: now,
            silence: None,
        };
        Self {
            upstream: Arc::new(upstream),
            loans: Mutex::default(),
            shunned_until: Mutex::new(now),
            heard: Mutex::new(now),
            checks: tokio::sync::Mutex::new(checks),
        }
    }

    fn is_shunned(&self, now: Instant) -> bool {
        now < *self.shunned_until.lock()
    }

    /// Returns once the router has been silent for [`LOST_AFTER`]. Meanwhile new calls pass it
    /// over.
    async fn lost(&self) {
        let waiting_since = Instant::now();
        sleep(CHECK_PERIOD).await;
        let mut checks = self.checks.lock().await;
        if let Some(silence) = &checks.silence
            && silence.end < waiting_since
        {
            checks.silence = None;
        }
        while checks
            .silence
            .as_ref()
            .is_none_or(|silence| silence.end - silence.start < LOST_AFTER)
        {
            sleep_until(checks.next).await;
            let asked = Instant::now();
            checks.next = asked + CHECK_PERIOD;
            if self.upstream.is_silent().await && *self.heard.lock() < asked {
                *self.shunned_until.lock() = Instant::now() + SHUN;
                let start = checks.silence.as_ref().map_or(asked, |known| known.start);
                checks.silence = Some(start..Instant::now());
            } else {
                checks.silence = None;
            }
        }
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each warm call an allocation"
)]
pub enum Forwarded {
    Done(Result<Response<Reply>, Failure>),
    /// This router is the function's home, or the best one that can be reached.
    Here(Request<Upload>),
}

/// Rendezvous hashing: a router that comes or goes moves only its own share of the functions.
/// Routers of different releases must agree, so this is FNV-1a with a fixed finish.
fn weight(router: &str, function: &str) -> u64 {
    const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
    const FNV_PRIME: u64 = 0x0100_0000_01b3;
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut hash = FNV_OFFSET;
    for byte in router.bytes().chain(function.bytes()) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
    }
    (hash ^ (hash >> 32)).wrapping_mul(GOLDEN_RATIO)
}

impl Peers {
    pub fn new(own: Uid) -> Self {
        Self {
            own,
            set: RwLock::default(),
        }
    }

    pub fn update(&self, secret: &[u8], ready: Vec<(Uid, SocketAddr)>) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let password = hex::encode(hmac::sign(&key, b"password"));
        let mut set = self.set.write();
        let known = match set.as_ref() {
            Some(set) if set.password == password => set.routers.as_slice(),
            _ => &[],
        };
        let mut routers = Vec::new();
        for (uid, address) in ready {
            let peer = match known.iter().find(|peer| peer.upstream.uid == uid) {
                Some(peer) => peer.clone(),
                None => Arc::new(Peer::new(Upstream::router(uid, address, key.clone()))),
            };
            routers.push(peer);
        }
        *set = Some(Arc::new(Set {
            key,
            password,
            routers,
        }));
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        let set = self.set.read();
        let Some(set) = set.as_ref() else {
            return false;
        };
        set.routers
            .iter()
            .any(|peer| peer.upstream.address.ip() == address)
    }

    pub fn close_idle(&self) {
        if let Some(set) = self.set.read().as_ref() {
            for peer in &set.routers {
                peer.upstream.close_idle();
            }
        }
    }

    pub fn count(&self) -> u32 {
        let set = self.set.read();
        count(set.as_ref().map_or(1, |set| set.routers.len()))
    }

    /// How many routers it takes for no function's home, because they did not answer.
    pub fn passed_over(&self) -> u32 {
        let set = self.set.read();
        let now = Instant::now();
        let routers = set.iter().flat_map(|set| &set.routers);
        count(routers.filter(|peer| peer.is_shunned(now)).count())
    }

    /// The function's home, unless that is this router.
    pub fn home_of(&self, function: &str) -> Option<Arc<Peer>> {
        let set = self.set.read();
        let now = Instant::now();
        let routers = set.as_ref()?.routers.iter();
        let reachable = routers.filter(|peer| !peer.is_shunned(now));
        let home = reachable.max_by_key(|peer| weight(&peer.upstream.uid, function))?;
        (home.upstream.uid != self.own).then(|| home.clone())
    }

    pub async fn forward(
        &self,
        function: &str,
        settings: &Settings,
        caller: &Caller,
        admission: &Arc<Admission>,
        mut request: Request<Upload>,
        tasks: &TaskTracker,
    ) -> Forwarded {
        for _ in 0..MAX_TRIES {
            let Some(peer) = self.home_of(function) else {
                break;
            };
            let Some(password) = self.password_for(caller) else {
                break;
            };
            let Ok(mut connection) = peer.upstream.connection(settings).await else {
                *peer.shunned_until.lock() = Instant::now() + SHUN;
                continue;
            };
            if !peer.upstream.knows(&caller.via) {
                break;
            }
            let upgrade = request
                .extensions()
                .get::<hyper::upgrade::OnUpgrade>()
                .cloned();
            headers::prepare_for_peer(request.headers_mut(), upgrade.is_some());
            request.headers_mut().insert(PEER, password);
            request.headers_mut().insert(DRAWN, settings.record.clone());
            let upload = request.body().progress.clone();
            let clock = Clock::behind_a_peer(settings);
            let answer = connection.sender.try_send_request(request);
            let mut answer = std::pin::pin!(async {
                tokio::select! {
                    biased;
                    outcome = answer => Some(outcome),
                    () = peer.lost() => None,
                }
            });
            let outcome = loop {
                let deadline = clock.deadline_for(&upload).0;
                match timeout_at(deadline, &mut answer).await {
                    Ok(Some(outcome)) => break outcome,
                    Err(_) if clock.deadline_for(&upload).0 > deadline => {}
                    Ok(None) | Err(_) => return Forwarded::Done(Err(Failure::RouterLost)),
                }
            };
            match outcome {
                Ok(response) => {
                    *peer.heard.lock() = Instant::now();
                    let pod = peer.upstream.clone();
                    let held = Held {
                        pod,
                        slot: None,
                        connection,
                        upload,
                        admission: admission.clone(),
                    };
                    let answered = Answered {
                        response,
                        held,
                        clock,
                    };
                    // The home router logs a cut.
                    let relayed = relay::answer(answered, upgrade, tasks, |_| {}).await;
                    return Forwarded::Done(relayed);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Forwarded::Done(Err(blame(&upload, Failure::RouterLost))),
                },
            }
            request.headers_mut().remove(PEER);
        }
        Forwarded::Here(request)
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderValue};
    use hyper::{server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;

    use super::*;
    use crate::{
        router::{
            backend::KeptToken,
            caller::Via,
            proof::{EDITION, PROOF, READS},
        },
        support::kubernetes::Key,
    };

    const CALLER: Caller = Caller {
        address: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
        via: Via::Direct,
    };

    fn router(own: &str, set: &[&str]) -> Peers {
        let peers = Peers::new(own.into());
        peers.update(
            b"secret",
            set.iter()
                .map(|uid| (Uid::from(*uid), SocketAddr::new(CALLER.address, 1)))
                .collect(),
        );
        peers
    }

    fn homes(peers: &Peers) -> Vec<Uid> {
        let home = |index| {
            peers
                .home_of(&format!("ns/{index}"))
                .map_or(peers.own.clone(), |peer| peer.upstream.uid.clone())
        };
        (0..900).map(home).collect()
    }

    #[test]
    fn routers_agree_on_homes_share_them_evenly_and_move_only_a_leavers() {
        let three = homes(&router("a", &["a", "b", "c"]));
        assert_eq!(three, homes(&router("b", &["c", "b", "a"])));
        for uid in ["a", "b", "c"] {
            let share = three.iter().filter(|home| &***home == uid).count();
            assert!((240..360).contains(&share), "{uid} has {share}");
        }
        let two = homes(&router("a", &["a", "b"]));
        for (before, after) in three.iter().zip(&two) {
            assert!(&**before == "c" || before == after);
        }
    }

    #[tokio::test]
    async fn a_tenants_call_is_not_for_a_router_that_would_take_it_for_a_public_one() {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
        let access = Via::Access(Arc::new(Key::new("team", "f")));
        for says_what_it_reads in [false, true] {
            let answer = move |request: HeaderMap| async move {
                let proof = router("b", &["b"]).answer_challenge(&request).unwrap();
                let mut headers = HeaderMap::from_iter([(PROOF, proof)]);
                if says_what_it_reads {
                    headers.insert(READS, EDITION.into());
                }
                headers
            };
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let peer = Upstream::router("b".into(), listener.local_addr().unwrap(), key.clone());
            tokio::spawn(async move {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let service = service_fn(|request: Request<_>| async move {
                    let mut response = Response::new(String::new());
                    *response.headers_mut() = answer(request.into_parts().0.headers).await;
                    Ok::<_, std::convert::Infallible>(response)
                });
                let _ = http1::Builder::new()
                    .serve_connection(stream, service)
                    .await;
            });
            assert!(!peer.is_silent().await);
            assert!(peer.knows(&Via::Public));
            assert_eq!(peer.knows(&access), says_what_it_reads);
        }
    }

    #[test]
    fn only_the_password_lets_a_call_name_its_caller() {
        let sender = router("x", &["b"]);
        let receiver = router("b", &["b"]);
        let genuine = sender.password_for(&CALLER).unwrap();
        for (value, caller) in [
            (genuine, Some(CALLER)),
            (HeaderValue::from_static("00 127.0.0.1 direct"), None),
        ] {
            let mut headers = HeaderMap::from_iter([(PEER, value)]);
            assert_eq!(receiver.unwrap_caller(&mut headers), caller);
            assert!(headers.is_empty());
        }
    }

    #[test]
    fn a_kept_token_goes_with_the_key() {
        let peers = router("a", &[]);
        let kept = KeptToken::default();
        let first = peers.call_token("f", &kept).unwrap();
        peers.update(b"another", Vec::new());
        let second = peers.call_token("f", &kept).unwrap();
        assert_ne!(first, second);
        assert_eq!(Some(second), peers.call_token("f", &KeptToken::default()));
    }
}

//! One operator acts at a time, by a Lease.
//!
//! The crates for this let a standby sleep until the Lease would expire, and so miss a clean release by seconds.
//! Expiry here is timed from when a replica *saw* the last renewal, so clocks need not agree.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

const LEASE: &str = "fissile-operator";
/// A standby takes a Lease that has not changed for this long.
const DURATION: Duration = Duration::from_secs(10);
/// A leader stops acting this long after it last set out to renew: sooner than anyone can take over.
const TERM: Duration = Duration::from_secs(8);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_millis(400);
const POLL_PERIOD: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    /// The pod's name, so a container that restarts takes its own Lease back at once.
    identity: String,
    /// The Lease's last resource version, and since when it has been that.
    seen: (Option<String>, Instant),
}

fn may_take(holder: &str, identity: &str, unchanged_for: Duration) -> bool {
    holder.is_empty() || holder == identity || unchanged_for >= DURATION
}

fn holder(lease: &Lease) -> &str {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or_default()
}

/// When a leader must stop, and when it next sets out to renew.
///
/// An attempt that hangs is joined by others, not waited for: after lost packets TCP resends ever later, and that
/// alone can outlast a term.
struct Term {
    until: Instant,
    next_attempt: Instant,
}

impl Term {
    /// The term that an attempt begun at `asked` wins, however long its answer took.
    fn won(asked: Instant) -> Self {
        Self {
            until: asked + TERM,
            next_attempt: asked + RENEW_PERIOD,
        }
    }

    fn attempted(&mut self, now: Instant) {
        self.next_attempt = now + RETRY_PERIOD;
    }
}

impl Election {
    pub fn new(client: &Client, namespace: &str, identity: &str) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
            identity: identity.to_owned(),
            seen: (None, Instant::now()),
        }
    }

    /// Returns when the first term ends.
    pub async fn win(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            match timeout(CALL_TIMEOUT, self.claim()).await {
                Ok(Ok(true)) => return asked + TERM,
                Ok(Ok(false)) => sleep(POLL_PERIOD).await,
                failed => {
                    tracing::warn!("cannot read or take the Lease: {failed:?}");
                    sleep(POLL_PERIOD * 4).await;
                }
            }
        }
    }

    /// Renews for as long as it can, and says each time until when it may act.
    pub async fn hold(&self, until: Instant, extended: impl Fn(Instant)) {
        let (mut term, mut attempts) = (Term::won(until - TERM), FuturesUnordered::new());
        loop {
            tokio::select! {
                biased;
                () = sleep_until(term.until) => return,
                Some((asked, outcome)) = attempts.next() => match outcome {
                    Ok(true) => {
                        term = Term::won(asked);
                        extended(term.until);
                        attempts.clear();
                    }
                    Ok(false) => return,
                    Err(error) => tracing::debug!("cannot renew the Lease: {error}"),
                },
                () = sleep_until(term.next_attempt) => {
                    let asked = Instant::now();
                    term.attempted(asked);
                    attempts.push(async move { (asked, self.renew().await) });
                }
            }
        }
    }

    /// False if the Lease is another's. The write carries the version that was read.
    async fn renew(&self) -> kube::Result<bool> {
        let mut lease = match self.api.get_opt(LEASE).await? {
            Some(lease) if holder(&lease) == self.identity => lease,
            Some(_) => return Ok(false),
            None => return self.create().await,
        };
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(jiff::Timestamp::now()));
        self.api
            .replace(LEASE, &PostParams::default(), &lease)
            .await
            .map(|_| true)
    }

    fn fresh_spec(&self) -> Option<LeaseSpec> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: now.clone(),
            renew_time: now,
            ..Default::default()
        })
    }

    async fn create(&self) -> kube::Result<bool> {
        let metadata = ObjectMeta {
            name: Some(LEASE.into()),
            ..Default::default()
        };
        self.api
            .create(
                &PostParams::default(),
                &Lease {
                    metadata,
                    spec: self.fresh_spec(),
                },
            )
            .await
            .map(|_| true)
    }

    /// Takes the Lease if it may. The write carries the version that was read.
    async fn claim(&mut self) -> kube::Result<bool> {
        let Some(lease) = self.api.get_opt(LEASE).await? else {
            return self.create().await;
        };
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        if !may_take(holder(&lease), &self.identity, self.seen.1.elapsed()) {
            return Ok(false);
        }
        self.api
            .replace(
                LEASE,
                &PostParams::default(),
                &Lease {
                    spec: self.fresh_spec(),
                    ..lease
                },
            )
            .await
            .map(|_| true)
    }

    /// Frees the Lease, so that the standby need not wait for it to expire.
    pub async fn resign(self) {
        let release = async {
            // A renewal that was cut short may still land in between.
            while let Ok(lease) = self.api.get(LEASE).await
                && holder(&lease) == self.identity
                && self
                    .api
                    .replace(
                        LEASE,
                        &PostParams::default(),
                        &Lease {
                            spec: None,
                            ..lease
                        },
                    )
                    .await
                    .is_err()
            {
                sleep(POLL_PERIOD).await;
            }
        };
        let _ = timeout(CALL_TIMEOUT, release).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many seconds, of about 60, a leader lasts if the attempts begun in an outage never end.
    fn lasts(in_outage: impl Fn(f64) -> bool) -> u64 {
        let start = Instant::now();
        let mut term = Term::won(start);
        while term.next_attempt < term.until && (term.next_attempt - start).as_secs() < 60 {
            let now = term.next_attempt;
            if in_outage((now - start).as_secs_f64()) {
                term.attempted(now)
            } else {
                term = Term::won(now)
            }
        }
        (term.until - start).as_secs().min(60)
    }

    #[test]
    fn half_a_second_between_outages_is_enough_to_renew() {
        for offset in 0..35 {
            assert_eq!(
                lasts(|now| (now + f64::from(offset) / 10.0) % 3.5 < 3.0),
                60,
                "offset {offset}"
            );
        }
        assert_eq!(lasts(|now| now > 3.0), 10);
    }
}

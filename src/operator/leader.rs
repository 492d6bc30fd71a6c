//! One operator acts at a time, by a Lease.
//!
//! The crates for this let a standby sleep until the Lease would expire, and so miss a clean release by seconds.
//! Expiry here is timed from when a replica *saw* the last renewal, so clocks need not agree.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE: &str = "fissile-operator";
/// A standby takes a Lease that has not changed for this long.
const DURATION: Duration = Duration::from_secs(10);
/// A leader stops acting this long after it last set out to renew: sooner than anyone can take over.
const TERM: Duration = Duration::from_secs(8);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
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
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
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
    pub async fn hold(&mut self, mut until: Instant, extended: impl Fn(Instant)) {
        let mut pause = RENEW_PERIOD;
        while timeout_at(until, sleep(pause)).await.is_ok() && Instant::now() < until {
            let asked = Instant::now();
            pause = match timeout_at(until.min(asked + CALL_TIMEOUT), self.claim()).await {
                Ok(Ok(true)) => {
                    until = asked + TERM;
                    extended(until);
                    RENEW_PERIOD
                }
                Ok(Ok(false)) => return,
                Ok(Err(_)) | Err(_) => POLL_PERIOD,
            };
        }
    }

    /// Takes or renews the Lease if it may. The write carries the version that was read.
    async fn claim(&mut self) -> kube::Result<bool> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: now.clone(),
            renew_time: now,
            ..Default::default()
        };
        let Some(lease) = self.api.get_opt(LEASE).await? else {
            let metadata = ObjectMeta { name: Some(LEASE.into()), ..Default::default() };
            return self.api.create(&PostParams::default(), &Lease { metadata, spec: Some(spec) }).await.map(|_| true);
        };
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        if !may_take(holder(&lease), &self.identity, self.seen.1.elapsed()) {
            return Ok(false);
        }
        if holder(&lease) == self.identity {
            spec.acquire_time = lease.spec.and_then(|spec| spec.acquire_time);
        }
        self.api
            .replace(LEASE, &PostParams::default(), &Lease { metadata: lease.metadata, spec: Some(spec) })
            .await
            .map(|_| true)
    }

    /// Frees the Lease, so that the standby need not wait for it to expire.
    pub async fn resign(self) {
        let release = async {
            // A renewal that was cut short may still land in between.
            while let Ok(lease) = self.api.get(LEASE).await
                && holder(&lease) == self.identity
                && self.api.replace(LEASE, &PostParams::default(), &Lease { spec: None, ..lease }).await.is_err()
            {
                sleep(POLL_PERIOD).await;
            }
        };
        let _ = timeout(CALL_TIMEOUT, release).await;
    }
}

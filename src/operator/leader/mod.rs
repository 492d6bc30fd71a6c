//! One operator acts at a time, by a Lease.
//!
//! The crates for this let a standby sleep until the Lease would expire, and so miss a clean
//! release by seconds. Expiry here is timed from when a replica *saw* the last renewal, so clocks
//! need not agree.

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
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::support::term::Term;

const LEASE: &str = "fissile-operator";
/// A standby takes a Lease that has not changed for this long.
const DURATION: Duration = Duration::from_secs(10);
/// A leader stops acting this long after it last set out to renew: sooner than anyone can take
/// over.
const TERM: Duration = Duration::from_secs(8);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_millis(400);
const POLL_PERIOD: Duration = Duration::from_millis(250);
const FAILED_POLL_PERIOD: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    /// The pod's name, so a container that restarts takes its own Lease back at once.
    identity: String,
    /// The Lease's last resource version.
    seen: Option<String>,
    seen_since: Instant,
    /// The answer to this replica's last write, until a renewal has used it.
    written: Mutex<Option<Lease>>,
}

fn holder(lease: &Lease) -> &str {
    let spec = lease.spec.as_ref();
    spec.and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or_default()
}

impl Election {
    pub fn new(client: &Client, namespace: &str, identity: &str) -> Self {
        Self {
            api: Api::namespaced(client.clone(), namespace),
            identity: identity.to_owned(),
            seen: None,
            seen_since: Instant::now(),
            written: Mutex::default(),
        }
    }

    /// Returns when the first term ends.
    pub async fn win(&mut self) -> Instant {
        loop {
            match self.claim().await {
                Ok(Some(asked)) => return asked + TERM,
                Ok(None) => sleep(POLL_PERIOD).await,
                Err(error) => {
                    tracing::warn!("cannot read or take the Lease: {error:#}");
                    sleep(FAILED_POLL_PERIOD).await;
                }
            }
        }
    }

    /// Renews the Lease and extends the term for as long as it can.
    ///
    /// An attempt that hangs is joined by others, not waited for: after lost packets TCP resends
    /// ever later, and that alone can outlast a term.
    pub async fn hold(&self, mut until: Instant, term: &Term) {
        let mut next_attempt = until - TERM + RENEW_PERIOD;
        let mut attempts = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(until) => return,
                Some((asked, outcome)) = attempts.next() => match outcome {
                    // The term runs from the asking, however long the answer took.
                    Ok(true) => {
                        until = asked + TERM;
                        next_attempt = asked + RENEW_PERIOD;
                        term.extend(until);
                        attempts.clear();
                    }
                    Ok(false) => return,
                    Err(error) => tracing::debug!("cannot renew the Lease: {error}"),
                },
                () = sleep_until(next_attempt) => {
                    let asked = Instant::now();
                    next_attempt = asked + RETRY_PERIOD;
                    attempts.push(async move { (asked, self.renew().await) });
                }
            }
        }
    }

    /// False if the Lease is another's. A first attempt is one request, since a change of leader is
    /// when the API server is slowest.
    async fn renew(&self) -> kube::Result<bool> {
        let written = self.written.lock().take();
        let found = match written {
            Some(lease) => Some(lease),
            None => self.api.get_opt(LEASE).await?,
        };
        match found {
            Some(lease) if holder(&lease) != self.identity => return Ok(false),
            Some(mut lease) => {
                let now = MicroTime(jiff::Timestamp::now());
                lease.spec.get_or_insert_default().renew_time = Some(now);
                self.replace(lease).await?;
            }
            None => self.create().await?,
        }
        Ok(true)
    }

    /// Takes the Lease if it may, and returns when it set out to write.
    async fn claim(&mut self) -> anyhow::Result<Option<Instant>> {
        let found = timeout(CALL_TIMEOUT, self.api.get_opt(LEASE)).await??;
        let asked = Instant::now();
        let Some(lease) = found else {
            timeout(CALL_TIMEOUT, self.create()).await??;
            return Ok(Some(asked));
        };
        if lease.metadata.resource_version != self.seen {
            self.seen.clone_from(&lease.metadata.resource_version);
            self.seen_since = Instant::now();
        }
        let is_free = holder(&lease).is_empty() || holder(&lease) == self.identity;
        if !is_free && self.seen_since.elapsed() < DURATION {
            return Ok(None);
        }
        let spec = Some(self.fresh_spec());
        timeout(CALL_TIMEOUT, self.replace(Lease { spec, ..lease })).await??;
        Ok(Some(asked))
    }

    /// Frees the Lease, so that the standby need not wait for it to expire.
    pub async fn resign(self) {
        let release = async {
            // A renewal that was cut short may still land in between.
            while let Ok(mut lease) = self.api.get(LEASE).await
                && holder(&lease) == self.identity
            {
                lease.spec = None;
                if self.replace(lease).await.is_ok() {
                    return;
                }
                sleep(POLL_PERIOD).await;
            }
        };
        let _ = timeout(CALL_TIMEOUT, release).await;
    }

    fn fresh_spec(&self) -> LeaseSpec {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: now.clone(),
            renew_time: now,
            ..Default::default()
        }
    }

    async fn create(&self) -> kube::Result<()> {
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(LEASE.into()),
                ..Default::default()
            },
            spec: Some(self.fresh_spec()),
        };
        let created = self.api.create(&PostParams::default(), &lease).await?;
        *self.written.lock() = Some(created);
        Ok(())
    }

    /// The write carries the version that was read.
    async fn replace(&self, lease: Lease) -> kube::Result<()> {
        let params = PostParams::default();
        let replaced = self.api.replace(LEASE, &params, &lease).await?;
        *self.written.lock() = Some(replaced);
        Ok(())
    }
}

#[cfg(test)]
mod tests;

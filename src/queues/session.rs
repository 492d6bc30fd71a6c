//! What every broker's code is given, and the limits that all of them keep.

use std::{fmt::Display, sync::Arc, time::Duration};

use super::supervisor::Supervisor;
use crate::{
    api::{common::Problem, reason::Reason},
    delivery::Courier,
    protocol::{fetcher::Blob, trigger::Subscription},
    support::tls,
};

/// How long calls in flight get to end when a consumer stops or loses a partition. The rest are
/// delivered again.
pub const DRAIN: Duration = Duration::from_secs(25);
/// How often the broker is asked for the lag, which also shows that it is there.
pub const LAG_PERIOD: Duration = Duration::from_secs(2);
/// A broker that is silent for this long is taken to be away.
pub const BROKER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the topic that is made for failed messages keeps them.
pub const FAILED_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone)]
pub struct Session {
    pub subscription: Arc<Subscription>,
    pub courier: Courier,
    pub supervisor: Supervisor,
}

pub fn unreachable(subscription: &Subscription, cause: impl Display) -> Problem {
    Problem::new(
        Reason::BrokerUnreachable,
        format!("{}: {cause}", subscription.servers.join(",")),
    )
}

pub fn invalid_setting(name: &str, cause: impl Display) -> Problem {
    Problem::new(Reason::InvalidSettings, format!("{name}: {cause}"))
}

pub fn login_refused(cause: impl Display) -> Problem {
    Problem::new(
        Reason::LoginRefused,
        format!("the broker refuses the credentials: {cause}"),
    )
}

/// Without settings of its own it trusts the public authorities.
pub fn tls_config(subscription: &Subscription) -> Result<rustls::ClientConfig, Problem> {
    let settings = subscription.tls.as_ref();
    let ca = settings.and_then(|tls| tls.ca.as_ref());
    let identity = settings.and_then(|tls| tls.identity.as_ref());
    let config = tls::from_pem(
        ca.map(|ca| &*ca.0),
        identity.map(|(cert, key)| (&*cert.0, &*key.0)),
    );
    config.map_err(|error| invalid_setting("tls", error))
}

/// The brokers' clients take credentials only as text.
pub fn credential<'a>(name: &str, value: &'a Blob) -> Result<&'a str, Problem> {
    str::from_utf8(&value.0).map_err(|_| invalid_setting(name, "it is not UTF-8 text"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_that_is_not_text_is_refused_rather_than_altered() {
        assert_eq!(credential("password", &Blob("é".into())), Ok("é"));
        let problem = credential("password", &Blob(vec![0xe9].into())).unwrap_err();
        assert_eq!(problem.message, "password: it is not UTF-8 text");
    }
}

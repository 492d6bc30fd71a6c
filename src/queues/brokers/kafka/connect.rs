//! Connects to the brokers, and puts the client's errors in a trigger's terms.

use krafka::{
    Kafka, KrafkaError,
    auth::{AuthConfig, TlsConfig},
};

use super::login;
use crate::{
    api::{common::Problem, reason::Reason},
    protocol::trigger::Subscription,
    queues::session::{BROKER_TIMEOUT, unreachable},
};

pub async fn connect(subscription: &Subscription) -> Result<Kafka, Problem> {
    Kafka::builder(subscription.servers.join(","))
        .client_id("fissile")
        // It is the broker's own setting that decides whether a missing topic is made.
        .allow_auto_create_topics(true)
        .connect_timeout(BROKER_TIMEOUT)
        .security(security(subscription)?)
        .connect()
        .await
        .map_err(|error| explain(subscription, error))
}

fn security(subscription: &Subscription) -> Result<AuthConfig, Problem> {
    let login = login::of(subscription)?;
    let Some(tls) = &subscription.tls else {
        return Ok(login);
    };
    let mut config = TlsConfig::new();
    if let Some(ca) = &tls.ca {
        config = config.with_ca_cert_pem(ca.0.to_vec());
    }
    if let Some((cert, key)) = &tls.identity {
        config = config.with_client_cert_pem(cert.0.to_vec(), key.0.to_vec());
    }
    Ok(login.with_tls(config))
}

pub fn explain(subscription: &Subscription, error: KrafkaError) -> Problem {
    match error {
        // The crate counts a certificate that is not trusted as a failure to log in.
        KrafkaError::Auth { message, .. } if message.contains("TLS handshake") => {
            unreachable(subscription, message)
        }
        KrafkaError::Auth { message, .. } => Problem::new(Reason::LoginRefused, message),
        KrafkaError::UnknownTopic { topic } => Problem::new(
            Reason::TopicNotFound,
            format!("topic {topic} does not exist"),
        ),
        KrafkaError::Config { message } => Problem::new(Reason::InvalidSettings, message),
        KrafkaError::Broker { .. } => Problem::new(Reason::SubscriptionRefused, error.to_string()),
        other => unreachable(subscription, other),
    }
}

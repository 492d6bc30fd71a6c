//! The settings of a subscription to Kafka.

use super::login;
use crate::{
    protocol::trigger::Subscription,
    queues::{settings::Settings, topics::check_topics},
};

/// Kafka's own limit.
const MAX_TOPIC_LENGTH: usize = 249;

pub fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    check_topics(subscription, |_, topic| is_topic(topic))?;
    for server in settings.servers(&["bootstrapServers", "brokerList"])? {
        let address = server.rsplit("://").next().unwrap_or_default();
        subscription.servers.push(address.to_owned());
    }
    if let Some(group) = settings.take(&["consumerGroup"]) {
        subscription.group = group;
    }
    let from_the_start = [("latest", false), ("earliest", true)];
    if settings.choose("offsetResetPolicy", &from_the_start)? == Some(true) {
        // So partitions with no committed offset start at their beginning.
        subscription.created = None;
    }
    login::configure(settings, subscription)
}

fn is_topic(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=MAX_TOPIC_LENGTH).contains(&name.len()) && name.bytes().all(is_allowed)
}

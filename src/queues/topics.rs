//! Checks the topics that a subscription reads and writes.

use crate::protocol::trigger::Subscription;

fn outputs(subscription: &Subscription) -> impl Iterator<Item = (&'static str, &str)> {
    let all = [
        ("respTopic", &*subscription.response_topic),
        ("errorTopic", &subscription.error_topic),
        ("the default errorTopic", &subscription.failed_topic),
    ];
    all.into_iter().filter(|(_, topic)| !topic.is_empty())
}

/// `is_valid` takes a field's name and its topic.
pub fn check_topics(
    subscription: &Subscription,
    is_valid: impl Fn(&str, &str) -> bool,
) -> Result<(), String> {
    let input = ("topic", subscription.topic.as_str());
    for (field, topic) in std::iter::once(input).chain(outputs(subscription)) {
        if !is_valid(field, topic) {
            return Err(format!(
                "{field} {topic:?} is not a valid name for this broker"
            ));
        }
    }
    match outputs(subscription).find(|(_, output)| covers(&subscription.topic, output)) {
        Some((_, output)) if output == subscription.failed_topic => Err(format!(
            "topic covers {output}, where failed messages are kept, so they would go round \
             for ever; narrow it, or set metadata.failedMessages to drop"
        )),
        Some((field, _)) => Err(format!(
            "{field} is read by this same trigger, so messages would go round for ever"
        )),
        None => Ok(()),
    }
}

/// With NATS's wildcards, which Kafka's names cannot hold.
fn covers(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

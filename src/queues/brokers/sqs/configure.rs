//! The settings of a subscription to SQS.

use crate::{
    api::labels::dns_label,
    protocol::trigger::Subscription,
    queues::{
        settings::{Settings, address, plain_login},
        topics::check_topics,
    },
};

const MAX_NAME_BYTES: usize = 80;
const MAX_VISIBILITY_SECONDS: u64 = 12 * 3600;

/// If this is the ARN of a topic of SNS.
pub fn sns_region(topic: &str) -> Option<&str> {
    match Vec::from_iter(topic.split(':'))[..] {
        ["arn", _, "sns", region, _, _] => Some(region).filter(|it| is_name(it)),
        _ => None,
    }
}

fn is_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.trim_end_matches(".fifo").bytes().all(is_allowed)
}

pub fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    // A queue's name has no dots.
    let failed = subscription.failed_topic.replace('.', "_");
    subscription.failed_topic = if failed.len() > MAX_NAME_BYTES {
        dns_label(&failed, MAX_NAME_BYTES)
    } else {
        failed
    };
    check_topics(subscription, |field, topic| {
        is_name(topic) || (field != "topic" && sns_region(topic).is_some())
    })?;
    if subscription.lease.as_secs() > MAX_VISIBILITY_SECONDS {
        return Err("SQS takes an ackwait of at most 12h".into());
    }

    let web = |text: &str| address(text, ["https", "http"]);
    let given = settings
        .take(&["queueURL"])
        .ok_or("metadata.queueURL is required")?;
    let url = web(&given)
        .ok_or("queueURL must be like https://sqs.REGION.amazonaws.com/ACCOUNT/QUEUE")?;
    let origin = url.origin().ascii_serialization();
    let path = url.path().trim_end_matches('/');
    // It is /ACCOUNT, or /ACCOUNT/QUEUE with any queue of that account.
    let account = path
        .rsplit_once('/')
        .map(|it| it.0)
        .filter(|it| !it.is_empty())
        .unwrap_or(path);
    subscription.set_option("account", Some(format!("{origin}{account}")));
    let endpoint = match settings.take(&["awsEndpoint"]) {
        Some(given) => web(&given)
            .ok_or("awsEndpoint must be a URL")?
            .origin()
            .ascii_serialization(),
        None => origin,
    };
    subscription.servers.push(endpoint);

    let in_address = url
        .host_str()
        .and_then(|it| it.strip_prefix("sqs.")?.split('.').next());
    let region = settings
        .take(&["awsRegion", "awsDefaultRegion"])
        .or(in_address.map(str::to_owned));
    let region = region
        .filter(|it| is_name(it))
        .ok_or("metadata.awsRegion is required, such as eu-west-1")?;
    subscription.set_option("region", Some(region));

    let id = settings.take(&["awsAccessKeyID"]);
    let secret = settings.take(&["awsSecretAccessKey"]);
    let token = settings.take(&["awsSessionToken"]);
    // They go into headers.
    if id
        .iter()
        .chain(&token)
        .any(|it| !it.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        return Err("awsAccessKeyID and awsSessionToken take only printable ASCII".into());
    }
    let (id, secret) = id
        .zip(secret)
        .ok_or("give awsAccessKeyID and awsSecretAccessKey in the trigger's Secret")?;
    subscription.login = Some(plain_login(id, secret));
    subscription.set_option("token", token);

    // Lambda's event has the envelope, and handlers for it expect that.
    let unwraps = settings.choose("snsEnvelope", &[("unwrap", true), ("keep", false)])?;
    subscription.set_option(
        "unwrap",
        unwraps
            .unwrap_or(subscription.batch.is_none())
            .then(String::new),
    );
    Ok(())
}

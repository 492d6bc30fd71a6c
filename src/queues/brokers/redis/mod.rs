//! Redis and Valkey: lists, and streams with consumer groups.

mod link;
mod list;
mod stream;

use std::time::Duration;

use crate::{
    protocol::trigger::Subscription,
    queues::{
        kind::Kind,
        pump,
        settings::{Settings, address, plain_login, take_login},
        topics::check_topics,
    },
};

const DEFAULT_PORT: u16 = 6379;

pub const LISTS: Kind = Kind {
    name: "redis",
    configure,
    consume: |session, stop| pump::run(session, stop, list::List::open(&session.subscription)),
    lease: Some(Duration::from_secs(10)),
    is_serial: false,
};

pub const STREAMS: Kind = Kind {
    name: "redis-streams",
    configure: |settings, subscription| {
        // KEDA's name for what `topic` gives.
        settings.take(&["stream"]);
        if let Some(group) = settings.take(&["consumerGroup"]) {
            subscription.group = group;
        }
        configure(settings, subscription)
    },
    consume: |session, stop| pump::run(session, stop, stream::Stream::open(&session.subscription)),
    ..LISTS
};

fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    check_topics(subscription, |_, key| !key.is_empty())?;
    let given = settings
        .take(&["address"])
        .ok_or("metadata.address is required")?;
    let mut url = address(&given, ["redis", "rediss"])
        .ok_or("address must be like HOST:6379 or rediss://HOST:6379/0")?;
    let (user, password) = take_login(&mut url);
    let user = settings.take(&["username", "user"]).unwrap_or(user);
    // Fission's connector takes the last for the password itself.
    let password = settings.take(&["password", "passwordFromEnv"]).or(password);
    subscription.login = password.map(|password| plain_login(user, password));
    let in_address = Some(url.path().trim_matches('/').to_owned()).filter(|it| !it.is_empty());
    let database = settings.take(&["databaseIndex"]).or(in_address);
    if database
        .as_ref()
        .is_some_and(|it| it.parse::<u16>().is_err())
    {
        return Err("databaseIndex must be a number".into());
    }
    subscription.set_option("database", database);
    let is_tls = settings.choose("enableTLS", &[("true", true), ("false", false)])?;
    if is_tls == Some(true) || url.scheme() == "rediss" {
        subscription.require_tls();
    }
    let host = url.host_str().unwrap_or_default();
    subscription
        .servers
        .push(format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)));
    Ok(())
}

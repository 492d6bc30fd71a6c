//! What is special about a call that the durable role delivers.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Response, StatusCode};
use tokio::time::Instant;

use crate::{
    api::{path_pattern::PathPattern, target},
    protocol::durable::{LIMIT_HEADER, LOAD_HEADER},
    router::{
        backend::Backend, direct, directory::Directory, failure::Failure, reply::Reply,
        same_release, settings::Settings, table::Route,
    },
};

/// The function's settings, with a step's own timeout if that is shorter.
pub fn limited(settings: Arc<Settings>, headers: &HeaderMap) -> Arc<Settings> {
    let limit = headers
        .get(LIMIT_HEADER)
        .and_then(|it| it.to_str().ok()?.parse().ok());
    let Some(limit) = limit.map(Duration::from_millis) else {
        return settings;
    };
    let mut limited = Settings::clone(&settings);
    limited.is_step = true;
    limited.timeout = limited.timeout.min(limit);
    if let Some(streaming) = &mut limited.streaming {
        streaming.total = Some(streaming.total.map_or(limit, |total| total.min(limit)));
    }
    limited.into()
}

/// A run names its functions' versions. One that the function's own pods run needs no others.
pub fn to_own_pods(directory: &Directory, route: Arc<Route>) -> Arc<Route> {
    if let [share] = route.split.shares()
        && let (_, Some(version)) = target::parts(&share.target.name)
        && !directory
            .by_name(&share.function)
            .is_some_and(|it| is_rolling(&it.settings()))
        && let PathPattern::Prefix(prefix) = &route.pattern
        && let Some(target) = same_release::of_version_target(directory, &share.function, version)
    {
        return direct::route_to(target, prefix.clone());
    }
    route
}

fn is_rolling(settings: &Settings) -> bool {
    !settings.serving_revision.is_empty() && settings.serving_revision != settings.revision
}

pub fn only_loads(headers: &HeaderMap) -> bool {
    headers.contains_key(LOAD_HEADER)
}

/// Waits for a slot as a call would, and gives it back.
pub async fn load(backend: &Arc<Backend>, settings: &Settings) -> Result<Response<Reply>, Failure> {
    backend.acquire(settings, None, Instant::now()).await?;
    let mut response = Response::new(Reply::Whole(None));
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

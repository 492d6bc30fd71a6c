//! The role's HTTP interfaces: see [`crate::protocol::durable`].

mod calls;
mod common;
mod dead_letters;
mod forwarded;
mod runs;
mod submit;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::StatusCode;

use self::common::Shared;
pub use self::forwarded::api as forwarded_api;
use super::role::Role;
use crate::protocol::durable::{DEAD_LETTERS_PATH, NAMESPACES_PATH, SUBMIT_PATH, has_password};

/// For routers.
pub fn api(role: Arc<Role>) -> Router {
    let of_namespace = Router::new()
        .route("/calls", get(calls::list))
        .route("/calls/{id}", get(calls::show))
        .route("/calls/{id}/outcome", get(calls::outcome))
        .route("/calls/{id}/cancel", post(calls::cancel))
        .route("/calls/{id}/redrive", post(calls::redrive))
        .route("/backlog", get(calls::backlog))
        .route("/redrive", post(calls::redrive_all))
        .route("/purge", post(calls::purge))
        .route("/runs", get(runs::list))
        .route("/runs/{name}", get(runs::show))
        .route("/runs/{name}/outcome", get(runs::outcome))
        .route("/runs/{name}/events", get(runs::events))
        .route("/runs/{name}/spec", get(runs::spec))
        .route("/runs/{name}/cancel", post(runs::cancel))
        .route("/runs/{name}/resume", post(runs::resume))
        .route("/runs/{name}/signals/{signal}", post(runs::signal));
    Router::new()
        .route(SUBMIT_PATH, post(submit::submit))
        .nest(&format!("{NAMESPACES_PATH}{{namespace}}"), of_namespace)
        .nest(DEAD_LETTERS_PATH.trim_end_matches('/'), dead_letters::api())
        .layer(from_fn_with_state(role.clone(), require_password))
        .with_state(role)
}

async fn require_password(State(role): Shared, request: Request, next: Next) -> Response {
    if !has_password(&role.key, request.headers()) {
        return (StatusCode::FORBIDDEN, "only routers may call this").into_response();
    }
    // PostgreSQL's text cannot hold it.
    if request
        .uri()
        .path_and_query()
        .is_some_and(|it| it.as_str().contains("%00"))
    {
        return (StatusCode::BAD_REQUEST, "no name has a NUL character").into_response();
    }
    next.run(request).await
}

//! The platform's own errors, as callers see them. None quotes code, a Secret or a pod's words.

use std::time::Duration;

use http::StatusCode;

/// What proxies record of a call whose caller left. It is never sent.
const CLIENT_CLOSED: u16 = 499;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("no HTTPTrigger matches this host and path")]
    NoRoute,
    #[error("there is no such function")]
    NoFunction,
    #[error("this namespace has no function that the path names; it is /NAME or /NAME/PATH")]
    NoSibling,
    #[error("the calling pod's credential is not valid; its Function may have been deleted")]
    BadCredential,
    #[error(
        "too many calls wait in a cycle: this function calls itself, directly or through others"
    )]
    Cycle,
    #[error("this route takes only {0}")]
    WrongMethod(String),
    #[error("this path belongs to the runtime and cannot be called")]
    ReservedPath,
    #[error("this route needs one header `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("the token is refused: {0}")]
    BadToken(&'static str),
    #[error("{0}")]
    BadKey(String),
    #[error("the call is not allowed: {0}")]
    Forbidden(String),
    #[error("it cannot be told whether the call is allowed: {0}")]
    NoDecision(&'static str),
    /// With the seconds to wait.
    #[error("the route's rate limit has been reached")]
    RateLimited(u64),
    #[error(
        "the route has no keys to check the call with; `kubectl describe httptrigger` gives \
         the cause"
    )]
    NoKeys,
    #[error("this origin is not among the route's corsConfig.allowOrigins")]
    ForeignOrigin,
    #[error("the request body is over the router's limit")]
    BodyTooLarge,
    #[error("the request body did not arrive before the function's deadline")]
    SlowBody,
    #[error("the request body was cut short or malformed")]
    BrokenBody,
    #[error(
        "too many calls already wait for this function; retry, or raise its concurrency or \
         requestsPerPod"
    )]
    QueueFull,
    #[error(
        "every pod of this function was busy for {0:?}; retry, or raise its concurrency or \
         requestsPerPod"
    )]
    AtCapacity(Duration),
    #[error("the function's code did not load ({0}); `kubectl describe function` gives the cause")]
    LoadFailed(String),
    #[error("the function cannot get a pod ({0}); `kubectl describe function` gives the cause")]
    Unavailable(String),
    #[error(
        "no pod was ready within SpecializationTimeout ({0:?}); see `kubectl describe function`"
    )]
    NoPod(Duration),
    #[error("the function needs a new pod, and the operator cannot be reached")]
    NoOperator,
    #[error("the router cannot connect to the function's pods; the call was not sent")]
    Unreachable,
    #[error(
        "the function's pod closed the connection without an answer; `fissile status` \
         says why"
    )]
    PodClosed,
    #[error(
        "the function's pod stopped answering, and its node may be gone; the function may have run"
    )]
    PodLost,
    #[error("the router that had this call stopped answering; the function may have run")]
    RouterLost,
    #[error(
        "the router has all the connections that it takes; retry, or raise the Platform's \
         limits.connections"
    )]
    RouterFull,
    #[error(
        "the function's namespace has its share of the router's connections; retry, or add routers"
    )]
    ShareUsed,
    #[error(
        "the function stopped reading the request body, as too many of its namespace's have; it \
         may have run"
    )]
    UnreadBody,
    #[error("the caller left before the answer began")]
    CallerLeft,
    #[error("the function did not answer within {0} ({secs} s)", secs = .1.as_secs())]
    Timeout(&'static str, Duration),
    /// About an asynchronous call or a run.
    #[error("{1}")]
    Durable(StatusCode, String),
}

impl Failure {
    /// The status, the component at fault and the reason; Fission's words where it has them.
    pub fn classify(&self) -> (StatusCode, &'static str, &'static str) {
        use StatusCode as Code;
        match self {
            Self::NoRoute | Self::NoFunction | Self::NoSibling => {
                (Code::NOT_FOUND, "router", "route_not_found")
            }
            Self::BadCredential => (Code::FORBIDDEN, "router", "credential_refused"),
            Self::Cycle => (Code::LOOP_DETECTED, "router", "call_cycle"),
            Self::WrongMethod(_) => (Code::METHOD_NOT_ALLOWED, "router", "method_not_allowed"),
            Self::ReservedPath => (Code::FORBIDDEN, "router", "reserved_path"),
            Self::NoToken | Self::BadToken(_) | Self::BadKey(_) => {
                (Code::UNAUTHORIZED, "router", "unauthorized")
            }
            Self::Forbidden(_) => (Code::FORBIDDEN, "router", "forbidden"),
            Self::NoDecision(_) => (
                Code::SERVICE_UNAVAILABLE,
                "router",
                "authorization_unavailable",
            ),
            Self::RateLimited(_) => (Code::TOO_MANY_REQUESTS, "router", "rate_limited"),
            Self::NoKeys => (Code::SERVICE_UNAVAILABLE, "router", "keys_unavailable"),
            Self::ForeignOrigin => (Code::FORBIDDEN, "router", "origin_not_allowed"),
            Self::BodyTooLarge => (Code::PAYLOAD_TOO_LARGE, "router", "body_too_large"),
            Self::SlowBody => (Code::REQUEST_TIMEOUT, "router", "body_timeout"),
            Self::BrokenBody => (Code::BAD_REQUEST, "router", "client_disconnect"),
            Self::QueueFull | Self::AtCapacity(_) => {
                (Code::TOO_MANY_REQUESTS, "executor", "capacity_exceeded")
            }
            Self::LoadFailed(_) => (
                Code::INTERNAL_SERVER_ERROR,
                "fetcher",
                "specialization_failed",
            ),
            Self::Unavailable(_) | Self::NoPod(_) => (
                Code::SERVICE_UNAVAILABLE,
                "executor",
                "function_unavailable",
            ),
            Self::NoOperator => (
                Code::SERVICE_UNAVAILABLE,
                "executor",
                "executor_unavailable",
            ),
            Self::Unreachable => (Code::BAD_GATEWAY, "router", "dial_error"),
            Self::RouterLost => (Code::BAD_GATEWAY, "router", "router_lost"),
            Self::RouterFull | Self::ShareUsed => {
                (Code::SERVICE_UNAVAILABLE, "router", "router_full")
            }
            Self::UnreadBody => (Code::BAD_GATEWAY, "function", "function_error"),
            Self::CallerLeft => (
                Code::from_u16(CLIENT_CLOSED).unwrap_or(Code::BAD_REQUEST),
                "router",
                "client_disconnect",
            ),
            Self::Durable(status, _) => match *status {
                Code::TOO_MANY_REQUESTS => (*status, "durable", "quota_exceeded"),
                _ if status.is_server_error() => {
                    (Code::SERVICE_UNAVAILABLE, "durable", "durable_unavailable")
                }
                _ => (*status, "durable", "durable_refused"),
            },
            Self::PodLost => (Code::BAD_GATEWAY, "router", "pod_lost"),
            Self::PodClosed => (Code::BAD_GATEWAY, "function", "function_error"),
            Self::Timeout(field, _) => {
                let reason = match *field {
                    "streaming.idleTimeoutSeconds" => "stream_idle",
                    "streaming.maxDurationSeconds" => "stream_max_duration",
                    _ => "function_timeout",
                };
                (Code::GATEWAY_TIMEOUT, "timeout", reason)
            }
        }
    }

    pub fn status(&self) -> StatusCode {
        let (status, _, _) = self.classify();
        status
    }

    pub fn reason(&self) -> &'static str {
        let (_, _, reason) = self.classify();
        reason
    }

    /// Whose fault it is, for metrics and logs.
    pub fn source(&self) -> &'static str {
        match self {
            Self::LoadFailed(_) | Self::PodClosed | Self::UnreadBody | Self::Timeout(..) => {
                "function"
            }
            Self::Durable(StatusCode::TOO_MANY_REQUESTS, _) => "capacity",
            Self::Durable(status, _) if status.is_server_error() => "platform",
            Self::Unavailable(_)
            | Self::NoPod(_)
            | Self::NoOperator
            | Self::Unreachable
            | Self::PodLost
            | Self::RouterLost
            | Self::NoDecision(_)
            | Self::NoKeys => "platform",
            Self::QueueFull | Self::AtCapacity(_) | Self::RouterFull | Self::ShareUsed => {
                "capacity"
            }
            Self::NoRoute
            | Self::NoFunction
            | Self::NoSibling
            | Self::BadCredential
            | Self::Cycle
            | Self::WrongMethod(_)
            | Self::ReservedPath
            | Self::NoToken
            | Self::BadToken(_)
            | Self::BadKey(_)
            | Self::Forbidden(_)
            | Self::RateLimited(_)
            | Self::ForeignOrigin
            | Self::BodyTooLarge
            | Self::SlowBody
            | Self::CallerLeft
            | Self::Durable(..)
            | Self::BrokenBody => "caller",
        }
    }
}

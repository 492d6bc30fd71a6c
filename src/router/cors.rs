//! CORS for the routes that configure it. It decides what a page may read, not who may call.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header};

use super::{failure::Failure, reply::Reply};
use crate::api::{common::duration, http_edge::CorsConfig};

#[derive(Debug, Default)]
pub struct Cors {
    origins: Vec<String>,
    credentials: bool,
    methods: Option<HeaderValue>,
    headers: Option<HeaderValue>,
    exposed: Option<HeaderValue>,
    max_age: Option<HeaderValue>,
}

/// The method that a preflight request asks about, if this is one.
pub fn preflight_for<'a>(method: &Method, headers: &'a HeaderMap) -> Option<&'a str> {
    if method != Method::OPTIONS || !headers.contains_key(header::ORIGIN) {
        return None;
    }
    let asked = headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    asked.to_str().ok()
}

/// A list as a header has it, unless it is empty.
fn joined(words: Option<&[String]>) -> Option<String> {
    let text = words?.join(", ");
    if text.is_empty() { None } else { Some(text) }
}

fn list_header(words: Option<&[String]>) -> Option<HeaderValue> {
    joined(words)?.try_into().ok()
}

impl Cors {
    /// Settings that are wrong let no origin in.
    pub fn new(config: &CorsConfig, route_methods: &[&str]) -> Self {
        if config.check().is_err() {
            return Self::default();
        }
        let methods =
            joined(config.allow_methods.as_deref()).unwrap_or_else(|| route_methods.join(", "));
        Self {
            origins: config.origins().collect(),
            credentials: config.allow_credentials,
            methods: methods.to_uppercase().try_into().ok(),
            headers: list_header(config.allow_headers.as_deref()),
            exposed: list_header(config.expose_headers.as_deref()),
            max_age: duration(&config.max_age)
                .ok()
                .map(|age| age.as_secs().into()),
        }
    }

    fn allowed(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let origin = origin?;
        let known = self
            .origins
            .iter()
            .find(|known| *known == "*" || origin == *known)?;
        if known == "*" {
            Some(HeaderValue::from_static("*"))
        } else {
            Some(origin.clone())
        }
    }

    pub fn answer_preflight(&self, request: &HeaderMap) -> Result<Response<Reply>, Failure> {
        self.allowed(request.get(header::ORIGIN))
            .ok_or(Failure::ForeignOrigin)?;
        let mut response = Response::new(Reply::Whole(None));
        *response.status_mut() = StatusCode::NO_CONTENT;
        let headers = response.headers_mut();
        self.mark(request.get(header::ORIGIN), headers);
        // To a browser `*` does not cover Authorization, nor anything at all beside credentials.
        let allowed_headers = match &self.headers {
            Some(any) if any == "*" => request
                .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
                .or(Some(any)),
            listed => listed.as_ref(),
        };
        for (name, value) in [
            (header::ACCESS_CONTROL_ALLOW_METHODS, self.methods.as_ref()),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, allowed_headers),
            (header::ACCESS_CONTROL_MAX_AGE, self.max_age.as_ref()),
        ] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }
        Ok(response)
    }

    /// The route's settings replace whatever the function has said.
    pub fn mark(&self, origin: Option<&HeaderValue>, response: &mut HeaderMap) {
        let own: Vec<HeaderName> = response
            .keys()
            .filter(|name| name.as_str().starts_with("access-control-"))
            .cloned()
            .collect();
        for name in own {
            response.remove(name);
        }
        response.append(header::VARY, HeaderValue::from_static("Origin"));
        let Some(origin) = self.allowed(origin) else {
            return;
        };
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.credentials {
            response.insert(
                header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
                HeaderValue::from_static("true"),
            );
        }
        if let Some(exposed) = &self.exposed {
            response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
        }
    }
}

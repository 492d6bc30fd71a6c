//! CORS for the routes that configure it. It decides what a page may read, not who may call.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header};

use super::{failure::Failure, relay::Reply};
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
    let asked = || {
        headers
            .get(header::ACCESS_CONTROL_REQUEST_METHOD)?
            .to_str()
            .ok()
    };
    (method == Method::OPTIONS && headers.contains_key(header::ORIGIN)).then(asked)?
}

impl Cors {
    /// Settings that are wrong let no origin in.
    pub fn new(config: &CorsConfig, route_methods: &[&str]) -> Self {
        if config.check().is_err() {
            return Self::default();
        }
        let list = |words: &Option<Vec<String>>| {
            Some(words.as_ref()?.join(", ")).filter(|text| !text.is_empty())
        };
        let value = |text: Option<String>| HeaderValue::try_from(text?).ok();
        Self {
            origins: config.origins().collect(),
            credentials: config.allow_credentials,
            methods: value(Some(
                list(&config.allow_methods)
                    .unwrap_or_else(|| route_methods.join(", "))
                    .to_uppercase(),
            )),
            headers: value(list(&config.allow_headers)),
            exposed: value(list(&config.expose_headers)),
            max_age: duration(&config.max_age)
                .ok()
                .map(|age| age.as_secs().into()),
        }
    }

    fn allowed(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let origin = origin?;
        match self
            .origins
            .iter()
            .find(|known| *known == "*" || origin == *known)?
        {
            any if any == "*" => Some(HeaderValue::from_static("*")),
            _ => Some(origin.clone()),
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
        let asked = request
            .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
            .filter(|_| self.headers.as_ref().is_some_and(|it| it == "*"));
        for (name, value) in [
            (header::ACCESS_CONTROL_ALLOW_METHODS, self.methods.as_ref()),
            (
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                asked.or(self.headers.as_ref()),
            ),
            (header::ACCESS_CONTROL_MAX_AGE, self.max_age.as_ref()),
        ] {
            headers.extend(value.map(|value| (name, value.clone())));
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
        own.iter().for_each(|name| _ = response.remove(name));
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
        response.extend(
            self.exposed
                .clone()
                .map(|exposed| (header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed)),
        );
    }
}

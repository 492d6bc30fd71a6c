//! The access port's paths. Every request shows a token, and acts in that token's namespace.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, StatusCode, header::CONTENT_TYPE};
use hyper::body::Incoming;

use super::{connect, logs};
use crate::{
    protocol::{
        access::{
            CONNECT, DURABLE_PATH, ERRORS, FIGURES, FIGURES_PATH, FUNCTIONS_PATH, LOGS,
            TOKEN_HEADER,
        },
        history::{Question, Span},
    },
    router::{caller::Via, review::Reviews, shared::Router},
    support::{
        kubernetes::Key,
        net::{self, Listener, Reply, reply},
    },
};

/// A function's name with an alias or a version, each as long as Kubernetes allows.
const MAX_NAME_BYTES: usize = 2 * 253 + 1;

pub struct Port {
    router: Arc<Router>,
    reviews: Reviews,
}

impl Port {
    pub fn new(router: Arc<Router>, client: kube::Client) -> Self {
        Self {
            router,
            reviews: Reviews::new(client),
        }
    }

    pub async fn serve(self, listener: Listener) {
        let port = Arc::new(self);
        net::serve(listener, move |request| {
            let port = port.clone();
            async move { port.answer(request).await }
        })
        .await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let token = request.headers().get(TOKEN_HEADER);
        let token = token.and_then(|it| it.to_str().ok()).unwrap_or_default();
        let namespace = match self.reviews.namespace_of(token).await {
            Ok(namespace) => namespace,
            Err(refusal) => return reply(refusal.status(), format!("{refusal}\n")),
        };
        let path = request.uri().path().to_owned();
        if request.method() == Method::GET && path == DURABLE_PATH {
            return connect::accept(
                &self.router,
                &namespace,
                Via::Durable(namespace.as_str().into()),
                request,
            );
        }
        let span = Span::of_query(request.uri().query());
        if request.method() == Method::GET && path == FIGURES_PATH {
            return self.ask(&namespace, Question::Overview(span)).await;
        }
        let Some((name, action)) = function_and_action(&path) else {
            return not_found();
        };
        let function = Key::new(&namespace, name);
        match (request.method(), action) {
            (&Method::GET, CONNECT) => connect::accept(
                &self.router,
                &namespace,
                Via::Access(function.into()),
                request,
            ),
            (&Method::GET, LOGS) => logs::answer(&self.router.directory, &function).await,
            (&Method::GET, FIGURES) => {
                self.ask(&namespace, Question::Detail(function.name, span))
                    .await
            }
            (&Method::GET, ERRORS) => self.ask(&namespace, Question::Errors(function.name)).await,
            _ => not_found(),
        }
    }

    async fn ask(&self, namespace: &str, question: Question) -> Reply {
        let Some(json) = self
            .router
            .directory
            .questions
            .ask(namespace, question)
            .await
        else {
            let message = "the operator, which keeps figures and exceptions, does not answer\n";
            return reply(StatusCode::SERVICE_UNAVAILABLE, message);
        };
        let mut response = reply(StatusCode::OK, json);
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

fn not_found() -> Reply {
    reply(StatusCode::NOT_FOUND, "the router has no such path\n")
}

fn function_and_action(path: &str) -> Option<(&str, &str)> {
    let (name, action) = path.strip_prefix(FUNCTIONS_PATH)?.split_once('/')?;
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b':' | b'@');
    let is_name = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(is_allowed);
    is_name.then_some((name, action))
}

//! An HTTP client that neither retries nor tidies paths. Each call has a connection of its own.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use ureq::{
    Agent, Body,
    http::{HeaderMap, Request, Response, request::Builder},
};

use super::{Fields, Namespace, ROUTER, assert_has, seconds, until};

const PATIENCE: Duration = Duration::from_secs(70);

/// A client that keeps its connections.
pub fn client() -> Agent {
    // With an overall timeout ureq resolves each address on a new thread, which would show in the
    // benchmark.
    let config = Agent::config_builder()
        .timeout_connect(Some(seconds(10)))
        .timeout_per_read(Some(PATIENCE))
        .timeout_per_write(Some(PATIENCE));
    config
        .http_status_as_error(false)
        .allow_non_standard_methods(true)
        .max_redirects(0)
        .proxy(None)
        .user_agent("")
        .build()
        .new_agent()
}

pub struct Call {
    request: Builder,
    body: Option<Vec<u8>>,
    client: Agent,
}

impl Call {
    pub fn new(method: &str, address: SocketAddr, path: &str) -> Self {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{address}{path}"));
        Self {
            request,
            body: matches!(method, "POST" | "PUT" | "PATCH").then(Vec::new),
            client: client(),
        }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self {
            request: self.request.header(name, value),
            ..self
        }
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: Some(body.into()),
            ..self
        }
    }

    /// Shares a connection with the client's other calls.
    pub fn via(self, client: &Agent) -> Self {
        Self {
            client: client.clone(),
            ..self
        }
    }

    #[track_caller]
    fn open(self) -> Response<Body> {
        let uri = self
            .request
            .uri_ref()
            .cloned()
            .expect("the path is not valid in a URI");
        let response = match self.body {
            Some(body) => self.client.run(self.request.body(body).unwrap()),
            None => self.client.run(self.request.body(()).unwrap()),
        };
        match response {
            Ok(response) => response,
            Err(error) => panic!("{uri}: {error}"),
        }
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        let start = Instant::now();
        let (head, body) = self.open().into_parts();
        let body = body
            .into_with_config()
            .read_to_vec()
            .expect("the body was cut short");
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            elapsed: start.elapsed(),
        }
    }

    /// The data of each server-sent event, as it arrives. The call is in flight once this returns.
    #[track_caller]
    pub fn events(self) -> impl Iterator<Item = io::Result<String>> {
        let mut response = self.open();
        assert_eq!(
            response.status(),
            200,
            "{:?}",
            response.body_mut().read_to_string()
        );
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.filter_map(|line| {
            line.map(|line| line.strip_prefix("data: ").map(str::to_owned))
                .transpose()
        })
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// From before connecting to the body's last byte.
    pub elapsed: Duration,
}

impl Reply {
    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// The body of a reply that must be 200.
    #[track_caller]
    pub fn text(&self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).expect("the body is not JSON")
    }

    /// The pod on which the probe ran.
    #[track_caller]
    pub fn pod(&self) -> String {
        self.json()["pod"]
            .as_str()
            .expect("the reply names no pod")
            .to_owned()
    }

    /// Fails unless this is a well-formed platform error with this status and reason. Returns its
    /// message.
    #[track_caller]
    pub fn assert_error(&self, status: u16, reason: &str) -> String {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/json"),
            "{self:?}"
        );
        let error: Value = serde_json::from_slice(&self.body).expect("the error is not JSON");
        let component = self.header("x-fission-component");
        let id = self.header("x-fission-request-id");
        assert_has(
            &error,
            json!({"reason": reason, "component": component, "requestId": id}),
        );
        assert!(
            ![component, id, error.text("/message")].contains(&""),
            "{self:?}"
        );
        error.text("/message").to_owned()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = String::from_utf8_lossy(&self.body);
        write!(
            f,
            "{} after {:?}, {:?}: {body:.1000}",
            self.status, self.elapsed, self.headers
        )
    }
}

/// kube-proxy learns of a Service's endpoints after the router does.
#[track_caller]
pub fn wait_for_service(address: SocketAddr) {
    let knock = || TcpStream::connect_timeout(&address, seconds(1) / 4).err();
    until("the Service leads somewhere", knock, Option::is_none);
}

/// A bare connection to the router.
pub fn connect() -> TcpStream {
    connect_to(*ROUTER)
}

fn connect_to(router: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect_timeout(&router, seconds(10)).unwrap();
    socket.set_read_timeout(Some(seconds(30))).unwrap();
    socket
}

impl Namespace {
    /// Sends the head of a request and leaves the rest to the caller.
    pub fn begin(&self, method: &str, path: &str, headers: &[&str]) -> TcpStream {
        self.begin_at(*ROUTER, method, path, headers)
    }

    pub fn begin_at(
        &self,
        router: SocketAddr,
        method: &str,
        path: &str,
        headers: &[&str],
    ) -> TcpStream {
        let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n",
            self.name
        );
        let mut socket = connect_to(router);
        socket.write_all(head.as_bytes()).unwrap();
        socket
    }
}

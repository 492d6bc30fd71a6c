//! A direct connection to the API server: kubectl would add its own start, and `kubectl proxy` a
//! hop.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::PostParams;
use ureq::http::Request;

use crate::{
    harness::{Fields, Namespace, Value},
    measure::wait_for_quiet,
};

pub struct ApiServer {
    client: kube::Client,
    runtime: tokio::runtime::Runtime,
}

impl ApiServer {
    pub fn connect() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        Self {
            client: runtime.block_on(kube::Client::try_default()).unwrap(),
            runtime,
        }
    }

    /// Builds requests for the namespace's pods.
    pub fn pods(ns: &Namespace) -> kube::core::Request {
        kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", ns.name))
    }

    /// Creates objects of `fission.io/v1`, this many at a time.
    pub fn create(
        &self,
        ns: &Namespace,
        objects: impl IntoIterator<Item = Value>,
        parallel: usize,
    ) {
        let send = |object: Value| {
            let path = format!(
                "/apis/fission.io/v1/namespaces/{}/{}s",
                ns.name,
                object.text("/kind").to_lowercase()
            );
            let request = kube::core::Request::new(path)
                .create(&PostParams::default(), object.to_string().into());
            self.client.request_text(request.unwrap())
        };
        let answers = stream::iter(objects).map(send).buffer_unordered(parallel);
        self.runtime
            .block_on(answers.map_ok(drop).try_collect::<()>())
            .unwrap();
    }

    /// Sends the request on an open connection, and waits for the answer. Returns when it was sent.
    pub fn send_when_quiet(&self, request: Request<Vec<u8>>) -> Instant {
        // Opens the connection, if it is not open.
        self.runtime
            .block_on(self.client.apiserver_version())
            .unwrap();
        wait_for_quiet();
        let start = Instant::now();
        self.runtime
            .block_on(self.client.request_text(request))
            .unwrap();
        start
    }
}

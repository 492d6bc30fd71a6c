//! A fetcher and a runtime for each pod of the simulated nodes, all in this process. Each dials the
//! operator with its pod's own token, and has loaded a function as soon as it is assigned one.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::Instant,
};

use fissile::{
    AUDIENCE, Dialer, OPERATOR_PORT, Role,
    fetcher_protocol::{
        FETCHER_PORT, FetcherReport, POD_UID_HEADER, PodState, RUNTIME_PORT, ToFetcher,
    },
};
use futures::StreamExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::PostParams};
use kube_runtime::{WatchStreamExt, watcher};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

pub struct StandIn {
    uid: String,
    pub began: Instant,
    /// Its labels still have it in its pool.
    pub is_in_pool: bool,
    /// When its present connection to the operator was accepted.
    pub linked: Option<Instant>,
    /// Its function's name, and when that was assigned.
    pub function: Option<(String, Instant)>,
    _fetcher: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    operator: String,
    ca: String,
    pods: Mutex<HashMap<IpAddr, StandIn>>,
}

pub struct StandIns {
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl StandIns {
    /// The namespace must have an Environment, for the operator's CA.
    pub fn start(ns: &Namespace) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let service = kubectl_json(SYSTEM, &["get", "service/operator"]);
        let made = || ns.list("configmaps", "app.kubernetes.io/managed-by=fissile");
        let made = until("the namespace has the CA", made, |it| !it.is_empty());
        // Real ones have their own nodes, and take nothing from the operator or the API server.
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let shared = Arc::new(Shared {
            client: runtime.block_on(Client::try_default()).unwrap(),
            operator: format!("{}:{OPERATOR_PORT}", service.text("/spec/clusterIP")),
            ca: made[0].text("/data/ca.crt").to_owned(),
            pods: Mutex::default(),
        });
        for port in [FETCHER_PORT, RUNTIME_PORT] {
            let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
            runtime.spawn(answer(listener.unwrap(), shared.clone()));
        }
        runtime.spawn(follow_pods(ns.name.clone(), shared.clone()));
        Self {
            shared,
            _runtime: runtime,
        }
    }

    /// What `look` gives for each.
    pub fn collect<T>(&self, look: impl Fn(&StandIn) -> Option<T>) -> Vec<T> {
        self.shared.pods.lock().values().filter_map(look).collect()
    }

    pub fn count(&self, test: impl Fn(&StandIn) -> bool) -> usize {
        self.collect(|pod| test(pod).then_some(())).len()
    }
}

fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

async fn follow_pods(namespace: String, shared: Arc<Shared>) {
    let api = Api::<Pod>::namespaced(shared.client.clone(), &namespace);
    let config = watcher::Config::default().fields("status.phase=Running");
    let mut pods = watcher(api, config).touched_objects().boxed();
    while let Some(pod) = pods.next().await {
        let Some((ip, pod)) = pod.ok().and_then(|pod| Some((address_of(&pod)?, pod))) else {
            continue;
        };
        let mut known = shared.pods.lock();
        if pod.metadata.deletion_timestamp.is_some() {
            known.remove(&ip);
            continue;
        }
        let is_in_pool = pod.labels().get("managed").is_some_and(|it| it == "true");
        let stand_in = known.entry(ip).or_insert_with(|| StandIn {
            uid: pod.uid().unwrap(),
            began: Instant::now(),
            is_in_pool,
            linked: None,
            function: None,
            _fetcher: AbortOnDropHandle::new(tokio::spawn(fetch(pod, ip, shared.clone()))),
        });
        stand_in.is_in_pool = is_in_pool;
    }
}

/// As the kubelet would get it.
async fn token(client: &Client, pod: &Pod) -> String {
    let account = pod.spec.as_ref().unwrap().service_account_name.as_ref();
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{}/token",
        pod.namespace().unwrap(),
        account.unwrap()
    );
    let bound = json!({"kind": "Pod", "name": pod.name_any(), "uid": pod.uid()});
    let body = json!({"spec": {"audiences": [AUDIENCE], "boundObjectRef": bound}});
    let request = kube::core::Request::new(path)
        .create(&PostParams::default(), body.to_string().into())
        .unwrap();
    let answer: Value = client.request(request).await.unwrap();
    answer.text("/status/token").to_owned()
}

async fn fetch(pod: Pod, ip: IpAddr, shared: Arc<Shared>) {
    let credentials = tempfile::tempdir().unwrap();
    let token = token(&shared.client, &pod).await;
    drop(pod);
    fs::write(credentials.path().join("token"), token).unwrap();
    fs::write(credentials.path().join("ca.crt"), &shared.ca).unwrap();
    let dialer = Dialer {
        operator: shared.operator.clone(),
        credentials: credentials.path().into(),
    };
    let note = |change: &dyn Fn(&mut StandIn)| shared.pods.lock().get_mut(&ip).map(change);
    let mut report = FetcherReport {
        state: PodState::Generic,
        reads_store: true,
        ..Default::default()
    };
    loop {
        let mut link = match report.state {
            PodState::Generic => dialer.connect(Role::Fetcher).await,
            _ => dialer.connect_at_leisure(Role::Fetcher).await,
        };
        note(&|it| it.linked = Some(Instant::now()));
        let mut is_up = link.send(&report).await.is_ok();
        while is_up {
            match link.receive().await {
                Ok(ToFetcher::Assign(assignment)) if report.state == PodState::Generic => {
                    let claim = &assignment.claim;
                    note(&|it| it.function = Some((claim.name.clone(), Instant::now())));
                    for state in [PodState::Loading, PodState::Loaded] {
                        report.state = state(claim.clone());
                        is_up &= link.send(&report).await.is_ok();
                    }
                }
                Ok(_) => {}
                Err(_) => is_up = false,
            }
        }
        note(&|it| it.linked = None);
    }
}

/// Every request gets the UID of the pod that was dialled, and the name of its function.
async fn answer(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let ip = stream.local_addr().unwrap().ip();
        let shared = shared.clone();
        let service = service_fn(move |_| {
            let pods = shared.pods.lock();
            let response = match pods.get(&ip) {
                Some(StandIn {
                    uid,
                    function: Some((name, _)),
                    ..
                }) => http::Response::builder()
                    .header(POD_UID_HEADER, uid)
                    .body(name.clone()),
                _ => http::Response::builder().status(503).body(String::new()),
            };
            std::future::ready(Ok::<_, Infallible>(response.unwrap()))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

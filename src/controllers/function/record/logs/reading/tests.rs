//! Reads from a stand-in for the API server.

use std::convert::Infallible;

use futures::future::join_all;
use http::{Request, Response};
use jiff::Timestamp;
use kube::client::Body;

use super::*;

/// `answer` is given a request's path and query. For `None`, the request is never answered.
fn readers(answer: fn(&str) -> Option<(u16, String)>) -> Readers {
    let service = tower::service_fn(move |request: Request<Body>| async move {
        let Some((status, body)) = answer(&request.uri().to_string()) else {
            return std::future::pending().await;
        };
        let response = Response::builder().status(status);
        Ok::<_, Infallible>(response.body(Body::from(body.into_bytes())).unwrap())
    });
    Readers::new(Client::new(service, "ns"), Arc::default())
}

fn source(namespace: &str, pod: &str) -> Source {
    Source {
        pod: Key::new(namespace, pod),
        container: "python".into(),
        log: LogId::new(namespace, "f").unwrap(),
        version: String::new(),
    }
}

fn stamped(second: i64, text: &str) -> String {
    format!("{} {text}\n", Timestamp::from_second(second).unwrap())
}

fn taken(readers: &Readers) -> Vec<String> {
    let (_, lines) = readers.outbox.take().unwrap();
    lines.into_iter().map(|line| line.text).collect()
}

#[tokio::test]
async fn a_crash_is_read_from_the_previous_run_and_a_silent_pod_leaves_nothing_to_send() {
    let readers = readers(|target| match target.contains("previous=true") {
        true if target.contains("/crashed/") => Some((200, stamped(1, "last words"))),
        true => Some((400, "no previous container".into())),
        false => Some((200, String::new())),
    });
    readers.read(&source("ns", "silent"), Read::AfterExit).await;
    assert_eq!(readers.outbox.count(), 0);
    readers
        .read(&source("ns", "crashed"), Read::AfterExit)
        .await;
    assert_eq!(taken(&readers), ["last words"]);
}

#[tokio::test]
async fn a_log_that_is_too_large_keeps_its_newest_lines_and_shows_the_gap() {
    let readers = readers(|target| {
        if target.contains(&format!("tailLines={FEWER_LINES}&")) {
            return Some((200, stamped(9999, "newest")));
        }
        let long = "x".repeat(2 * MAX_LINE_BYTES);
        Some((200, (0..300).map(|second| stamped(second, &long)).collect()))
    });
    readers.read(&source("ns", "pod"), Read::ToTheEnd).await;
    let texts = taken(&readers);
    assert_eq!(texts[texts.len() - 2..], [GAP, "newest"]);
}

#[tokio::test(start_paused = true)]
async fn pods_that_linger_keep_no_other_from_being_read() {
    let readers = readers(|target| {
        let is_followed = target.contains("follow=true");
        if is_followed && target.contains("/slow/") {
            return None;
        }
        Some((
            200,
            stamped(1, if is_followed { "followed" } else { "snapshot" }),
        ))
    });
    let slow: Vec<_> = (0..FOLLOWED)
        .map(|pod| source("slow", &pod.to_string()))
        .collect();
    let lingering = join_all(slow.iter().map(|it| readers.read(it, Read::ToTheEnd)));
    let meanwhile = async {
        sleep(Duration::from_secs(1)).await;
        assert_eq!(taken(&readers).len(), FOLLOWED - FOLLOWED_PER_NAMESPACE);
        readers.read(&source("other", "pod"), Read::ToTheEnd).await;
        assert_eq!(taken(&readers), ["followed"]);
    };
    tokio::select! {
        _ = lingering => panic!("the other namespace waited for them"),
        () = meanwhile => {}
    }
}

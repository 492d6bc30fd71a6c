//! Two routers, and a pod that takes one call at a time.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::join_all;
use http::StatusCode;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};

use crate::{
    router::{
        backend::Backend,
        gate::loans::STEADY,
        tests::{key, listen, record, router_with, send, trigger},
        watches,
    },
    support::net::{reply, serve_locally},
};

const PATIENCE: Duration = Duration::from_secs(30);

struct Side {
    address: SocketAddr,
    backend: Arc<Backend>,
}

impl Side {
    async fn call(&self) {
        let answer = timeout(PATIENCE, send(self.address, "", "/f"))
            .await
            .unwrap();
        assert!(answer.ends_with("1 at once"), "{answer}");
    }

    fn answered(&self) -> u32 {
        self.backend
            .take_outcomes()
            .iter()
            .map(|it| it.answered)
            .sum()
    }
}

/// The home, and the other router.
async fn start() -> [Side; 2] {
    let running = Arc::new(AtomicU32::new(0));
    let pod = serve_locally(move |_| {
        let running = running.clone();
        async move {
            let at_once = running.fetch_add(1, SeqCst) + 1;
            sleep(Duration::from_millis(1)).await;
            running.fetch_sub(1, SeqCst);
            reply(StatusCode::OK, format!("{at_once} at once"))
        }
    })
    .await;
    let mut record = record(pod);
    record.spec.requests_per_pod = 1;
    record.spec.concurrency = 1;
    let routers = ["a", "b"].map(|uid| router_with(uid, 100));
    let addresses = [listen(&routers[0]).await[0], listen(&routers[1]).await[0]];
    let mut sides = [0, 1].map(|at| {
        let directory = &routers[at].directory;
        let ready = vec![("a".into(), addresses[0]), ("b".into(), addresses[1])];
        directory.peers.update(b"secret", ready);
        watches::set_route(directory, &key(), Some(&trigger()));
        watches::set_record(directory, &key(), Some(&record));
        Side {
            address: addresses[at],
            backend: directory.by_name(&key()).unwrap(),
        }
    });
    if routers[0]
        .directory
        .peers
        .home_of(&sides[0].backend.uid)
        .is_some()
    {
        sides.reverse();
    }
    sides
}

#[tokio::test]
async fn steady_calls_skip_the_home_until_it_needs_the_slot_and_the_limit_holds() {
    let [home, away] = start().await;
    let lent = async {
        while !away.backend.inspect(|gate| gate.has_borrowed()) {
            away.backend.update(|gate| gate.review_loans());
            for _ in 0..STEADY {
                away.call().await;
            }
        }
    };
    timeout(PATIENCE, lent).await.unwrap();
    home.answered();
    away.answered();

    for _ in 0..10 {
        away.call().await;
    }
    assert_eq!((home.answered(), away.answered()), (0, 10));

    join_all([&away, &home, &home, &away, &home, &away].map(Side::call)).await;
    assert!(home.answered() >= 3);
    assert!(!home.backend.inspect(|gate| gate.has_lent()));
    assert!(!away.backend.inspect(|gate| gate.has_borrowed()));
}

#[tokio::test]
async fn a_caller_cannot_borrow_by_asking_either_router() {
    for side in start().await {
        let mut stream = tokio::net::TcpStream::connect(side.address).await.unwrap();
        let asking =
            "GET /f HTTP/1.1\r\nhost: h\r\nconnection: upgrade\r\nupgrade: fissile-loans\r\n\r\n";
        stream.write_all(asking.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}

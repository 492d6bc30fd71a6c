//! The end of the link at a router that would otherwise pass calls on.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use http::{
    Request,
    header::{CONNECTION, HOST, UPGRADE},
};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::timeout,
};

use crate::{
    protocol::link::Link,
    router::{
        backend::{Backend, Borrowed},
        caller::{Caller, Via},
        directory::Directory,
        gate::Gate,
        loan_messages::{MAX_FRAME, PROTOCOL, ToBorrower, ToLender},
        peers::{PEER, Peer},
        settings::Settings,
        upload::Upload,
    },
};

const UPGRADE_TIMEOUT: Duration = Duration::from_secs(2);

/// A slot that the function's present home has lent, with a connection to its pod.
pub async fn take(backend: &Arc<Backend>, settings: &Settings, home: &Peer) -> Option<Borrowed> {
    let slot = backend.take_borrowed(home.loans.lock().as_ref())?;
    let Ok(connection) = slot.pod.connection(settings).await else {
        // The home decides what becomes of that pod.
        backend.update(Gate::return_loans);
        return None;
    };
    Some(Borrowed { slot, connection })
}

/// Counts a call that the home has answered, and if they come steadily, asks it for slots. That call's
/// own slot is free by now.
pub fn note_passed_on(directory: &Arc<Directory>, backend: &Arc<Backend>) {
    if !backend.update(Gate::note_passed_on) {
        return;
    }
    let Some(home) = directory
        .peers
        .home_of(&backend.uid)
        .filter(|it| it.upstream.lends())
    else {
        return;
    };
    let mut line = home.loans.lock();
    line.take_if(|lender| lender.is_closed());
    let lender = line.get_or_insert_with(|| {
        let (lender, outgoing) = unbounded_channel();
        tokio::spawn(keep_link(
            directory.clone(),
            home.clone(),
            backend.settings(),
            lender.clone(),
            outgoing,
        ));
        lender
    });
    let function = backend.uid.clone();
    let _ = lender.send(ToLender::Want { function });
}

async fn keep_link(
    directory: Arc<Directory>,
    home: Arc<Peer>,
    settings: Arc<Settings>,
    lender: UnboundedSender<ToLender>,
    outgoing: UnboundedReceiver<ToLender>,
) {
    let Ok(Some(stream)) = timeout(UPGRADE_TIMEOUT, open(&directory, &home, &settings)).await
    else {
        return;
    };
    let link = Link::over(TokioIo::new(stream), MAX_FRAME);
    if let Err(error) = converse(link, &directory, &lender, outgoing).await {
        tracing::debug!("a router that lends has left: {error}");
    }
    directory.each_stirred(|backend| {
        backend.update_loans(|gate, parties| {
            if parties.has_lender(&lender) {
                gate.forfeit_loans();
            }
        });
    });
}

async fn open(directory: &Directory, home: &Peer, settings: &Settings) -> Option<Upgraded> {
    let nobody = Caller {
        address: Ipv4Addr::UNSPECIFIED.into(),
        via: Via::Public,
    };
    let request = Request::get("/router-healthz")
        .header(HOST, &home.upstream.host)
        .header(PEER, directory.peers.password_for(&nobody)?)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, PROTOCOL)
        .body(Upload::empty());
    let mut connection = home.upstream.connection(settings).await.ok()?;
    let response = connection.sender.send_request(request.ok()?).await.ok()?;
    hyper::upgrade::on(response).await.ok()
}

async fn converse(
    mut link: Link<TokioIo<Upgraded>>,
    directory: &Directory,
    lender: &UnboundedSender<ToLender>,
    mut outgoing: UnboundedReceiver<ToLender>,
) -> io::Result<()> {
    loop {
        tokio::select! {
            Some(message) = outgoing.recv() => link.send(&message).await?,
            message = link.receive() => hear(message?, directory, lender),
        }
    }
}

fn hear(message: ToBorrower, directory: &Directory, lender: &UnboundedSender<ToLender>) {
    match message {
        ToBorrower::Lend { function, slots } => {
            let is_taken = directory.by_uid(&function).is_some_and(|backend| {
                backend.update_loans(|gate, parties| {
                    // A former home may not have had all of its own back yet.
                    let is_free = parties.lender.is_none() || parties.has_lender(lender);
                    // Nothing would return a loan for a function that has just been removed.
                    let is_wanted = is_free && gate.pods().next().is_some();
                    if is_wanted {
                        parties.lender = Some(lender.clone());
                        gate.borrow(&slots);
                    }
                    is_wanted
                })
            });
            if !is_taken {
                let _ = lender.send(ToLender::Return { function, slots });
            }
        }
        ToBorrower::Recall { function } => {
            if let Some(backend) = directory.by_uid(&function) {
                backend.update(Gate::return_loans);
            }
        }
    }
}

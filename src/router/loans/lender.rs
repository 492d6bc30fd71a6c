//! A home router's end of the link.

use std::{collections::HashMap, io, sync::Arc};

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::{
    protocol::{Uid, link::Link},
    router::{
        backend::Backend,
        directory::Directory,
        gate::loans::Slots,
        loan_messages::{MAX_FRAME, PROTOCOL, ToBorrower, ToLender},
        reply::Reply,
    },
};

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|it| it == PROTOCOL)
}

/// For a request that has the routers' password.
pub fn accept<B>(directory: &Arc<Directory>, request: Request<B>) -> Response<Reply> {
    let upgrade = hyper::upgrade::on(request);
    let directory = directory.clone();
    tokio::spawn(async move {
        if let Err(error) = converse(upgrade, &directory).await {
            tracing::debug!("a router that borrows has left: {error}");
        }
    });
    let mut response = Response::new(Reply::Whole(None));
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
    response
}

/// What one router owes of one function. Dropping it takes that back.
struct Debt {
    backend: Arc<Backend>,
    slots: HashMap<Uid, u32>,
}

impl Debt {
    fn repay(&mut self, mut slots: Slots) {
        for (pod, slots) in &mut slots {
            let owed = self.slots.entry(pod.clone()).or_default();
            *slots = (*slots).min(*owed);
            *owed -= *slots;
        }
        self.slots.retain(|_, owed| *owed > 0);
        self.backend.update(|gate| gate.take_back(&slots));
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        let slots = Vec::from_iter(self.slots.drain());
        self.backend.update(|gate| gate.take_back(&slots));
    }
}

async fn converse(upgrade: OnUpgrade, directory: &Directory) -> io::Result<()> {
    let stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    let mut link = Link::over(stream, MAX_FRAME);
    let (borrower, mut outgoing) = unbounded_channel();
    let mut debts = HashMap::<Uid, Debt>::new();
    loop {
        let message = tokio::select! {
            Some(message) = outgoing.recv() => {
                link.send(&message).await?;
                continue;
            }
            message = link.receive() => message?,
        };
        let function = match message {
            ToLender::Want { function } => {
                lend(directory, &function, &mut debts, &borrower);
                function
            }
            ToLender::Return { function, slots } => {
                if let Some(debt) = debts.get_mut(&function) {
                    debt.repay(slots);
                }
                function
            }
        };
        if debts.get(&function).is_some_and(|it| it.slots.is_empty()) {
            debts.remove(&function);
        }
    }
}

fn lend(
    directory: &Directory,
    function: &Uid,
    debts: &mut HashMap<Uid, Debt>,
    borrower: &UnboundedSender<ToBorrower>,
) {
    let peers = &directory.peers;
    let Some(backend) = directory
        .by_uid(function)
        .filter(|_| peers.home_of(function).is_none())
    else {
        return;
    };
    let debt = debts.entry(function.clone()).or_insert_with(|| Debt {
        backend: backend.clone(),
        slots: HashMap::new(),
    });
    // Its record has been made anew, and the old loan is still out.
    if !Arc::ptr_eq(&debt.backend, &backend) {
        return;
    }
    // This is sent under the gate's lock, so that no recall can overtake it.
    let slots = backend.update_loans(|gate, parties| {
        let slots = gate.lend(peers.count());
        if !slots.is_empty() {
            let _ = borrower.send(ToBorrower::Lend {
                function: function.clone(),
                slots: slots.clone(),
            });
            parties
                .borrowers
                .retain(|it| !it.same_channel(borrower) && !it.is_closed());
            parties.borrowers.push(borrower.clone());
        }
        slots
    });
    for (pod, slots) in slots {
        *debt.slots.entry(pod).or_default() += slots;
    }
}

//! Each operator's turn: its watches lag and break, and its drivers step what has been woken.

use http::Request;
use kube::client::Body;

use super::{cluster::Cluster, replica::Reply, requests::Asked};
use crate::support::kubernetes::Key;

pub struct Crashed;

impl Cluster {
    pub async fn run_operators(&mut self) {
        let mut index = 0;
        while index < self.replicas.len() {
            match self.run_operator(index).await {
                Ok(()) => index += 1,
                Err(Crashed) => {
                    self.replicas.remove(index);
                }
            }
        }
        if self.replicas.is_empty() {
            self.elect();
        }
        if self.replicas.len() > 1 {
            self.begin_handover();
        }
    }

    async fn run_operator(&mut self, index: usize) -> Result<(), Crashed> {
        self.run_watches(index);
        let now = self.now();
        let replica = &mut self.replicas[index];
        replica.collect_wakes(now);
        // Until a watch has shown the effect of a write, a step may well ask for it again.
        if replica.has_news && replica.is_up_to_date(&self.api) {
            replica.has_news = false;
            replica.check_watches_are_complete(now);
        }
        let due = replica.due.extract_if(.., |_, at| *at <= now);
        let mut due: Vec<_> = due.map(|(turn, _)| turn).collect();
        self.rng.shuffle(&mut due);
        for (driver, key) in due {
            self.reconcile(index, driver, key).await?;
        }
        // Tasks that the controllers have started get their turn.
        tokio::task::yield_now().await;
        while let Ok((request, reply)) = self.replicas[index].requests.try_recv() {
            self.serve(index, request, reply).await?;
        }
        Ok(())
    }

    fn run_watches(&mut self, index: usize) {
        let kinds: Vec<_> = self.api.log.keys().cloned().collect();
        for kind in kinds {
            if self.chance(0.5) {
                self.replicas[index].relist(&kind, &self.api);
            } else if !self.chance(8.0) {
                self.replicas[index].catch_up(&kind, &self.api);
            }
        }
    }

    /// Answers the replica's requests until its driver is done with this object.
    async fn reconcile(&mut self, index: usize, number: usize, key: Key) -> Result<(), Crashed> {
        let driver = self.replicas[index].operator.controllers.drivers[number].clone();
        let mut turn = driver.reconcile_key(&key);
        let again = loop {
            let (request, reply) = tokio::select! {
                biased;
                again = &mut turn => break again,
                Some(request) = self.replicas[index].requests.recv() => request,
            };
            self.serve(index, request, reply).await?;
        };
        if let Some(delay) = again {
            let at = self.now() + delay;
            self.replicas[index].due.insert((number, key), at);
        }
        Ok(())
    }

    async fn serve(
        &mut self,
        index: usize,
        request: Request<Body>,
        reply: Reply,
    ) -> Result<(), Crashed> {
        let asked = Asked::read(request).await;
        let before = self.api.version;
        let response = self.answer(index, asked);
        if self.api.version != before {
            self.maybe_crash(index)?;
        }
        let _ = reply.send(response);
        Ok(())
    }

    fn maybe_crash(&mut self, index: usize) -> Result<(), Crashed> {
        let by_chance = self.chance(0.2);
        let writes_left = &mut self.replicas[index].writes_left;
        if let Some(left) = writes_left {
            *left -= 1;
        }
        if by_chance || *writes_left == Some(0) {
            return Err(Crashed);
        }
        Ok(())
    }
}

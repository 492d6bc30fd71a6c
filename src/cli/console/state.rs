//! What the console's requests share.

use std::{cell::RefCell, collections::HashMap};

use crate::{
    cli::{access::Access, cluster::Cluster, exit::bad_input, forward::Installation},
    manifests,
};

pub struct Console {
    pub cluster: Cluster,
    pub installation: Installation,
    /// By namespace. Each renews its own token.
    accesses: RefCell<HashMap<String, Access>>,
}

impl Console {
    pub fn new(cluster: Cluster, installation: Installation) -> Self {
        Self {
            cluster,
            installation,
            accesses: RefCell::default(),
        }
    }

    pub fn in_namespace(&self, name: &str) -> anyhow::Result<Cluster> {
        let namespace =
            manifests::namespace(name).map_err(|rule| bad_input(format!("{name:?}: {rule}")))?;
        Ok(Cluster {
            namespace,
            ..self.cluster.clone()
        })
    }

    pub async fn access(&self, cluster: &Cluster) -> anyhow::Result<Access> {
        if let Some(known) = self.accesses.borrow().get(&cluster.namespace) {
            return Ok(known.clone());
        }
        let access = Access::open(cluster, &self.installation).await?;
        self.accesses
            .borrow_mut()
            .insert(cluster.namespace.clone(), access.clone());
        Ok(access)
    }
}

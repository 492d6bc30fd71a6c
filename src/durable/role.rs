//! What the role's tasks share.

use std::{collections::HashSet, sync::Arc};

use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use ring::hmac;

use super::{
    database::Database,
    directory::Directory,
    error::{Error, Result},
    metrics::Metrics,
    reader::Reader,
    sql::Source,
    transaction::Limits,
};
use crate::{api::workflow::WorkflowSpec, delivery::Connections, support::kubernetes::Key};

pub struct Role {
    pub source: Source,
    pub limits: Limits,
    pub database: Database,
    pub reader: Reader,
    pub directory: Arc<Directory>,
    pub client: kube::Client,
    pub watch_namespace: Option<String>,
    /// Their URL.
    pub routers: String,
    /// Theirs.
    pub key: hmac::Key,
    pub password: HeaderValue,
    pub connections: Connections,
    pub metrics: Metrics,
    /// The targets for which a pod is being loaded ahead.
    pub loading: Mutex<HashSet<Key>>,
}

impl Role {
    /// Its UID and its spec, if that is valid, once a run of it can start.
    pub async fn workflow(&self, key: &Key) -> Result<(String, WorkflowSpec)> {
        let name = &key.name;
        let missing = || {
            Error::Refused(
                StatusCode::NOT_FOUND,
                format!("there is no Workflow {name:?}"),
            )
        };
        let flow = self.directory.workflows.get(key).ok_or_else(missing)?;
        match &flow.spec {
            Ok(spec) => {
                self.directory
                    .await_versions(&key.namespace, spec, flow.seen)
                    .await;
                Ok((flow.uid.clone(), spec.clone()))
            }
            Err(cause) => Err(Error::conflict(format!(
                "Workflow {name:?} is invalid: {cause}"
            ))),
        }
    }
}

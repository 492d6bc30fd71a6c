//! Reads the objects that a trigger selects from the API server.

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, TypeMeta, WatchEvent, WatchParams},
};
use serde_json::json;

use super::backlog::Change;
use crate::{
    api::watch_trigger::{EventType, WatchedEvent},
    support::kubernetes::{Key, uid, version},
};

/// Metadata can hold a whole copy of its object, in the annotation that kubectl keeps.
const PAGE_SIZE: u32 = 100;

pub struct Objects {
    api: Api<DynamicObject>,
    types: TypeMeta,
    selector: String,
}

impl Objects {
    pub fn new(api: Api<DynamicObject>, resource: &ApiResource, selector: String) -> Self {
        let types = TypeMeta {
            api_version: resource.api_version.clone(),
            kind: resource.kind.clone(),
        };
        Self {
            api,
            types,
            selector,
        }
    }

    pub fn kind(&self) -> &str {
        &self.types.kind
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(self.api.namespace().unwrap_or_default(), name)
    }

    pub async fn watch(
        &self,
        resource_version: &str,
    ) -> kube::Result<BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>> {
        let params = WatchParams::default().labels(&self.selector);
        Ok(self.api.watch(&params, resource_version).await?.boxed())
    }

    /// Only what names them is held, so that a namespace full of large objects costs one object's
    /// memory. Also gives the version of the listing.
    pub async fn list(&self) -> kube::Result<(Vec<ObjectMeta>, String)> {
        let mut page = ListParams::default()
            .labels(&self.selector)
            .limit(PAGE_SIZE);
        let mut all = Vec::new();
        loop {
            let list = self.api.list_metadata(&page).await?;
            for item in list.items {
                let ObjectMeta {
                    name,
                    uid,
                    resource_version,
                    creation_timestamp,
                    ..
                } = item.metadata;
                all.push(ObjectMeta {
                    name,
                    uid,
                    resource_version,
                    creation_timestamp,
                    ..Default::default()
                });
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok((all, list.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    pub fn body(&self, mut object: DynamicObject) -> Bytes {
        object.types = Some(self.types.clone());
        serde_json::to_vec(&object).unwrap_or_default().into()
    }

    /// What to send for a change, and the object's version in it. `None` if the object has gone
    /// since, which a later event says.
    pub async fn content(&self, change: &Change) -> kube::Result<Option<(Bytes, u64)>> {
        let WatchedEvent {
            type_,
            name,
            uid: wanted,
            ..
        } = &change.event;
        if let Some(body) = &change.body {
            return Ok(Some((body.clone(), change.version())));
        }
        if *type_ == EventType::Deleted {
            let metadata = json!({"name": name, "namespace": self.api.namespace(), "uid": wanted});
            let stub = json!({
                "apiVersion": self.types.api_version,
                "kind": self.types.kind,
                "metadata": metadata,
            });
            return Ok(Some((stub.to_string().into(), change.version())));
        }
        let one = ListParams::default()
            .labels(&self.selector)
            .fields(&format!("metadata.name={name}"));
        let found = self
            .api
            .list(&one)
            .await?
            .into_iter()
            .find(|object| uid(&object.metadata) == wanted);
        Ok(found.map(|object| {
            let current = version(&object.metadata);
            (self.body(object), current)
        }))
    }
}

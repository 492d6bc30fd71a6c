//! What the operator knows of its own installation.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ring::hmac;
use serde_json::Value;

use crate::{
    protocol::call::routers_secret,
    support::{egress, signal::Signal},
};

/// A revision is this much of a signature.
const SIGNATURE_BYTES: usize = 8;

pub struct Settings {
    /// Where Fissile is installed.
    pub namespace: String,
    pub image: String,
    /// Names this process, and no earlier one of its pod.
    pub instance: String,
    /// The one namespace that it serves, or `None` for all.
    pub watch_namespace: Option<String>,
    /// The proxy and the private CAs, for tenants' pods.
    pub egress: egress::Variables,
    pub revision_key: hmac::Key,
    pub store_key: hmac::Key,
    /// The operator's CAs, in PEM.
    pub ca: Mutex<String>,
    pub ca_changes: Signal<()>,
    /// Whether a router has had a call for the durable role, and found none.
    pub durable_is_asked_for: AtomicBool,
    pub durable_asks: Signal<()>,
}

impl Settings {
    /// A hash that reveals nothing of the Secrets in what it names.
    pub fn sign(&self, identity: &Value) -> String {
        let signature = hmac::sign(&self.revision_key, identity.to_string().as_bytes());
        hex::encode(&signature.as_ref()[..SIGNATURE_BYTES])
    }

    pub fn routers_secret(&self) -> hmac::Tag {
        routers_secret(&self.revision_key)
    }

    pub fn routers_key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.routers_secret().as_ref())
    }

    pub fn ask_for_durable(&self) {
        self.durable_is_asked_for.store(true, Ordering::Relaxed);
        self.durable_asks.emit(&());
    }

    pub fn ca(&self) -> String {
        self.ca.lock().clone()
    }

    pub fn set_ca(&self, bundle: String) {
        let before = std::mem::replace(&mut *self.ca.lock(), bundle.clone());
        if before != bundle {
            self.ca_changes.emit(&());
        }
    }
}

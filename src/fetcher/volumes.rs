//! Where the pod's volumes are, and what lies where in them.

use std::path::PathBuf;

use crate::protocol::fetcher::{CODE_DIR, CONFIGS_DIR, SECRETS_DIR, STATE_DIR};

#[derive(Clone)]
pub struct Volumes {
    pub code: PathBuf,
    pub secrets: PathBuf,
    pub configs: PathBuf,
    pub state: PathBuf,
}

impl Volumes {
    pub fn mounted() -> Self {
        Self {
            code: CODE_DIR.into(),
            secrets: SECRETS_DIR.into(),
            configs: CONFIGS_DIR.into(),
            state: STATE_DIR.into(),
        }
    }

    pub fn layers(&self) -> PathBuf {
        self.code.join("layers")
    }

    pub fn layer(&self, number: usize) -> PathBuf {
        self.layers().join(number.to_string())
    }

    /// It lists the folders that lack files, for as long as any does.
    pub fn pending(&self) -> PathBuf {
        self.layers().join("pending.json")
    }
}

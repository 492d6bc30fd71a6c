//! What a restarted fetcher needs in order never to take a second assignment.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

use crate::protocol::fetcher::{Claim, STATE_DIR};

const FILE: &str = "claim.json";
const STAGED_FILE: &str = "claim.new";

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub claim: Claim,
    /// The runtime's listening sockets once it had loaded the code.
    pub loaded_by: Option<Vec<u64>>,
}

impl Saved {
    pub fn read() -> Option<Self> {
        let json = fs::read(Path::new(STATE_DIR).join(FILE)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    pub fn write(&self) -> io::Result<()> {
        let folder = Path::new(STATE_DIR);
        fs::write(folder.join(STAGED_FILE), serde_json::to_vec(self)?)?;
        fs::rename(folder.join(STAGED_FILE), folder.join(FILE))
    }
}

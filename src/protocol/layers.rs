//! What a fetcher and the operator say to each other about layers, and about priming a pod.

use serde::{Deserialize, Serialize};

use super::content::{Blob, Code, Login};

// A fetcher's report must fit in one small frame.
/// The most that a list of imports may take, as JSON.
pub const MAX_IMPORTS_BYTES: usize = 6 << 10;
/// The size of one layer's [`Usage::folders`].
pub const MAX_FOLDERS_BYTES: usize = crate::support::layer::MAX_BITS_BYTES;

/// The content of a Package that a function names as a layer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// A hash that is the same for the same content, whichever Package holds it.
    pub id: String,
    /// The Package's name, for messages.
    pub package: String,
    pub code: Code,
}

/// Names a list of layers. Their order counts, as an earlier one wins over a later one.
pub fn stack_id(layers: &[Layer]) -> String {
    let ids: Vec<&str> = layers.iter().map(|layer| layer.id.as_str()).collect();
    ids.join("+")
}

/// What a function was seen to use of its layers. It only makes a start quicker, so it may be wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// In the order in which they happened, and in the runtime's own spelling.
    pub imports: Vec<String>,
    /// For each layer, a bit for each of its folders: whether it was read. Empty if not known.
    pub folders: Vec<Blob>,
}

/// Has a generic pod place these layers and import from them. It names no function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Priming {
    pub layers: Vec<Layer>,
    /// For layers that are images.
    pub logins: Vec<Login>,
    /// A later order for the same layers may add to these.
    pub imports: Vec<String>,
}

/// How far a generic pod has come with a [`Priming`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Primed {
    /// The [`stack_id`] of its layers. It can take no function with others, or with none.
    pub stack: String,
    /// Those of the last order that it has taken up.
    pub imports: Vec<String>,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// An assignment waits for it to end.
    Working,
    Ready {
        /// The bytes that the runtime holds now.
        memory: u64,
    },
    /// The pod is of no use any more.
    Spoiled {
        /// The import that is to blame, if one is known to be.
        import: Option<String>,
        /// Whether the layers were placed, so that the fault is the runtime's or a library's.
        placed: bool,
        cause: String,
    },
}

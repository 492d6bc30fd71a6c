//! The optional blocks of a Function's spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::Opaque;

/// As the field's description promises.
const DEFAULT_IDLE_SECONDS: u32 = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Streaming {
    /// Any value has the effect of `auto`: the router passes on events, chunks and WebSocket frames
    /// alike.
    #[schemars(extend("enum" = ["", "auto", "sse", "chunked", "websocket"]))]
    pub protocol: String,
    /// Seconds of silence that end a call. 0 or absent means 60.
    pub idle_timeout_seconds: u32,
    /// Seconds after which a call is ended whatever it does. 0 or absent means no limit.
    pub max_duration_seconds: u32,
}

impl Streaming {
    pub fn idle_seconds(&self) -> u32 {
        if self.idle_timeout_seconds == 0 {
            DEFAULT_IDLE_SECONDS
        } else {
            self.idle_timeout_seconds
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProvisionedConcurrency {
    /// How many pods to keep specialized while no window is open, up to `concurrency`. Default 0.
    pub target: u32,
    /// Times with another target. The largest that is open replaces `target`, even if it is lower.
    #[schemars(length(max = 32))]
    pub windows: Option<Vec<Window>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// Identifies the window: unique, and of 1 to 63 characters.
    pub name: String,
    /// When it opens, written as a TimeTrigger's `cron` is. Its pods are ready by then.
    pub start: String,
    /// How long it stays open, such as `90m`.
    pub duration: String,
    /// The pods to keep while it is open, up to `concurrency`. It may be 0.
    pub target: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Versioning {
    /// `auto`, the default, publishes a version whenever the code or a setting has changed.
    #[schemars(extend("enum" = ["", "auto", "manual"]))]
    pub mode: String,
    /// How many of the newest versions are kept, besides those in use. Default 10.
    #[schemars(range(min = 1))]
    pub retain: Option<u32>,
}

impl Versioning {
    pub fn is_automatic(&self) -> bool {
        self.mode != "manual"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tool {
    /// What the tool does.
    pub description: String,
    /// A JSON Schema of its input.
    pub input_schema: Option<Opaque>,
    /// The name under which it is offered.
    pub tool_name: String,
    /// The alias that it calls.
    pub alias: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// The keys' namespace.
    pub keyspace: String,
    /// How long a key lives.
    #[serde(rename = "defaultTTL")]
    pub default_ttl: String,
    /// The largest value.
    pub max_value_bytes: i64,
    /// The most keys.
    pub max_keys: i64,
    /// The store that holds them.
    pub backend: String,
    /// What ties a caller to one version of an alias that has two.
    pub sticky: Option<Sticky>,
}

impl State {
    pub fn asks_for_storage(&self) -> bool {
        let only_sticky = Self {
            sticky: self.sticky.clone(),
            ..Self::default()
        };
        self.sticky.is_none() || *self != only_sticky
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sticky {
    /// Where the key is read from.
    #[schemars(extend("enum" = ["header", "queryparam"]))]
    pub source: String,
    /// The header's or parameter's name.
    pub name: String,
}

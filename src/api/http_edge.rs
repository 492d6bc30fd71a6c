//! The parts of an HTTPTrigger that face the world: its way into the cluster, CORS and
//! authentication.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    common::{Problem, duration},
    reason::Reason,
    schema::rules,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct IngressConfig {
    /// Annotations for the Ingress.
    pub annotations: Option<BTreeMap<String, String>>,
    /// Its path. Default: the route's.
    pub path: String,
    /// Its host, or `*` for any. Default: the route's.
    pub host: String,
    /// The Secret with the Ingress's certificate, in the trigger's namespace.
    pub tls: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["provider"]))]
pub struct RouteConfig {
    /// What to make.
    #[schemars(extend("enum" = ["ingress", "gateway"]))]
    pub provider: String,
    /// Its hosts. Default: the route's.
    pub hostnames: Option<Vec<String>>,
    /// Its path. Default: the route's.
    pub path: String,
    /// Its annotations.
    pub annotations: Option<BTreeMap<String, String>>,
    /// The Secret with the Ingress's certificate, in the trigger's namespace.
    pub tls: String,
    /// Gateway API settings.
    pub gateway: Option<Gateway>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    /// The Gateways to attach to.
    pub parent_refs: Option<Vec<ParentReference>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParentReference {
    /// The Gateway's name.
    pub name: String,
    /// Its namespace. Default: the trigger's.
    pub namespace: Option<String>,
    /// One of its listeners.
    pub section_name: Option<String>,
    /// One of its ports.
    #[schemars(range(max = 65535))]
    pub port: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules(&[(
    "!(self.?allowCredentials.orValue(false) \
        && has(self.allowOrigins) && '*' in self.allowOrigins)",
    "origin '*' cannot be combined with allowCredentials",
)])))]
pub struct CorsConfig {
    /// Origins that may call, such as https://app.example.com, or `*`.
    #[schemars(length(max = 256), inner(length(max = 512)))]
    pub allow_origins: Option<Vec<String>>,
    /// Methods that they may use. Default: the route's.
    pub allow_methods: Option<Vec<String>>,
    /// Headers that they may send.
    pub allow_headers: Option<Vec<String>>,
    /// Headers that they may read.
    pub expose_headers: Option<Vec<String>>,
    /// Whether they may send credentials.
    pub allow_credentials: bool,
    /// How long a preflight answer holds, such as 10m.
    pub max_age: String,
}

/// Whether it is a scheme and a host with nothing after them, or `*`.
fn is_origin(text: &str) -> bool {
    if text.contains('*') {
        return text == "*";
    }
    let Ok(url) = url::Url::parse(text) else {
        return false;
    };
    url.has_host() && ["", "/"].contains(&url.path()) && url.query().is_none()
}

impl CorsConfig {
    /// The origins as browsers write them.
    pub fn origins(&self) -> impl Iterator<Item = String> {
        self.allow_origins
            .iter()
            .flatten()
            .map(|origin| match url::Url::parse(origin) {
                Ok(url) if url.origin().is_tuple() => url.origin().ascii_serialization(),
                _ => origin.trim().trim_end_matches('/').to_owned(),
            })
    }

    /// Why no other origin is let in, if the settings are wrong.
    pub fn check(&self) -> Result<(), Problem> {
        let invalid = |cause: String| {
            Err(Problem::new(
                Reason::InvalidCorsConfig,
                format!("corsConfig.{cause}"),
            ))
        };
        if let Some(origin) = self
            .allow_origins
            .iter()
            .flatten()
            .find(|origin| !is_origin(origin))
        {
            return invalid(format!(
                "allowOrigins has {origin:?}; give a scheme and a host, or a lone '*'"
            ));
        }
        let lists = [
            ("allowMethods", &self.allow_methods),
            ("allowHeaders", &self.allow_headers),
            ("exposeHeaders", &self.expose_headers),
        ];
        for (field, list) in lists {
            if let Some(word) = list
                .iter()
                .flatten()
                .find(|word| http::HeaderName::try_from(word.trim()).is_err())
            {
                return invalid(format!("{field} has {word:?}; give one name in each entry"));
            }
        }
        match duration(&self.max_age) {
            Err(cause) if !self.max_age.is_empty() => invalid(format!("maxAge: {cause}")),
            _ => Ok(()),
        }
    }
}

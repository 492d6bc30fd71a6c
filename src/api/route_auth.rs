//! Who may call a route, what they may do there, and how often.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{NAME, rules, set};

/// What follows an issuer's address in that of its OpenID configuration.
pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const HEADER: &str = "^[-A-Za-z0-9]*$";
const METHOD: &str = "^(GET|HEAD|POST|PUT|PATCH|DELETE|CONNECT|OPTIONS|TRACE)$";
const IDENTIFIES: &str = "(has(self.jwt) || has(self.apiKeys) || has(self.serviceAccounts))";

// The defaults that the fields' descriptions promise.
const DEFAULT_KEY_HEADER: &str = "x-api-key";
const DEFAULT_CACHE_SECONDS: u32 = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("({IDENTIFIES} || has(self.authorizer)) != self.?public.orValue(false)"),
        "give either public: true, or one of jwt, apiKeys, serviceAccounts and authorizer"),
    ("[has(self.jwt), has(self.apiKeys), has(self.serviceAccounts)].filter(it, it).size() <= 1",
        "give only one of jwt, apiKeys and serviceAccounts"),
    (&format!("{IDENTIFIES} || !has(self.rules)"), "rules need jwt, apiKeys or serviceAccounts"),
    (&format!("{IDENTIFIES} || self.?rateLimit.?by.orValue('') == ''"),
        "rateLimit.by needs jwt, apiKeys or serviceAccounts"),
    ("!has(self.apiKeys) || self.?rateLimit.?by.orValue('') in ['', 'sub']",
        "an API key has only the claim sub, which is its name"),
    ("!has(self.apiKeys) || !has(self.rules) || self.rules.all(it, !has(it.scopes))",
        "an API key has no scopes; name the keys in claims.sub"),
])))]
pub struct Auth {
    /// Calls need a signed token that has not expired, in the header `Authorization: Bearer`.
    pub jwt: Option<Jwt>,
    /// Calls need one of a Secret's keys.
    pub api_keys: Option<ApiKeys>,
    /// Calls need a token of one of these ServiceAccounts, for the audience
    /// `fissile.io/routes/NAMESPACE`. Each is NAME in this namespace, NAMESPACE/NAME or NAMESPACE/*.
    #[schemars(
        length(min = 1, max = 64),
        inner(length(max = 317), pattern(r"^([-a-z0-9]+/)?([-a-z0-9.]+|[*])$"))
    )]
    pub service_accounts: Option<Vec<String>>,
    /// Anyone may call. A route that has been closed is opened only by this.
    pub public: bool,
    /// A call gets 403 unless it meets every rule for its method.
    #[schemars(length(max = 32))]
    pub rules: Option<Vec<Rule>>,
    /// A function that decides on each call that has passed the other checks.
    pub authorizer: Option<Authorizer>,
    /// Calls beyond this get 429.
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules(&[
    (&format!("!({} && {})", set("secret"), set("jwksUrl")), "give one of secret and jwksUrl"),
    (&format!("{} || {} || {}", set("secret"), set("jwksUrl"), set("issuer")),
        "give one of secret and jwksUrl, or an issuer whose keys can be discovered"),
    (&format!("{} || (has(self.audiences) && self.audiences.size() > 0)", set("secret")),
        "a provider's key set needs audiences, or every token of that provider would pass"),
])))]
pub struct Jwt {
    /// A Secret with the keys: public ones in entries named *.pem, *.pub or *.json (a JWKS), and
    /// shared ones of at least 32 bytes in entries named secret or *.secret.
    #[schemars(length(max = 253), pattern(NAME))]
    pub secret: String,
    /// The address of a JWKS. It must be among the Platform's jwksUrls.
    #[schemars(length(max = 2048))]
    pub jwks_url: String,
    /// The token's `iss` must be this. Default: any. With no `secret` or `jwksUrl`, its keys are found
    /// by OpenID discovery, and it must be among the Platform's jwksUrls.
    #[schemars(length(max = 2048))]
    pub issuer: String,
    /// The token's `aud` must have one of these. Default: any.
    #[schemars(length(max = 32), inner(length(min = 1, max = 2048)))]
    pub audiences: Option<Vec<String>>,
}

impl Jwt {
    /// Of its key set, or of its issuer's OpenID configuration. Empty if the keys are in a Secret.
    pub fn keys_url(&self) -> String {
        if self.secret.is_empty() && self.jwks_url.is_empty() {
            format!("{}{DISCOVERY_PATH}", self.issuer.trim_end_matches('/'))
        } else {
            self.jwks_url.clone()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["secret"]))]
pub struct ApiKeys {
    /// A Secret. Each line of an entry is a key of at least 16 characters, and has the entry's name.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub secret: String,
    /// The header that has the key. In `Authorization` it follows `Bearer`. Default X-Api-Key.
    #[schemars(length(max = 64), pattern(HEADER))]
    pub header: String,
}

impl ApiKeys {
    pub fn header_name(&self) -> &str {
        if self.header.is_empty() {
            DEFAULT_KEY_HEADER
        } else {
            &self.header
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
// The API server drops a misspelt field, and what is left must not let everyone in.
#[schemars(extend("x-kubernetes-validations" = rules(&[
    ("(has(self.scopes) && self.scopes.size() > 0) || (has(self.claims) && self.claims.size() > 0)",
        "a rule needs scopes or claims"),
])))]
pub struct Rule {
    /// What a refusal calls it. Default: its number, from 1.
    #[schemars(length(max = 64))]
    pub name: String,
    /// The methods that it is for. GET includes HEAD. Default: all.
    #[schemars(length(max = 16), inner(length(max = 32), pattern(METHOD)))]
    pub methods: Option<Vec<String>>,
    /// The token's `scope` or `scp` must have all of these.
    #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
    pub scopes: Option<Vec<String>>,
    /// Each of these claims must be, or have in its list, one of its values. A dot leads into an
    /// object. An API key's name is the claim `sub`.
    #[schemars(extend("maxProperties" = 32))]
    pub claims: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["function"]))]
pub struct Authorizer {
    /// A Function of this namespace. It allows a call by answering `{"allow": true}`.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub function: String,
    /// The call's headers that it is shown. Default: Authorization.
    #[schemars(length(max = 16), inner(length(min = 1, max = 64), pattern(HEADER)))]
    pub headers: Option<Vec<String>>,
    /// How long a decision holds for calls that look the same to it. Default 60.
    #[schemars(range(max = 3600))]
    pub cache_seconds: Option<u32>,
}

impl Authorizer {
    pub fn seconds(&self) -> u32 {
        self.cache_seconds.unwrap_or(DEFAULT_CACHE_SECONDS)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["calls"]))]
pub struct RateLimit {
    /// How many calls may come in `seconds`.
    #[schemars(range(min = 1))]
    pub calls: u32,
    /// Default 1.
    #[schemars(range(min = 1, max = 86400))]
    pub seconds: Option<u32>,
    /// How many may come at once after a pause. Default: `calls`.
    #[schemars(range(min = 1))]
    pub burst: Option<u32>,
    /// A claim whose every value has a limit of its own. `sub` is a token's subject, or an API key's
    /// name. Default: the route has one limit.
    #[schemars(length(max = 256))]
    pub by: String,
}

impl Auth {
    /// Whether some callers are kept out.
    pub fn is_closed(&self) -> bool {
        self.jwt.is_some()
            || self.api_keys.is_some()
            || self.service_accounts.is_some()
            || self.authorizer.is_some()
    }

    /// The name of the one with its keys, or empty.
    pub fn secret(&self) -> &str {
        match (&self.jwt, &self.api_keys) {
            (Some(jwt), _) => &jwt.secret,
            (None, Some(keys)) => &keys.secret,
            (None, None) => "",
        }
    }

    /// Names where its keys come from.
    pub fn source(&self) -> String {
        match &self.jwt {
            Some(jwt) => format!("{} {}", jwt.secret, jwt.keys_url()),
            None => format!("API keys in {}", self.secret()),
        }
    }
}

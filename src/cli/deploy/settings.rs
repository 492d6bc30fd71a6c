//! What can be said of one function, in flags or in `fissile.yaml`. The comments on the fields are
//! both the command's help and the schema's descriptions.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::auth::GivenAuth;
use super::values::{
    CallDeadline, Cpu, Cron, EnvironmentName, Host, Memory, Name, VariableName, least_pods, method,
    most_pods,
};

/// The settings that are lists of names. A flag adds to such a list.
pub const NAME_LISTS: [&str; 3] = ["secrets", "configmaps", "envFromSecrets"];

/// The settings of a function. All are optional.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "settings such as `memory: 512Mi`")]
pub struct Settings {
    /// The code: a folder, a zip or one source file. From a folder, credentials and what .gitignore
    /// or .fissileignore lists are left out.
    #[arg(skip)]
    pub path: Option<PathBuf>,
    /// The Environment. Default: the function's present one, or the one named after the language.
    #[arg(long = "env")]
    pub environment: Option<EnvironmentName>,
    /// Also write the Environment, with this image as its runtime and its builder.
    #[arg(long)]
    pub image: Option<String>,
    /// The app or handler, such as main:app, server.js or lambda:index.handler. Default: the one
    /// that is found in the files.
    #[arg(long)]
    pub entrypoint: Option<String>,

    /// The route: this path and all below it. Default, for a new function: /NAME, or no route if it
    /// has a schedule.
    #[arg(long, help_heading = "Triggers", value_parser = Route::prefix)]
    pub route: Option<Route>,
    /// All of the route's methods, or ANY. Default, for a new route: any for an app or a Lambda
    /// handler, and GET and POST for another handler.
    #[arg(long = "method", help_heading = "Triggers", value_delimiter = ',')]
    #[arg(value_name = "METHOD", value_parser = method)]
    pub methods: Option<Vec<String>>,
    /// Match only this Host header.
    #[arg(long, help_heading = "Triggers")]
    pub host: Option<Host>,
    /// Who may call the route, and how often: all of its `auth`, such as '{apiKeys: {secret: keys}}'.
    /// Only '{public: true}' opens it again. Default, for a new route: anyone.
    #[arg(long, help_heading = "Triggers", value_name = "YAML", value_parser = GivenAuth::parse)]
    pub auth: Option<GivenAuth>,
    /// Call the function on this schedule, such as '30 2 * * *' or @daily. It is in UTC unless it
    /// starts with a zone, as in 'CRON_TZ=Europe/Paris 30 2 * * *'.
    #[arg(long, help_heading = "Triggers", value_name = "CRON")]
    pub schedule: Option<Cron>,

    /// Environment variables, by name. Each is text, or a key of a Secret.
    #[arg(skip)]
    pub variables: Option<BTreeMap<VariableName, Option<Variable>>>,
    /// A file of NAME=VALUE lines. Its variables go into a Secret, and the file is not uploaded.
    #[arg(long, help_heading = "Variables and files", value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Secrets whose keys all become variables.
    #[arg(long = "env-from-secret", help_heading = "Variables and files")]
    #[arg(value_name = "SECRET")]
    pub env_from_secrets: Option<Vec<Name>>,
    /// Secrets whose keys appear as files under /secrets/NAMESPACE/NAME/.
    #[arg(long = "secret", help_heading = "Variables and files")]
    #[arg(value_name = "SECRET")]
    pub secrets: Option<Vec<Name>>,
    /// ConfigMaps whose keys appear as files under /configs/NAMESPACE/NAME/.
    #[arg(long = "configmap", help_heading = "Variables and files")]
    #[arg(value_name = "CONFIGMAP")]
    pub configmaps: Option<Vec<Name>>,

    /// The most memory that a pod may use, such as 512Mi. Default: the Environment's limit.
    #[arg(long, help_heading = "Size and scale")]
    pub memory: Option<Memory>,
    /// The CPU that is reserved for each pod, such as 250m or 2. Default: the Environment's request.
    #[arg(long, help_heading = "Size and scale")]
    pub cpu: Option<Cpu>,
    /// How long one call may take, such as 30s or 5m. Default: 60s.
    #[arg(long, help_heading = "Size and scale", value_name = "DURATION")]
    pub deadline: Option<CallDeadline>,
    /// The pods to keep loaded even when no calls come. Default: 0.
    #[arg(long, help_heading = "Size and scale", value_name = "PODS")]
    #[arg(allow_negative_numbers = true, value_parser = least_pods)]
    pub min_scale: Option<u32>,
    /// The most pods at once. Default: 500.
    #[arg(long, help_heading = "Size and scale", value_name = "PODS")]
    #[arg(allow_negative_numbers = true, value_parser = most_pods)]
    pub max_scale: Option<NonZeroU32>,
    /// Whether up to 100 calls share a pod rather than wait for a new one. Default, for a new
    /// function: if its runtime tells how busy it is.
    #[arg(skip)]
    pub sharing: Option<bool>,

    /// Whether callers of its routes may ask for an asynchronous call. Default: false.
    #[arg(skip)]
    #[serde(rename = "async")]
    pub asynchronous: Option<bool>,
    /// How the code is built. Default: by its files and its Environment.
    #[arg(skip)]
    pub build: Option<Build>,
    /// Build it with this command rather than the Environment's.
    #[arg(long, help_heading = "Build")]
    pub buildcmd: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path such as /api, or true or false")]
pub enum Route {
    /// This path and all below it.
    Prefix(String),
    /// `false` for no route, and `true` for one at /NAME.
    Wanted(bool),
}

impl Route {
    fn prefix(text: &str) -> Result<Self, std::convert::Infallible> {
        Ok(Self::Prefix(text.to_owned()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "expected text, or {secret: NAME, key: KEY}; quote text that starts with { or ["
)]
pub enum Variable {
    /// The value, exactly as it is written.
    #[schemars(extend("type" = ["string", "number", "boolean"]))]
    Text(String),
    /// The value of one key of a Secret.
    FromSecret {
        /// The Secret's name.
        secret: Name,
        /// The key. Default: the variable's name.
        key: Option<VariableName>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Build {
    /// The dependencies are built as a layer, whatever the Environment's builder and runtime are.
    Layer,
    /// The code is built together with its dependencies.
    Whole,
    /// The code runs as it is.
    None,
}

/// Names one setting, as `memory` does, or one item of it, as `variables.REGION` and `secrets.mail`
/// do. The spelling is that of `fissile.yaml`.
pub type Key = String;

pub fn item_key(setting: &str, name: &str) -> Key {
    format!("{setting}.{name}")
}

/// Both are a [`Settings`] as JSON. Parts of two `auth`s would make a third that nobody wrote.
pub fn overlay(settings: &mut Value, later: &Value) {
    if later["auth"].is_object() {
        json_patch::merge(settings, &json!({"auth": null}));
    }
    json_patch::merge(settings, later);
}

/// The keys of what is set in `settings`, which is a [`Settings`] as JSON.
pub fn keys(settings: &Value) -> BTreeSet<Key> {
    let mut keys = BTreeSet::new();
    for (setting, value) in settings.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::Object(items) => keys.extend(items.keys().map(|name| item_key(setting, name))),
            Value::Array(names) if NAME_LISTS.contains(&&**setting) => {
                let names = names.iter().filter_map(Value::as_str);
                keys.extend(names.map(|name| item_key(setting, name)));
            }
            _ => _ = keys.insert(setting.clone()),
        }
    }
    keys
}

impl Settings {
    /// Only what is set, so that it can be laid over other settings as a merge patch.
    pub fn to_json(&self) -> anyhow::Result<Value> {
        let mut set = json!({});
        json_patch::merge(&mut set, &serde_json::to_value(self)?);
        Ok(set)
    }

    /// Whether to build, if the settings say.
    pub fn wants_build(&self) -> Option<bool> {
        match self.build {
            _ if self.buildcmd.is_some() => Some(true),
            Some(Build::Whole) => Some(true),
            Some(Build::None) => Some(false),
            Some(Build::Layer) | None => None,
        }
    }

    pub fn wants_layer(&self) -> bool {
        self.build == Some(Build::Layer)
    }

    pub fn each_variable(&self) -> impl Iterator<Item = (&str, &Variable)> {
        let variables = self.variables.iter().flatten();
        variables.filter_map(|(name, variable)| Some((&**name, variable.as_ref()?)))
    }
}

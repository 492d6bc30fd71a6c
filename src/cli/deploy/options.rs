//! The flags of `fissile deploy`.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use super::{
    manner::Manner,
    settings::{Build, Key, Route, Settings, Variable, item_key},
    values::{Name, VariableName},
};
use crate::cli::{cluster::DryRun, duration};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "deploy")]
pub struct Options {
    /// The code: a folder, a zip or one source file. Default: the functions of the nearest
    /// fissile.yaml, or else this folder.
    pub path: Option<PathBuf>,
    /// The name of the Function, its Package and its triggers. Default: from the path.
    #[arg(long)]
    pub name: Option<Name>,
    /// Only these functions of fissile.yaml.
    #[arg(long, value_delimiter = ',', value_name = "FUNCTION")]
    pub only: Vec<String>,
    /// Apply the overrides of this stage of fissile.yaml, such as production.
    #[arg(long)]
    pub stage: Option<String>,
    /// Change nothing.
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    pub dry_run: Option<DryRun>,
    /// With --dry-run: do not read the cluster, and print what a first deploy would leave.
    #[arg(long, requires = "dry_run")]
    pub offline: bool,
    /// How long to wait for the upload, the build and the loading of the code, such as 90s or 5m.
    /// For the time that a call may take, see --deadline.
    #[arg(long, default_value = "20m", value_parser = duration::parse)]
    pub timeout: Duration,

    #[command(flatten)]
    pub(super) manner: Manner,
    #[command(flatten)]
    settings: Settings,

    /// Make no route, and delete the one that an earlier deploy made.
    #[arg(long, help_heading = "Triggers", conflicts_with_all = ["route", "methods", "host", "auth"])]
    no_route: bool,
    /// Delete the timer that an earlier deploy made.
    #[arg(long, help_heading = "Triggers", conflicts_with = "schedule")]
    no_schedule: bool,

    /// Let callers of its routes ask for an asynchronous call.
    #[arg(long = "async", help_heading = "Triggers")]
    with_async: bool,
    /// Take that back, with the function's retries and destinations.
    #[arg(long, help_heading = "Triggers", conflicts_with = "with_async")]
    no_async: bool,

    /// Set an environment variable. Repeat any flag of this group for several.
    #[arg(long, help_heading = "Variables and files")]
    #[arg(value_name = "NAME=VALUE", value_parser = plain_variable)]
    var: Vec<(VariableName, Variable)>,
    /// Set a variable from one key of a Secret. Without /KEY, the key is NAME.
    #[arg(long, help_heading = "Variables and files")]
    #[arg(value_name = "NAME=SECRET/KEY", value_parser = secret_variable)]
    secret_var: Vec<(VariableName, Variable)>,
    /// Remove a variable that --var or --secret-var has set.
    #[arg(long, help_heading = "Variables and files", value_name = "NAME")]
    remove_var: Vec<VariableName>,
    /// Remove the variables of an earlier --env-file. Older versions keep theirs.
    #[arg(
        long,
        help_heading = "Variables and files",
        conflicts_with = "env_file"
    )]
    no_env_file: bool,
    /// A Secret whose keys are no longer to be variables.
    #[arg(long, help_heading = "Variables and files", value_name = "SECRET")]
    remove_env_from_secret: Vec<Name>,
    /// A Secret that the function is no longer to read.
    #[arg(long, help_heading = "Variables and files", value_name = "SECRET")]
    remove_secret: Vec<Name>,
    /// A ConfigMap that the function is no longer to read.
    #[arg(long, help_heading = "Variables and files", value_name = "CONFIGMAP")]
    remove_configmap: Vec<Name>,

    /// Let up to 100 calls share a pod rather than wait for a new one. Default, for a new function:
    /// if its runtime tells how busy it is.
    #[arg(long = "sharing", help_heading = "Size and scale")]
    with_sharing: bool,
    /// Keep to the function's requestsPerPod exactly.
    #[arg(long, help_heading = "Size and scale", conflicts_with = "with_sharing")]
    no_sharing: bool,
    /// Put these settings back to their defaults.
    #[arg(long, value_delimiter = ',', value_name = "SETTING")]
    reset: Vec<Resettable>,

    /// Build the dependencies as a layer, whatever the Environment's builder and runtime are.
    /// Default: if both are known to suit.
    #[arg(long, help_heading = "Build", conflicts_with_all = ["whole", "no_build", "buildcmd"])]
    layer: bool,
    /// Build the code together with its dependencies, with no layer.
    #[arg(long = "build", help_heading = "Build")]
    whole: bool,
    /// Run it as it is.
    #[arg(long, help_heading = "Build", conflicts_with_all = ["whole", "buildcmd"])]
    no_build: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Resettable {
    Memory,
    Cpu,
    Deadline,
    MinScale,
    MaxScale,
    Host,
    Entrypoint,
}

impl Resettable {
    fn key(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Deadline => "deadline",
            Self::MinScale => "minScale",
            Self::MaxScale => "maxScale",
            Self::Host => "host",
            Self::Entrypoint => "entrypoint",
        }
    }
}

impl Options {
    /// `--canary` or `--preview`, if one is given.
    pub fn side_by_side(&self) -> Option<&'static str> {
        self.manner.side_by_side()
    }

    /// What the flags set, with those folded in that `fissile.yaml` spells in another way.
    pub(super) fn settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        if self.no_route {
            settings.route = Some(Route::Wanted(false));
        }
        if self.with_sharing || self.no_sharing {
            settings.sharing = Some(self.with_sharing);
        }
        if self.with_async || self.no_async {
            settings.asynchronous = Some(self.with_async);
        }
        if self.layer {
            settings.build = Some(Build::Layer);
        } else if self.no_build {
            settings.build = Some(Build::None);
        } else if self.whole || settings.buildcmd.is_some() {
            settings.build = Some(Build::Whole);
        }
        for (name, variable) in self.var.iter().chain(&self.secret_var) {
            let variables = settings.variables.get_or_insert_default();
            variables.insert(name.clone(), Some(variable.clone()));
        }
        settings
    }

    /// What the flags take away from the function.
    pub(super) fn removed(&self) -> BTreeSet<Key> {
        let mut keys = BTreeSet::from_iter(self.reset.iter().map(|it| it.key().to_owned()));
        if self.no_schedule {
            keys.insert("schedule".into());
        }
        if self.no_env_file {
            keys.insert("envFile".into());
        }
        keys.extend(self.remove_var.iter().map(|it| item_key("variables", it)));
        for (setting, names) in [
            ("envFromSecrets", &self.remove_env_from_secret),
            ("secrets", &self.remove_secret),
            ("configmaps", &self.remove_configmap),
        ] {
            keys.extend(names.iter().map(|name| item_key(setting, name)));
        }
        keys
    }

    /// The flag that has given this setting, as an error names it.
    pub(super) fn flag_of(&self, key: &str) -> String {
        let (setting, item) = key.split_once('.').unwrap_or((key, ""));
        let flag = match setting {
            "variables" if self.secret_var.iter().any(|(name, _)| **name == *item) => "secret-var",
            "variables" => "var",
            "environment" => "env",
            "methods" => "method",
            "envFile" => "env-file",
            "envFromSecrets" => "env-from-secret",
            "secrets" => "secret",
            "configmaps" => "configmap",
            "minScale" => "min-scale",
            "maxScale" => "max-scale",
            "build" if self.layer => "layer",
            same => same,
        };
        format!("--{flag} {item}").trim_end().to_owned()
    }
}

fn plain_variable(text: &str) -> Result<(VariableName, Variable), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.parse()?, Variable::Text(value.to_owned())))
}

fn secret_variable(text: &str) -> Result<(VariableName, Variable), String> {
    let expected = "expected NAME=SECRET/KEY, where SECRET is the name of a Secret in the cluster";
    let (name, source) = text.split_once('=').ok_or(expected)?;
    let (secret, key) = source.split_once('/').unwrap_or((source, name));
    let variable = Variable::FromSecret {
        secret: secret.parse().map_err(|_| expected)?,
        key: Some(key.parse()?),
    };
    Ok((name.parse()?, variable))
}

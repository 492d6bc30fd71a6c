//! What the form shows of a function's objects.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::{
    console::manager::manager_of,
    deploy::origin::ORIGIN,
    inventory::called_by,
    object::{items, text},
    output::name,
};

/// The objects that have the function's name. Null stands for one that does not exist.
#[derive(Default)]
pub struct Live {
    pub function: Value,
    pub route: Value,
    pub timer: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Form {
    pub name: String,
    pub environment: String,
    /// If it is given, the Environment is to be made.
    pub image: String,
    /// Empty for code in a Package or an image.
    pub code: String,
    /// Those with a plain value. The others stay as they are.
    pub variables: Vec<(String, String)>,
    /// These two are empty for none.
    pub route: String,
    pub schedule: String,
}

/// What the form was opened with.
#[derive(Serialize, Deserialize)]
pub struct Basis {
    pub form: Form,
    /// Of the function, the route and the timer.
    pub editions: [String; 3],
}

#[derive(Deserialize)]
pub struct Edit {
    pub form: Form,
    /// `None` for a new function.
    pub basis: Option<Basis>,
}

/// A resourceVersion would also change with its status.
pub fn edition(object: &Value) -> String {
    format!(
        "{} {}",
        object["metadata"]["uid"], object["metadata"]["generation"]
    )
}

pub fn is_plain(variable: &Value) -> bool {
    variable["valueFrom"].is_null()
}

impl Live {
    pub fn all(&self) -> [&Value; 3] {
        [&self.function, &self.route, &self.timer]
    }

    pub fn basis(&self) -> Basis {
        Basis {
            form: self.form(),
            editions: self.all().map(edition),
        }
    }

    /// A route or a timer of its name may be another function's.
    pub fn is_own(&self, trigger: &Value) -> bool {
        called_by(trigger) == self.function["metadata"]["name"]
    }

    pub fn form(&self) -> Form {
        let own = |trigger: &Value, pointer| {
            if self.is_own(trigger) {
                text(trigger, pointer).to_owned()
            } else {
                String::new()
            }
        };
        let variables = items(&self.function, "/spec/env")
            .iter()
            .filter(|it| is_plain(it));
        let prefix = own(&self.route, "/spec/prefix");
        Form {
            name: text(&self.function, "/metadata/name").into(),
            environment: text(&self.function, "/spec/environment/name").into(),
            image: String::new(),
            code: text(&self.function, "/spec/code").into(),
            variables: variables
                .map(|it| (text(it, "/name").into(), text(it, "/value").into()))
                .collect(),
            route: if prefix.is_empty() {
                own(&self.route, "/spec/relativeurl")
            } else {
                prefix
            },
            schedule: own(&self.timer, "/spec/cron"),
        }
    }

    /// The names of the variables that come from a Secret or a ConfigMap.
    pub fn references(&self) -> Vec<&str> {
        let variables = items(&self.function, "/spec/env").iter();
        variables
            .filter(|it| !is_plain(it))
            .map(|it| text(it, "/name"))
            .collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for object in self.all() {
            if let Some(manager) = manager_of(object) {
                warnings.push(format!(
                    "{} is managed by {manager}, which will undo changes made here. Change it in Git instead.",
                    name(object)
                ));
            } else if !object["metadata"]["annotations"][ORIGIN].is_null() {
                warnings.push("This function was deployed from files. The next `fissile deploy` of them replaces its code, and the settings that they give.".into());
            }
        }
        warnings
    }
}

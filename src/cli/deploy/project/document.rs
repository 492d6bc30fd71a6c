//! The text of a `fissile.yaml`, read so that every error has its key and its line.

use std::{fmt, sync::Arc};

use anyhow::{Context, anyhow, bail};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{
    format::File,
    suggestions::{unknown_key, with_plain_types},
};
use crate::support::yaml::{self, locate};

/// The only settings that are numbers. Any other number is text that needed no quotes.
const NUMBERS: [&str; 6] = [
    "minScale",
    "maxScale",
    "calls",
    "seconds",
    "burst",
    "cacheSeconds",
];

#[derive(Debug)]
pub struct Document {
    /// The file's path, as messages give it.
    pub shown: String,
    text: String,
}

/// A key of the file. It is shown with its line.
#[derive(Clone, Debug)]
pub struct Place {
    document: Arc<Document>,
    path: Vec<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.document.shown)?;
        if let Some(line) = locate::line_of(&self.document.text, &self.path) {
            write!(formatter, ", line {line}")?;
        }
        if !self.path.is_empty() {
            write!(formatter, ", {}", self.path.join("."))?;
        }
        Ok(())
    }
}

impl Document {
    pub fn new(shown: String, text: String) -> Arc<Self> {
        Arc::new(Self { shown, text })
    }

    pub fn place(self: &Arc<Self>, path: &[&str]) -> Place {
        Place {
            document: self.clone(),
            path: path.iter().map(|key| key.to_string()).collect(),
        }
    }

    /// The content, as its type and as JSON. Only the JSON tells `null` from a missing key.
    pub fn parse(self: &Arc<Self>) -> anyhow::Result<(File, Value)> {
        let shown = &self.shown;
        if let Some((key, line)) = locate::repeated_key(&self.text) {
            bail!("{shown}, line {line}: {key:?} is given twice; remove one");
        }
        let mut documents = yaml::parse(&self.text).context(shown.clone())?;
        documents.retain(|document| !document.is_null());
        let mut content = match <[Value; 1]>::try_from(documents) {
            Ok([content]) => content,
            Err(none) if none.is_empty() => bail!("{shown} is empty; list its `functions`"),
            Err(_) => bail!("{shown} has several documents; remove the `---` between them"),
        };
        self.restore_text(&mut content, &mut Vec::new());
        match serde_path_to_error::deserialize(&content) {
            Ok(file) => Ok((file, content)),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Makes text of the scalars that YAML took for something else, as they are spelled: a variable
    /// `1.10` must not become `1.1`.
    fn restore_text(&self, value: &mut Value, path: &mut Vec<String>) {
        let parent = path.iter().rev().nth(1);
        let is_variable = parent.is_some_and(|it| it == "variables") && !is_function_setting(path);
        let is_count = path.last().is_some_and(|key| NUMBERS.contains(&&**key));
        let is_text = match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    path.push(key.clone());
                    self.restore_text(field, path);
                    path.pop();
                }
                false
            }
            Value::Number(_) => is_variable || !is_count,
            Value::Bool(_) => is_variable,
            Value::String(quoted) if is_count && !is_variable => {
                if let Ok(count) = quoted.parse::<u32>() {
                    *value = count.into();
                }
                false
            }
            _ => false,
        };
        if !is_text {
            return;
        }
        match locate::spelling_of(&self.text, path) {
            Some(spelling) => *value = spelling.into(),
            // It came by `<<`. A fraction's spelling is lost, so it stays a number and is refused.
            None if value.is_f64() => {}
            None => *value = value.to_string().into(),
        }
    }

    fn explain(
        self: &Arc<Self>,
        error: &serde_path_to_error::Error<serde_json::Error>,
    ) -> anyhow::Error {
        let mut path = Vec::new();
        for segment in error.path() {
            if let Segment::Map { key } = segment {
                path.push(key.as_str());
            }
        }
        let message = error.inner().to_string();
        let cause =
            unknown_key(&message, &path).unwrap_or_else(|| with_plain_types(&message, &path));
        anyhow!("{}: {cause}", self.place(&path))
    }
}

/// Whether `path` ends in a setting of a function, which may itself be named `variables`.
fn is_function_setting(path: &[String]) -> bool {
    match path {
        [functions, _, _] => functions == "functions",
        [stages, _, functions, _, _] => stages == "stages" && functions == "functions",
        _ => false,
    }
}

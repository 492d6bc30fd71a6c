//! The functions with real dependencies, whose folders are in `functions/`.

use std::{fs, path::PathBuf, time::Duration};

use crate::{harness::*, mirror, subject::Subject};

#[derive(Clone, Copy)]
pub enum Language {
    Python,
    Node,
}

pub struct Example {
    pub name: &'static str,
    pub language: Language,
    pub answer: &'static str,
}

pub const PANDAS: Example = Example {
    name: "pandas",
    language: Language::Python,
    answer: "42 0",
};

pub const EXAMPLES: [Example; 5] = [
    PANDAS,
    Example {
        name: "boto3",
        language: Language::Python,
        answer: "s3 eu-west-1",
    },
    Example {
        name: "sqlalchemy",
        language: Language::Python,
        answer: "42 SELECT id FROM orders",
    },
    Example {
        name: "fastapi",
        language: Language::Python,
        answer: "shop /orders?count=42",
    },
    Example {
        name: "s3",
        language: Language::Node,
        answer: "42 eu-west-1",
    },
];

/// With these, a cloud SDK looks nowhere for credentials or a region.
const VARIABLES: [(&str, &str); 5] = [
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_DEFAULT_REGION", "eu-west-1"),
    ("AWS_REGION", "eu-west-1"),
];

impl Language {
    pub fn image(self) -> &'static str {
        match self {
            Self::Python => PYTHON_IMAGE,
            Self::Node => NODE_IMAGE,
        }
    }

    pub fn main_file(self) -> &'static str {
        match self {
            Self::Python => "main.py",
            Self::Node => "index.js",
        }
    }

    pub fn entry_point(self) -> &'static str {
        match self {
            Self::Python => "main.main",
            Self::Node => "index",
        }
    }

    /// An Environment with no builder.
    pub fn environment(self, name: &str, poolsize: usize, spec: Value) -> Value {
        let variables = VARIABLES.map(|(name, value)| json!({"name": name, "value": value}));
        let defaults = json!({
            "version": 3,
            "runtime": {"image": self.image(), "container": {"env": variables}},
            "poolsize": poolsize,
            "terminationGracePeriod": 2,
        });
        environment(name, merged(defaults, spec))
    }
}

impl Example {
    fn folder(&self) -> PathBuf {
        PathBuf::from(format!("{ROOT}/benches/cluster/functions/{}", self.name))
    }

    pub fn code(&self) -> String {
        fs::read_to_string(self.folder().join(self.language.main_file())).unwrap()
    }

    /// Makes an Environment with this `priming`, and runs `fissile deploy` on a copy of the folder.
    /// The Environment, the Function and the copy in the workspace are all called `name`.
    pub fn deploy(
        &self,
        subject: &Subject,
        name: &str,
        poolsize: usize,
        priming: Value,
    ) -> Workspace {
        let spec = merged(
            mirror::builder_of(self.language.image()),
            json!({"priming": priming}),
        );
        subject
            .ns
            .apply(&[self.language.environment(name, poolsize, spec)]);
        let workspace = Workspace::of_administrator(&subject.ns);
        for file in fs::read_dir(self.folder()).unwrap().map(Result::unwrap) {
            let copy = format!("{name}/{}", file.file_name().display());
            workspace.write(&copy, fs::read(file.path()).unwrap());
        }
        workspace
            .fissile(&format!("deploy {name} --env {name}"))
            .ok();
        subject.wait_for_route(name);
        workspace
    }

    /// On a new connection. The answer must be right.
    pub fn call(&self, subject: &Subject, name: &str) -> Duration {
        let reply = subject.get(name);
        assert_eq!(reply.text(), self.answer);
        reply.elapsed
    }
}

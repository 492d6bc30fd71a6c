//! What people do to the cluster.

use serde_json::json;

use super::{
    cluster::Cluster,
    specs::{FUNCTIONS, Manifest, STYLES, environment, function, other_kinds, self_sizing},
};

impl Cluster {
    /// Applies the final specs, and lets them settle.
    pub async fn install(&mut self, styles: [&str; 2]) {
        let spec = if styles[0] == "poolmgr" {
            environment("final", 1)
        } else {
            self_sizing("final", 1)
        };
        self.api.apply("Environment", "env", spec);
        self.apply_functions("final", styles);
        if self.has_every_kind {
            // One that has ended stays so.
            self.delete_canary();
            // And one that has seen its Environment change goes on saying so.
            self.api.recreate("FunctionVersion", "f-v1");
            for Manifest { kind, name, spec } in other_kinds(0) {
                self.api.apply(kind, name, spec);
            }
        }
        self.settle().await;
    }

    pub fn delete_canary(&mut self) {
        if let Some(canary) = self.api.get("CanaryConfig", "canary") {
            self.api.delete(&canary);
        }
    }

    pub fn apply_functions(&mut self, code: &str, styles: [&str; 2]) {
        for (name, style) in FUNCTIONS.into_iter().zip(styles) {
            self.apply_function(name, code, style);
        }
    }

    fn apply_function(&mut self, name: &str, code: &str, style: &str) {
        let mut spec = function(code, style);
        if self.has_layers {
            spec["layers"] = json!([{"name": "package"}]);
        }
        self.api.apply("Function", name, spec);
    }

    pub fn call_each(&mut self) {
        for name in FUNCTIONS {
            self.router.call(name);
        }
    }

    /// The code that answers one call to each function.
    pub async fn answers(&mut self) -> Vec<String> {
        self.router.answers.clear();
        self.call_each();
        self.settle().await;
        let name = |code: &String| code.split(' ').next().unwrap().to_owned();
        self.router.answers.iter().map(name).collect()
    }

    /// One random call, edit or fault, or none.
    pub fn meddle(&mut self) {
        let name = self.rng.choice(FUNCTIONS).unwrap();
        match self.rng.u32(..60) {
            0..4 => {
                let code = self.rng.choice(["one", "two", "bad"]).unwrap();
                let style = self.rng.choice(STYLES).unwrap();
                self.apply_function(name, code, style);
            }
            4 => self.api.recreate("Function", name),
            5 => self.edit_environment(),
            6 if self.rng.bool() => self.api.recreate("Environment", "env"),
            7 => self.node.kill_one(&mut self.api, &mut self.rng),
            8 if self.chance(10.0) && self.replicas.len() == 1 => self.elect(),
            9..12 if self.replicas.len() > 1 => {
                self.replicas.remove(0);
            }
            12..36 => self.router.call(name),
            36..40 if self.has_every_kind => self.edit_another_kind(),
            _ => {}
        }
    }

    fn edit_environment(&mut self) {
        let image = self.rng.choice(["a", "b", "bad"]).unwrap();
        let size = self.rng.u32(..4);
        let spec = if self.rng.bool() {
            environment(image, size)
        } else {
            self_sizing(image, size)
        };
        self.api.apply("Environment", "env", spec);
    }

    fn edit_another_kind(&mut self) {
        let manifests = other_kinds(self.rng.usize(..3));
        let Manifest { kind, name, spec } = self.rng.choice(manifests).unwrap();
        if self.rng.u32(..4) == 0 {
            self.api.recreate(kind, name);
        } else {
            self.api.apply(kind, name, spec);
        }
    }
}

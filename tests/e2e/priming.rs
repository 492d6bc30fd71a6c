//! Primed pods, on the real runtimes.

use crate::harness::*;

/// It notes when it was imported, and reads a variable as many libraries do.
const LIBRARY: &str = "import os, time\nMODE = os.environ.get('MODE', 'default')\nAT = time.time()";
/// Answers with the mode, and whether the library was there before the code.
const CODE: &str = "import time\nBEGAN = time.time()\nimport library\n\
                    def main(): return f'{library.MODE} {library.AT < BEGAN}'";

/// Calls function `first`, and waits for a pod that is primed with what that has imported.
fn learn(ns: &Namespace, environment: &str, answer: &str) {
    assert_eq!(ns.call("/first").text(), answer);
    let environment = format!("environment/{environment}");
    ns.wait(&environment, "a pod has imported", |it| {
        it["status"]["primed"][0]["imports"] == 1
    });
}

fn record_status(ns: &Namespace, function: &str) -> Value {
    let record = format!("functionservicerecord/{function}");
    ns.wait(&record, "it has started", |it| {
        it["status"]["lastStart"].is_object()
    });
    ns.get(&record)["status"].take()
}

/// A primed pod, and function `second`, which has this variable and has yet to be called.
fn primed_python(name: &str, variable: &str) -> Namespace {
    let ns = Namespace::new(name);
    let layered = json!({"layers": [{"name": "deps"}], "code": CODE});
    let variables = json!({"env": [{"name": variable, "value": "own"}]});
    ns.deploy(&[
        python(2),
        package("deps", json!({"files": {"library.py": LIBRARY}})),
        function("first", layered.clone()),
        function("second", merged(layered, variables)),
    ]);
    learn(&ns, "python", "default False");
    ns
}

#[test]
fn another_function_with_the_same_layer_starts_primed() {
    let ns = primed_python("primed", "OTHER");
    assert_eq!(ns.call("/second").text(), "default True");
    assert_eq!(record_status(&ns, "second")["lastStart"]["kind"], "primed");
}

#[test]
fn a_library_that_reads_a_variable_at_import_sees_the_functions_value() {
    let ns = primed_python("declined", "MODE");
    assert_eq!(ns.call("/second").text(), "own False");
    let status = record_status(&ns, "second");
    assert_mentions(status.text("/lastStart/notPrimed"), "MODE");
    assert_eq!(status["failures"], json!([]));
}

#[test]
fn node_starts_primed_too() {
    let ns = Namespace::new("primed-node");
    let code = "const began = Date.now();\nconst { at } = require('library');\n\
                module.exports = async () => `${at < began}`;";
    let library = ("node_modules/library/index.js", "exports.at = Date.now();");
    // Code that is a folder gets a link to the layer's packages, which is no copy of its own.
    let layered = merged(
        from_package("code"),
        json!({"environment": {"name": "node"}, "layers": [{"name": "deps"}]}),
    );
    ns.deploy(&[
        node(2),
        package("code", literal(zip(&[("index.js", code)]))),
        package("deps", literal(zip(&[library]))),
        function("first", layered.clone()),
        function("second", layered),
    ]);
    learn(&ns, "node", "false");
    assert_eq!(ns.call("/second").text(), "true");
}

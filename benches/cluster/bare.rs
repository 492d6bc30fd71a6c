//! What an example costs with no platform: a fresh interpreter in one of its pods, on the same
//! files.

use std::time::Duration;

use crate::{
    examples::{Example, Language},
    harness::*,
    layer::{LAYER, Layer},
    measure::wait_for_quiet,
};

// Each script pauses until kubectl and the container runtime have done their part, and prints two
// times in seconds.

const PYTHON: &str = r#"
import importlib.machinery, sys, time

def refuse(loader, data, path, **options):
    sys.exit(f"{path} has no bytecode that Python accepts, which would inflate the import")

layer, imports, code = sys.argv[1:]
sys.path.insert(0, layer)
importlib.machinery.SourceFileLoader.source_to_code = refuse
module = {"__name__": "__main__"}
time.sleep(0.2)
start = time.perf_counter()
exec(imports, {})
imported = time.perf_counter()
exec(code, module)
module["main"]()
print(imported - start, time.perf_counter() - imported)
"#;

const NODE_JS: &str = r#"
const [layer, imports, code] = process.argv.slice(1);
const fromLayer = require("node:module").createRequire(`${layer}/index.js`);
const loaded = {};
setTimeout(async () => {
  const start = performance.now();
  new Function("require", imports)(fromLayer);
  const imported = performance.now();
  new Function("require", "module", code)(fromLayer, loaded);
  await loaded.exports();
  const end = performance.now();
  console.log((imported - start) / 1000, (end - imported) / 1000);
}, 200);
"#;

pub struct Bare {
    /// The import statements alone.
    pub import: Duration,
    /// The rest of the file, and a first call of the handler. No priming can save it.
    pub own_work: Duration,
}

pub fn time(ns: &Namespace, pod: &Value, example: &Example) -> Bare {
    let code = example.code();
    let (imports, _) = code
        .split_once("\n\n")
        .expect("an example's imports are its first paragraph");
    let interpreter: &[&str] = match example.language {
        Language::Python => &["python3", "-B", "-P", "-c", PYTHON],
        Language::Node => &["node", "--eval", NODE_JS],
    };
    // The runtime's container has the Environment's name.
    let container = pod.text("/metadata/labels/environmentName");
    let exec = ["exec", pod.name(), "--container", container, "--"];
    Layer::of(pod);
    wait_for_quiet();
    let output = ns.kubectl(&[&exec, interpreter, &[LAYER, imports, &code]].concat());
    let (import, own_work) = output.trim().split_once(' ').unwrap();
    let parse = |text: &str| Duration::from_secs_f64(text.parse().unwrap());
    Bare {
        import: parse(import),
        own_work: parse(own_work),
    }
}

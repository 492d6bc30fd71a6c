//! `fissile deploy`: a file or folder to a Ready function with a route.

mod source;

use std::path::PathBuf;

use serde_json::{Value, json};

use self::source::Source;
use super::{
    cluster::{self, Cluster, text},
    exit::bad_input,
    output::{Format, name, note, print, print_objects},
    rollout::{Deadline, put_package, wait},
};
use crate::manifests::object_name;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// One source file, a zip, or a folder. A folder's .fissileignore lists what to leave out.
    path: PathBuf,
    /// The name of the Function, its Package and its route. Default: from the path.
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// The Environment. Default: the function's present one, or the one named after the language.
    #[arg(long, value_parser = object_name)]
    env: Option<String>,
    /// Also write the Environment, with this image as its runtime and its builder.
    #[arg(long)]
    image: Option<String>,
    /// The handler, in the runtime's spelling, such as app.handler.
    #[arg(long)]
    entrypoint: Option<String>,
    /// The route: this path and all below it. Default: /NAME.
    #[arg(long)]
    route: Option<String>,
    /// The route's methods. Default: GET and POST.
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Match only this Host header.
    #[arg(long)]
    host: Option<String>,
    /// Make no route.
    #[arg(long, conflicts_with_all = ["route", "method", "host"])]
    no_route: bool,
    /// A Secret for the function to read. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    secret: Vec<String>,
    /// A ConfigMap for the function to read. Repeat it for several.
    #[arg(long, value_parser = object_name)]
    configmap: Vec<String>,
    /// Build it in the cluster. Default: if it lists dependencies.
    #[arg(long)]
    build: bool,
    /// Run it as it is.
    #[arg(long, conflicts_with_all = ["build", "buildcmd"])]
    no_build: bool,
    /// Build it with this command rather than the Environment's.
    #[arg(long)]
    buildcmd: Option<String>,
    /// Print manifests that hold the code, and change nothing. It needs no cluster.
    #[arg(long)]
    dry_run: bool,
    /// Seconds to wait for the upload, the build and Ready.
    #[arg(long, default_value_t = 1200)]
    timeout: u32,
}

/// A valid name as like the path's as can be.
fn derived_name(path: &std::path::Path) -> Option<String> {
    let whole = std::fs::canonicalize(path).ok().filter(|_| path.file_name().is_none()).unwrap_or(path.to_owned());
    let stem = if whole.is_dir() { whole.file_name() } else { whole.file_stem() }?.to_string_lossy().to_lowercase();
    let words: Vec<_> = stem.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    object_name(&words.join("-")).ok()
}

/// What to write, each as a merge patch over what is there: settings made with kubectl stay.
struct Plan<'a> {
    options: &'a Options,
    source: &'a Source,
    name: String,
    environment: String,
    namespace: Option<String>,
}

impl Plan<'_> {
    fn object(&self, kind: &str, name: &str, mut spec: Value, changes: &Value) -> Value {
        json_patch::merge(&mut spec, changes);
        let mut metadata = json!({"name": name});
        json_patch::merge(&mut metadata, &json!({"namespace": self.namespace}));
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn environment(&self, live: Value) -> Option<Value> {
        let image = self.options.image.as_ref()?;
        Some(self.object(
            "Environment",
            &self.environment,
            live,
            &json!({"runtime": {"image": image}, "builder": {"image": image}}),
        ))
    }

    fn package(&self) -> Option<Value> {
        let field = if self.source.needs_build { "source" } else { "deployment" };
        let spec = json!({"environment": {"name": self.environment}, field: self.source.code.archive(), "buildcmd": self.options.buildcmd});
        self.source.text.is_none().then(|| self.object("Package", &self.name, Value::Null, &spec))
    }

    fn function(&self, live: Value) -> Value {
        let (options, source) = (self.options, self.source);
        // The stamp gives new code a new generation, and so a Ready of its own to wait for.
        let package =
            source.text.is_none().then(|| json!({"name": self.name, "resourceversion": source.code.sha256[..12]}));
        let mut changes =
            json!({"environment": {"name": self.environment}, "code": source.text, "package": {"packageref": package}});
        let inferred = source.entry_point.as_ref().filter(|_| text(&live, "/package/functionName").is_empty());
        options
            .entrypoint
            .iter()
            .chain(inferred)
            .take(1)
            .for_each(|entry| changes["package"]["functionName"] = json!(entry));
        for (field, names) in [("secrets", &options.secret), ("configmaps", &options.configmap)] {
            if !names.is_empty() {
                changes[field] = names.iter().map(|name| json!({"name": name})).collect();
            }
        }
        let mut function = self.object("Function", &self.name, live, &changes);
        function["spec"]
            .as_object_mut()
            .into_iter()
            .for_each(|spec| spec.retain(|field, value| field != "package" || *value != json!({})));
        function
    }

    fn route(&self, live: Value) -> Option<Value> {
        let (options, mut changes) = (self.options, json!({"functionref": {"name": self.name}}));
        if live.is_null() || options.route.is_some() {
            let path = options.route.as_ref().unwrap_or(&self.name).trim_start_matches('/');
            (changes["prefix"], changes["relativeurl"]) = (format!("/{path}").into(), Value::Null);
        }
        if live.is_null() || !options.method.is_empty() {
            let given: Vec<_> = options.method.iter().map(|method| method.trim().to_uppercase()).collect();
            (changes["methods"], changes["method"]) =
                (if given.is_empty() { json!(["GET", "POST"]) } else { json!(given) }, Value::Null);
        }
        options.host.iter().for_each(|host| changes["host"] = json!(host));
        (!options.no_route).then(|| self.object("HTTPTrigger", &self.name, live, &changes))
    }
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let build = (options.build || options.buildcmd.is_some()).then_some(true).or(options.no_build.then_some(false));
    let source = Source::read(&options.path, build).map_err(bad_input)?;
    let name = options.name.clone().or_else(|| derived_name(&options.path));
    let name = name.ok_or_else(|| bad_input("no valid name can be made from this path; give --name"))?;
    let likely = options.env.as_deref().or(source.environments.first().copied()).unwrap_or_default().to_owned();
    let mut plan =
        Plan { options: &options, source: &source, name, environment: likely, namespace: common.namespace.clone() };
    if options.dry_run {
        anyhow::ensure!(
            !plan.environment.is_empty(),
            bad_input("the language is not clear from the files; give --env")
        );
        source.code.require_literal("the code").map_err(bad_input)?;
        let objects =
            [plan.environment(Value::Null), plan.package(), Some(plan.function(Value::Null)), plan.route(Value::Null)];
        return print_objects(
            &objects.into_iter().flatten().collect::<Vec<_>>(),
            common.output.unwrap_or(Format::Yaml),
        );
    }
    let (cluster, deadline) = (Cluster::connect(&common).await?, Deadline::after(options.timeout));
    plan.environment = choose_environment(&cluster, &plan).await?;
    let ready = roll_out(&cluster, &plan, &deadline).await?;
    if let Some(format) = common.output {
        return print_objects(&ready, format);
    }
    let route = ready.iter().find(|object| object["kind"] == "HTTPTrigger");
    let route = route.map_or("with no route".to_owned(), |route| format!("at {}", text(route, "/status/route")));
    print(format!("function/{} is Ready {route}\n", plan.name))
}

async fn choose_environment(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<String> {
    let (options, all) = (plan.options, cluster.list("Environment").await?);
    let function = cluster.get("Function", &cluster.key(&plan.name)?).await?;
    let present = Some(text(&function, "/spec/environment/name")).filter(|name| !name.is_empty());
    let wanted = options.env.as_deref().or(present).map_or(plan.source.environments.to_vec(), |name| vec![name]);
    let found = wanted.iter().find_map(|name| all.iter().find(|it| it["metadata"]["name"] == *name));
    let chosen = found.map(|it| text(it, "/metadata/name")).or(wanted.first().copied());
    match (chosen, found) {
        (Some(name), _) if options.image.is_some() => Ok(name.to_owned()),
        (Some(name), Some(found)) if plan.source.needs_build && text(found, "/spec/builder/image").is_empty() => {
            Err(bad_input(format!(
                "the code needs a build, and Environment {name:?} has no builder.image; set one (Fissile's runtime images are \
             their own builders), or give --no-build"
            )))
        }
        (Some(name), Some(_)) => Ok(name.to_owned()),
        _ => {
            let lacking = chosen.map_or("the language is not clear from the files".into(), |name| {
                format!("there is no Environment {name:?}")
            });
            let names: Vec<_> = all.iter().map(|it| text(it, "/metadata/name")).collect();
            Err(bad_input(format!(
                "{lacking}; namespace {:?} has {names:?}. Choose with --env, or make one with --image",
                cluster.namespace
            )))
        }
    }
}

/// The Function changes only once its code has been built, so a failure leaves it as it was.
async fn roll_out(cluster: &Cluster, plan: &Plan<'_>, deadline: &Deadline) -> anyhow::Result<Vec<Value>> {
    let live = async |kind, name: &str| anyhow::Ok(cluster.get(kind, &cluster.key(name)?).await?["spec"].take());
    let report = |(object, done): (Value, &str)| {
        note(format!("{} {done}", name(&object)));
        object
    };
    let route = live("HTTPTrigger", &plan.name).await?;
    if !plan.options.no_route && !route.is_null() && route["functionref"]["name"] != *plan.name {
        return Err(bad_input(format!(
            "HTTPTrigger {:?} leads to another function; give --name or --no-route",
            plan.name
        )));
    }
    let mut ready = Vec::new();
    if let Some(environment) = plan.environment(live("Environment", &plan.environment).await?) {
        ready.push(wait(cluster, &report(cluster.put(&environment).await?), deadline).await?);
    }
    if let Some(package) = plan.package() {
        let stored = report(put_package(cluster, &package, &[&plan.source.code], deadline).await?);
        ready.push(wait(cluster, &stored, deadline).await?);
    }
    let mut written = Vec::new();
    for object in [plan.function(live("Function", &plan.name).await?)].into_iter().chain(plan.route(route)) {
        written.push(report(cluster.put(&object).await?));
    }
    for object in &written {
        ready.push(wait(cluster, object, deadline).await?);
    }
    Ok(ready)
}

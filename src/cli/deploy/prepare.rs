//! Reads the code and the cluster, and makes the plans. Nothing is written here.

use futures::try_join;
use serde_json::Value;

use super::{
    blame::{among, blame},
    checks, env_file, env_secret, features,
    function::chosen_entry_point,
    notes,
    origin::Origin,
    plan::{Live, Plan},
    record::Record,
    source::{Choices, Source},
    target::Target,
};
use crate::cli::{
    build_secret,
    cluster::Cluster,
    exit::bad_input,
    object::text,
    output::{name, note},
};

/// In the order of writing. With no cluster, they are those of a first deploy.
pub async fn plans<'a>(
    cluster: Option<&Cluster>,
    targets: &'a [Target],
) -> anyhow::Result<Vec<Plan<'a>>> {
    let mut namespace = Namespace::default();
    if let Some(cluster) = cluster {
        (namespace.environments, namespace.functions) =
            try_join!(cluster.list("Environment"), cluster.list("Function"))?;
        if namespace.environments.is_empty() && !targets.iter().all(Target::is_export) {
            cluster.check_namespace().await?;
        }
    }
    // Others may run on the Environment that one of them writes.
    let mut ordered = Vec::from_iter(targets);
    ordered.sort_by_key(|target| target.settings.image.is_none());
    let mut plans: Vec<Plan> = Vec::new();
    for target in ordered {
        if targets.len() > 1 {
            note(format!("reading {}", target.name));
        }
        let planned = match cluster {
            Some(cluster) => in_cluster(cluster, target, &namespace, &plans).await,
            None => from_files(target, origin_of(target)?, Live::default()),
        };
        let checked = planned.and_then(|plan| checks::consistent(&plan, &plans).map(|()| plan));
        let plan = checked.map_err(|error| blame(error, target, &Value::Null));
        plans.push(among(targets.len(), target, plan)?);
    }
    if let Some(first) = plans.first() {
        notes::say_what_is_unlisted(first, &namespace.functions);
    }
    Ok(plans)
}

#[derive(Default)]
struct Namespace {
    environments: Vec<Value>,
    functions: Vec<Value>,
}

pub fn origin_of(target: &Target) -> anyhow::Result<Origin> {
    let origin = Origin::of(&target.path).map_err(bad_input)?;
    Ok(match &target.listed {
        Some(listed) => origin.listed_in(&listed.file),
        None => origin,
    })
}

async fn in_cluster<'a>(
    cluster: &Cluster,
    target: &'a Target,
    namespace: &Namespace,
    earlier: &[Plan<'_>],
) -> anyhow::Result<Plan<'a>> {
    let origin = origin_of(target)?;
    let key = cluster.key(&target.name)?;
    let (function, package, route, timer) = try_join!(
        cluster.get("Function", &key),
        cluster.get("Package", &key),
        cluster.get("HTTPTrigger", &key),
        cluster.get("TimeTrigger", &key),
    )?;
    checks::same_origin(target, &origin, &function)?;
    let live = Live {
        has_new_auth: false,
        function,
        package,
        route,
        timer,
        ..Live::default()
    };
    let mut plan = from_files(target, origin, live)?;

    let mut environments = namespace.environments.clone();
    if target.settings.image.is_none() {
        expect_environments(&mut environments, earlier);
    }
    plan.environment = checks::choose_environment(&environments, &cluster.namespace, &plan)?;
    let mut environments = environments.into_iter();
    let chosen = environments.find(|it| it["metadata"]["name"] == *plan.environment);
    plan.live.environment = chosen.unwrap_or_default();
    let image = text(&plan.live.environment, "/spec/runtime/image");
    if target.settings.image.as_ref().is_none_or(|it| it == image) {
        plan.features = features::of(&plan.live.environment);
    }
    plan.shares_package = checks::spare_others(&namespace.functions, &plan)?;
    if plan.source.needs_build && plan.source.settings.is_empty() {
        plan.inherited_secret = build_secret::inherited(cluster, &plan.live.package).await;
        if let Some(secret) = &plan.inherited_secret {
            note(format!(
                "the build keeps the registry settings in Secret {secret:?}; delete it to do \
                 without"
            ));
        }
    }
    plan.live.layer = read_layer(cluster, &plan).await?;
    notes::say_what_changes(&plan);
    Ok(plan)
}

/// Puts in the Environments that `earlier` plans will have written by the time of the next.
fn expect_environments(environments: &mut Vec<Value>, earlier: &[Plan]) {
    for plan in earlier {
        if let Some(written) = plan.environment()
            && written["spec"] != plan.live.environment["spec"]
        {
            environments.retain(|present| name(present) != name(&written));
            environments.push(written);
        }
    }
}

/// Null if it has no layer, or the cluster does not have that yet.
pub async fn read_layer(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<Value> {
    match plan.layer_name() {
        Some(name) => cluster.get("Package", &cluster.key(&name)?).await,
        None => Ok(Value::Null),
    }
}

/// Reads the code and the env file. The plan has the Environment that the files suggest.
pub fn from_files(target: &Target, origin: Origin, live: Live) -> anyhow::Result<Plan<'_>> {
    let settings = &target.settings;
    let record = Record::of(&live.function);
    let removed = record.removed_by(target);
    let env_file = settings.env_file.as_deref().map(env_file::read).transpose();
    let env_file = env_file
        .map_err(|error| bad_input(format!("{}: {error:#}", target.place_of("envFile"))))?;
    let entry_point = chosen_entry_point(target, &removed, &live.function).unwrap_or_default();
    let excluded = record.kept_out_of(target);
    let present_environment = text(&live.function, "/spec/environment/name");
    let choices = Choices {
        build: settings.wants_build(),
        entry_point,
        buildcmd: settings.buildcmd.as_deref().unwrap_or_default(),
        environment: settings
            .environment
            .as_deref()
            .unwrap_or(present_environment),
        excluded: &excluded,
    };
    let source = Source::read(&target.path, choices).map_err(bad_input)?;
    if let Some(app) = source.app.as_ref().filter(|_| entry_point.is_empty()) {
        note(format!("found {}", app.description));
    }
    let suggested = source.environments.first().copied().unwrap_or_default();
    let environment = settings.environment.as_deref().unwrap_or(suggested);
    Ok(Plan {
        environment: environment.to_owned(),
        env_secret: env_secret::present_name(&target.name, &live.function),
        inherited_secret: None,
        features: None,
        shares_package: false,
        target,
        source,
        origin,
        live,
        record,
        removed,
        env_file,
    })
}

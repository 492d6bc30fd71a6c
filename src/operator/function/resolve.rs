//! Follows a Function's references to all that a pod is specialized with, and hashes that to a revision.
//!
//! Changing what goes into a revision replaces every warm pod at the next upgrade.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::json;

use super::{hybrid, last_good::Release, pooled, variables, workload::code_name};
use crate::{
    api::{
        Environment, Function,
        archive::Payload,
        common::{Problem, condition, same_namespace},
        environment::{EnvironmentPhase, SUPPLYING},
        function::{Executor, Mount},
        labels,
    },
    operator::{
        conditions::Verdict,
        environment::active_pool,
        ledger::Fit,
        package::{self, Supply},
        pod::{dedicated::MOUNTED_CODE, limits, policy::keep_keys_private, template::Template},
        sources::{Content, Lookup, Source, SourceKind, Unavailable, not_found, require},
        world::{World, term},
    },
    protocol::{
        call,
        fetcher::{Assignment, Blob, Claim, Code, File, Login, MAX_FILE_BYTES},
        router::function_id,
    },
    support::kubernetes::{Key, label, uid},
};

pub type Contents = BTreeMap<Source, Content>;

/// A release, followed to all that its pods need.
pub struct Resolution {
    /// The Function, with this release's settings.
    pub function: Function,
    pub release: Release,
    pub resolved: Resolved,
    /// Why the code is not yet what its Package asks for. The last good build runs meanwhile.
    pub caveat: Option<Verdict>,
}

impl Resolution {
    pub fn revision(&self) -> &str {
        match &self.resolved {
            Resolved::Pooled(pooled) => &pooled.assignment.claim.revision,
            Resolved::Dedicated(dedicated) | Resolved::Hybrid(_, dedicated) => &dedicated.revision,
        }
    }
}

pub enum Resolved {
    Pooled(Pooled),
    Dedicated(Dedicated),
    /// Both have the same revision.
    Hybrid(Pooled, Dedicated),
}

/// A function with a Deployment.
pub struct Dedicated {
    pub template: Template,
    pub revision: String,
    /// Code that the revision's ConfigMap must hold.
    pub code: Option<Blob>,
}

pub struct Pooled {
    pub environment: Arc<Environment>,
    /// The active pool's hash and pod.
    pub runtime: String,
    pub template: PodTemplateSpec,
    pub fit: Fit,
    pub assignment: Assignment,
}

pub enum Unresolved {
    /// The content of these must be read first.
    Unread(Vec<Source>),
    /// Another machine is about to supply what is missing.
    Pending(Problem),
    Blocked(Problem),
}

impl From<Problem> for Unresolved {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

fn mounts(function: &Function) -> impl Iterator<Item = (Source, &Mount)> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    let lists = [
        (SourceKind::Secret, &spec.secrets),
        (SourceKind::ConfigMap, &spec.configmaps),
    ];
    let all = lists
        .into_iter()
        .flat_map(|(kind, mounts)| mounts.iter().flatten().map(move |mount| (kind, mount)));
    all.map(move |(kind, mount)| {
        (
            Source {
                kind,
                key: key.sibling(&mount.name),
            },
            mount,
        )
    })
}

/// Each Secret and ConfigMap that the function names, and whether it can do without.
fn named_sources(function: &Function) -> Vec<(Source, bool)> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    let mut named: Vec<_> = mounts(function)
        .map(|(source, _)| (source, false))
        .collect();
    let mut add = |kind, name: &str, optional: Option<bool>| {
        named.push((
            Source {
                kind,
                key: key.sibling(name),
            },
            optional == Some(true),
        ))
    };
    for from in spec
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.value_from.as_ref())
    {
        from.secret_key_ref
            .iter()
            .for_each(|it| add(SourceKind::Secret, &it.name, it.optional));
        from.config_map_key_ref
            .iter()
            .for_each(|it| add(SourceKind::ConfigMap, &it.name, it.optional));
    }
    for from in spec.env_from.iter().flatten() {
        from.secret_ref
            .iter()
            .for_each(|it| add(SourceKind::Secret, &it.name, it.optional));
        from.config_map_ref
            .iter()
            .for_each(|it| add(SourceKind::ConfigMap, &it.name, it.optional));
    }
    named
}

/// The Secrets and ConfigMaps whose content is part of the revision.
pub fn sources(function: &Function) -> BTreeSet<Source> {
    named_sources(function)
        .into_iter()
        .map(|(source, _)| source)
        .collect()
}

/// The index terms of all that the Function refers to.
pub fn references(function: &Function) -> Vec<String> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    let named = [
        ("Environment", &spec.environment.name),
        ("Package", &spec.package.packageref.name),
    ];
    let named = named
        .into_iter()
        .filter(|(_, name)| !name.is_empty())
        .map(|(kind, name)| term(kind, &key.sibling(name)));
    // Its Pod Security level and its ServiceAccounts.
    let namespace = [term("Namespace", &Key::new("", &key.namespace))];
    named
        .chain(namespace)
        .chain(sources(function).iter().map(Source::term))
        .collect()
}

/// The release that the Function's spec and its Package ask for.
pub fn newest(function: &Function, world: &World) -> Result<Resolution, Unresolved> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    same_namespace("environment", &spec.environment.namespace, &key.namespace)?;
    same_namespace(
        "package.packageref",
        &spec.package.packageref.namespace,
        &key.namespace,
    )?;
    for (source, mount) in mounts(function) {
        same_namespace(
            &format!("{:?} {:?}", source.kind, mount.name),
            &mount.namespace,
            &key.namespace,
        )?;
    }
    if spec.executor() == Executor::Container {
        return with_payload(function.clone(), None, world);
    }
    environment(function, world)?;
    let (payload, caveat) = payload(function, world)?;
    Ok(Resolution {
        caveat,
        ..with_payload(function.clone(), Some(payload), world)?
    })
}

/// `payload` is the code, which a container function does not have.
pub fn with_payload(
    mut function: Function,
    payload: Option<Payload>,
    world: &World,
) -> Result<Resolution, Unresolved> {
    let release = Release::of(&function, payload);
    if let Ok(environment) = environment(&function, world) {
        limits::raise_to_requests(&mut function.spec.resources, &environment);
    }
    let resolved = resolve(&function, release.payload.as_ref(), world)?;
    Ok(Resolution {
        function,
        release,
        resolved,
        caveat: None,
    })
}

fn environment(function: &Function, world: &World) -> Result<Arc<Environment>, Problem> {
    let key = Key::of(&function.metadata).sibling(&function.spec.environment.name);
    world
        .environments
        .get(&key)
        .ok_or_else(|| not_found("Environment", &key))
}

fn resolve(
    function: &Function,
    payload: Option<&Payload>,
    world: &World,
) -> Result<Resolved, Unresolved> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    let Some(payload) = payload else {
        let template = Template::of_container(function, world)?;
        let revision = dedicated_revision(
            function,
            &template,
            &Assignment::default(),
            &contents(function, world)?,
            None,
            world,
        );
        return Ok(Resolved::Dedicated(Dedicated {
            template,
            revision,
            code: None,
        }));
    };
    let environment = environment(function, world)?;
    let logins = match payload {
        Payload::Oci { pull_secrets, .. } => logins(&key, pull_secrets, world)?,
        _ => Vec::new(),
    };
    let token = call::token(
        &world.settings.routers_key(),
        &function_id(&key.namespace, uid(&function.metadata)),
    );
    let assignment = Assignment {
        claim: Claim {
            function: uid(&function.metadata).into(),
            namespace: key.namespace,
            name: key.name,
            revision: String::new(),
        },
        code: package::code(payload, world),
        call_token_sha256: call::token_digest(&token),
        entry_point: spec.package.function_name.clone(),
        interface: environment.spec.interface(),
        keep_archive: environment.spec.keeparchive,
        ..Assignment::default()
    };
    let contents = contents(function, world)?;
    let on_pool = || {
        let logins = logins
            .iter()
            .map(|(_, _, content)| Login::Inline(content.clone()))
            .collect();
        pooled(
            function,
            environment.clone(),
            Assignment {
                logins,
                ..assignment.clone()
            },
            &contents,
            world,
        )
    };
    let deployed = |function, also| {
        let mut dedicated = newdeploy(
            function,
            &environment,
            assignment.clone(),
            &logins,
            &contents,
            also,
            world,
        )?;
        if let Payload::Stored(id) = payload {
            dedicated.template.annotations[labels::ARCHIVE] = json!(id);
        }
        Ok::<_, Problem>(dedicated)
    };
    Ok(match spec.executor() {
        _ if spec.is_hybrid() => {
            let (mut pooled, twin) = (on_pool()?, hybrid::as_deployed(function));
            let dedicated = deployed(&twin, Some(&pooled.assignment.claim.revision))?;
            pooled
                .assignment
                .claim
                .revision
                .clone_from(&dedicated.revision);
            Resolved::Hybrid(pooled, dedicated)
        }
        Executor::Poolmgr => Resolved::Pooled(on_pool()?),
        _ => Resolved::Dedicated(deployed(function, None)?),
    })
}

fn pooled(
    function: &Function,
    environment: Arc<Environment>,
    mut assignment: Assignment,
    contents: &Contents,
    world: &World,
) -> Result<Pooled, Unresolved> {
    let pool = active_pool(&environment, world).ok_or_else(|| match supply(&environment) {
        Verdict::Bad(problem) => Unresolved::Blocked(problem),
        _ => Unresolved::Pending(filling(&environment)),
    })?;
    let runtime = label(&pool.metadata, labels::RUNTIME).to_owned();
    let template = pool
        .spec
        .as_ref()
        .and_then(|spec| spec.template.clone())
        .unwrap_or_default();
    let container = template
        .spec
        .as_ref()
        .and_then(|spec| spec.containers.first().cloned())
        .unwrap_or_default();
    let fixed: Vec<_> = container
        .env
        .iter()
        .flatten()
        .map(|variable| &*variable.name)
        .collect();
    assignment.env = variables::resolve(function, contents, &fixed)?;
    pooled::check_resources(function, &container)?;
    let fit;
    (fit, assignment.memory_limit) =
        pooled::fit(function, &container, assignment.interface, &assignment.env);
    assignment.secrets = files(function, SourceKind::Secret, contents)?;
    assignment.configs = files(function, SourceKind::ConfigMap, contents)?;
    let Assignment {
        code,
        entry_point,
        interface,
        keep_archive,
        secrets,
        configs,
        ..
    } = &assignment;
    let mut identity = json!([
        runtime,
        without_transport(code),
        entry_point,
        interface,
        keep_archive,
        secrets,
        configs,
        function.spec.once_only
    ]);
    if fit != Fit::AsItIs || !assignment.env.is_empty() {
        identity = json!([
            identity,
            function.spec.resources.requirements(),
            assignment.env
        ]);
    }
    assignment.claim.revision = world.settings.sign(&identity);
    let grace = template
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    assignment.background_seconds = background_seconds(grace);
    assignment.timeout_seconds = function.spec.specialization_seconds();
    Ok(Pooled {
        environment,
        runtime,
        template,
        fit,
        assignment,
    })
}

/// A pool pod has its code for good, so how that reached it is no part of its revision.
fn without_transport(code: &Code) -> Code {
    match code {
        Code::Stored { url, sha256 } => Code::Url {
            url: url.replacen("https:", "http:", 1),
            sha256: Some(sha256.clone()),
        },
        other => other.clone(),
    }
}

/// The rest of the grace period is for the pod's drain and the runtime's exit, so that a cut is not a silent kill.
fn background_seconds(grace: Option<i64>) -> u32 {
    const MARGIN: u32 = 10;
    let grace = grace
        .and_then(|grace| u32::try_from(grace).ok())
        .unwrap_or(0);
    grace.saturating_sub(MARGIN).max(grace / 3)
}

fn newdeploy(
    function: &Function,
    environment: &Environment,
    mut assignment: Assignment,
    logins: &[PullSecret],
    contents: &Contents,
    pool_revision: Option<&str>,
    world: &World,
) -> Result<Dedicated, Problem> {
    let invalid = |problem| {
        Problem::new(
            "EnvironmentInvalid",
            format!(
                "Environment {:?}: {problem}",
                function.spec.environment.name
            ),
        )
    };
    let template = Template::of(environment, world).map_err(invalid)?;
    let mut template = template.dedicate(
        function,
        environment.spec.termination_grace_period.is_some(),
    );
    assignment.logins = logins
        .iter()
        .map(|(secret, key, _)| template.mount_login(secret, key))
        .collect();
    // The kubelet places the files, but two in one folder are as much a mistake here.
    [SourceKind::Secret, SourceKind::ConfigMap]
        .into_iter()
        .try_for_each(|kind| files(function, kind, contents).map(drop))?;
    let revision = dedicated_revision(
        function,
        &template,
        &assignment,
        contents,
        pool_revision,
        world,
    );
    assignment.claim.revision.clone_from(&revision);
    assignment.background_seconds =
        background_seconds(template.spec["terminationGracePeriodSeconds"].as_i64());
    let code = if let Code::Inline(code) = &assignment.code {
        Some(code.clone())
    } else {
        None
    };
    if code.is_some() {
        assignment.code = Code::Mounted(Path::new(MOUNTED_CODE.0).join(MOUNTED_CODE.1));
    }
    template.assign(
        &assignment,
        code.as_ref()
            .map(|_| code_name(function, &revision))
            .as_deref(),
    );
    Ok(Dedicated {
        template,
        revision,
        code,
    })
}

fn dedicated_revision(
    function: &Function,
    template: &Template,
    assignment: &Assignment,
    contents: &Contents,
    pool_revision: Option<&str>,
    world: &World,
) -> String {
    let (spec, namespace) = (&function.spec, Key::of(&function.metadata).namespace);
    let Assignment {
        code,
        entry_point,
        interface,
        keep_archive,
        ..
    } = assignment;
    let contents: Vec<_> = contents
        .iter()
        .map(|(source, content)| (source.term(), content))
        .collect();
    let folders: Vec<_> = mounts(function)
        .map(|(source, mount)| (source.term(), &mount.mount_path))
        .collect();
    let variables = (
        spec.env.as_deref().unwrap_or_default(),
        spec.env_from.as_deref().unwrap_or_default(),
    );
    let pod = json!([
        spec.executor(),
        template.runtime,
        world.is_restricted(&namespace),
        spec.resources.requirements(),
        variables,
        folders
    ]);
    let identity = json!([pod, code, entry_point, interface, keep_archive, contents]);
    let identity = pool_revision.map_or(identity.clone(), |revision| json!([identity, revision]));
    // Here they only name the pull secrets, which the pod mounts.
    world.settings.sign(&if assignment.logins.is_empty() {
        identity
    } else {
        json!([identity, assignment.logins])
    })
}

/// The code, and why that is not yet what its Package asks for.
fn payload(function: &Function, world: &World) -> Result<(Payload, Option<Verdict>), Unresolved> {
    let (spec, key) = (
        &function.spec,
        Key::of(&function.metadata).sibling(&function.spec.package.packageref.name),
    );
    if !spec.code.is_empty() {
        return Ok((Payload::Literal(spec.code.clone().into()), None));
    }
    let package = world
        .packages
        .get(&key)
        .ok_or_else(|| not_found("Package", &key))?;
    let Supply { payload, current } =
        package::supply(&package, world).ok_or(Unresolved::Unread(Vec::new()))?;
    match (payload, current) {
        (Some(payload), current) => Ok((
            payload,
            Some(current).filter(|current| *current != Verdict::Good),
        )),
        (None, Verdict::Bad(problem)) => Err(Unresolved::Blocked(problem)),
        (None, Verdict::Pending(problem)) => Err(Unresolved::Pending(problem)),
        (None, Verdict::Good) => Err(Unresolved::Unread(Vec::new())),
    }
}

/// A Secret's name, the key that holds a Docker configuration, and that configuration.
type PullSecret = (String, &'static str, Blob);

fn logins(
    function: &Key,
    secrets: &[String],
    world: &World,
) -> Result<Vec<PullSecret>, Unresolved> {
    let login = |name: &String| {
        let content = match require(
            Source {
                kind: SourceKind::Secret,
                key: function.sibling(name),
            },
            world,
        ) {
            Err(Unavailable::Refused(problem)) => return Err(Unresolved::Blocked(problem)),
            Err(Unavailable::Unread(source)) => return Err(Unresolved::Unread(vec![source])),
            Ok(content) => content,
        };
        let found = [".dockerconfigjson", ".dockercfg"]
            .into_iter()
            .find_map(|key| Some((name.clone(), key, content.get(key)?.clone())));
        let message = format!(
            "Secret {name:?} is no pull secret; make it with `kubectl create secret docker-registry`"
        );
        Ok(found.ok_or_else(|| Problem::new("PackageNotReady", message))?)
    };
    secrets
        .iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(login)
        .collect()
}

/// A hash of the present content of the function's Secrets. `None` while one has yet to be read.
pub fn secrets_hash(function: &Function, world: &World) -> Option<String> {
    let mut contents = Vec::new();
    for source in sources(function)
        .into_iter()
        .filter(|source| source.kind == SourceKind::Secret)
    {
        match source.look_up(world) {
            Lookup::Unread => return None,
            Lookup::Missing => {}
            Lookup::Found(content) => contents.push((source.key.name, content)),
        }
    }
    Some(world.settings.sign(&json!(contents)))
}

fn contents(function: &Function, world: &World) -> Result<Contents, Unresolved> {
    let (mut found, mut unread) = (BTreeMap::new(), Vec::new());
    for (source, optional) in named_sources(function) {
        keep_keys_private(&json!(source.key.name), &source.key.namespace, world)?;
        match source.look_up(world) {
            Lookup::Missing if optional => {}
            Lookup::Missing => {
                return Err(not_found(&format!("{:?}", source.kind), &source.key).into());
            }
            Lookup::Unread => unread.push(source),
            Lookup::Found(content) => drop(found.insert(source, content)),
        }
    }
    if !unread.is_empty() {
        return Err(Unresolved::Unread(unread));
    }
    // A pool pod is sent its variables too.
    let all = named_sources(function)
        .into_iter()
        .map(|(source, _)| source);
    let sent = all.take(if function.spec.executor() == Executor::Poolmgr {
        usize::MAX
    } else {
        mounts(function).count()
    });
    let mounted = sent
        .filter_map(|source| found.get(&source))
        .flat_map(|content| content.iter());
    let bytes: usize = mounted
        .map(|(name, value)| name.len() + value.0.len() + 300)
        .sum();
    if bytes > MAX_FILE_BYTES {
        let message = format!(
            "the function's Secrets and ConfigMaps take {bytes} bytes, over the limit of {MAX_FILE_BYTES}"
        );
        return Err(Problem::new("InvalidMounts", message).into());
    }
    Ok(found)
}

fn files(function: &Function, kind: SourceKind, contents: &Contents) -> Result<Vec<File>, Problem> {
    let (mut files, mut folders) = (Vec::new(), BTreeMap::new());
    for (source, mount) in mounts(function).filter(|(source, _)| source.kind == kind) {
        let folder = mount.folder(&source.key.namespace);
        match folders.insert(folder.clone(), &mount.name) {
            Some(other) if *other == mount.name => continue,
            Some(other) => {
                let message = format!(
                    "{kind:?}s {other:?} and {:?} share the folder {folder:?}; change a mountPath",
                    mount.name
                );
                return Err(Problem::new("InvalidMounts", message));
            }
            None => {}
        }
        let entries = contents
            .get(&source)
            .into_iter()
            .flat_map(|content| content.iter());
        files.extend(entries.map(|(name, content)| File {
            path: format!("{folder}/{name}"),
            content: content.clone(),
        }));
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

fn filling(environment: &Environment) -> Problem {
    Problem::new(
        "EnvironmentFilling",
        format!(
            "waiting for Environment {:?} to have a pod",
            Key::of(&environment.metadata).name
        ),
    )
}

/// Whether the Environment can supply a pod.
pub fn supply(environment: &Environment) -> Verdict {
    let status = environment.status.as_ref();
    match status.and_then(|status| condition(&status.conditions, SUPPLYING)) {
        Some(supplying) if supplying.status == "True" => Verdict::Good,
        Some(stuck) if stuck.reason != "Filling" => {
            let invalid =
                status.is_some_and(|status| status.phase == Some(EnvironmentPhase::Invalid));
            let message = format!(
                "Environment {:?}: {}",
                Key::of(&environment.metadata).name,
                stuck.message
            );
            Verdict::Bad(Problem::new(
                if invalid {
                    "EnvironmentInvalid"
                } else {
                    &stuck.reason
                },
                message,
            ))
        }
        _ => Verdict::Pending(filling(environment)),
    }
}

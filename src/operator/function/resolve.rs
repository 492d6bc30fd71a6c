//! Follows a Function's references to all that a pod is specialized with, and hashes that to a revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ring::hmac;
use serde_json::json;

use crate::{
    api::{
        Environment, Function,
        common::{Problem, condition, same_namespace},
        environment::{EnvironmentPhase, SUPPLYING},
        function::{Executor, Mount},
        package::Payload,
    },
    operator::{
        conditions::Verdict,
        environment::active_runtime,
        sources::{Content, Lookup, Source, SourceKind},
        world::{World, term},
    },
    protocol::fetcher::{Assignment, Blob, Claim, Code, File, MAX_FILE_BYTES},
    support::kubernetes::{Key, uid},
};

pub struct Resolved {
    pub environment: Arc<Environment>,
    pub runtime: String,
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
    let lists = [(SourceKind::Secret, &spec.secrets), (SourceKind::ConfigMap, &spec.configmaps)];
    let all = lists.into_iter().flat_map(|(kind, mounts)| mounts.iter().flatten().map(move |mount| (kind, mount)));
    all.map(move |(kind, mount)| (Source { kind, key: key.sibling(&mount.name) }, mount))
}

/// The Secrets and ConfigMaps whose content is part of the revision.
pub fn sources(function: &Function) -> BTreeSet<Source> {
    mounts(function).map(|(source, _)| source).collect()
}

/// The index terms of all that the Function refers to.
pub fn references(function: &Function) -> Vec<String> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    let named = [("Environment", &spec.environment.name), ("Package", &spec.package.packageref.name)];
    let named =
        named.into_iter().filter(|(_, name)| !name.is_empty()).map(|(kind, name)| term(kind, &key.sibling(name)));
    named.chain(sources(function).iter().map(Source::term)).collect()
}

fn not_found(kind: &str, key: &Key) -> Problem {
    let message = format!("{kind} {:?} does not exist in namespace {:?}; create it", key.name, key.namespace);
    Problem::new(&format!("{kind}NotFound"), message)
}

pub fn resolve(function: &Function, world: &World) -> Result<Resolved, Unresolved> {
    let (key, spec) = (Key::of(&function.metadata), &function.spec);
    same_namespace("environment", &spec.environment.namespace, &key.namespace)?;
    same_namespace("package.packageref", &spec.package.packageref.namespace, &key.namespace)?;
    for (source, mount) in mounts(function) {
        same_namespace(&format!("{:?} {:?}", source.kind, mount.name), &mount.namespace, &key.namespace)?;
    }
    if spec.executor() != Executor::Poolmgr {
        return Err(Problem::new("InvalidExecutor", "only ExecutorType poolmgr is implemented").into());
    }
    let environment_key = key.sibling(&spec.environment.name);
    let environment =
        world.environments.get(&environment_key).ok_or_else(|| not_found("Environment", &environment_key))?;
    let (code, contents) = (code(function, world)?, contents(function, world)?);
    let runtime = active_runtime(&environment, world).ok_or_else(|| match supply(&environment) {
        Verdict::Bad(problem) => Unresolved::Blocked(problem),
        _ => Unresolved::Pending(filling(&environment)),
    })?;
    let mut assignment = Assignment {
        code,
        entry_point: spec.package.function_name.clone(),
        interface: environment.spec.interface(),
        keep_archive: environment.spec.keeparchive,
        secrets: files(function, SourceKind::Secret, &contents)?,
        configs: files(function, SourceKind::ConfigMap, &contents)?,
        ..Assignment::default()
    };
    let Assignment { code, entry_point, interface, keep_archive, secrets, configs, .. } = &assignment;
    // Changing what goes into this hash replaces every warm pod at the next upgrade.
    let identity = json!([runtime, code, entry_point, interface, keep_archive, secrets, configs, spec.once_only]);
    let revision =
        hex::encode(&hmac::sign(&world.settings.revision_key, identity.to_string().as_bytes()).as_ref()[..8]);
    assignment.timeout_seconds = spec.specialization_seconds();
    assignment.claim =
        Claim { function: uid(&function.metadata).into(), namespace: key.namespace, name: key.name, revision };
    Ok(Resolved { environment, runtime, assignment })
}

fn code(function: &Function, world: &World) -> Result<Code, Problem> {
    let (spec, key) = (&function.spec, Key::of(&function.metadata).sibling(&function.spec.package.packageref.name));
    if !spec.code.is_empty() {
        return Ok(Code::Inline(Blob(spec.code.clone().into())));
    }
    match world.packages.get(&key).ok_or_else(|| not_found("Package", &key))?.spec.payload() {
        Ok(Payload::Literal(bytes)) => Ok(Code::Inline(Blob(bytes.into()))),
        Ok(Payload::Url { url, sha256 }) => Ok(Code::Url { url, sha256 }),
        Err(problem) => Err(Problem::new("PackageNotReady", format!("Package {:?}: {problem}", key.name))),
    }
}

fn contents(function: &Function, world: &World) -> Result<BTreeMap<Source, Content>, Unresolved> {
    let (mut found, mut unread) = (BTreeMap::new(), Vec::new());
    for source in sources(function) {
        match source.look_up(world) {
            Lookup::Missing => return Err(not_found(&format!("{:?}", source.kind), &source.key).into()),
            Lookup::Unread => unread.push(source),
            Lookup::Found(content) => drop(found.insert(source, content)),
        }
    }
    if !unread.is_empty() {
        return Err(Unresolved::Unread(unread));
    }
    let mounted = mounts(function).filter_map(|(source, _)| found.get(&source)).flat_map(|content| content.iter());
    let bytes: usize = mounted.map(|(name, value)| name.len() + value.0.len() + 300).sum();
    if bytes > MAX_FILE_BYTES {
        let message =
            format!("the function's Secrets and ConfigMaps take {bytes} bytes, over the limit of {MAX_FILE_BYTES}");
        return Err(Problem::new("InvalidMounts", message).into());
    }
    Ok(found)
}

fn files(function: &Function, kind: SourceKind, contents: &BTreeMap<Source, Content>) -> Result<Vec<File>, Problem> {
    let (mut files, mut folders) = (Vec::new(), BTreeMap::new());
    for (source, mount) in mounts(function).filter(|(source, _)| source.kind == kind) {
        let folder = mount.folder(&source.key.namespace);
        match folders.insert(folder.clone(), &mount.name) {
            Some(other) if *other == mount.name => continue,
            Some(other) => {
                let message =
                    format!("{kind:?}s {other:?} and {:?} share the folder {folder:?}; change a mountPath", mount.name);
                return Err(Problem::new("InvalidMounts", message));
            }
            None => {}
        }
        let entries = contents.get(&source).into_iter().flat_map(|content| content.iter());
        files
            .extend(entries.map(|(name, content)| File { path: format!("{folder}/{name}"), content: content.clone() }));
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

fn filling(environment: &Environment) -> Problem {
    Problem::new(
        "EnvironmentFilling",
        format!("waiting for Environment {:?} to have a pod", Key::of(&environment.metadata).name),
    )
}

/// Whether the Environment can supply a pod.
pub fn supply(environment: &Environment) -> Verdict {
    let status = environment.status.as_ref();
    match status.and_then(|status| condition(&status.conditions, SUPPLYING)) {
        Some(supplying) if supplying.status == "True" => Verdict::Good,
        Some(stuck) if stuck.reason != "Filling" => {
            let invalid = status.is_some_and(|status| status.phase == Some(EnvironmentPhase::Invalid));
            let message = format!("Environment {:?}: {}", Key::of(&environment.metadata).name, stuck.message);
            Verdict::Bad(Problem::new(if invalid { "EnvironmentInvalid" } else { &stuck.reason }, message))
        }
        _ => Verdict::Pending(filling(environment)),
    }
}

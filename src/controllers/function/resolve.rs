//! Follows a Function's references to all that a pod is specialized with.

use std::{path::Path, sync::Arc};

use serde_json::json;

use super::{
    contents::{self, PullSecret},
    fit,
    manifests::Manifests,
    memo::spec_version,
    references,
    release::Release,
    resolution::{Dedicated, Pooled, Resolution, Resolved, Unresolved},
    revision::Revisions,
    scaling::Scaling,
    supply, variables,
    view::View,
};
use crate::{
    api::{
        Environment, Function,
        archive::Payload,
        common::{Problem, same_namespace},
        function::Executor,
        labels,
        reason::Reason,
    },
    engine::{Cache, Verdict},
    protocol::{
        call,
        fetcher::{Assignment, Claim, Code, Login},
        router::function_id,
    },
    queries::{
        package_supply::Supply,
        sources::{SourceKind, not_found},
    },
    support::kubernetes::{Key, Watched, label, uid},
    workload::pod::{dedicated::MOUNTED_CODE, limits, template::Template},
};

/// The release that the Function's spec and its Package ask for.
pub fn newest(function: &Function, view: &View) -> Result<Resolution, Unresolved> {
    check_namespaces(function)?;
    if function.spec.executor() == Executor::Container {
        return with_payload(function.clone(), None, String::new(), view);
    }
    environment(function, view)?;
    let code = code(function, view)?;
    let resolution = with_payload(function.clone(), Some(code.payload), code.version, view)?;
    Ok(Resolution {
        caveat: code.caveat,
        ..resolution
    })
}

/// `payload` is the code, which a container function does not have.
pub fn with_payload(
    mut function: Function,
    payload: Option<Payload>,
    code_version: String,
    view: &View,
) -> Result<Resolution, Unresolved> {
    let release = Release::of(&function, payload);
    let environment = environment(&function, view);
    if let Ok(environment) = &environment {
        limits::raise_to_requests(&mut function.spec.resources, environment);
    }
    let resolved = match &release.payload {
        Some(payload) => on_environment(&function, &environment?, payload, &code_version, view)?,
        None => Resolved::Dedicated(container(&function, view)?),
    };
    Ok(Resolution {
        function,
        release,
        code_version,
        resolved,
        caveat: None,
    })
}

fn check_namespaces(function: &Function) -> Result<(), Problem> {
    let own = Key::of(&function.metadata).namespace;
    let spec = &function.spec;
    same_namespace("environment", &spec.environment.namespace, &own)?;
    same_namespace(
        "package.packageref",
        &spec.package.packageref.namespace,
        &own,
    )?;
    for (source, mount) in references::mounts(function) {
        let field = format!("{:?} {:?}", source.kind, mount.name);
        same_namespace(&field, &mount.namespace, &own)?;
    }
    Ok(())
}

/// An object that cannot be read has not been deleted, so it is no reason to stop the function.
fn referent<K: Watched>(
    cache: &Cache<K>,
    key: &Key,
    if_missing: Reason,
    if_unreadable: Reason,
) -> Result<Arc<K>, Unresolved> {
    if let Some(found) = cache.get(key) {
        return Ok(found);
    }
    let kind = K::kind(&());
    if cache.uid_of(key).is_none() {
        return Err(not_found(if_missing, &kind, key).into());
    }
    let message = format!(
        "{kind} {:?} has a field that Fissile cannot read; the operator's log names it",
        key.name
    );
    Err(Unresolved::Pending(Problem::new(if_unreadable, message)))
}

fn environment(function: &Function, view: &View) -> Result<Arc<Environment>, Unresolved> {
    let key = Key::of(&function.metadata).sibling(&function.spec.environment.name);
    referent(
        &view.environments,
        &key,
        Reason::EnvironmentNotFound,
        Reason::EnvironmentUnreadable,
    )
}

struct NewestCode {
    payload: Payload,
    version: String,
    /// Why it is not yet what its Package asks for.
    caveat: Option<Verdict>,
}

fn code(function: &Function, view: &View) -> Result<NewestCode, Unresolved> {
    let spec = &function.spec;
    if !spec.code.is_empty() {
        return Ok(NewestCode {
            payload: Payload::Literal(spec.code.clone().into()),
            version: spec_version(&function.metadata),
            caveat: None,
        });
    }
    let key = Key::of(&function.metadata).sibling(&spec.package.packageref.name);
    let package = referent(
        &view.packages,
        &key,
        Reason::PackageNotFound,
        Reason::PackageUnreadable,
    )?;
    let Some(Supply { payload, current }) = view.package_supply.supply(&package) else {
        return Err(Unresolved::Unread(Vec::new()));
    };
    match (payload, current) {
        (Some(payload), current) => Ok(NewestCode {
            payload,
            version: spec_version(&package.metadata),
            caveat: (current != Verdict::Good).then_some(current),
        }),
        (None, Verdict::Bad(problem)) => Err(Unresolved::Blocked(problem)),
        (None, Verdict::Pending(problem)) => Err(Unresolved::Pending(problem)),
        (None, Verdict::Good) => Err(Unresolved::Unread(Vec::new())),
    }
}

fn container(function: &Function, view: &View) -> Result<Dedicated, Unresolved> {
    let site = view.sites.of(&Key::of(&function.metadata).namespace);
    let template = Template::of_container(function, &site)?;
    let revisions = Revisions {
        function,
        code_version: "",
        contents: &contents::of(function, view)?,
        view,
    };
    let revision = revisions.deployed(Executor::Container, &template, &Assignment::default(), None);
    Ok(Dedicated {
        template,
        revision,
        code: None,
    })
}

fn on_environment(
    function: &Function,
    environment: &Arc<Environment>,
    payload: &Payload,
    code_version: &str,
    view: &View,
) -> Result<Resolved, Unresolved> {
    let key = Key::of(&function.metadata);
    let pull_secrets = match payload {
        Payload::Oci { pull_secrets, .. } => contents::pull_secrets(&key, pull_secrets, view)?,
        _ => Vec::new(),
    };
    let contents = contents::of(function, view)?;
    let resolver = Resolver {
        revisions: Revisions {
            function,
            code_version,
            contents: &contents,
            view,
        },
        environment,
        payload,
        pull_secrets,
        common: common_assignment(function, environment, payload, view),
    };
    if function.spec.is_hybrid() {
        let mut pooled = resolver.pooled()?;
        let dedicated = resolver.dedicated(Some(&pooled.assignment.claim.revision))?;
        pooled
            .assignment
            .claim
            .revision
            .clone_from(&dedicated.revision);
        Ok(Resolved::Hybrid(pooled, dedicated))
    } else if function.spec.executor() == Executor::Poolmgr {
        Ok(Resolved::Pooled(resolver.pooled()?))
    } else {
        Ok(Resolved::Dedicated(resolver.dedicated(None)?))
    }
}

/// The part of an assignment that is the same on the pool and in a Deployment.
fn common_assignment(
    function: &Function,
    environment: &Environment,
    payload: &Payload,
    view: &View,
) -> Assignment {
    let Key { namespace, name } = Key::of(&function.metadata);
    let id = function_id(&namespace, uid(&function.metadata));
    let token = call::token(&view.settings.routers_key(), &id);
    Assignment {
        claim: Claim {
            function: uid(&function.metadata).into(),
            namespace,
            name,
            revision: String::new(),
        },
        code: view.package_supply.code(payload),
        call_token_sha256: call::token_digest(&token),
        entry_point: function.spec.package.function_name.clone(),
        interface: environment.spec.interface(),
        keep_archive: environment.spec.keeparchive,
        ..Assignment::default()
    }
}

/// Resolves a release that runs on an Environment, for either executor.
struct Resolver<'a> {
    revisions: Revisions<'a>,
    environment: &'a Arc<Environment>,
    payload: &'a Payload,
    pull_secrets: Vec<PullSecret>,
    common: Assignment,
}

impl Resolver<'_> {
    fn pooled(&self) -> Result<Pooled, Unresolved> {
        let Revisions {
            function,
            contents,
            view,
            ..
        } = self.revisions;
        let Some(pool) = view.pools.active(self.environment) else {
            return Err(match supply::of(self.environment) {
                Verdict::Bad(problem) => Unresolved::Blocked(problem),
                _ => Unresolved::Pending(supply::filling(self.environment)),
            });
        };
        let runtime = label(&pool.metadata, labels::RUNTIME).to_owned();
        let template = pool
            .spec
            .as_ref()
            .and_then(|spec| spec.template.clone())
            .unwrap_or_default();
        let pod = template.spec.as_ref();
        let container = pod
            .and_then(|pod| pod.containers.first().cloned())
            .unwrap_or_default();
        let fixed: Vec<_> = container
            .env
            .iter()
            .flatten()
            .map(|variable| &*variable.name)
            .collect();

        let env = variables::resolve(function, contents, &fixed)?;
        fit::check_resources(function, &container)?;
        let (fit, memory_limit) = fit::of(function, &container, self.common.interface, &env);
        let logins = self
            .pull_secrets
            .iter()
            .map(|secret| Login::Inline(secret.config.clone()));
        let grace = pod.and_then(|pod| pod.termination_grace_period_seconds);
        let mut assignment = Assignment {
            env,
            memory_limit,
            logins: logins.collect(),
            secrets: contents::files(function, SourceKind::Secret, contents)?,
            configs: contents::files(function, SourceKind::ConfigMap, contents)?,
            background_seconds: background_seconds(grace),
            timeout_seconds: function.spec.specialization_seconds(),
            ..self.common.clone()
        };
        assignment.claim.revision = self
            .revisions
            .on_pool(&runtime, &container, &fit, &assignment);
        Ok(Pooled {
            environment: self.environment.clone(),
            runtime,
            template,
            fit,
            assignment,
        })
    }

    fn dedicated(&self, pool_revision: Option<&str>) -> Result<Dedicated, Problem> {
        let Revisions {
            function,
            contents,
            view,
            ..
        } = self.revisions;
        let site = view.sites.of(&Key::of(&function.metadata).namespace);
        let template = Template::of(self.environment, &site).map_err(|problem| {
            let name = &function.spec.environment.name;
            Problem::new(
                Reason::EnvironmentInvalid,
                format!("Environment {name:?}: {problem}"),
            )
        })?;
        let grace_is_set = self.environment.spec.termination_grace_period.is_some();
        let mut template = template.dedicate(function, grace_is_set);
        let mut assignment = self.common.clone();
        for secret in &self.pull_secrets {
            assignment
                .logins
                .push(template.mount_login(&secret.name, secret.key));
        }
        // The kubelet places the files, but two in one folder are as much a mistake here.
        contents::files(function, SourceKind::Secret, contents)?;
        contents::files(function, SourceKind::ConfigMap, contents)?;

        let scaling = Scaling::of(function);
        let revision =
            self.revisions
                .deployed(scaling.executor, &template, &assignment, pool_revision);
        assignment.claim.revision.clone_from(&revision);
        assignment.background_seconds =
            background_seconds(template.spec["terminationGracePeriodSeconds"].as_i64());
        let mut code = None;
        let mut config_map = None;
        if let Code::Inline(inline) = &assignment.code {
            code = Some(inline.clone());
            config_map = Some(Manifests::new(function, &scaling).code_name(&revision));
            assignment.code = Code::Mounted(Path::new(MOUNTED_CODE.0).join(MOUNTED_CODE.1));
        }
        template.assign(&assignment, config_map.as_deref());
        if let Payload::Stored(id) = self.payload {
            template.annotations[labels::ARCHIVE] = json!(id);
        }
        Ok(Dedicated {
            template,
            revision,
            code,
        })
    }
}

/// The rest of the grace period is for the pod's drain and the runtime's exit, so that a cut is not
/// a silent kill.
fn background_seconds(grace: Option<i64>) -> u32 {
    const MARGIN: u32 = 10;
    let grace = grace
        .and_then(|grace| u32::try_from(grace).ok())
        .unwrap_or(0);
    grace.saturating_sub(MARGIN).max(grace / 3)
}

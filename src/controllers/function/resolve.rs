//! Follows a Function's references to all that a pod is specialized with.

use std::{path::Path, sync::Arc};

use serde_json::json;

use super::{
    contents::{self, PullSecret},
    fit, layers,
    manifests::Manifests,
    memo::spec_version,
    references,
    referent::referent,
    release::Release,
    resolution::{CodeFiles, Dedicated, Pooled, Resolution, Resolved, Unresolved},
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
    engine::Verdict,
    protocol::{
        call,
        fetcher::{Assignment, Claim, Code, Login},
        router::function_id,
    },
    queries::{package_supply::Supply, sources::SourceKind},
    support::kubernetes::{Key, label, uid},
    workload::pod::{dedicated::MOUNTED_CODE, limits, template::Template},
};

/// The release that the Function's spec and its Package ask for.
pub fn newest(function: &Function, view: &View) -> Result<Resolution, Unresolved> {
    check_namespaces(function)?;
    if function.spec.executor() != Executor::Container {
        environment(function, view)?;
    }
    let newest = newest_release(function, view)?;
    let resolution = of_release(function.clone(), newest.release, newest.code_version, view)?;
    Ok(Resolution {
        caveat: newest.caveat,
        ..resolution
    })
}

/// The fields are as in a [`Resolution`].
pub struct NewestRelease {
    pub release: Release,
    pub code_version: String,
    pub caveat: Option<Verdict>,
}

/// Follows only the references to code and layers.
pub fn newest_release(function: &Function, view: &View) -> Result<NewestRelease, Unresolved> {
    if function.spec.executor() == Executor::Container {
        return Ok(NewestRelease {
            release: Release::of(function, None),
            code_version: String::new(),
            caveat: None,
        });
    }
    let code = code(function, view)?;
    let layers = layers::newest(function, view)?;
    let mut release = Release::of(function, Some(code.payload));
    release.layers = layers.contents;
    Ok(NewestRelease {
        release,
        code_version: code.version,
        caveat: layers::worse(code.caveat, layers.caveat),
    })
}

/// `function` has the settings of `release`.
pub fn of_release(
    mut function: Function,
    release: Release,
    code_version: String,
    view: &View,
) -> Result<Resolution, Unresolved> {
    let environment = environment(&function, view);
    if let Ok(environment) = &environment {
        let site = view.sites.of(&Key::of(&function.metadata).namespace);
        limits::raise_to_requests(&mut function.spec.resources, environment, &site.bounds);
    }
    let resolved = match &release.payload {
        Some(payload) => on_environment(
            &function,
            &environment?,
            &release,
            payload,
            &code_version,
            view,
        )?,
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

pub fn check_namespaces(function: &Function) -> Result<(), Problem> {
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
    if package.spec.layer && !package.spec.deployment.is_set() {
        let message = format!(
            "Package {:?} is built as a layer, not as code; name it in spec.layers",
            key.name
        );
        return Err(Problem::new(Reason::PackageNotReady, message).into());
    }
    layers::check_required(function, &package)?;
    let Some(Supply { payload, current }) = view.package_supply.supply(&package) else {
        return Err(Unresolved::Unread(Vec::new()));
    };
    match (payload, current) {
        (Some(payload), current) => Ok(NewestCode {
            payload,
            version: spec_version(&package.metadata),
            caveat: (current != Verdict::Good).then_some(current),
        }),
        (None, current) => Err(Unresolved::lacking(current)),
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
    release: &Release,
    payload: &Payload,
    code_version: &str,
    view: &View,
) -> Result<Resolved, Unresolved> {
    let key = Key::of(&function.metadata);
    let pull_secrets = contents::pull_secrets(&key, &release.pull_secrets(), view)?;
    let layers = release.layers.iter().map(|layer| layer.for_fetcher(view));
    let contents = contents::of(function, view)?;
    let resolver = Resolver {
        revisions: Revisions {
            function,
            code_version,
            contents: &contents,
            view,
        },
        environment,
        release,
        pull_secrets,
        common: Assignment {
            layers: layers.collect(),
            ..common_assignment(function, environment, payload, view)
        },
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
    release: &'a Release,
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
        let code = mount_inline(&mut assignment);
        let manifests = Manifests::new(function, &scaling);
        let config_map = code.is_some().then(|| manifests.code_name(&revision));
        template.assign(&assignment, config_map.as_deref());
        if let Some(archives) = self.release.archives() {
            template.annotations[labels::ARCHIVE] = json!(archives);
        }
        Ok(Dedicated {
            template,
            revision,
            code,
        })
    }
}

/// Takes the inline code and layers out of an assignment, for a ConfigMap that the fetcher mounts.
fn mount_inline(assignment: &mut Assignment) -> Option<CodeFiles> {
    let mut all = vec![(MOUNTED_CODE.1.to_owned(), &mut assignment.code)];
    for (index, layer) in assignment.layers.iter_mut().enumerate() {
        all.push((layers::key(index), &mut layer.code));
    }
    let mut files = CodeFiles::new();
    for (key, code) in all {
        if let Code::Inline(inline) = code {
            files.insert(key.clone(), inline.clone());
            *code = Code::Mounted(Path::new(MOUNTED_CODE.0).join(key));
        }
    }
    (!files.is_empty()).then_some(files)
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

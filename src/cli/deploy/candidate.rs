//! Builds a deploy's code and makes a version of it, and leaves the Function as it is.

use serde_json::{Value, json};

use super::{
    checks::same_origin,
    notes::say_how_it_runs,
    plan::Plan,
    publish::{self, announce},
    write::{self, Triggers},
};
use crate::{
    api::{
        FunctionVersion,
        function::FunctionSpec,
        labels,
        package::DELETE_WHEN_UNUSED,
        version::{CANDIDATE, Content},
    },
    cli::{
        build_secret,
        cluster::Cluster,
        deadline::Deadline,
        files::Settings,
        object::{owner_reference, typed},
        rollout::put_package,
        state::{State, state},
        versions::{Lineage, content},
        wait::wait,
    },
};

/// With its suffix, a Package's name stays within the 253 characters that a name may have.
const NAME_PREFIX_LENGTH: usize = 200;

pub struct Candidate {
    pub lineage: Lineage,
    manifest: Value,
    spec: FunctionSpec,
    content: Content,
    /// The Package that has built the code, if the function's own has other code.
    pub package: Option<Value>,
}

impl Candidate {
    pub async fn build(
        cluster: &Cluster,
        plan: &mut Plan<'_>,
        deadline: &Deadline,
    ) -> anyhow::Result<Self> {
        let is_new = plan.live.function.is_null();
        if is_new {
            // A version needs its Function. With no trigger, that gets no call.
            write::roll_out(cluster, plan, Triggers::Withhold, deadline).await?;
        } else {
            write::prepare_environment(cluster, plan, deadline).await?;
            say_how_it_runs(plan);
            write::put_layer(cluster, plan, deadline).await?;
        }
        let live = cluster.function(plan.name()).await?;
        same_origin(plan.target, &plan.origin, &live)?;
        let package = if is_new {
            None
        } else {
            put_code(cluster, plan, &live, deadline).await?
        };
        write::put_env_file(cluster, plan, &live).await?;
        let manifest = plan.function(&live);
        let spec: FunctionSpec = typed(&manifest["spec"])?;
        Ok(Self {
            content: content::of(cluster, &spec, package.as_ref()).await?,
            lineage: Lineage::of(cluster, &live).await?,
            manifest,
            spec,
            package,
        })
    }

    /// A version that it need not be published again for.
    pub fn equal(&self) -> Option<&FunctionVersion> {
        self.lineage.equal_to(&self.spec, &self.content.pinned)
    }

    pub fn is(&self, version: &str) -> bool {
        let version = self.lineage.get(version);
        version.is_some_and(|it| it.equals(&self.spec, &self.content.pinned))
    }

    /// Returns the name of the new version.
    pub async fn publish(&mut self, cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<String> {
        let mut annotations = publish::annotations(plan, &self.manifest);
        annotations.insert(CANDIDATE.into(), "true".into());
        let published = self
            .lineage
            .publish(cluster, &self.spec, &self.content, &annotations);
        published.await.map(announce)
    }

    pub async fn version(&mut self, cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<String> {
        match self.equal() {
            Some(equal) => Ok(equal.name().to_owned()),
            None => self.publish(cluster, plan).await,
        }
    }
}

/// The function's own Package later takes over this one's result, with no build.
async fn put_code(
    cluster: &Cluster,
    plan: &Plan<'_>,
    function: &Value,
    deadline: &Deadline,
) -> anyhow::Result<Option<Value>> {
    let Some(own) = plan.package() else {
        return Ok(None);
    };
    let live = &plan.live.package;
    if live["spec"] == own["spec"] && state(live) == State::Ready {
        return Ok(None);
    }
    let stem = labels::dns_label(plan.name(), NAME_PREFIX_LENGTH);
    let suffix = labels::short_hash(own["spec"].to_string().as_bytes());
    let mut package = own.clone();
    package["metadata"]["name"] = format!("{stem}-next-{suffix}").into();
    package["metadata"]["labels"] = json!({DELETE_WHEN_UNUSED: "true"});
    package["metadata"]["ownerReferences"] = json!([owner_reference(function)]);
    build_secret::write(cluster, &own, live, &plan.source.settings).await?;
    let code = [&plan.source.code];
    let written = put_package(cluster, &package, &code, &Settings::new(), deadline).await?;
    Ok(Some(wait(cluster, &written.stored, None, deadline).await?))
}

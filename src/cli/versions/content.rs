//! Reads what a Function's Packages hold now.

use futures::future::try_join_all;
use serde_json::Value;

use crate::{
    api::{
        Package,
        archive::{ArchiveId, Payload},
        function::{Executor, FunctionSpec},
        package,
        pinned::Pinned,
        version::Content,
    },
    cli::{
        cluster::Cluster,
        exit::Code,
        object::typed,
        state::{State, state},
    },
};

pub struct Found {
    pub package: Package,
    /// What it gives a function to run.
    pub payload: Payload,
}

/// `None` unless it is Ready.
pub fn found(object: &Value, namespace: &str) -> Option<Found> {
    let package: Package = typed(object).ok()?;
    let payload = match package.spec.content(namespace).ok()? {
        package::Content::Deployment(payload) => payload,
        package::Content::Source(_) => {
            Payload::Stored(ArchiveId::parse(package.status.as_ref()?.built.as_ref()?)?)
        }
    };
    (state(object) == State::Ready).then_some(Found { package, payload })
}

/// `code` is taken in the place of the Package that the spec names, if it is given.
pub async fn of(
    cluster: &Cluster,
    spec: &FunctionSpec,
    code: Option<&Value>,
) -> anyhow::Result<Content> {
    if spec.executor() == Executor::Container {
        return Ok(Content::default());
    }
    let read = async |name: &str, given: Option<&Value>| {
        let object = match given {
            Some(given) => given.clone(),
            None => cluster.get("Package", &cluster.key(name)?).await?,
        };
        let not_ready = || Code::Failed.because(format!("package/{name} is not Ready"));
        found(&object, &cluster.namespace).ok_or_else(not_ready)
    };
    let name = &*spec.package.packageref.name;
    let code = match name {
        "" => None,
        name => Some(read(name, code).await?),
    };
    let names = Vec::from_iter(spec.layers.iter().flatten().map(|layer| &*layer.name));
    let layers = try_join_all(names.iter().map(|name| read(name, None))).await?;
    let layers = Vec::from_iter(names.into_iter().zip(layers.iter().map(|it| &it.payload)));
    let pinned = Pinned::of(code.as_ref().map(|code| (name, &code.payload)), &layers);
    Ok(Content {
        pinned: pinned.map_err(|problem| Code::Failed.because(problem.message))?,
        digest: code.and_then(|code| code.package.spec.digest(&cluster.namespace)),
    })
}

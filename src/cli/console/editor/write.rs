//! Reads a function's objects, and writes an edit over nobody else's.

use futures::try_join;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};

use super::{
    form::{Edit, Live, edition},
    plan::{self, Write, changed_meanwhile},
};
use crate::{
    cli::{
        cluster::Cluster,
        exit::{bad_input, refusal},
        object::text,
        output::name,
    },
    support::yaml,
};

/// A write is refused if the operator has just written the object's status.
const TRIES: usize = 10;

async fn read(cluster: &Cluster, name: &str) -> anyhow::Result<Live> {
    let key = cluster.key(name)?;
    let get = |kind| cluster.get(kind, &key);
    let (function, route, timer) =
        try_join!(get("Function"), get("HTTPTrigger"), get("TimeTrigger"))?;
    Ok(Live {
        function,
        route,
        timer,
    })
}

pub async fn open(cluster: &Cluster, name: &str) -> anyhow::Result<Value> {
    let live = read(cluster, name).await?;
    Ok(
        json!({"form": live.form(), "basis": live.basis(), "warnings": live.warnings(), "references": live.references()}),
    )
}

/// The API server has checked each.
async fn checked(cluster: &Cluster, edit: &Edit) -> anyhow::Result<Vec<Write>> {
    if !edit.form.image.is_empty() {
        cluster.key(&edit.form.environment)?;
    }
    let writes = plan::of(edit, &read(cluster, &edit.form.name).await?)?;
    for write in &writes {
        make(&cluster.only_checking(), write).await?;
    }
    Ok(writes)
}

pub async fn preview(cluster: &Cluster, edit: &Edit) -> anyhow::Result<Value> {
    let mut steps = Vec::new();
    for write in checked(cluster, edit).await? {
        let (verb, object, shown) = match &write {
            Write::Create(object) => ("create", object, Some(object.clone())),
            Write::Change(object, spec) => {
                let patch = json!({
                    "apiVersion": object["apiVersion"], "kind": object["kind"],
                    "metadata": {"name": object["metadata"]["name"]}, "spec": spec,
                });
                ("change", object, Some(patch))
            }
            Write::Delete(object) => ("delete", object, None),
        };
        steps.push(json!({"verb": verb, "object": name(object), "yaml": yaml::documents(shown.as_slice())?}));
    }
    Ok(steps.into())
}

pub async fn deploy(cluster: &Cluster, edit: &Edit) -> anyhow::Result<()> {
    let mut done = Vec::new();
    for write in checked(cluster, edit).await? {
        if let Err(error) = make(cluster, &write).await {
            return Err(if done.is_empty() {
                error
            } else {
                error.context(format!("only {} went through", done.join(" and ")))
            });
        }
        let (Write::Create(object) | Write::Change(object, _) | Write::Delete(object)) = &write;
        done.push(name(object));
    }
    Ok(())
}

pub async fn make(cluster: &Cluster, write: &Write) -> anyhow::Result<()> {
    let (read, spec) = match write {
        Write::Create(object) => {
            let created = cluster.create(object).await?;
            return created
                .map(drop)
                .ok_or_else(|| bad_input(format!("{} exists", name(object))));
        }
        Write::Change(object, spec) => (object, Some(spec)),
        Write::Delete(object) => (object, None),
    };
    let mut latest = read.clone();
    for _ in 0..TRIES {
        match write_over(cluster, &latest, spec).await {
            Err(error) if refusal(&error) == Some(409) => latest = cluster.refresh(read).await?,
            outcome => return outcome,
        }
        if edition(&latest) != edition(read) {
            break;
        }
    }
    Err(changed_meanwhile(&name(read)))
}

/// Changes or deletes exactly this resourceVersion.
async fn write_over(cluster: &Cluster, object: &Value, spec: Option<&Value>) -> anyhow::Result<()> {
    let version = text(object, "/metadata/resourceVersion");
    if let Some(spec) = spec {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
        return cluster.patch(object, patch).await.map(drop);
    }
    let params = DeleteParams {
        dry_run: cluster.dry_run,
        preconditions: Some(Preconditions {
            resource_version: Some(version.into()),
            uid: None,
        }),
        ..Default::default()
    };
    let api = cluster.api(text(object, "/kind"), &cluster.namespace);
    api.delete(text(object, "/metadata/name"), &params).await?;
    Ok(())
}

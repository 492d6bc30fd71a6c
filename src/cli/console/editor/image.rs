//! Changes an Environment's image, which a newcomer may have mistyped.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    plan::{Write, changed_meanwhile},
    write::make,
};
use crate::cli::{cluster::Cluster, exit::bad_input, object::text, output::name};

#[derive(Deserialize)]
pub struct NewImage {
    /// The one that the user saw.
    from: String,
    to: String,
}

impl NewImage {
    /// A builder that shares the runtime's image goes on sharing it.
    fn spec(&self, environment: &Value) -> anyhow::Result<Value> {
        if self.to.trim().is_empty() {
            return Err(bad_input("the image is empty"));
        }
        if text(environment, "/spec/runtime/image") != self.from {
            return Err(changed_meanwhile(&name(environment)));
        }
        let image = json!({"image": self.to.trim()});
        Ok(if text(environment, "/spec/builder/image") == self.from {
            json!({"runtime": image, "builder": image})
        } else {
            json!({"runtime": image})
        })
    }
}

pub async fn change_image(cluster: &Cluster, name: &str, image: &NewImage) -> anyhow::Result<()> {
    let environment = cluster.get("Environment", &cluster.key(name)?).await?;
    if environment.is_null() {
        return Err(bad_input(format!("environment/{name} has been deleted")));
    }
    let spec = image.spec(&environment)?;
    make(cluster, &Write::Change(environment, spec)).await
}

//! What an Environment lays over its runtime's pod.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{merge::parse, policy, site::Site};
use crate::{
    api::{Environment, labels},
    protocol::fetcher::FETCHER,
    support::kubernetes::Key,
};

/// An Environment's overrides, checked.
pub struct Overrides {
    /// The runtime container's.
    pub name: String,
    pub container: Value,
    pub podspec: Value,
    pub account: Option<String>,
}

pub fn overrides(environment: &Environment, site: &Site) -> Result<Overrides, String> {
    let runtime = &environment.spec.runtime;
    let mut container: Container = parse(
        "runtime.container",
        &json!(runtime.container.clone().unwrap_or_default()),
    )?;
    let mut podspec: PodSpec = parse(
        "runtime.podspec",
        &json!(runtime.podspec.clone().unwrap_or_default()),
    )?;
    policy::check_container("runtime.container", &container)?;
    let account = policy::account("runtime.podspec", &podspec, |it| site.opted_in.contains(it))?;
    let account = account.map(str::to_owned);
    policy::check_pod("runtime.podspec", &podspec, account.is_some())?;
    // As in Fission, the container's name counts only where it picks one of the podspec's.
    let given = Key::of(&environment.metadata).name;
    let picks = !container.name.is_empty()
        && podspec
            .containers
            .iter()
            .any(|it| it.name == container.name);
    let name = if picks {
        container.name.clone()
    } else {
        labels::dns_label(&given, 63)
    };
    let name = if name == FETCHER {
        "runtime".to_owned()
    } else {
        name
    };
    container.name.clone_from(&name);
    for other in &mut podspec.containers {
        if other.name.is_empty() || (other.name == given && given != FETCHER && !picks) {
            other.name.clone_from(&name);
        }
    }
    if let Some(stray) = podspec
        .containers
        .iter()
        .find(|it| it.name != name && it.name != FETCHER && it.image.is_none())
    {
        return Err(format!(
            "runtime.podspec.containers[{}] has no image; to change the runtime, name it {name:?}",
            stray.name
        ));
    }
    Ok(Overrides {
        name,
        container: json!(container),
        podspec: json!(podspec),
        account,
    })
}

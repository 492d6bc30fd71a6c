//! `fissile delete`: functions, with their Packages and all that calls them.

use std::collections::BTreeSet;

use anyhow::ensure;
use futures::try_join;
use serde_json::Value;

use super::{
    cluster::{self, Cluster},
    exit::bad_input,
    inventory::{self, Inventory, called_by, weights},
    object::{items, text},
    output::{name, note, print},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The Functions.
    #[arg(required = true)]
    names: Vec<String>,
    /// Say what would be deleted, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Succeed also if a function does not exist.
    #[arg(long)]
    ignore_not_found: bool,
}

/// All that a deletion looks at.
#[derive(Default)]
struct Namespace {
    inventory: Inventory,
    packages: Vec<Value>,
    canaries: Vec<Value>,
    releases: Vec<Value>,
    aliases: Vec<Value>,
    versions: Vec<Value>,
}

#[derive(Debug, Default)]
struct Deletion<'a> {
    /// Callers come first and code last, so that nothing is left to fail for want of another.
    objects: Vec<&'a Value>,
    /// What stays, and why.
    notes: Vec<String>,
    /// The names under which there was nothing.
    missing: Vec<&'a str>,
}

pub async fn run(options: Options, common: cluster::Options) -> anyhow::Result<()> {
    let notes = delete(&Cluster::connect(&common).await?, &options).await?;
    notes.iter().for_each(note);
    Ok(())
}

/// As the command does. Returns what stays, and why.
pub async fn one(cluster: &Cluster, name: &str) -> anyhow::Result<Vec<String>> {
    let options = Options {
        names: vec![name.to_owned()],
        dry_run: false,
        ignore_not_found: false,
    };
    delete(cluster, &options).await
}

async fn delete(cluster: &Cluster, options: &Options) -> anyhow::Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for name in &options.names {
        names.insert(cluster.key(name)?.name);
    }
    let (inventory, packages, canaries, releases, aliases, versions) = try_join!(
        Inventory::read(cluster),
        inventory::list(cluster, "Package"),
        inventory::list(cluster, "CanaryConfig"),
        inventory::list(cluster, "FunctionRelease"),
        inventory::list(cluster, "FunctionAlias"),
        inventory::list(cluster, "FunctionVersion"),
    )?;
    let namespace = Namespace {
        inventory,
        packages,
        canaries,
        releases,
        aliases,
        versions,
    };
    let deletion = plan(&namespace, &names).map_err(bad_input)?;
    if let Some(missing) = deletion.missing.first() {
        ensure!(
            options.ignore_not_found,
            bad_input(format!(
                "namespace {:?} has no Function {missing:?}, so nothing was deleted; `fissile \
                 list` shows those that it has",
                cluster.namespace
            ))
        );
    }
    for object in deletion.objects {
        if options.dry_run {
            print(format!("{} would be deleted\n", name(object)))?;
        } else {
            cluster.delete(object).await?;
            print(format!("{} deleted\n", name(object)))?;
        }
    }
    Ok(deletion.notes)
}

fn name_of(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn code_of(function: &Value) -> &str {
    text(function, "/spec/package/packageref/name")
}

fn uses(function: &Value, package: &str) -> bool {
    let layers = items(function, "/spec/layers");
    code_of(function) == package || layers.iter().any(|layer| layer["name"] == package)
}

/// What is left of a Function that has been deleted with kubectl goes too.
fn plan<'a>(namespace: &'a Namespace, names: &'a BTreeSet<String>) -> Result<Deletion<'a>, String> {
    let Inventory {
        functions,
        routes,
        triggers,
        workflows,
    } = &namespace.inventory;
    let mut deletion = Deletion::default();
    for workflow in workflows {
        for function in inventory::tasks_of(workflow).intersection(names) {
            deletion.notes.push(format!(
                "warning: {} stays, and calls {function}",
                name(workflow)
            ));
        }
    }
    for route in routes {
        let authorizer = text(route, "/spec/auth/authorizer/function");
        let stays = weights(route).iter().any(|(it, _)| !names.contains(it));
        if stays && names.contains(authorizer) {
            deletion.notes.push(format!(
                "warning: {} refuses every call without {authorizer}, its authorizer",
                name(route)
            ));
        }
    }
    let mut found = BTreeSet::new();

    let mut doomed_routes = Vec::new();
    for route in routes {
        let (going, staying): (Vec<_>, Vec<_>) = weights(route)
            .into_iter()
            .partition(|(function, _)| names.contains(function));
        let Some((function, _)) = going.first() else {
            continue;
        };
        if staying.iter().all(|(_, weight)| *weight == 0) {
            found.extend(going.into_iter().map(|(function, _)| function));
            doomed_routes.push(route);
        } else if going.iter().any(|(_, weight)| *weight > 0) {
            return Err(format!(
                "{} splits its calls between {function} and another function, so nothing was \
                 deleted; move all its calls to the other first",
                name(route)
            ));
        } else {
            deletion.notes.push(format!(
                "{} stays, as its calls go to another function; it still lists {function}",
                name(route)
            ));
        }
    }
    for canary in &namespace.canaries {
        let route = text(canary, "/spec/trigger");
        if doomed_routes.iter().any(|it| name_of(it) == route) {
            deletion.objects.push(canary);
        }
    }
    deletion.objects.extend(doomed_routes);
    for trigger in triggers {
        if names.contains(called_by(trigger)) {
            found.insert(called_by(trigger).to_owned());
            deletion.objects.push(trigger);
        }
    }

    let (going, staying): (Vec<_>, Vec<_>) =
        functions.iter().partition(|it| names.contains(name_of(it)));
    for release in &namespace.releases {
        let members = release["spec"]["versions"]
            .as_object()
            .into_iter()
            .flatten();
        let members = Vec::from_iter(members.map(|(function, _)| function));
        let stays = |member: &&String| staying.iter().any(|it| name_of(it) == *member);
        if members.iter().any(|it| names.contains(*it)) && !members.iter().any(stays) {
            deletion.objects.push(release);
        }
    }
    let is_theirs = |it: &&Value| names.contains(text(it, "/spec/functionName"));
    deletion
        .objects
        .extend(namespace.aliases.iter().filter(is_theirs));
    deletion.objects.extend(&going);
    // Those that were published go with their owner.
    let versions = Vec::from_iter(namespace.versions.iter().filter(is_theirs));
    let written = versions
        .iter()
        .filter(|it| items(it, "/metadata/ownerReferences").is_empty());
    deletion.objects.extend(written);
    for package in &namespace.packages {
        let package_name = name_of(package);
        let is_left_over =
            names.contains(package_name) && going.iter().all(|it| name_of(it) != package_name);
        // After a rollback the Function names another Package than the one that deploys write.
        let was_deployed =
            |it: &&Value| text(it, "/spec/snapshot/package/packageref/name") == package_name;
        let is_their_code = going.iter().any(|it| code_of(it) == package_name)
            || (names.contains(package_name) && versions.iter().any(was_deployed));
        let is_layer = package["spec"]["layer"] == true;
        if is_layer || !(is_their_code || is_left_over) {
            continue;
        }
        match staying.iter().find(|it| uses(it, package_name)) {
            Some(user) => deletion.notes.push(format!(
                "{} stays, as {} uses it",
                name(package),
                name(user)
            )),
            None => {
                found.insert(package_name.to_owned());
                deletion.objects.push(package);
            }
        }
    }
    found.extend(going.iter().map(|it| name_of(it).to_owned()));
    let missing = names.iter().filter(|name| !found.contains(*name));
    deletion.missing = missing.map(String::as_str).collect();
    Ok(deletion)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    fn function(name: &str, package: &str) -> Value {
        let spec =
            json!({"package": {"packageref": {"name": package}}, "layers": [{"name": "deps"}]});
        object("Function", name, spec)
    }

    fn calling(kind: &str, name: &str, function: &str) -> Value {
        object(kind, name, json!({"functionref": {"name": function}}))
    }

    fn split(name: &str, weights: Value) -> Value {
        let reference = json!({"type": "function-weights", "functionweights": weights});
        object("HTTPTrigger", name, json!({"functionref": reference}))
    }

    fn namespace() -> Namespace {
        let functions = [
            ("shop", "shop"),
            ("a", "both"),
            ("b", "both"),
            ("old", "old"),
        ];
        let package = |name| object("Package", name, json!({"layer": name == "deps"}));
        Namespace {
            inventory: Inventory {
                functions: functions.map(|(name, code)| function(name, code)).into(),
                routes: vec![
                    calling("HTTPTrigger", "front", "shop"),
                    calling("HTTPTrigger", "stale", "gone"),
                    split("ab", json!({"a": 50, "b": 50, "old": 0})),
                ],
                triggers: vec![calling("TimeTrigger", "nightly", "shop")],
                workflows: Vec::new(),
            },
            packages: ["shop", "both", "old", "gone", "deps"].map(package).into(),
            canaries: vec![object("CanaryConfig", "c", json!({"trigger": "ab"}))],
            ..Namespace::default()
        }
    }

    fn deleted(names: &str) -> Result<String, String> {
        let namespace = namespace();
        let names = names.split(' ').map(String::from).collect();
        let deletion = plan(&namespace, &names)?;
        let mut words: Vec<_> = deletion.objects.into_iter().map(name).collect();
        words.extend(deletion.missing.iter().map(|name| format!("no {name}")));
        Ok(words.join(" "))
    }

    #[test]
    fn a_function_goes_with_its_callers_and_its_code() {
        assert_eq!(
            deleted("shop").unwrap(),
            "httptrigger/front timetrigger/nightly function/shop package/shop"
        );
        assert_eq!(deleted("gone").unwrap(), "httptrigger/stale package/gone");
        assert_eq!(deleted("never deps").unwrap(), "no deps no never");
    }

    #[test]
    fn what_another_function_needs_stays() {
        assert!(deleted("a").unwrap_err().contains("httptrigger/ab splits"));
        assert_eq!(deleted("old").unwrap(), "function/old package/old");
        assert_eq!(deleted("both").unwrap(), "no both");
        assert_eq!(
            deleted("a b").unwrap(),
            "canaryconfig/c httptrigger/ab function/a function/b package/both"
        );
    }
}

//! Which code each alias or release may answer with, judged only by what its user can see.
//!
//! A version is named from when the spec asks for it, until the status says that a later spec is in
//! force.

use std::collections::{BTreeMap, BTreeSet};

use super::api_server::{ApiServer, text};

#[derive(Default)]
pub struct Named {
    /// By target: each piece of code, with the last tick at which it was named.
    until: BTreeMap<String, BTreeMap<String, u32>>,
    now: BTreeMap<String, BTreeSet<String>>,
}

/// What a call carries through the router's gate.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub target: String,
    pub began: u32,
}

impl Named {
    pub fn observe(&mut self, api: &ApiServer, tick: u32) {
        let code = |version: &str| {
            let version = api.get("FunctionVersion", version)?;
            Some(text(&version, "/spec/snapshot/code").to_owned())
        };
        let mut asked = Vec::new();
        for alias in api.list("FunctionAlias") {
            let target = format!(
                "{}:{}",
                text(alias, "/spec/functionName"),
                text(alias, "/metadata/name")
            );
            let versions = ["/spec/version", "/spec/secondaryVersion"].map(|it| text(alias, it));
            asked.push((
                target,
                alias,
                Vec::from_iter(versions.into_iter().filter_map(code)),
            ));
        }
        for release in api.list("FunctionRelease") {
            for (function, version) in release["spec"]["versions"].as_object().unwrap() {
                let own = api
                    .get("Function", function)
                    .map(|it| text(&it, "/spec/code").to_owned());
                self.now
                    .entry(function.clone())
                    .or_insert_with(|| own.into_iter().collect());
                asked.push((
                    function.clone(),
                    release,
                    Vec::from_iter(code(version.as_str().unwrap())),
                ));
            }
        }
        for (target, object, codes) in asked {
            let ready = &object["status"]["conditions"][0];
            let is_in_force = ready["status"] == "True"
                && ready["observedGeneration"] == object["metadata"]["generation"];
            let now = self.now.entry(target.clone()).or_default();
            if is_in_force {
                now.clear();
            }
            now.extend(codes);
            let until = self.until.entry(target).or_default();
            until.extend(now.iter().map(|code| (code.clone(), tick)));
        }
    }

    pub fn check(&self, ticket: &Ticket, code: &str) {
        let until = self.until.get(&ticket.target).and_then(|it| it.get(code));
        assert!(
            until >= Some(&ticket.began),
            "{ticket:?} reached {code:?}, last named at {until:?}"
        );
    }
}

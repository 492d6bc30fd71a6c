//! The Ingress or HTTPRoute that a route's spec asks for, in either of its spellings.

use std::{collections::BTreeMap, net::IpAddr};

use crate::api::HTTPTrigger;

#[derive(Clone, Copy, PartialEq)]
pub enum Provider {
    Ingress,
    Gateway,
}

pub struct ExposureSpec<'a> {
    pub provider: Provider,
    /// Empty for any host.
    pub hosts: Vec<String>,
    pub path: &'a str,
    pub annotations: Option<&'a BTreeMap<String, String>>,
    pub tls: &'a str,
}

impl<'a> ExposureSpec<'a> {
    /// A route that is only a check asks for neither.
    pub fn of(trigger: &'a HTTPTrigger) -> Option<Self> {
        if trigger.checks().is_some() {
            return None;
        }
        let spec = &trigger.spec;
        if let Some(config) = &spec.route_config {
            return Some(Self {
                provider: match config.provider.as_str() {
                    "gateway" => Provider::Gateway,
                    _ => Provider::Ingress,
                },
                hosts: hosts(config.hostnames.as_deref().unwrap_or_default(), &spec.host),
                path: &config.path,
                annotations: config.annotations.as_ref(),
                tls: &config.tls,
            });
        }
        if !spec.createingress {
            return None;
        }
        let config = &spec.ingressconfig;
        Some(Self {
            provider: Provider::Ingress,
            hosts: hosts(std::slice::from_ref(&config.host), &spec.host),
            path: &config.path,
            annotations: config.annotations.as_ref(),
            tls: &config.tls,
        })
    }
}

pub fn is_exposed(trigger: &HTTPTrigger) -> bool {
    ExposureSpec::of(trigger).is_some()
}

/// Those that are given, or else the route's own if that is a name.
fn hosts(given: &[String], own: &str) -> Vec<String> {
    let named = given.iter().filter(|host| !host.is_empty());
    let mut hosts: Vec<_> = named.map(|host| host.to_ascii_lowercase()).collect();
    let own = own.split(':').next().unwrap_or_default();
    let is_name = !own.is_empty() && !own.starts_with('[') && own.parse::<IpAddr>().is_err();
    if hosts.is_empty() && is_name {
        hosts.push(own.to_ascii_lowercase());
    }
    if hosts.iter().any(|host| host == "*") {
        hosts.clear();
    }
    hosts
}

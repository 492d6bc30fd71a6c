//! Host names, and those that the Platform reserves.

use std::{collections::HashMap, net::IpAddr};

use crate::api::platform::Platform;

/// The name alone: no port, and no final dot.
pub fn host_name(host: &str) -> &str {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => name,
        _ => host,
    };
    name.trim_end_matches('.')
}

/// Whether callers use this host for want of any other: an IP address, `localhost`, or a name of
/// the routers' Service.
pub fn is_routers_address(host: &str) -> bool {
    let name = host_name(host);
    let mut labels = name.split('.');
    let is_service =
        labels.next() == Some("router") && labels.nth(1).is_none_or(|third| third == "svc");
    is_service || name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// The namespaces that may serve each reserved host.
#[derive(Clone, Debug, Default)]
pub struct Reservations {
    names: HashMap<String, Vec<String>>,
    /// By what follows `*.`.
    domains: HashMap<String, Vec<String>>,
}

impl Reservations {
    pub fn of(platform: Option<&Platform>) -> Self {
        let mut reservations = Self::default();
        let Some(platform) = platform else {
            return reservations;
        };
        for reserved in platform.spec.reserved_hosts.iter().flatten() {
            let host = reserved.host.to_ascii_lowercase();
            let entry = match host.strip_prefix("*.") {
                Some(domain) => reservations.domains.entry(domain.to_owned()),
                None => reservations.names.entry(host),
            };
            entry
                .or_default()
                .extend(reserved.namespaces.iter().cloned());
        }
        reservations
    }

    /// `host` is in lower case. The entry that fits it most closely decides; a host with none is
    /// open to all.
    pub fn allow(&self, host: &str, namespace: &str) -> bool {
        /// The longest name that DNS has. It bounds the work that a caller's Host header can cause.
        const MAX_NAME: usize = 253;
        let name = host_name(host);
        let domains = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        let wildcard = || {
            domains
                .filter(|it| it.len() <= MAX_NAME)
                .find_map(|domain| self.domains.get(domain))
        };
        self.names
            .get(name)
            .or_else(wildcard)
            .is_none_or(|allowed| allowed.iter().any(|it| it == namespace))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::testing::object;

    #[test]
    fn the_closest_reservation_decides_whatever_the_port() {
        let hosts = json!([
            {"host": "*.Example.test", "namespaces": ["a"]},
            {"host": "*.b.example.test", "namespaces": ["b"]},
            {"host": "shop.example.test", "namespaces": ["b"]},
            {"host": "shop.example.test", "namespaces": ["c"]},
        ]);
        let reservations =
            Reservations::of(Some(&object("default", json!({"reservedHosts": hosts}))));
        for (host, expected) in [
            ("x.y.example.test", "a"),
            ("x.b.example.test:8080", "b"),
            ("shop.example.test.", "bc"),
            ("shop.example.test.:443", "bc"),
            ("example.test", "abc"),
            ("[::1]", "abc"),
            ("", "abc"),
        ] {
            let allowed: String = ["a", "b", "c"]
                .into_iter()
                .filter(|it| reservations.allow(host, it))
                .collect();
            assert_eq!(allowed, expected, "{host}");
        }
    }
}

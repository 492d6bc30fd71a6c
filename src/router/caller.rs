//! Where a call came in, which decides how its function is found.

use std::{fmt, net::IpAddr, sync::Arc};

use crate::{protocol::sibling::Holder, support::kubernetes::Key};

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub address: IpAddr,
    pub via: Via,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Via {
    /// The port that anyone may reach.
    Public,
    /// A port-forward. The path names any function.
    Direct,
    /// A tenant's connection through the access port, which leads to this function alone.
    Access(Arc<Key>),
    /// A tenant's connection through the access port, which leads to this namespace's calls and runs.
    /// It is never passed on.
    Durable(Arc<str>),
    /// A function's own connection. The path names a function of its namespace.
    Sibling(Arc<Holder>),
}

impl Caller {
    /// Reads what another router has written with [`fmt::Display`].
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split(' ').collect();
        let via = match words[1..] {
            [] => Via::Public,
            ["direct"] => Via::Direct,
            ["access", namespace, name] => Via::Access(Arc::new(Key::new(namespace, name))),
            ["sibling", ..] => Via::Sibling(Holder::parse(&words[2..].join(" "))?.into()),
            _ => return None,
        };
        let address = words[0].parse().ok()?;
        Some(Self { address, via })
    }

    pub fn is_public(&self) -> bool {
        self.via == Via::Public
    }

    /// Whether every path leads to a function, and none is the router's own.
    pub fn is_tenant(&self) -> bool {
        matches!(self.via, Via::Access(_) | Via::Durable(_) | Via::Sibling(_))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address;
        match &self.via {
            Via::Public => write!(f, "{address}"),
            Via::Direct => write!(f, "{address} direct"),
            Via::Access(key) => write!(f, "{address} access {} {}", key.namespace, key.name),
            Via::Durable(namespace) => write!(f, "{address} durable {namespace}"),
            Via::Sibling(holder) => write!(f, "{address} sibling {holder}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_router_reads_the_caller_that_was_written() {
        let function = Arc::new(Key::new("team", "direct"));
        let holder = Arc::new(Holder::parse("team/f pod ").unwrap());
        for via in [
            Via::Public,
            Via::Direct,
            Via::Access(function),
            Via::Sibling(holder),
        ] {
            let address = "fd00::1".parse().unwrap();
            let caller = Caller { address, via };
            assert_eq!(Caller::parse(&caller.to_string()), Some(caller));
        }
        for text in ["", " ", "::1 access team", "direct"] {
            assert_eq!(Caller::parse(text), None);
        }
    }
}

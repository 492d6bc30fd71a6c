//! What a registry asks for, and which of the pull secrets' logins are meant for it.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde_json::Value;

use crate::{
    api::archive::{DEFAULT_REGISTRY, Image},
    protocol::fetcher::Login,
};

#[derive(Debug, PartialEq)]
pub enum Challenge {
    Basic,
    Bearer { realm: String, service: String },
}

impl Challenge {
    pub fn parse(header: &str) -> Self {
        let Some((_, fields)) = header
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Self::Basic;
        };
        let field = |name: &str| {
            let mut pairs = fields
                .split(',')
                .filter_map(|pair| pair.trim().split_once('='));
            pairs
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map_or("", |(_, value)| value.trim_matches('"'))
                .to_owned()
        };
        Self::Bearer {
            realm: field("realm"),
            service: field("service"),
        }
    }
}

/// As the kubelet reads them, a key may have a scheme, a `*` for one part of its host, and a path that narrows it.
fn covers(key: &str, image: &Image) -> bool {
    let key = key
        .rsplit("://")
        .next()
        .unwrap_or_default()
        .trim_end_matches('/');
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let host = host.to_ascii_lowercase();
    let host = if host.ends_with(&format!(".{DEFAULT_REGISTRY}")) {
        DEFAULT_REGISTRY
    } else {
        &host
    };
    let (given, own): (Vec<_>, Vec<_>) = (
        host.split('.').collect(),
        image.registry.split('.').collect(),
    );
    let same_host = given.len() == own.len()
        && given
            .iter()
            .zip(own)
            .all(|(given, own)| ["*", own].contains(given));
    same_host
        && (matches!(path, "" | "v1" | "v2")
            || format!("{}/", image.repository).starts_with(&format!("{path}/")))
}

/// Each as an Authorization header.
pub fn matching(logins: &[Login], image: &Image) -> anyhow::Result<Vec<HeaderValue>> {
    let mut found = Vec::new();
    for login in logins {
        let text = match login {
            Login::Inline(content) => content.0.to_vec(),
            Login::Mounted(path) => std::fs::read(path).context("reading a pull secret")?,
        };
        // The parser's error could quote the Secret.
        let config: Value = serde_json::from_slice(&text)
            .ok()
            .context("a pull secret is not JSON")?;
        let entries = config
            .get("auths")
            .unwrap_or(&config)
            .as_object()
            .into_iter()
            .flatten();
        for (_, entry) in entries.filter(|(key, _)| covers(key, image)) {
            let text = |field: &str| entry[field].as_str().unwrap_or_default().trim();
            let encoded = match text("auth") {
                "" => BASE64_STANDARD.encode(format!("{}:{}", text("username"), text("password"))),
                auth => auth.to_owned(),
            };
            found.push(
                format!("Basic {encoded}")
                    .parse()
                    .context("a pull secret's auth is not base64")?,
            );
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_the_registry_that_it_names() {
        let image = |registry: &str| Image {
            registry: registry.into(),
            repository: "team/code".into(),
            sha256: String::new(),
        };
        for key in [
            "r.example",
            "https://R.example/v2/",
            "*.example",
            "r.example/team",
        ] {
            assert!(covers(key, &image("r.example")), "{key}");
        }
        for key in [
            "example",
            "r.example:5000",
            "r.example.evil",
            "r.example/te",
            "r.example/other",
            "*",
        ] {
            assert!(!covers(key, &image("r.example")), "{key}");
        }
        assert!(covers(
            &format!("https://index.{DEFAULT_REGISTRY}/v1/"),
            &image(DEFAULT_REGISTRY)
        ));
    }

    #[test]
    fn a_bearer_challenge_names_its_token_service() {
        let header = r#"Bearer realm="https://a.example/token?x=1",service="r",scope="repository:a:pull,push""#;
        let expected = Challenge::Bearer {
            realm: "https://a.example/token?x=1".into(),
            service: "r".into(),
        };
        assert_eq!(
            (
                Challenge::parse(header),
                Challenge::parse("Basic realm=\"r\"")
            ),
            (expected, Challenge::Basic)
        );
    }
}

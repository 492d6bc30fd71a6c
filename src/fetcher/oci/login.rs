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
        match header.split_once(' ') {
            Some((scheme, fields)) if scheme.eq_ignore_ascii_case("bearer") => Self::Bearer {
                realm: field(fields, "realm").to_owned(),
                service: field(fields, "service").to_owned(),
            },
            _ => Self::Basic,
        }
    }
}

/// `fields` is like `a="1",b="2"`. A missing one is empty.
fn field<'a>(fields: &'a str, name: &str) -> &'a str {
    fields
        .split(',')
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map_or("", |(_, value)| value.trim_matches('"'))
}

/// As the kubelet reads them, a key may have a scheme, a `*` for one part of its host, and a path
/// that narrows it.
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
    let given: Vec<_> = host.split('.').collect();
    let own: Vec<_> = image.registry.split('.').collect();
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
        let Some(entries) = config.get("auths").unwrap_or(&config).as_object() else {
            continue;
        };
        for (key, entry) in entries {
            if covers(key, image) {
                found.push(basic_authorization(entry)?);
            }
        }
    }
    Ok(found)
}

fn basic_authorization(entry: &Value) -> anyhow::Result<HeaderValue> {
    let text = |field: &str| entry[field].as_str().unwrap_or_default().trim();
    let encoded = match text("auth") {
        "" => BASE64_STANDARD.encode(format!("{}:{}", text("username"), text("password"))),
        auth => auth.to_owned(),
    };
    let header = format!("Basic {encoded}").parse();
    header.context("a pull secret's auth is not base64")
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
        let header = concat!(
            r#"Bearer realm="https://a.example/token?x=1","#,
            r#"service="r",scope="repository:a:pull,push""#
        );
        let expected = Challenge::Bearer {
            realm: "https://a.example/token?x=1".into(),
            service: "r".into(),
        };
        assert_eq!(Challenge::parse(header), expected);
        assert_eq!(Challenge::parse("Basic realm=\"r\""), Challenge::Basic);
    }
}

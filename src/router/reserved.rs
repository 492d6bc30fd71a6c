//! Keeps callers away from a runtime's specialize endpoints, which share its port with the
//! function.
//!
//! Runtimes differ in how they read a path, so a path is refused if any likely reading of it is one
//! of them.

use percent_encoding::percent_decode_str;

/// More rounds of percent-decoding than any chain of proxy and runtime applies.
const MAX_DECODINGS: usize = 4;

pub fn is_specialize(path: &str) -> bool {
    let mut path = std::borrow::Cow::Borrowed(path);
    for _ in 0..MAX_DECODINGS {
        if any_reading(&path) {
            return true;
        }
        match percent_decode_str(&path).decode_utf8_lossy() {
            decoded if decoded == path => return false,
            decoded => path = decoded.into_owned().into(),
        }
    }
    any_reading(&path)
}

fn any_reading(path: &str) -> bool {
    if path.len() < "specialize".len() {
        return false;
    }
    // Upper-casing first also folds letters such as the long s and the dotless i.
    let path = path
        .to_uppercase()
        .replace('\\', "/")
        .replace(['\t', '\r', '\n'], "");
    if !path.contains("SPECIALIZE") {
        return false;
    }
    let segments: Vec<&str> = path
        .split('/')
        .skip(1)
        .map(|segment| {
            segment
                .split([';', '?', '#', '\0'])
                .next()
                .unwrap_or_default()
                .trim()
        })
        .collect();
    if reaches_endpoint(&segments) {
        return true;
    }
    // A URL parser takes what follows `//` for a host.
    if path.starts_with("//")
        && let Some(host) = segments.iter().position(|segment| !segment.is_empty())
    {
        return reaches_endpoint(&segments[host + 1..]);
    }
    false
}

fn reaches_endpoint(segments: &[&str]) -> bool {
    passes_through(segments, true) || passes_through(segments, false)
}

/// Resolves dots step by step. Some servers match by prefix or ignore a suffix such as `.json`, so
/// standing on an endpoint at any step counts.
fn passes_through(segments: &[&str], merge_slashes: bool) -> bool {
    let mut resolved: Vec<&str> = Vec::new();
    for segment in segments {
        match *segment {
            "." => {}
            "" if merge_slashes => {}
            ".." => {
                resolved.pop();
            }
            segment => resolved.push(segment),
        }
        let mut named = resolved
            .iter()
            .filter(|segment| !segment.is_empty())
            .map(|s| s.split('.').next().unwrap_or(s));
        let is_endpoint = match named.next() {
            Some("V2") => named.next() == Some("SPECIALIZE"),
            first => first == Some("SPECIALIZE"),
        };
        if is_endpoint {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_refused() {
        let spellings = [
            "/specialize",
            "/v2/specialize",
            "/V2/Specialize/",
            "//specialize",
            "/v2//specialize",
            "/./specialize",
            "/a/../v2/specialize",
            "/%73pecialize",
            "/%2573pecialize",
            "/v2%2Fspecialize",
            "/v2\\specialize",
            "/specialize;a=b",
            "/v2;x/specialize",
            "/v2/specialize.json",
            "/specialize/x",
            "//host/specialize",
            "/a/%2e%2e/specialize",
            "/specialize%20",
            "/specialize%00",
            "/specialize%3Fx",
            "/a//../../specialize",
            "/v2//../specialize",
            "/spec%09ialize",
            "/%C5%BFpecialize",
            "/a%2Fb/../specialize",
            "/a/..;/specialize",
        ];
        for path in spellings {
            assert!(is_specialize(path), "{path}");
        }
    }

    #[test]
    fn ordinary_paths_pass() {
        for path in [
            "/",
            "/specialized",
            "/api/specialize",
            "/v2/users/specialize",
            "/v2",
            "/100%25",
            "/v3/specialize",
        ] {
            assert!(!is_specialize(path), "{path}");
        }
    }
}

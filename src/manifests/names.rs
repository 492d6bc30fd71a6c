//! Checks names that are given on the command line.

/// Kubernetes' own limits, which are those of DNS.
const MAX_NAME_BYTES: usize = 253;
const MAX_NAMESPACE_BYTES: usize = 63;

pub fn image(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte));
    if valid && !text.contains("://") {
        Ok(text.to_owned())
    } else {
        Err("expected an image such as HOST/NAME:TAG")
    }
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= MAX_NAME_BYTES && text.split('.').all(is_label);
    if valid {
        Ok(text.to_owned())
    } else {
        Err("expected lower-case letters and digits, with hyphens or dots between them")
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= MAX_NAMESPACE_BYTES && is_label(text);
    if valid {
        Ok(text.to_owned())
    } else {
        Err("expected up to 63 lower-case letters, digits and inner hyphens")
    }
}

//! A request's path, as routes are matched against it.

use std::ops::Deref;

use percent_encoding::percent_decode_str;

/// Stands for an encoded slash. It is one byte, as a slash is, so both readings of a path have the
/// same offsets.
const ENCODED_SLASH: &str = "\0";

/// It dereferences to the decoded path.
#[derive(Clone, Debug)]
pub struct RequestPath {
    decoded: String,
    /// Present only if the path has an encoded slash.
    segmented: Option<String>,
}

impl RequestPath {
    pub fn new(raw: &str) -> Self {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_encoded_slash = raw.contains("%2F") || raw.contains("%2f");
        let segmented = has_encoded_slash.then(|| {
            decode(
                &raw.replace("%2F", ENCODED_SLASH)
                    .replace("%2f", ENCODED_SLASH),
            )
        });
        Self {
            decoded: decode(raw),
            segmented,
        }
    }

    /// The decoded path with only the slashes that end a segment: `a%2Fb` is one segment.
    pub fn segmented(&self) -> &str {
        self.segmented.as_deref().unwrap_or(&self.decoded)
    }

    pub fn has_encoded_slash(&self) -> bool {
        self.segmented.is_some()
    }
}

impl Deref for RequestPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.decoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_two_readings_differ_only_in_encoded_slashes(
            raw in "(/|a|%|2|F|%2F|%2f|%25|%00|%C3|%A9){0,12}",
        ) {
            let path = RequestPath::new(&raw);
            assert_eq!(path.segmented().matches('/').count(), raw.matches('/').count());
            assert_eq!(path.segmented().replace('\0', "/"), path.replace('\0', "/"));
        }
    }
}

//! Reads a Secret's API keys. Routers are given only their digests.

use std::collections::BTreeMap;

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::fetcher::Blob,
    support::{sha256, text},
};

/// A shorter one could be guessed.
const MIN_CHARACTERS: usize = 16;
const MAX_KEYS: usize = 10_000;

/// The keys that are good go into `names` even if another is not, so that one mistake does not lock
/// everyone out.
pub fn read(
    secret: &str,
    content: &BTreeMap<String, Blob>,
    names: &mut BTreeMap<String, String>,
) -> Result<(), Problem> {
    let mut mistakes = Vec::new();
    let mut shared = Vec::new();
    for (name, bytes) in content {
        let Some(lines) = text::decode(&bytes.0) else {
            mistakes.push(format!("{name} is not text"));
            continue;
        };
        for key in lines.lines().map(str::trim).filter(|it| !it.is_empty()) {
            let digest = sha256(key.as_bytes());
            if key.len() < MIN_CHARACTERS || !key.bytes().all(|it| it.is_ascii_graphic()) {
                mistakes.push(format!("{name}: a key needs {MIN_CHARACTERS} characters or more, of ASCII with no space"));
            } else if let Some(other) = names.get(&digest).filter(|it| *it != name) {
                mistakes.push(format!("{other} and {name} have the same key"));
                shared.push(digest);
            } else if names.len() < MAX_KEYS {
                names.insert(digest, name.clone());
            } else {
                mistakes.push(format!("it has over {MAX_KEYS} keys"));
            }
        }
    }
    for digest in shared {
        names.remove(&digest);
    }
    let cause = mistakes
        .into_iter()
        .next()
        .or(names.is_empty().then(|| "it has no key".into()));
    cause.map_or(Ok(()), |cause| {
        Err(Problem::new(
            Reason::InvalidKeys,
            format!("Secret {secret:?}: {cause}"),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_as_editors_save_them_and_a_mistake_spoils_only_its_own() {
        let entries = [
            (
                "a",
                "\u{feff}0123456789abcdef\r\n\r\n 0123456789abcdeg \r\n",
            ),
            ("b", "short"),
            ("c", "0123456789abcdeh"),
            ("d", "0123456789abcdeh"),
        ];
        let content = entries.map(|(name, text)| (name.to_owned(), Blob(text.into())));
        let mut names = BTreeMap::new();
        assert!(
            read("s", &content.into(), &mut names)
                .unwrap_err()
                .message
                .contains("b: a key needs")
        );
        let expected = ["0123456789abcdef", "0123456789abcdeg"]
            .map(|key| (sha256(key.as_bytes()), "a".to_owned()));
        assert_eq!(names, expected.into());
    }
}

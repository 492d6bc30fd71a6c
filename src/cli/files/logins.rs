//! Takes registry logins out of the code, and puts them in the settings that only the build gets.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use regex::bytes::{Captures, Regex};

use crate::support::{pack::Listing, text};

/// The files of a Package's `buildSecret`, by name.
pub type Settings = BTreeMap<String, Vec<u8>>;

/// Each file at the top of the code that a build can use, and its name in the Secret.
pub const SETTINGS_FILES: [(&str, &str); 7] = [
    (".npmrc", ".npmrc"),
    (".yarnrc", ".yarnrc"),
    (".yarnrc.yml", ".yarnrc.yml"),
    ("pip.ini", "pip.conf"),
    ("pip.conf", "pip.conf"),
    ("_netrc", ".netrc"),
    (".netrc", ".netrc"),
];
const PYTHON_LISTS: [&str; 6] = [
    "pyproject.toml",
    "uv.toml",
    "uv.lock",
    "poetry.lock",
    "Pipfile",
    "Pipfile.lock",
];
const NODE_LISTS: [&str; 5] = [
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "yarn.lock",
    "pnpm-lock.yaml",
];
/// As in pip, the login runs to the last `@` before the path.
const URL_WITH_LOGIN: &str =
    r#"(?i-u)(https?://)([^/\s"'?#]+)@(\[[0-9a-f:]+\]|[a-z0-9._-]+)(:[0-9]+)?"#;
/// A line by which one requirements file reads another.
const INCLUSION: &str = r"(?-u)(?:^|[\r\n])\s*(?:-r|-c|--requirement|--constraint)[ \t=]*(\S+)";

#[derive(Debug, PartialEq)]
struct Login {
    host: String,
    /// With its colon, or empty.
    port: String,
    user: String,
    password: String,
}

fn file_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn lists_dependencies(name: &str) -> bool {
    let is_for_pip = [".txt", ".in"].iter().any(|ending| name.ends_with(ending))
        && ["requirements", "constraints"]
            .iter()
            .any(|word| name.contains(word));
    let is_known = PYTHON_LISTS.contains(&file_name(name)) || NODE_LISTS.contains(&file_name(name));
    (is_for_pip || is_known) && !name.contains("node_modules/")
}

/// The text without the logins in its URLs, and those of them that are not commented out. A password such as
/// `${TOKEN}` stays, since pip takes it from the builder's variables.
fn strip(content: &[u8], pattern: &Regex) -> (Vec<u8>, Vec<Login>) {
    let (mut clean, mut logins) = (Vec::new(), Vec::new());
    for line in content.split_inclusive(|byte| b"\r\n".contains(byte)) {
        let comment = line
            .windows(2)
            .position(|pair| pair[0].is_ascii_whitespace() && pair[1] == b'#');
        let comment = if line.starts_with(b"#") {
            0
        } else {
            comment.unwrap_or(line.len())
        };
        clean.extend_from_slice(&pattern.replace_all(line, |found: &Captures| {
            let part = |index| {
                String::from_utf8_lossy(found.get(index).map_or(&[][..], |it| it.as_bytes()))
            };
            let (login, host, port) = (part(2), part(3), part(4));
            let (user, password) = login.split_once(':').unwrap_or((&login, ""));
            let is_variable = |word: &str| word.starts_with("${") && word.ends_with('}');
            if is_variable(password)
                || (is_variable(user) && ["", "x-oauth-basic"].contains(&password))
            {
                return found[0].to_vec();
            }
            if found.get(0).is_some_and(|whole| whole.start() < comment) {
                let decoded = |word| percent_decode_str(word).decode_utf8_lossy().into_owned();
                logins.push(Login {
                    host: host.to_lowercase(),
                    port: port.to_string(),
                    user: decoded(user),
                    password: decoded(password),
                });
            }
            format!("{}{host}{port}", part(1)).into_bytes()
        }));
    }
    (clean, logins)
}

fn netrc_word(word: &str) -> String {
    if !word.is_empty() && !word.contains(|it: char| it.is_whitespace() || "\"\\#".contains(it)) {
        return word.to_owned();
    }
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

fn append(settings: &mut Settings, file: &str, line: &str) {
    let content = settings.entry(file.into()).or_default();
    let line = format!("{line}\n");
    if content
        .windows(line.len())
        .all(|there| there != line.as_bytes())
    {
        // A blank line ends whatever came before, in each of these formats.
        content.extend(
            if content.is_empty() { "" } else { "\n\n" }
                .bytes()
                .chain(line.bytes()),
        );
    }
}

/// Rewrites the lists of dependencies that have logins in URLs, and returns their names. `settings` is `None` for code
/// that is not built.
pub fn extract(
    listing: &mut Listing,
    mut settings: Option<&mut Settings>,
) -> anyhow::Result<Vec<String>> {
    let (pattern, inclusion) = (Regex::new(URL_WITH_LOGIN)?, Regex::new(INCLUSION)?);
    let mut waiting: Vec<_> = listing
        .paths
        .keys()
        .filter(|name| lists_dependencies(name))
        .cloned()
        .collect();
    let (mut unread, mut by_host) = (listing.paths.clone(), BTreeMap::new());
    while let Some(name) = waiting.pop() {
        let Some(path) = unread.remove(&name) else {
            continue;
        };
        let bytes = std::fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        let content = text::decode(&bytes).map_or(bytes, String::into_bytes);
        for found in inclusion.captures_iter(&content) {
            let included = path
                .with_file_name(&*String::from_utf8_lossy(&found[1]))
                .canonicalize()
                .ok();
            let is_it = |path: &std::path::PathBuf| {
                included
                    .as_ref()
                    .is_some_and(|it| it.file_name() == path.file_name())
                    && path.is_file()
            };
            waiting.extend(
                unread
                    .iter()
                    .filter(|(_, path)| is_it(path))
                    .map(|(name, _)| name.clone()),
            );
        }
        let (clean, logins) = strip(&content, &pattern);
        if clean != content {
            listing.rewritten.insert(name.clone(), clean);
        }
        let Some(settings) = settings.as_deref_mut() else {
            continue;
        };
        for Login {
            host,
            port,
            user,
            password,
        } in logins
        {
            let entry = format!(
                "machine {host} login {} password {}",
                netrc_word(&user),
                netrc_word(&password)
            );
            ensure!(
                *by_host.entry(host.clone()).or_insert(entry.clone()) == entry,
                "{name} has a second login for {host}, and a build can be given one for each host; use one, or write \
                 the password as ${{NAME}} and set that variable in the Environment's builder"
            );
            append(settings, ".netrc", &entry);
            if NODE_LISTS.contains(&file_name(&name)) {
                let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
                append(
                    settings,
                    ".npmrc",
                    &format!("//{host}{port}/:_auth={basic}"),
                );
            }
        }
    }
    Ok(listing.rewritten.keys().cloned().collect())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn stripped(content: &str) -> (String, Vec<Login>) {
        let (clean, logins) = strip(content.as_bytes(), &Regex::new(URL_WITH_LOGIN).unwrap());
        (String::from_utf8(clean).unwrap(), logins)
    }

    #[test]
    fn what_is_no_login_stays_as_it_is() {
        for content in [
            "a @ git+ssh://git@example.com/a.git",
            "git+https://example.com/a.git@v1#egg=a",
            "-i https://me:${TOKEN}@example.com/simple",
            "-i https://${TOKEN}@example.com/simple",
            r#"{"url":"https://example.com","author":"me@example.com"}"#,
            "https://example.com/@scope/a",
        ] {
            assert_eq!(stripped(content), (content.to_owned(), Vec::new()));
        }
    }

    #[test]
    fn a_login_in_a_comment_is_removed_and_not_used() {
        let (clean, logins) =
            stripped("# -i https://old:one@a.example\ra # https://old:two@a.example\n");
        assert_eq!(
            (&*clean, logins),
            (
                "# -i https://a.example\ra # https://a.example\n",
                Vec::new()
            )
        );
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

        #[test]
        fn any_login_comes_out_whole(
            user in "\\PC{1,8}",
            password in "\\PC{0,12}",
            before in "(-i |--extra-index-url=|a @ git\\+|url = \"|a\r\n-f )",
            port in "(:8443)?",
            after in "(/simple|/a.git@v1|\"|\r\n|)",
        ) {
            let [name, secret] = [&user, &password].map(|word| utf8_percent_encode(word, NON_ALPHANUMERIC));
            let (clean, logins) = stripped(&format!("{before}https://{name}:{secret}@index.example{port}{after}"));
            assert_eq!(clean, format!("{before}https://index.example{port}{after}"));
            assert_eq!(logins, [Login { host: "index.example".into(), port, user, password }]);
        }
    }
}

//! Parses a route's path, and matches requests against it.

use regex::{Regex, RegexBuilder};

use super::request::RequestPath;

/// Tenants write the expressions and every router holds them all, so each gets little memory.
const MAX_COMPILED_BYTES: usize = 256 << 10;
const MAX_DFA_CACHE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum PathPattern {
    Exact(String),
    /// `/a` matches `/a` and `/a/b` but not `/ab`; `/a/` does not match `/a`.
    Prefix(String),
    Template(Template),
}

#[derive(Clone, Debug)]
pub struct Template {
    pub(super) regex: Regex,
    /// Each variable's name and the number of its capture group.
    variables: Vec<(String, usize)>,
    /// The literal text before the first variable.
    stem: String,
    pub prefix: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("its braces are unbalanced")]
    Unbalanced,
    #[error("a route matches the path alone; remove the query")]
    Query,
    #[error(
        "{0:?} cannot name a variable; use letters, digits, '-', '_' and '.', and each name once"
    )]
    Name(String),
    #[error("its regular expression is invalid: {0}")]
    Regex(#[from] regex::Error),
}

enum Piece<'a> {
    Literal(&'a str),
    Variable { name: &'a str, regex: &'a str },
}

fn pieces(path: &str) -> Result<Vec<Piece<'_>>, PatternError> {
    let mut pieces = Vec::new();
    let mut depth = 0_u32;
    let mut start = 0;
    for (at, brace) in path.match_indices(['{', '}']) {
        depth = if brace == "{" {
            depth + 1
        } else {
            depth.checked_sub(1).ok_or(PatternError::Unbalanced)?
        };
        let text = &path[start..at];
        match (brace, depth) {
            ("{", 1) => pieces.push(Piece::Literal(text)),
            ("}", 0) => {
                let (name, regex) = text.split_once(':').unwrap_or((text, "[^/]+"));
                pieces.push(Piece::Variable { name, regex });
            }
            _ => continue,
        }
        start = at + 1;
    }
    pieces.push(Piece::Literal(&path[start..]));
    if depth == 0 {
        Ok(pieces)
    } else {
        Err(PatternError::Unbalanced)
    }
}

/// The path with its variables' names removed: two routes of one shape match the same requests.
pub fn shape(path: &str) -> String {
    let Ok(pieces) = pieces(path) else {
        return path.to_owned();
    };
    let text = |piece| match piece {
        Piece::Literal(text) => text.to_owned(),
        Piece::Variable { regex, .. } => format!("{{{regex}}}"),
    };
    pieces.into_iter().map(text).collect()
}

/// In Go, and so in Fission, `\w` and its kin are ASCII. Their Unicode forms would also take a
/// hundred times the memory.
fn with_ascii_classes(regex: &str) -> String {
    let mut source = String::new();
    let mut characters = regex.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            source.push(character);
            continue;
        }
        match characters.next() {
            Some('w') => source.push_str("[[:word:]]"),
            Some('W') => source.push_str("[[:^word:]]"),
            Some('d') => source.push_str("[[:digit:]]"),
            Some('D') => source.push_str("[[:^digit:]]"),
            Some('s') => source.push_str("[[:space:]]"),
            Some('S') => source.push_str("[[:^space:]]"),
            Some(other) => source.extend([character, other]),
            None => source.push(character),
        }
    }
    source
}

fn compile(regex: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&with_ascii_classes(regex))
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_DFA_CACHE_BYTES)
        .build()
}

impl PathPattern {
    pub fn parse(path: &str, prefix: bool) -> Result<Self, PatternError> {
        let mut source = String::from("^");
        let mut variables = Vec::<(String, usize)>::new();
        let mut group = 1;
        for piece in pieces(path)? {
            match piece {
                Piece::Literal(text) if text.contains('?') => return Err(PatternError::Query),
                Piece::Literal(text) => source.push_str(&regex::escape(text)),
                Piece::Variable { name, regex } => {
                    let fits_a_header = name
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
                    let is_taken = variables
                        .iter()
                        .any(|(earlier, _)| earlier.eq_ignore_ascii_case(name));
                    if name.is_empty() || !fits_a_header || is_taken {
                        return Err(PatternError::Name(name.to_owned()));
                    }
                    variables.push((name.to_owned(), group));
                    // Compiling it alone also shows that it cannot close the group around it.
                    group += compile(regex)?.captures_len();
                    source.push_str(&format!("({regex})"));
                }
            }
        }
        if variables.is_empty() {
            return Ok(if prefix {
                Self::Prefix(path.to_owned())
            } else {
                Self::Exact(path.to_owned())
            });
        }
        source.push_str(match (prefix, path.ends_with('/')) {
            (false, _) => "$",
            (true, false) => "(?:/|$)",
            (true, true) => "",
        });
        let stem = path.split('{').next().unwrap_or_default().to_owned();
        Ok(Self::Template(Template {
            regex: compile(&source)?,
            variables,
            stem,
            prefix,
        }))
    }

    /// `path` is a request's [segmented](RequestPath::segmented) one.
    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == path,
            Self::Prefix(prefix) => path.strip_prefix(prefix).is_some_and(|rest| {
                prefix.ends_with('/') || rest.is_empty() || rest.starts_with('/')
            }),
            Self::Template(template) => {
                path.starts_with(&template.stem) && template.regex.is_match(path)
            }
        }
    }

    /// The text that every path it matches starts with, cut back to a segment's edge.
    pub fn anchor(&self) -> &str {
        match self {
            Self::Exact(path) | Self::Prefix(path) => path,
            Self::Template(template) => template
                .stem
                .rfind('/')
                .map_or("", |slash| &template.stem[..=slash]),
        }
    }
}

impl Template {
    /// Each variable's name and value.
    pub fn values<'a>(&'a self, path: &'a RequestPath) -> impl Iterator<Item = (&'a str, &'a str)> {
        let captures = self.regex.captures(path.segmented());
        let value = move |group: usize| path.get(captures.as_ref()?.get(group)?.range());
        self.variables
            .iter()
            .filter_map(move |(name, group)| Some((name.as_str(), value(*group)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pattern: &str, prefix: bool, path: &str) -> Option<Vec<String>> {
        let pattern = PathPattern::parse(pattern, prefix).unwrap();
        let PathPattern::Template(template) = &pattern else {
            panic!("literal")
        };
        let path = RequestPath::new(path);
        let values = template
            .values(&path)
            .map(|(name, value)| format!("{name}={value}"));
        pattern.matches(path.segmented()).then(|| values.collect())
    }

    #[test]
    fn a_variable_is_one_segment_unless_its_regex_says_otherwise() {
        assert_eq!(values("/u/{id}", false, "/u/7").unwrap(), ["id=7"]);
        assert_eq!(values("/u/{id}", false, "/u/7/8"), None);
        assert_eq!(
            values("/f/{rest:.*}", false, "/f/a/b").unwrap(),
            ["rest=a/b"]
        );
        assert_eq!(
            values("/{a:(x|y){2}}.{b}", false, "/xy.z").unwrap(),
            ["a=xy", "b=z"]
        );
        assert_eq!(values("/u/{id}", true, "/u/7/8").unwrap(), ["id=7"]);
    }

    #[test]
    fn an_encoded_slash_is_part_of_its_segment() {
        assert_eq!(values("/u/{id}", false, "/u/a%2Fb").unwrap(), ["id=a/b"]);
        assert_eq!(
            values("/u/{a}/{b}", false, "/u/caf%C3%A9%2f/%252F").unwrap(),
            ["a=café/", "b=%2F"]
        );
        assert_eq!(values("/u/{a}/{b}", false, "/u/a%2Fb"), None);
    }

    #[test]
    fn classes_are_ascii_as_in_fission() {
        assert_eq!(
            values(
                r"/{a:\w{1,500}}/{b:[\d.]+\D}/{c:\\w}",
                false,
                r"/x_1/1.5m/\w"
            )
            .unwrap(),
            ["a=x_1", "b=1.5m", r"c=\w"]
        );
        assert_eq!(values(r"/{a:\w+}", false, "/é"), None);
    }

    #[test]
    fn bad_templates_are_refused() {
        for path in [
            "/q?x=1",
            "/{a",
            "/a}",
            "/{}",
            "/{a b}",
            "/{a}/{A}",
            "/{a:(}",
            "/x/{a:x)|(.*}",
        ] {
            assert!(PathPattern::parse(path, false).is_err(), "{path}");
        }
    }

    #[test]
    fn shape_ignores_the_names_of_variables() {
        assert_eq!(shape("/u/{id}"), shape("/u/{name}"));
        assert_ne!(shape("/u/{id}"), shape("/u/{id:[0-9]+}"));
    }
}

//! JSONPath (RFC 9535), less what could take longer than one pass over a document. An empty path
//! is `$`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};
use serde_json_path::JsonPath;

const MAX_BYTES: usize = 256;
const MAX_PARENTHESES: usize = 4;

static QUOTED: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r#"'(\\.|[^'\\])*'|"(\\.|[^"\\])*""#));

/// For a path that selects.
pub fn check_selector(field: &str, path: &str) -> Result<(), String> {
    if path.is_empty() {
        return Ok(());
    }
    let bare = QUOTED
        .as_ref()
        .map_err(ToString::to_string)?
        .replace_all(path, "''");
    let count = |part: &str| bare.matches(part).count();
    let is_simple = path.len() <= MAX_BYTES
        && count("(") <= MAX_PARENTHESES
        && count(",") == 0
        && ["$", "..", "?"].into_iter().all(|part| count(part) <= 1);
    if !is_simple {
        return Err(format!(
            "{field} may have {MAX_BYTES} bytes, {MAX_PARENTHESES} pairs of parentheses, no comma, \
             and one each of `$`, `..` and `?`"
        ));
    }
    match JsonPath::parse(path) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("{field} {path:?} is not a JSONPath: {error}")),
    }
}

/// Whether it may visit all of a document.
pub fn searches(path: &str) -> bool {
    path.contains("..") || path.contains(['?', '*', ':'])
}

/// The first match of a path that has been checked.
pub fn find<'a>(path: &str, document: &'a Value) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(document);
    }
    JsonPath::parse(path).ok()?.query(document).first()
}

/// The same, or null.
pub fn select(path: &str, document: &Value) -> Value {
    find(path, document).cloned().unwrap_or_default()
}

enum Part<'a> {
    Name(&'a str),
    Index(usize),
}

fn parts(path: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    let mut rest = path.strip_prefix('$').unwrap_or(path);
    while !rest.is_empty() {
        let (part, after) = if let Some(after) = rest.strip_prefix('.') {
            let (name, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            let is_plain = !name.is_empty() && name != "*" && !name.contains(char::is_whitespace);
            (is_plain.then_some(Part::Name(name))?, after)
        } else if let Some(after) = rest.strip_prefix("['") {
            let (name, after) = after.split_once("']")?;
            (
                (!name.contains(['\\', '\''])).then_some(Part::Name(name))?,
                after,
            )
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (Part::Index(index.parse().ok()?), after)
        };
        parts.push(part);
        rest = after;
    }
    Some(parts)
}

/// For a path that is written to.
pub fn check_place(field: &str, path: &str) -> Result<(), String> {
    check_selector(field, path)?;
    match parts(path) {
        Some(_) => Ok(()),
        None => Err(format!(
            "{field} {path:?} must name one place, as $.a['b c'][0] does"
        )),
    }
}

/// Makes the objects that are missing on the way. `None` if something else is in the way.
pub fn write(path: &str, mut document: Value, value: Value) -> Option<Value> {
    let mut place = &mut document;
    for part in parts(path)? {
        place = match part {
            Part::Index(index) => place.get_mut(index)?,
            Part::Name(name) => {
                if place.is_null() {
                    *place = Map::new().into();
                }
                place.as_object_mut()?.entry(name).or_insert(Value::Null)
            }
        };
    }
    *place = value;
    Some(document)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_gives_its_first_match_and_slow_ones_are_refused() {
        let document = json!({"a": [{"b": 1}, {"b": 2}, {"b": 3}], "x, y": 4});
        for (path, expected) in [
            ("$.a[*].b", json!(1)),
            ("$.a[?(@.b > 1)]", json!({"b": 2})),
            ("$['x, y']", json!(4)),
            ("$.none", json!(null)),
        ] {
            check_selector("path", path).unwrap();
            assert_eq!(select(path, &document), expected, "{path}");
        }
        for path in ["a", "$..*..*", "$[0,0]", "$[?@ == $..a]", "$[?(((((@)))))]"] {
            assert!(check_selector("path", path).is_err(), "{path}");
        }
        assert_eq!(write("$.a.b", json!({"a": 1}), json!(2)), None);
    }

    #[test]
    fn what_is_written_at_a_place_is_selected_there() {
        let pieces = [
            ".a", ".b", "['a']", "['c d']", "[0]", "[1]", ".*", "..", "[-1]", "'", "]", " ",
        ];
        let mut written = 0;
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let tail = (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]);
            let path = format!("${}", String::from_iter(tail));
            let document = json!({"a": [{"b": null}, 1]});
            if check_place("path", &path).is_ok()
                && let Some(document) = write(&path, document, json!("new"))
            {
                assert_eq!(select(&path, &document), "new", "{path}");
                written += 1;
            }
        }
        assert!(written > 500);
    }
}

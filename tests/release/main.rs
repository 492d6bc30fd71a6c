//! Nothing that the last release shows its users goes or narrows without a line in the changelog.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the upgrade test writes what this one reads")]
mod surface;

use std::{fs, path::Path};

use serde_json::{Value, json};

use self::surface::{PINNED, Surface};

const SECTION: &str = "### Removed or narrowed";

fn lacks(list: &Value, wanted: &Value) -> bool {
    wanted
        .as_array()
        .into_iter()
        .flatten()
        .any(|item| !list.as_array().is_some_and(|list| list.contains(item)))
}

/// Whether the new rules refuse something that the old ones took.
fn narrows(old: &Value, new: &Value) -> bool {
    let tightens = |rule: &str, is_tighter: fn(f64, f64) -> bool| {
        new[rule]
            .as_f64()
            .is_some_and(|new| old[rule].as_f64().is_none_or(|old| is_tighter(new, old)))
    };
    ["type", "pattern"]
        .iter()
        .any(|rule| !new[rule].is_null() && new[rule] != old[rule])
        || [
            "nullable",
            "x-kubernetes-preserve-unknown-fields",
            "inSource",
        ]
        .iter()
        .any(|rule| old[rule] == true && new[rule] != true)
        || ["minimum", "minLength", "minItems"]
            .iter()
            .any(|rule| tightens(rule, |new, old| new > old))
        || ["maximum", "maxLength", "maxItems"]
            .iter()
            .any(|rule| tightens(rule, |new, old| new < old))
        || ["required", "validations"]
            .iter()
            .any(|rule| lacks(&old[rule], &new[rule]))
        || (new["enum"].is_array() && (old["enum"].is_null() || lacks(&new["enum"], &old["enum"])))
}

/// What has gone or narrowed, and is not named under the changelog's heading for that.
fn unannounced(released: &Surface, present: &Surface, changelog: &str) -> Vec<String> {
    let section = changelog
        .split(SECTION)
        .nth(1)
        .and_then(|rest| rest.split("\n#").next())
        .unwrap_or_default();
    let broken = released
        .iter()
        .filter(|(name, old)| present.get(*name).is_none_or(|new| narrows(old, new)));
    let unnamed = broken.filter(|((_, name), _)| !section.contains(&format!("`{name}`")));
    unnamed
        .map(|((kind, name), _)| format!("{kind} `{name}`"))
        .collect()
}

fn released() -> Surface {
    let entry = |line| {
        serde_json::from_str(line)
            .map(|(kind, name, rules)| ((kind, name), rules))
            .unwrap()
    };
    fs::read_to_string(PINNED)
        .unwrap()
        .lines()
        .map(entry)
        .collect()
}

#[test]
fn what_the_release_shows_is_still_there_or_in_the_changelog() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let present = surface::of(root, env!("CARGO_BIN_EXE_fissile").as_ref());
    let lost = unannounced(
        &released(),
        &present,
        &fs::read_to_string(root.join("CHANGELOG.md")).unwrap(),
    );
    assert!(
        lost.is_empty(),
        "put these back, or name them under {SECTION:?} in CHANGELOG.md: {lost:#?}"
    );
}

#[test]
fn the_loss_of_each_kind_of_name_is_noticed_and_only_its_own_line_excuses_it() {
    let released = released();
    for (kind, name) in [
        ("field", "Function.spec.secrets[].mountPath"),
        ("flag", "deploy --no-route"),
        ("flag", "invoke -X"),
        ("exit code", "TimedOut = 4"),
        ("metric", "fission_function_calls_total"),
        ("reason", "RouteConflict"),
        ("reason", "capacity_exceeded"),
    ] {
        let mut present = released.clone();
        present.remove(&(kind.into(), name.into()));
        let elsewhere = format!("{SECTION}\n\nNothing.\n\n### Added\n\n`{name}`");
        assert_eq!(
            unannounced(&released, &present, &elsewhere),
            [format!("{kind} `{name}`")]
        );
        assert!(unannounced(&released, &present, &format!("{SECTION}\n\n- `{name}`")).is_empty());
    }
}

#[test]
fn a_rule_narrows_in_one_direction_only() {
    for (wide, narrow) in [
        (json!({"maxLength": 9}), json!({"maxLength": 8})),
        (json!({}), json!({"minimum": 1})),
        (json!({"enum": ["a", "b"]}), json!({"enum": ["a"]})),
        (json!({}), json!({"pattern": "^a"})),
        (json!({"required": ["a"]}), json!({"required": ["a", "b"]})),
        (json!({}), json!({"validations": ["self != ''"]})),
        (json!({"nullable": true}), json!({})),
    ] {
        assert!(
            narrows(&wide, &narrow) && !narrows(&narrow, &wide),
            "{wide} to {narrow}"
        );
    }
}

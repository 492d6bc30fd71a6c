//! Whether a workflow's graph can be run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{
    WorkflowSpec,
    choice::Rule,
    path::{check_place, check_selector, searches},
    state::{State, Type},
};
use crate::api::{
    common::Problem,
    invocation::{Retry, optional_duration},
    reason::Reason,
};

const MAX_STATES: usize = 100;
const MAX_BRANCH_STATES: usize = 20;
const MAX_BRANCHES: usize = 10;
const MAX_NAME_BYTES: usize = 64;
/// Each run has a copy, and each step reads it.
const MAX_SPEC_BYTES: usize = 128 << 10;

/// Choices that follow each other are all decided in one transaction.
const MAX_TESTS: usize = 1000;
const MAX_SEARCHING_TESTS: usize = 20;

const OWN_ERRORS: [&str; 8] = [
    "All",
    "FunctionError",
    "Timeout",
    "PermanentError",
    "InvalidPath",
    "BranchFailed",
    "NoChoiceMatched",
    "Failed",
];

type States = BTreeMap<String, State>;

impl WorkflowSpec {
    pub fn check(&self) -> Result<(), Problem> {
        check(self).map_err(|cause| Problem::new(Reason::GraphInvalid, cause))
    }
}

fn check(spec: &WorkflowSpec) -> Result<(), String> {
    if let Some(field) = spec.unknown.keys().next() {
        return Err(format!("a Workflow has no field {field:?}"));
    }
    if json!(spec).to_string().len() > MAX_SPEC_BYTES {
        return Err(format!("its spec is over {MAX_SPEC_BYTES} bytes"));
    }
    let rules = spec.all_states().flat_map(|it| &it.choices);
    let tests = Vec::from_iter(rules.flat_map(Rule::tests));
    let searching = tests.iter().filter(|it| searches(&it.variable));
    if tests.len() > MAX_TESTS || searching.count() > MAX_SEARCHING_TESTS {
        return Err(format!(
            "its Choices may have {MAX_TESTS} tests, and {MAX_SEARCHING_TESTS} that search with `..`, `?`, `*` or `:`"
        ));
    }
    spec.run_timeout()?;
    spec.max_age()?;
    let retry = spec.default_retry.as_ref();
    State::default().attempts(retry)?;
    check_graph(&spec.start_at, &spec.states, MAX_STATES, retry)
}

fn is_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn check_graph(
    start: &str,
    states: &States,
    most: usize,
    retry: Option<&Retry>,
) -> Result<(), String> {
    if !(1..=most).contains(&states.len()) {
        return Err(format!("there must be from 1 to {most} states"));
    }
    if !states.contains_key(start) {
        return Err(format!("startAt {start:?} names no state"));
    }
    let in_state = |name: &str, cause: &str| format!("state {name:?}: {cause}");
    for (name, state) in states {
        if !is_name(name) {
            return Err(in_state(
                name,
                "a name has 1 to 64 letters, digits, - and _",
            ));
        }
        check_state(state, retry).map_err(|cause| in_state(name, &cause))?;
        if let Some(next) = state.successors().find(|it| !states.contains_key(*it)) {
            return Err(in_state(name, &format!("{next:?} names no state")));
        }
    }
    let reached = reach([start], states, |_| true);
    let is_choice = |state: &State| state.kind() == Ok(Type::Choice);
    for (name, state) in states {
        if !reached.contains(&**name) {
            return Err(in_state(name, "nothing leads to it"));
        }
        if is_choice(state) && reach(state.successors(), states, is_choice).contains(&**name) {
            return Err(in_state(
                name,
                "it is in a loop of Choices, which would never end",
            ));
        }
    }
    let ends = |state: &State| state.end || matches!(state.kind(), Ok(Type::Succeed | Type::Fail));
    if !states.values().any(ends) {
        return Err(in_state(start, "no end can be reached from it"));
    }
    Ok(())
}

/// These states and all that they lead to, by way of states that pass the test.
fn reach<'a>(
    from: impl IntoIterator<Item = &'a str>,
    states: &'a States,
    passes: impl Fn(&State) -> bool,
) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut open = Vec::from_iter(from);
    while let Some(name) = open.pop() {
        if reached.insert(name)
            && let Some(state) = states.get(name).filter(|it| passes(it))
        {
            open.extend(state.successors());
        }
    }
    reached
}

/// The fields that a type needs, and the others that it takes.
fn fields(kind: Type) -> (&'static str, &'static str) {
    match kind {
        Type::Task => (
            "function",
            "next end timeout retry catch inputPath resultPath outputPath",
        ),
        Type::Choice => ("choices", "default"),
        Type::Parallel => (
            "branches",
            "next end maxConcurrency catch inputPath resultPath outputPath",
        ),
        Type::Map => (
            "branches itemsPath",
            "next end maxConcurrency catch inputPath resultPath outputPath",
        ),
        Type::Wait => ("duration", "next end"),
        Type::Signal => ("signal", "next end timeout catch resultPath outputPath"),
        Type::Succeed | Type::Fail => ("", ""),
    }
}

fn check_state(state: &State, retry: Option<&Retry>) -> Result<(), String> {
    let kind = state.kind()?;
    let (needed, optional) = fields(kind);
    let written = json!(state);
    if let Some(field) = needed.split_whitespace().find(|it| written[it].is_null()) {
        return Err(format!("a {kind:?} needs `{field}`"));
    }
    let takes = |field: &str| {
        ["type", needed, optional]
            .iter()
            .any(|it| it.split_whitespace().any(|it| it == field))
    };
    let mut given = written.as_object().into_iter().flat_map(|it| it.keys());
    if let Some(field) = given.find(|it| !takes(it)) {
        return Err(format!("a {kind:?} takes no `{field}`"));
    }
    if takes("next") && state.next.is_empty() != state.end {
        return Err("give either `next` or `end: true`".into());
    }
    if state
        .function
        .as_ref()
        .is_some_and(|it| !it.is_one_function())
    {
        return Err("`function` must name one Function".into());
    }
    if kind == Type::Wait && optional_duration("duration", &state.duration)?.is_none() {
        return Err("`duration` must be above 0".into());
    }
    if kind == Type::Signal && !is_name(&state.signal) {
        return Err("a signal's name has 1 to 64 letters, digits, - and _".into());
    }
    state.task_timeout()?;
    state.attempts(retry)?;
    state.choices.iter().try_for_each(Rule::check)?;
    check_selector("inputPath", &state.input_path)?;
    check_selector("itemsPath", &state.items_path)?;
    check_selector("outputPath", &state.output_path)?;
    check_place("resultPath", &state.result_path)?;
    let mut caught = BTreeSet::new();
    for catch in &state.catch {
        if catch.error_type.is_empty() || catch.next.is_empty() || !caught.insert(&catch.error_type)
        {
            return Err("each catch needs `next`, and an `errorType` of its own".into());
        }
        if let Some(name) = catch.error_type.strip_prefix("Fission.")
            && !OWN_ERRORS.contains(&name)
        {
            return Err(format!(
                "there is no error {:?}; `Fission.` is followed by one of {}",
                catch.error_type,
                OWN_ERRORS.join(", ")
            ));
        }
        check_place("catch.resultPath", &catch.result_path)?;
    }
    check_branches(state, kind, retry)
}

fn check_branches(state: &State, kind: Type, retry: Option<&Retry>) -> Result<(), String> {
    let most = if kind == Type::Map { 1 } else { MAX_BRANCHES };
    if state.branches.len() > most {
        return Err(format!("`branches` may have at most {most}"));
    }
    for (index, branch) in state.branches.iter().enumerate() {
        if let Some((name, _)) = branch.states.iter().find(|(_, it)| !it.branches.is_empty()) {
            return Err(format!(
                "branch {index}: state {name:?}: a branch cannot have branches"
            ));
        }
        check_graph(&branch.start_at, &branch.states, MAX_BRANCH_STATES, retry)
            .map_err(|cause| format!("branch {index}: {cause}"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn an_invalid_graph_is_refused_with_the_name_of_its_state() {
        let choice = |next: &str| {
            let rule = json!({"variable": "$.a", "isNull": true, "next": next});
            json!({"type": "Choice", "choices": [rule], "default": "z"})
        };
        let task = |more: Value| {
            let mut task = json!({"type": "Task", "function": {"name": "f"}, "next": "z"});
            json_patch::merge(&mut task, &more);
            task
        };
        let branch = json!({"startAt": "in", "states": {"in": {"type": "Pass"}}});
        for (mut states, expected) in [
            (json!({"a": task(json!({}))}), ""),
            (
                json!({"a": choice("b"), "b": task(json!({"next": "a"}))}),
                "",
            ),
            (
                json!({"a": choice("b"), "b": choice("a")}),
                r#"state "a": it is in a loop"#,
            ),
            (
                json!({"a": task(json!({})), "b": task(json!({}))}),
                r#"state "b": nothing leads"#,
            ),
            (
                json!({"a": task(json!({"next": "y"}))}),
                r#"state "a": "y" names no state"#,
            ),
            (
                json!({"a": task(json!({"end": true}))}),
                "either `next` or `end",
            ),
            (json!({"a": task(json!({"retri": {}}))}), "takes no `retri`"),
            (
                json!({"a": task(json!({"duration": "1s"}))}),
                "takes no `duration`",
            ),
            (
                json!({"a": task(json!({"function": null}))}),
                "needs `function`",
            ),
            (
                json!({"a": task(json!({"resultPath": "$.a[*]"}))}),
                "must name one place",
            ),
            (
                json!({"a": task(json!({"timeout": "5"}))}),
                "not a duration",
            ),
            (
                json!({"a": {"type": "Parallel", "branches": [branch], "next": "z"}}),
                r#"state "a": branch 0: state "in": type "Pass""#,
            ),
        ] {
            states["z"] = json!({"type": "Succeed"});
            let spec = serde_json::from_value(json!({"startAt": "a", "states": states})).unwrap();
            let cause = check(&spec).err().unwrap_or_default();
            assert!(
                cause.contains(expected) && cause.is_empty() == expected.is_empty(),
                "{expected}: {cause}"
            );
        }
    }
}

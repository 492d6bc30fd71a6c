use serde_json::{Value, json};

use super::{
    form::{Edit, Form, Live},
    plan::{self, Write},
};
use crate::cli::console::reply::Conflict;

fn stored(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": "f", "uid": kind, "generation": 1}, "spec": spec})
}

fn live() -> Live {
    let env = json!([{"name": "A", "value": "1"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s"}}}]);
    let route = json!({"relativeurl": "/f", "auth": {"apiKeys": {}}, "functionref": {"name": "f"}});
    Live {
        function: stored(
            "Function",
            json!({"environment": {"name": "python"}, "code": "one\r\n", "env": env}),
        ),
        route: stored("HTTPTrigger", route),
        timer: stored(
            "TimeTrigger",
            json!({"cron": "@hourly", "functionref": {"name": "other"}}),
        ),
    }
}

fn edit(change: impl FnOnce(&mut Form)) -> Edit {
    let mut form = live().form();
    change(&mut form);
    Edit {
        form,
        basis: Some(live().basis()),
    }
}

#[test]
fn only_what_was_edited_is_written() {
    let live = live();
    assert_eq!(
        plan::of(&edit(|it| it.code = "one\n".into()), &live).unwrap(),
        []
    );
    let edited = edit(|form| {
        form.variables = vec![("B".into(), "3".into()), ("A".into(), "2".into())];
        form.route = "g".into();
    });
    let env = json!([{"name": "A", "value": "2"}, live.function["spec"]["env"][1], {"name": "B", "value": "3"}]);
    assert_eq!(
        plan::of(&edited, &live).unwrap(),
        [
            Write::Change(live.function.clone(), json!({"env": env})),
            Write::Change(live.route.clone(), json!({"relativeurl": "/g"})),
        ]
    );
}

#[test]
fn a_change_by_someone_else_is_a_conflict_and_a_new_status_is_not() {
    let edited = edit(|it| it.code = "two".into());
    let mut live = live();
    live.function["metadata"]["resourceVersion"] = "99".into();
    assert!(plan::of(&edited, &live).is_ok());
    live.function["metadata"]["generation"] = 2.into();
    assert!(plan::of(&edited, &live).unwrap_err().is::<Conflict>());
    live.function = Value::Null;
    assert!(plan::of(&edited, &live).unwrap_err().is::<Conflict>());
}

#[test]
fn mistakes_are_named_and_another_functions_timer_is_left_alone() {
    let variable = |name: &str| edit(|it| it.variables.push((name.into(), "x".into())));
    for (edited, cause) in [
        (
            edit(|it| it.schedule = "@daily".into()),
            "timetrigger/f exists",
        ),
        (edit(|it| it.code = " ".into()), "no code"),
        (variable("KEY"), "KEY is given twice"),
        (variable(" "), "no name"),
        (
            Edit {
                basis: None,
                ..edit(|it| it.code = "new".into())
            },
            "function/f exists",
        ),
    ] {
        let error = plan::of(&edited, &live()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn what_the_edit_leaves_alone_or_has_already_written_is_no_conflict() {
    let edited = edit(|form| {
        form.code = "two".into();
        form.route = "/g".into();
    });
    let mut live = live();
    live.timer["metadata"]["generation"] = 2.into();
    live.function["metadata"]["generation"] = 2.into();
    live.function["spec"]["code"] = "two".into();
    let rest = Write::Change(live.route.clone(), json!({"relativeurl": "/g"}));
    assert_eq!(plan::of(&edited, &live).unwrap(), [rest]);
}

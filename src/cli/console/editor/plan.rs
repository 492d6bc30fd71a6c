//! The writes that a filled-in form stands for. What the form does not show is left as it is.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::{Value, json};

use super::form::{Basis, Edit, Form, Live, edition, is_plain};
use crate::{
    api::{
        catalog::{GROUP, VERSION},
        function::VERIFY,
        schedule::Schedule,
    },
    cli::{
        console::reply::Conflict,
        exit::bad_input,
        object::{items, text},
    },
};

/// In the order of [`Live::all`].
const KINDS: [&str; 3] = ["function", "httptrigger", "timetrigger"];

#[derive(Debug, PartialEq)]
pub enum Write {
    Create(Value),
    /// An object as it was read, and a merge patch for its spec.
    Change(Value, Value),
    Delete(Value),
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/{VERSION}"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn changed_meanwhile(object: &str) -> anyhow::Error {
    Conflict(format!(
        "someone else has changed {object} since you opened it, and their change is kept"
    ))
    .into()
}

/// In the order in which to make them. An object that is already as the form wants it is left alone,
/// so a deploy that has failed halfway can be tried again.
pub fn of(Edit { form, basis }: &Edit, live: &Live) -> anyhow::Result<Vec<Write>> {
    let blank = Live::default().basis();
    let Basis {
        form: opened,
        editions,
    } = basis.as_ref().unwrap_or(&blank);
    let current = live.form();
    let mut writes = Vec::new();
    if !form.image.is_empty() {
        let image = json!({"image": form.image.trim()});
        let spec = json!({"runtime": image, "builder": image});
        writes.push(Write::Create(object(
            "Environment",
            &form.environment,
            spec,
        )));
    }
    for (at, (kind, object)) in KINDS.into_iter().zip(live.all()).enumerate() {
        let wanted = &parts(form)[at];
        if *wanted == parts(opened)[at] || *wanted == parts(&current)[at] {
            continue;
        }
        let named = format!("{kind}/{}", form.name);
        if at > 0 && !object.is_null() && !live.is_own(object) {
            return Err(bad_input(format!(
                "{named} exists, and is not this function's alone; change it with kubectl"
            )));
        }
        if edition(object) != editions[at] {
            return Err(match basis {
                Some(_) => changed_meanwhile(&named),
                None => bad_input(format!("{named} exists; choose another name")),
            });
        }
        writes.extend(match at {
            0 => function(form, &current, object)?,
            1 => route(form, object),
            _ => timer(form, object)?,
        });
    }
    Ok(writes)
}

/// What a form says of each of the [`KINDS`].
fn parts(form: &Form) -> [Value; 3] {
    [
        json!([form.environment, form.code, form.variables]),
        json!(path(form)),
        json!(form.schedule.trim()),
    ]
}

fn path(form: &Form) -> Option<String> {
    let given = form.route.trim();
    (!given.is_empty()).then(|| format!("/{}", given.trim_start_matches('/')))
}

fn function(form: &Form, old: &Form, live: &Value) -> anyhow::Result<Option<Write>> {
    let needs_code = live.is_null() || !old.code.is_empty();
    if needs_code && form.code.trim().is_empty() {
        return Err(bad_input("the function has no code"));
    }
    let mut spec = json!({});
    if form.environment != old.environment {
        spec["environment"] = json!({"name": form.environment});
    }
    // A browser's text field gives every line ending as a line feed.
    if form.code.replace("\r\n", "\n") != old.code.replace("\r\n", "\n") {
        spec["code"] = form.code.as_str().into();
    }
    if form.variables != old.variables {
        spec["env"] = variables(form, live).map_err(bad_input)?;
    }
    if !live.is_null() {
        return Ok((spec != json!({})).then(|| Write::Change(live.clone(), spec)));
    }
    spec["versioning"] = json!({"mode": "auto"});
    let mut new = object("Function", &form.name, spec);
    new["metadata"]["annotations"] = json!({VERIFY: "true"});
    Ok(Some(Write::Create(new)))
}

/// Those that it has keep their places, since one may refer to an earlier one.
fn variables(form: &Form, live: &Value) -> anyhow::Result<Value> {
    let before = items(live, "/spec/env");
    let mut all = Vec::from_iter(before.iter().filter(|it| !is_plain(it)).cloned());
    all.extend(
        form.variables
            .iter()
            .map(|(name, value)| json!({"name": name.trim(), "value": value})),
    );
    all.sort_by_key(|new| {
        before
            .iter()
            .position(|it| it["name"] == new["name"])
            .unwrap_or(usize::MAX)
    });
    let mut names = BTreeSet::new();
    for name in all.iter().map(|it| text(it, "/name")) {
        ensure!(!name.is_empty(), "a variable has no name");
        ensure!(names.insert(name), "the variable {name} is given twice");
    }
    Ok(if all.is_empty() {
        Value::Null
    } else {
        all.into()
    })
}

fn route(form: &Form, live: &Value) -> Option<Write> {
    let Some(path) = path(form) else {
        return (!live.is_null()).then(|| Write::Delete(live.clone()));
    };
    if live.is_null() {
        let spec =
            json!({"prefix": path, "methods": ["GET", "POST"], "functionref": {"name": form.name}});
        return Some(Write::Create(object("HTTPTrigger", &form.name, spec)));
    }
    let field = if text(live, "/spec/prefix").is_empty() {
        "relativeurl"
    } else {
        "prefix"
    };
    Some(Write::Change(live.clone(), json!({field: path})))
}

fn timer(form: &Form, live: &Value) -> anyhow::Result<Option<Write>> {
    let cron = form.schedule.trim();
    if cron.is_empty() {
        return Ok((!live.is_null()).then(|| Write::Delete(live.clone())));
    }
    Schedule::parse(cron, jiff::Timestamp::UNIX_EPOCH)
        .map_err(|cause| bad_input(format!("the schedule: {cause}")))?;
    Ok(Some(if live.is_null() {
        Write::Create(object(
            "TimeTrigger",
            &form.name,
            json!({"cron": cron, "functionref": {"name": form.name}}),
        ))
    } else {
        Write::Change(live.clone(), json!({"cron": cron}))
    }))
}
